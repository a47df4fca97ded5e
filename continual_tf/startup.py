"""Imports TensorFlow late and quietly, so that `--help` and mistakes are answered at once."""

import contextlib
import functools
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def _muted_stderr() -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor while they load, before any setting applies."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@functools.cache
def load_tensorflow() -> Any:
    """The `tensorflow` module. Set TF_CPP_MIN_LOG_LEVEL=0 to see its messages."""
    if "tensorflow" in sys.modules:  # The caller has set it up as they want it.
        return sys.modules["tensorflow"]
    quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # TensorFlow keeps oneDNN for the newest x86 CPUs, but it also convolves much faster with AVX2 alone.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with _muted_stderr() if quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if quiet:
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)
    return tf


def has_nvidia_driver() -> bool:
    """And its GPUs are not hidden on purpose."""
    is_installed = os.path.exists("/proc/driver/nvidia/version") or shutil.which("nvidia-smi")
    return bool(is_installed) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


@functools.cache
def why_no_gpu() -> str:
    """TensorFlow's own reason. It gives that once, as it loads, so a second process asks with its messages on."""
    verbose = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    code = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"
    log = subprocess.run([sys.executable, "-c", code], env=verbose, capture_output=True, text=True, errors="replace")
    lines = [line.partition("] ")[2] or line for line in log.stderr.splitlines() if "Successfully" not in line]
    return "\n".join(dict.fromkeys(line[:300] for line in lines if re.search("(?i)cuda|cudnn|gpu|nvidia|dlopen", line)))

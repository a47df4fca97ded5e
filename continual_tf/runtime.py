"""Where and how steps run: the devices, XLA, precision, and the number of steps in a call."""

import contextlib
import functools
import gc
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context as eager
from tensorflow.python.framework import ops as framework

from continual_tf import startup
from continual_tf.context import STATISTICS_RATE, Context, Noise, mean_over_replicas, replicas
from continual_tf.data.batches import Batch
from continual_tf.errors import UserError, note
from continual_tf.learner import Phase, Tensors
from continual_tf.settings.config import RunConfig
from continual_tf.threads import in_threads


class Runtime:
    def __init__(self, config: RunConfig) -> None:
        gpus = tf.config.get_visible_devices("GPU")
        _advise_on(len(gpus), config.distribute == "auto" and not config.has_workers)
        self.strategy = _strategy("workers" if config.has_workers else config.distribute, len(gpus))
        count = self.strategy.num_replicas_in_sync if self.strategy else 1
        for name, size in vars(config).items():
            if name.endswith("batch_size") and size and size % count:
                raise UserError(f"--{name}={size} cannot be divided among {count} devices; {size + -size % count} can.")
        if self.strategy and (config.xla or (config.steps_per_call or 1) > 1):
            raise UserError("--xla and --steps_per_call need a single device; add --distribute=off.")
        one_gpu = bool(gpus) and not self.strategy
        self.xla = one_gpu if config.xla is None else config.xla
        self.steps_per_call = config.steps_per_call or (
            50 if one_gpu else 10 if config.has_short_steps and not (self.strategy or self.xla) else 1
        )
        self._cpu_kernels = not (gpus or self.xla)
        self.dtype = config.precision
        if self.dtype == "auto":
            self.dtype = "bfloat16" if _has_bfloat16(gpus if self.strategy else gpus[:1]) else "float32"
        self._devices = f"{count} {'GPU' if gpus else 'CPU'} device{'s' * (count > 1)}"

    def describe(self) -> str:
        return f"{self._devices}, {self.dtype}{', XLA' * self.xla}, {self.steps_per_call} step(s) a call"

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """Variables are created in it."""
        return self.strategy.scope() if self.strategy else contextlib.nullcontext()

    def barrier(self) -> None:
        """Waits for the other workers."""
        if self.strategy:
            self.strategy.reduce("SUM", self.strategy.run(tf.function(lambda: tf.ones([]))), axis=None).numpy()

    def calls(self, phase: Phase, start: int, steps: int) -> Iterator[tuple[int, int, Batch]]:
        """The first step, the number of steps and the stacked batches of each call."""
        length = self._length(phase)

        def call(first: int) -> tuple[int, int, Batch]:
            batches = [phase.batches(first + offset) for offset in range(length)]
            stacked = {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}
            return first, min(length, steps - first), stacked

        firsts = range(start, steps, length)
        return map(call, firsts) if length == 1 else in_threads(call, firsts, threads=1, ahead=1)

    def _length(self, phase: Phase) -> int:
        return 1 if phase.has_long_steps else self.steps_per_call

    def compile(self, phase: Phase, steps: int, seed: int) -> Callable[[int, int, Batch], dict[str, np.ndarray]]:
        """A function that takes one of `calls`, and gives each loss at each of its steps."""
        names: list[str] = []
        length = self._length(phase)

        def one(batches: Tensors, offset: tf.Tensor | int, first: tf.Tensor) -> tf.Tensor:
            step = first + offset
            count = tf.cast(step, tf.float32)
            context = Context(
                noise=Noise(tf.stack([seed, step])),
                dtype=self.dtype,
                stochastic=True,
                cpu_kernels=self._cpu_kernels,
                # A plain mean at first, so that a short run does not keep its initial statistics.
                statistics_rate=tf.maximum(STATISTICS_RATE, 1 / (count + 1)),
                step=count,
                progress=(count + 0.5) / steps,
            )
            losses = phase.step({name: _own_rows(value[offset]) for name, value in batches.items()}, context)
            names[:] = losses
            return mean_over_replicas([tf.stack(list(losses.values()))])[0]

        def several(span: tf.Tensor, batches: Tensors) -> tf.Tensor:
            first, count = span[0], span[1]
            if self.strategy:
                return self.strategy.experimental_local_results(self.strategy.run(one, (batches, 0, first)))[0][None]
            if length == 1:
                return one(batches, 0, first)[None]
            _, losses = tf.while_loop(
                lambda offset, _: offset < count,
                lambda offset, losses: (offset + 1, losses.write(offset, one(batches, offset, first))),
                (0, tf.TensorArray(tf.float32, length)),
                parallel_iterations=1,
                maximum_iterations=length,
            )
            return losses.stack()

        compiled = tf.function(several, jit_compile=self.xla and not phase.has_long_steps, autograph=False)

        def call(first: int, count: int, batches: Batch) -> dict[str, np.ndarray]:
            with contextlib.nullcontext() if names else _forgetting_custom_gradients():
                losses = compiled(np.array([first, count], np.int32), batches).numpy()
            return dict(zip(names, losses[:count].T, strict=True))

        return call


@contextlib.contextmanager
def exact_float32() -> Iterator[None]:
    """Recent NVIDIA GPUs multiply float32 with 10 bits of mantissa (TF32). Training may; scores and answers do not."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def release_memory() -> None:
    """The last task's graphs are cycles whose size Python does not see, and TensorFlow caches their kernels."""
    gc.collect()
    eager.context().clear_kernel_cache()


@contextlib.contextmanager
def _forgetting_custom_gradients() -> Iterator[None]:
    """`tf.custom_gradient` registers each use for good, which would keep the graph of every step ever traced.

    A step takes its gradients while it is traced, so they are not needed afterwards. There is no public way to do this.
    """
    registry = framework._gradient_registry._registry
    before = set(registry)
    yield
    for name in registry.keys() - before:
        if name.startswith("CustomGradient-"):
            del registry[name]


@functools.cache  # Once in a process.
def _advise_on(gpus: int, is_automatic: bool) -> None:
    if gpus > 1 and is_automatic:
        note(
            f"This run uses the first of {gpus} GPUs; CUDA_VISIBLE_DEVICES chooses another. "
            "To use them all, add --distribute=mirrored and a larger --batch_size."
        )
    if not tf.config.list_physical_devices("GPU") and startup.has_nvidia_driver():
        note(
            "This machine has an NVIDIA driver, but TensorFlow finds no GPU, so the run uses the CPU. The `gpu` extra "
            f"installs CUDA, on Linux or WSL2. TensorFlow says:\n{startup.why_no_gpu() or '(nothing)'}"
        )


def _own_rows(value: tf.Tensor) -> tf.Tensor:
    if replicas() == 1:
        return value
    shards = tf.reshape(value, [replicas(), -1, *value.shape[1:]])
    return shards[tf.distribute.get_replica_context().replica_id_in_sync_group]


@functools.cache  # A second strategy in a process would reuse the first one's collective keys.
def _strategy(choice: str, gpus: int) -> tf.distribute.Strategy | None:
    if choice == "workers":
        return tf.distribute.MultiWorkerMirroredStrategy()
    if choice == "mirrored":
        return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("GPU" if gpus else "CPU"))
    return None


def _has_bfloat16(gpus: list[tf.config.PhysicalDevice]) -> bool:
    if gpus:
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        return all(detail.get("compute_capability", (0,)) >= (8, 0) for detail in details)
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "avx512_bf16" in cpu.read_text() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"

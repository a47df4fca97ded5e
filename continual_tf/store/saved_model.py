"""Writes a learner's signatures as a SavedModel that needs only TensorFlow. Other files in its folder are kept."""

import json
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from continual_tf.atomic import write_json
from continual_tf.errors import UserError
from continual_tf.learner import Learner, Signature, Tensors
from continual_tf.owned import checksum
from continual_tf.serving import predict_signature

_ABOUT = Path("assets.extra", "run.json")


def write(learner: Learner, target: Path, step: int, *, is_ours: bool = False) -> Path:
    """`is_ours` says that `target` is the run's own folder for the export."""
    if target.is_file() or (target.exists() and any(target.iterdir()) and not (is_ours or (target / _ABOUT).exists())):
        raise UserError(f"{target} holds files that are not an export of ours. Choose another --output.")
    signatures = learner.signatures()
    if "classify" in signatures:
        signatures["predict"] = predict_signature(learner)
    functions = {name: _traced(name, signature) for name, signature in signatures.items()}
    functions["serving_default"] = next(iter(functions.values()))
    module = tf.Module()
    # Only what the signatures read: no critic, no optimiser state.
    module.weights = list({id(v): v for function in functions.values() for v in function.variables}.values())
    about = {"step": step, "tasks": learner.layout.names[: learner.task + 1], "classes": learner.class_names()}
    beside = target if target.exists() else target.parent  # So that files move within one file system.
    beside.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    for leftover in [path for path in beside.iterdir() if path.name.startswith(prefix)]:
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=beside) as scratch:
        new = Path(scratch, "new")
        tf.saved_model.save(module, str(new), functions)
        files = {path.relative_to(new).as_posix(): checksum(path) for path in sorted(new.rglob("*")) if path.is_file()}
        (new / _ABOUT).parent.mkdir()
        write_json(new / _ABOUT, about | {"weights": _weights_checksum(learner), "files": files})
        if not target.exists():
            new.rename(target)
            return target
        for name in [_ABOUT, *map(Path, files)]:  # If this is cut short, the checksums show it.
            (target / name).parent.mkdir(exist_ok=True)
            (new / name).replace(target / name)
    return target


def is_current(learner: Learner, target: Path) -> bool:
    """Whether the export is whole, and of the learner's present weights."""
    try:
        about = json.loads((target / _ABOUT).read_bytes())
        is_whole = all(checksum(target / name) == value for name, value in about["files"].items())
        return is_whole and about["weights"] == _weights_checksum(learner)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _weights_checksum(learner: Learner) -> int:
    value = zlib.crc32(repr(learner.class_names()).encode())
    for _, variable in sorted(learner.variables().items()):
        value = zlib.crc32(np.ascontiguousarray(variable.numpy()).data, value)
    return value


def _traced(name: str, signature: Signature) -> Any:
    def function(*values: tf.Tensor) -> Tensors:
        inputs = dict(zip(signature.inputs, values, strict=True))
        return signature.function({key: _of_its_shape(key, value) for key, value in inputs.items()})

    function.__name__ = name
    specs = [tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in signature.inputs.items()]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _of_its_shape(name: str, rows: tf.Tensor) -> tf.Tensor:
    """`rows`, or an error if the caller's are of another shape, which TensorFlow itself lets through.

    An assertion would be folded away, since the shape is static, and TFLite has none. Joining one more row
    fails unless all other axes fit, and the error gives the operation's name.
    """
    if rows.shape.rank < 2:
        return rows
    shape = rows.shape[1:].as_list()
    joined = tf.concat(
        [rows, tf.zeros([1, *shape], rows.dtype)], 0, f"{name}_must_be_n_x_{'_x_'.join(map(str, shape))}"
    )
    return joined[:-1]

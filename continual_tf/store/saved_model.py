"""Writes a learner's signatures as a SavedModel that needs only TensorFlow."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from continual_tf.atomic import write_json
from continual_tf.errors import UserError
from continual_tf.learner import Learner, Signature, Tensors

_ABOUT = Path("assets.extra", "run.json")


def write(learner: Learner, target: Path, step: int) -> Path:
    if target.exists() and any(target.iterdir()) and not (target / _ABOUT).exists():
        raise UserError(f"{target} holds files that are not an export of ours. Choose another --output.")
    functions = {name: _traced(name, signature) for name, signature in learner.signatures().items()}
    functions["serving_default"] = next(iter(functions.values()))
    module = tf.Module()
    # Only what the signatures read: no critic, no optimiser state.
    module.weights = list({id(v): v for function in functions.values() for v in function.variables}.values())
    layout = learner.layout
    about = {
        "step": step,
        "tasks": layout.names[: learner.task + 1],
        "classes": layout.classes[: layout.outputs_after(learner.task + 1)],
    }
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name}.partial-"
    for leftover in [path for path in target.parent.iterdir() if path.name.startswith(prefix)]:
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch:
        new = Path(scratch, "new")
        tf.saved_model.save(module, str(new), functions)
        (new / _ABOUT).parent.mkdir()
        write_json(new / _ABOUT, about)
        if target.exists():
            target.rename(Path(scratch, "old"))
        new.rename(target)
    return target


def exported_step(target: Path) -> int | None:
    return json.loads((target / _ABOUT).read_bytes())["step"] if (target / _ABOUT).exists() else None


def checked_tasks(task: tf.Tensor, count: int) -> tf.Tensor:
    """`task`, or an error when the model is called with one that it has not learnt."""
    known = tf.reduce_all((task >= 0) & (task < count))
    with tf.control_dependencies([tf.debugging.Assert(known, [f"task must be from 0 to {count - 1}"])]):
        return tf.identity(task)


def _traced(name: str, signature: Signature) -> Any:
    def function(*values: tf.Tensor) -> Tensors:
        return signature.function(dict(zip(signature.inputs, values, strict=True)))

    function.__name__ = name
    specs = [tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in signature.inputs.items()]
    return tf.function(function, autograph=False).get_concrete_function(*specs)

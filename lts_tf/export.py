"""The signatures of LTS's SavedModel."""

from collections.abc import Callable

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.learner import SEED_SPEC, TASK_SPEC, Signature, Tensors, checked_tasks
from lts_tf.student import Autoencoder


def signatures(
    student: Autoencoder,
    teacher: Callable[[tf.Tensor, Context], tf.Tensor],
    images: tf.TensorSpec,
    low: float,
    tasks: int,
) -> dict[str, Signature]:
    def classify(inputs: Tensors) -> Tensors:
        return {"probabilities": student.classify(ops.to_float(inputs["images"], low))}

    def encode(inputs: Tensors) -> Tensors:
        return student.encode(ops.to_float(inputs["images"], low))

    def decode(inputs: Tensors) -> Tensors:
        return {"images": ops.to_uint8(student.decode(inputs["z"], inputs), low)}

    def reconstruct(inputs: Tensors) -> Tensors:
        code = encode(inputs)
        return decode({**code, "z": code["mean"]})

    def generate(inputs: Tensors) -> Tensors:
        x = teacher(checked_tasks(inputs["task"], tasks), Context(Noise(inputs["seed"])))
        return {"images": ops.to_uint8(x, low)}

    widths = {"z": student.latents, "domain": student.domains, "class_": student.classes}
    return ({"classify": Signature(classify, {"images": images})} if student.classes else {}) | {
        "reconstruct": Signature(reconstruct, {"images": images}),
        "encode": Signature(encode, {"images": images}),
        "decode": Signature(decode, {name: tf.TensorSpec([None, width]) for name, width in widths.items() if width}),
        "generate": Signature(generate, {"task": TASK_SPEC, "seed": SEED_SPEC}),
    }

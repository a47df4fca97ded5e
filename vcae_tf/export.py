"""The signatures of VCAE's SavedModel. Each row of a batch names its own task."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Noise
from continual_tf.learner import SEED_SPEC, TASK_SPEC, Signature, Tensors
from continual_tf.saved_model import checked_tasks
from vcae_tf.vae import Vae


def signatures(vaes: Sequence[Vae], images: tf.TensorSpec, latents: int, samples: int) -> dict[str, Signature]:
    def by_task(function: Callable[[Vae, tf.Tensor], tf.Tensor], rows: tf.Tensor, task: tf.Tensor) -> tf.Tensor:
        task = checked_tasks(task, len(vaes))
        places = tf.dynamic_partition(tf.range(tf.size(task)), task, len(vaes))
        groups = tf.dynamic_partition(rows, task, len(vaes))
        used = [i for i in range(len(vaes)) if not tf.executing_eagerly() or len(groups[i])] or [0]
        return tf.dynamic_stitch([places[i] for i in used], [function(vaes[i], groups[i]) for i in used])

    def encode(inputs: Tensors) -> Tensors:
        both = by_task(lambda vae, x: vae.encoder(x), ops.to_float(inputs["images"]), inputs["task"])
        return {"mean": both[:, :latents], "stddev": tf.exp(both[:, latents:])}

    def decode(inputs: Tensors) -> Tensors:
        return {"images": ops.to_uint8(by_task(Vae.decode, inputs["z"], inputs["task"]))}

    def reconstruct(inputs: Tensors) -> Tensors:
        return decode({**inputs, "z": encode(inputs)["mean"]})

    def log_likelihood(inputs: Tensors) -> Tensors:
        estimate = functools.partial(Vae.log_marginal, noise=Noise(inputs["seed"]), samples=samples, per_image=False)
        return {"log_likelihood": by_task(estimate, ops.to_float(inputs["images"]), inputs["task"])}

    def generate(inputs: Tensors) -> Tensors:
        return decode({**inputs, "z": Noise(inputs["seed"]).normal("z", [tf.size(inputs["task"]), latents])})

    return {
        "reconstruct": Signature(reconstruct, {"images": images, "task": TASK_SPEC}),
        "encode": Signature(encode, {"images": images, "task": TASK_SPEC}),
        "decode": Signature(decode, {"z": tf.TensorSpec([None, latents]), "task": TASK_SPEC}),
        "log_likelihood": Signature(log_likelihood, {"images": images, "task": TASK_SPEC, "seed": SEED_SPEC}),
        "generate": Signature(generate, {"task": TASK_SPEC, "seed": SEED_SPEC}),
    }

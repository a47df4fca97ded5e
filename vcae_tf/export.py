"""The signatures of VCAE's SavedModel. Each row of a batch names its own task."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Noise
from continual_tf.learner import SEED_SPEC, TASK_SPEC, Signature, Tensors, checked_tasks
from continual_tf.nn.models import forward
from vcae_tf.vae import Vae

TEMPERATURE = 3.0  # Likelihoods overstate their differences, since they take pixels to be independent given z.


def task_scores(vaes: Sequence[Vae], images: tf.Tensor) -> tf.Tensor:
    """How well each task's VAE explains each image, in nats: [batch, tasks]."""
    return tf.stack([vae.log_marginal_at_mean(ops.to_float(images)) for vae in vaes], 1)


def signatures(vaes: Sequence[Vae], images: tf.TensorSpec, latents: int, samples: int) -> dict[str, Signature]:
    def by_task(
        function: Callable[[Vae, tf.Tensor], tf.Tensor], rows: tf.Tensor, task: tf.Tensor, shape: Sequence[int]
    ) -> tf.Tensor:
        """Sends each row through its task's VAE; `shape` is that of one row's result."""

        def unless_empty(vae: Vae, group: tf.Tensor) -> tf.Tensor:
            return tf.cond(tf.size(group) > 0, lambda: function(vae, group), lambda: tf.zeros([0, *shape]))

        task = checked_tasks(task, len(vaes))
        places = tf.dynamic_partition(tf.range(tf.size(task)), task, len(vaes))
        return tf.dynamic_stitch(places, list(map(unless_empty, vaes, tf.dynamic_partition(rows, task, len(vaes)))))

    def encode(inputs: Tensors) -> Tensors:
        both = by_task(
            lambda vae, x: forward(vae.encoder, x), ops.to_float(inputs["images"]), inputs["task"], [2 * latents]
        )
        return {"mean": both[:, :latents], "stddev": tf.exp(both[:, latents:])}

    def decode(inputs: Tensors) -> Tensors:
        return {"images": ops.to_uint8(by_task(Vae.decode, inputs["z"], inputs["task"], images.shape[1:]))}

    def reconstruct(inputs: Tensors) -> Tensors:
        return decode({**inputs, "z": encode(inputs)["mean"]})

    def log_likelihood(inputs: Tensors) -> Tensors:
        estimate = functools.partial(Vae.log_marginal, noise=Noise(inputs["seed"]), samples=samples, per_image=False)
        return {"log_likelihood": by_task(estimate, ops.to_float(inputs["images"]), inputs["task"], [])}

    def generate(inputs: Tensors) -> Tensors:
        normal = Noise(inputs["seed"]).normal("z", [tf.size(inputs["task"]), latents])
        return {"images": ops.to_uint8(by_task(Vae.generate, normal, inputs["task"], images.shape[1:]))}

    def classify(inputs: Tensors) -> Tensors:
        return {"probabilities": tf.nn.softmax(task_scores(vaes, inputs["images"]) / TEMPERATURE)}

    return {
        "reconstruct": Signature(reconstruct, {"images": images, "task": TASK_SPEC}),
        "encode": Signature(encode, {"images": images, "task": TASK_SPEC}),
        "decode": Signature(decode, {"z": tf.TensorSpec([None, latents]), "task": TASK_SPEC}),
        "log_likelihood": Signature(log_likelihood, {"images": images, "task": TASK_SPEC, "seed": SEED_SPEC}),
        "generate": Signature(generate, {"task": TASK_SPEC, "seed": SEED_SPEC}),
        "classify": Signature(classify, {"images": images}),
    }

"""A small classifier trained on the spot, for scoring only. Nothing it learns reaches a learner."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.batches import Batches
from continual_tf.data.split import Split
from continual_tf.learner import seeded
from continual_tf.nn.layers import Block, Stack
from continual_tf.optimizers import Adam, schedule_factor

STEPS = 400


class Probe:
    def __init__(self, parts: Sequence[Split], classes: int, steps: int = STEPS) -> None:
        """Learns the labels of `parts`."""
        with seeded(0):
            convolutions = [Block("conv", width, 3, 2, norm="full", activation="relu") for width in (16, 32, 64)]
            self._body = Stack(
                parts[0].images(slice(1)).shape[1:], [*convolutions, Block("dense", 64, activation="relu")]
            )
            self._head = Stack([64], [Block("dense", classes)])
        adam = Adam([self._body, self._head])

        @tf.function(autograph=False)
        def step(images: tf.Tensor, labels: tf.Tensor, progress: tf.Tensor) -> None:
            context = Context(Noise((0, 0)), stochastic=True, statistics_rate=0.1)
            with tf.GradientTape() as tape:
                logits = self._head(self._body(ops.to_float(images, -1), context=context))
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            adam.minimize(tape, loss, 3e-3 * schedule_factor("triangle", progress))

        batches = Batches(parts, 64, seed=0)
        for index in range(steps):
            batch = batches(index)
            step(batch["images"], batch["labels"], np.array((index + 0.5) / steps, np.float32))

    @classmethod
    def of_tasks(cls, tests: Sequence[Split | None], steps: int = STEPS) -> "Probe":
        """Tells the tasks apart."""
        return cls([replace(test, labels=test.tasks) for test in tests if test is not None], len(tests), steps)

    @classmethod
    def of_rotations(cls, test: Split, steps: int = STEPS) -> "Probe":
        """For images without labels: tells by how many quarter turns they were rotated."""
        images = test.sample(2000).images()
        return cls([Split.of(np.rot90(images, turns, (1, 2)), turns) for turns in range(4)], 4, steps)

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features and the class probabilities of uint8 images."""
        features = tf.concat([self._body(ops.to_float(chunk, -1)) for chunk, _ in Split.of(images).chunks(500)], 0)
        return features.numpy(), tf.nn.softmax(self._head(features)).numpy()

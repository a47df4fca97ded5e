"""For tasks that have nothing in common but their classes, such as permutations of the pixels.

One head would have to divide its features among them, so each task gets its own, on random features of the pixels
(an extreme learning machine; Huang et al., 2006). An image goes to the task that has the nearest class mean.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from continual_tf.nn.discriminant import ClosedFormClassifier, Head, scores_of


@keras.saving.register_keras_serializable("continual_tf")
class RandomFeatures(keras.layers.Layer):
    chunk = 200  # Images at a time.

    def __init__(self, shape: Sequence[int], width: int, **options: Any) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})
        self._shape, self.width = tuple(shape), width
        self.kernel = self.add_weight((math.prod(shape), width), "lecun_normal", trainable=False, name="kernel")
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"shape": self._shape, "width": self.width}

    def call(self, images: tf.Tensor) -> tf.Tensor:
        pixels = tf.reshape(images, [-1, self.kernel.shape[0]])
        return tf.nn.relu((pixels - tf.reduce_mean(pixels, 1, keepdims=True)) @ self.kernel)


@keras.saving.register_keras_serializable("continual_tf")
class Experts(ClosedFormClassifier):
    """Its weights have one more axis, the task."""

    tasks: int

    def add_head(self, *shapes: tuple[int, ...]) -> list[keras.Variable]:
        return super().add_head(*((self.tasks, *shape) for shape in shapes))

    def assign(self, head: Head) -> None:
        """As the newest task's."""
        for weight, value in zip(self.head, head, strict=True):
            weight.value[self.tasks - 1].assign(value)

    def scores(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        heads = [Head(*each) for each in zip(*map(tf.unstack, self.head), strict=True)]
        logits, reach, strangeness = (
            tf.stack(each, 1) for each in zip(*(scores_of(features, head) for head in heads), strict=True)
        )
        every = Head(*self.head)
        is_learnt = (every.bias > -1e8) & (every.lengths > 0)  # Outputs that came later are all 0.
        distances = tf.where(is_learnt, strangeness * every.spreads, float("inf"))
        task = tf.argmin(tf.reduce_min(distances, 2), 1)
        logits, reach, strangeness = (
            tf.gather(each, task, batch_dims=1) for each in (tf.where(is_learnt, logits, -1e9), reach, strangeness)
        )
        return logits, reach, strangeness

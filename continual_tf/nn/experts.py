"""For tasks that have nothing in common but their classes, such as permutations of the pixels.

One head would have to divide its features among them, so each task gets its own, on random features of the pixels
(an extreme learning machine; Huang et al., 2006). An image goes to the task that has the nearest class mean.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from continual_tf.context import INFERENCE, Context
from continual_tf.nn.discriminant import ClosedFormClassifier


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

    def call(self, images: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        pixels = tf.reshape(images, [-1, self.kernel.shape[0]])
        return tf.nn.relu((pixels - tf.reduce_mean(pixels, 1, keepdims=True)) @ self.kernel)


@keras.saving.register_keras_serializable("continual_tf")
class Experts(ClosedFormClassifier):
    tasks: int

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        self.heads = [
            self.add_weight((self.tasks, *each.shape), "zeros", trainable=False, name=f"each_{each.name}")
            for each in (self.kernel, self.bias, self.lengths)
        ]
        self.means = self.add_weight((self.tasks, *self.kernel.shape), "zeros", trainable=False, name="means")

    def keep(self, task: int, means: tf.Tensor) -> None:
        """Keeps the head that was solved last as that of `task`, whose classes have `means`."""
        newest = (self.kernel, self.bias, self.lengths, tf.transpose(means))
        for table, value in zip((*self.heads, self.means), newest, strict=True):
            table.value[task].assign(value)

    def scores(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        kernels, biases, lengths = self.heads
        closeness = tf.einsum("nd,tdc->ntc", features, self.means) - tf.reduce_sum(tf.square(self.means), 1) / 2
        is_learnt = (biases > -1e8) & (lengths > 0)
        task = tf.one_hot(tf.argmax(tf.reduce_max(tf.where(is_learnt, closeness, -1e30), 2), 1), self.tasks)
        logits = tf.einsum("nd,tdc->ntc", features, kernels) + tf.where(is_learnt, biases, -1e9)
        return tf.einsum("ntc,nt->nc", logits, task), task @ lengths

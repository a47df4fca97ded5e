"""A batch as the student and the teacher learn from it, whether real or replayed."""

from typing import NamedTuple

import tensorflow as tf


class Lesson(NamedTuple):
    x: tf.Tensor  # Images in the family's range.
    tasks: tf.Tensor
    targets: tf.Tensor  # Class probabilities; all 0 for an image without a label.

    def every(self, stride: int) -> "Lesson":
        return Lesson(*(part[::stride] for part in self))

    def joined(self, other: "Lesson") -> "Lesson":
        return Lesson(*(tf.concat(pair, 0) for pair in zip(self, other, strict=True)))

    @property
    def labelled(self) -> tf.Tensor:
        return tf.reduce_sum(self.targets, 1) > 0

    @property
    def labels(self) -> tf.Tensor:
        return tf.argmax(self.targets, 1, tf.int32)

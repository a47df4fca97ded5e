"""A batch as the student and the teacher learn from it, whether real or replayed."""

from typing import NamedTuple

import tensorflow as tf

from continual_tf import ops
from continual_tf.learner import Tensors


class Lesson(NamedTuple):
    x: tf.Tensor  # Images in the family's range.
    tasks: tf.Tensor
    targets: tf.Tensor  # Class probabilities; all 0 for an image without a label.

    @classmethod
    def of(cls, batch: Tensors, low: float, classes: int) -> "Lesson":
        return cls(ops.to_float(batch["images"], low), batch["tasks"], tf.one_hot(batch["labels"], max(1, classes)))

    def task_weights(self, task: int) -> tf.Tensor:
        """Replay is half of a batch, however many tasks it stands for. With these weights all tasks count equally."""
        return tf.where(self.tasks < task, float(task), 1.0) * (2 / (task + 1))

    def joined(self, *others: "Lesson") -> "Lesson":
        """Row by row in turn, so that a batch divided among devices keeps the order that it has on one."""
        pairs = zip(self, *others, strict=True)
        return Lesson(*(tf.reshape(tf.stack(pair, 1), [-1, *pair[0].shape[1:]]) for pair in pairs))

    @property
    def labelled(self) -> tf.Tensor:
        return tf.reduce_sum(self.targets, 1) > 0

    @property
    def labels(self) -> tf.Tensor:
        return tf.argmax(self.targets, 1, tf.int32)


def thinned(rows: tf.Tensor, stride: int) -> tf.Tensor:
    """Every n-th pair of rows, which keeps new and replayed images in balance."""
    return rows if stride == 1 else tf.gather(rows, [row for row in range(rows.shape[0]) if row // 2 % stride == 0])

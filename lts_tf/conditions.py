"""What a generator can be asked for: a task, or a class of a task."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Noise
from continual_tf.data.layout import TaskInfo

DOMAINS = 4  # The width of the authors' code. It grows when a sequence needs more.


class Conditions:
    """Numbers them in order of arrival, so that a new task only adds to the end."""

    def __init__(self, tasks: Sequence[TaskInfo], by_class: bool, equal_classes: bool = False) -> None:
        self.by_class = by_class and all(task.outputs for task in tasks)
        rows = [
            (index, output, 1 if equal_classes else count)
            for index, task in enumerate(tasks)
            for output, count in (zip(task.outputs, task.counts, strict=True) if self.by_class else [(0, 1)])
        ]
        self._tasks, self._outputs, self._counts = np.array(rows, np.int32).T
        self.width = len(rows) if self.by_class else max(DOMAINS, len(rows))

    def of(self, tasks: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        if not self.by_class:
            return tasks
        same_task = tf.cast(tasks[:, None] == self._tasks, tf.float32)  # A GPU has no argmax of integers.
        return tf.argmax(same_task * (1 + tf.cast(labels[:, None] == self._outputs, tf.float32)), 1, tf.int32)

    def draw(self, tasks: tf.Tensor, noise: Noise) -> tf.Tensor:
        """A condition of each of `tasks`, with classes as frequent as they were in training."""
        if not self.by_class:
            return tasks
        weights = tf.cast(tasks[:, None] == self._tasks, tf.int32) * self._counts
        return noise.choice("condition", ops.shape_of(tasks)[0], weights)

    def tasks(self, conditions: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._tasks, conditions)

    def labels(self, conditions: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._outputs, conditions)


def past_tasks(count: int, task: int, noise: Noise) -> tf.Tensor:
    """`count` of the tasks before `task`, each as likely as the others."""
    return tf.minimum(tf.cast(noise.uniform("past_task", [count]) * task, tf.int32), task - 1)

"""What LTS asks of a source of replay. This one, `--replay=none`, gives nothing."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from continual_tf.context import Context
from continual_tf.data.split import Split
from lts_tf.lesson import Lesson


class Replay:
    """It is made anew for each task. Every variable that is a public attribute is checkpointed."""

    replays = False  # So the learner needs a frozen copy of the previous student.
    draws_new_task = False  # So the teacher must learn it before the student does.
    doubles_batch = False  # So steps take twice as long after the first task.

    def __init__(self, learner: Any) -> None:
        self._learner, self.config, self.task = learner, learner.config, learner.task

    @staticmethod
    def check(config: Any) -> None:
        """Before training starts."""

    @classmethod
    def epoch_images(cls, learner: Any, task: int) -> int:
        """How many images an epoch of `task` has."""
        return int(learner.layout.tasks[task].train_size)

    def sets(self, train: Sequence[Split]) -> list[Split]:
        """The sets that batches are taken from, given the new task's."""
        return list(train)

    def lesson(self, lesson: Lesson, context: Context, for_student: bool) -> Lesson:
        """What is learnt from a batch, within a step."""
        return lesson

    def weights(self, lesson: Lesson) -> tf.Tensor:
        """Of the images of a lesson of the student, under which all tasks count equally."""
        return lesson.task_weights(self.task)

    def class_loss(self, lesson: Lesson, logits: tf.Tensor, context: Context) -> tf.Tensor:
        """The learner's own, unless real and replayed images are to be learnt differently."""
        return self._learner.class_loss(lesson, logits)

"""Replay that puts new classes on a level with old ones.

If old classes are drawings and new ones are real, the easiest way to tell them apart is by the teacher's flaws, and
then every real test image goes to a new class. So in a task that adds classes, the teacher learns first and draws
them too. Old and new classes compete on drawings alone, and real images only set the new task's classes apart.

That leaves the student free to give a real new image to an old class. With a margin, a real image corrects this
where the student is far wrong, and is silent where it is nearly right.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from lts_tf import losses
from lts_tf.conditions import past_tasks
from lts_tf.lesson import Lesson
from lts_tf.replays.drawn import FreshReplay
from lts_tf.settings import NARROW_MARGIN

BARRED = 50.0  # Taken from a logit, it rules the class out.
TEMPERATURE = 2.0  # Of the distillation.


class LevelReplay(FreshReplay):
    """It is `FreshReplay` where a task adds no class, or where the teacher or the labels cannot serve."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        teacher = learner.teacher
        can_draw = teacher.has_steps and teacher.obeys and teacher.conditions.by_class
        has_use = learner.class_encoder.is_trained and not self.config.semi_supervised
        self.draws_new_task = bool(self.task and learner.layout.new_outputs(self.task) and can_draw and has_use)
        config, is_grey = self.config, learner.layout.channels == 1
        self._warp = config.grey_warp if is_grey and NARROW_MARGIN.holds(config, learner.layout) else 0.0
        self._margin = config.grey_margin if is_grey and config.grey_margin is not None else BARRED

    def lesson(self, lesson: Lesson, context: Context, for_student: bool) -> Lesson:
        if not (self.draws_new_task and for_student):
            return super().lesson(lesson, context, for_student)
        teacher, context = self._learner.teacher, context.fork("replay").inference()
        tasks = past_tasks(lesson.x.shape[0], self.task + 1, context.noise)
        conditions = teacher.conditions.draw(tasks, context.noise)
        x = self.shifted(ops.random_warp(teacher.preview(conditions, context), self._warp, context.noise), context)
        targets = tf.one_hot(teacher.conditions.labels(conditions), lesson.targets.shape[1])
        return lesson.joined(Lesson(x, tasks, targets))

    def weights(self, lesson: Lesson) -> tf.Tensor:
        return tf.ones(lesson.tasks.shape) if self.draws_new_task else super().weights(lesson)

    def class_loss(self, lesson: Lesson, logits: tf.Tensor, context: Context) -> tf.Tensor:
        """The even rows are the real images."""
        if not self.draws_new_task:
            return super().class_loss(lesson, logits, context)
        layout, previous = self._learner.layout, self._learner.previous
        assert previous is not None
        handicap = np.zeros(logits.shape, np.float32)
        handicap[::2] = self._margin
        handicap[::2, layout.tasks[self.task].outputs] = 0
        loss = self._learner.class_loss(lesson, logits - handicap)
        if self.config.distillation:  # As in Learning without Forgetting (Li and Hoiem, 2016).
            old = layout.outputs_after(self.task)
            before = previous.class_logits(lesson.x[::2], context.inference())
            targets = tf.nn.softmax(before[:, :old] / TEMPERATURE)
            each = losses.cross_entropy("softmax", targets, logits[::2, :old] / TEMPERATURE)
            loss += self.config.distillation * tf.reduce_mean(each)
        return loss

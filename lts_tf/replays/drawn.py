"""Past tasks as the previous teacher draws them and the previous student labels them (Algorithm 1, lines 14 to 21)."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.split import Split
from lts_tf import losses
from lts_tf.conditions import past_tasks
from lts_tf.lesson import Lesson
from lts_tf.replays.base import Replay

if TYPE_CHECKING:
    from lts_tf.learner import LtsLearner


class DrawnReplay(Replay):
    replays = True
    _learner: "LtsLearner"

    def draw(self, count: int, context: Context, for_student: bool = False) -> Lesson:
        teacher, student, context = self._learner.teacher, self._learner.previous, context.fork("replay").inference()
        assert student is not None
        tasks = past_tasks(count, self.task, context.noise)
        conditions = teacher.conditions.draw(tasks, context.noise)
        x = teacher.recall(conditions, context, for_student)
        x = self.shifted(x, context) if for_student else x
        if not teacher.obeys and self.task > 1:
            tasks = tf.argmax(losses.only_first(student.domain_logits(x, None, context), self.task), 1, tf.int32)
        if self.labelling == "condition" or not student.classes:
            return Lesson(x, tasks, tf.one_hot(teacher.conditions.labels(conditions), max(1, student.classes)))
        targets = self.probabilities(x, tasks, context)
        return Lesson(
            x, tasks, tf.one_hot(tf.argmax(targets, 1), student.classes) if self.labelling == "hard" else targets
        )

    def shifted(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        """Drawings vary less than real images, and a trained class encoder would learn their places by heart."""
        is_trained = self._learner.student.classes and self._learner.class_encoder.is_trained
        return ops.random_shift(x, self.config.replay_shift, context.noise) if is_trained else x

    def class_loss(self, lesson: Lesson, logits: tf.Tensor, context: Context) -> tf.Tensor:
        """Distillation (Hinton et al., 2015): softened, a label also tells which other classes a drawing resembles."""
        if self.labelling == "soft" and self.config.replay_temperature != 1 and self.config.cross_entropy == "softmax":
            is_old, temperature = lesson.tasks[:, None] < self.task, self.config.replay_temperature
            # Softening weakens the gradient; the root restores part of it, and leaves room for the new task.
            softened = temperature**0.5 * tf.nn.softmax(tf.math.log(lesson.targets + 1e-30) / temperature)
            lesson = lesson._replace(targets=tf.where(is_old & lesson.labelled[:, None], softened, lesson.targets))
            logits = tf.where(is_old, logits / temperature, logits)
        return super().class_loss(lesson, logits, context)

    @property
    def labelling(self) -> str:
        """Frozen features are dear to compute, so they are not asked if the teacher knows the class."""
        teacher = self._learner.teacher
        knows = teacher.obeys and teacher.conditions.by_class
        return "condition" if knows and not self._learner.class_encoder.is_trained else str(self.config.replay_labels)

    def probabilities(self, x: tf.Tensor, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        """The previous student's, among the classes of each image's task."""
        student = self._learner.previous
        assert student is not None
        barred = np.full((self.task, student.classes), -1e9, np.float32)
        for row, task in zip(barred, self._learner.layout.tasks, strict=False):
            row[task.outputs] = 0
        logits = student.class_logits(x, context.inference())
        return tf.nn.softmax(logits + tf.gather(barred, tf.minimum(tasks, self.task - 1)))


class FreshReplay(DrawnReplay):
    """Each batch is joined by as many new drawings."""

    doubles_batch = True

    def lesson(self, lesson: Lesson, context: Context, for_student: bool) -> Lesson:
        return lesson.joined(self.draw(lesson.x.shape[0], context, for_student)) if self.task else lesson


class FixedReplay(DrawnReplay):
    """The paper's: one set of drawings joins the new task's images."""

    @classmethod
    def epoch_images(cls, learner: "LtsLearner", task: int) -> int:
        size, drawn = super().epoch_images(learner, task), _size(learner)
        new, old = repeats(size, drawn)
        return size + drawn * old // new if task else size

    def sets(self, train: Sequence[Split]) -> list[Split]:
        if not self.task:
            return list(train)
        new, old = repeats(sum(map(len, train)), len(self._drawings))
        return [split.repeated(new) for split in train] + [self._drawings.repeated(old)]

    def lesson(self, lesson: Lesson, context: Context, for_student: bool) -> Lesson:
        if not (self.task and for_student and self._learner.student.classes and self.labelling == "soft"):
            return lesson
        soft = self.probabilities(lesson.x, lesson.tasks, context)
        return lesson._replace(targets=tf.where(lesson.tasks[:, None] < self.task, soft, lesson.targets))

    @functools.cached_property
    def _drawings(self) -> Split:
        """The same seed gives the same set, so it is never stored. A short run draws no more than it will see."""
        learner, batch_size = self._learner, self.config.batch_size
        count = min(_size(learner), max(learner.steps(self.task).values()) * batch_size // 2)

        @tf.function(autograph=False)
        def batch(seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
            lesson = self.draw(batch_size, Context(Noise(seed)))
            return ops.to_uint8(lesson.x, learner.family.low), lesson.labels, lesson.tasks

        batches = [batch(np.array([learner.seed("replay"), start], np.int32)) for start in range(0, count, batch_size)]
        images, labels, tasks = (np.concatenate(column)[:count] for column in zip(*batches, strict=True))
        return Split.of(images, labels, tasks)


def _size(learner: "LtsLearner") -> int:
    return getattr(learner.config, "replay_size", None) or learner.family.replay_size


def repeats(new: int, replayed: int) -> tuple[int, int]:
    """How often each set enters the union, so that the two have about equal shares."""
    return max(1, round(replayed / new)), max(1, round(new / replayed))

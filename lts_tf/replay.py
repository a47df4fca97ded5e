"""Past tasks, as the previous teacher draws them and the previous student labels them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.layout import TaskInfo
from continual_tf.data.split import Split
from lts_tf import losses
from lts_tf.conditions import Conditions, past_tasks
from lts_tf.lesson import Lesson
from lts_tf.networks import Generator
from lts_tf.student import Student


def generate(
    generator: Generator | None,
    student: Student,
    conditions: Conditions,
    tasks: tf.Tensor,
    context: Context,
    spread: float = 1.0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Images of `tasks` and the classes asked for, from the generator or else from the student's decoder."""
    chosen = conditions.draw(tasks, context.noise)
    labels = conditions.labels(chosen)
    if generator is None:
        return student.imagine(tasks, labels, context), labels
    u = spread * generator.draw_noise(context.noise, ops.shape_of(tasks)[0])
    return generator.images(u, chosen, context), labels


@dataclass(frozen=True)
class Replay:
    generator: Generator | None
    student: Student
    conditions: Conditions
    past: Sequence[TaskInfo]

    def draw(self, count: int, context: Context, spread: float = 1.0) -> Lesson:
        config, context = self.student.config, context.fork("replay").inference()
        # Only a critic that sees the condition makes the generator obey it. Any other generator is run
        # as it was trained, on batch statistics, and the student says which task each image looks like.
        obedient = config.projection or self.generator is None
        tasks = past_tasks(count, len(self.past), context.noise)
        drawing = context if obedient else Context(context.noise, context.dtype, stochastic=True)
        x, labels = generate(self.generator, self.student, self.conditions, tasks, drawing, spread)
        if not obedient and len(self.past) > 1:
            logits = losses.only_first(self.student.domain_logits(x, None, context), len(self.past))
            tasks = tf.argmax(logits, 1, tf.int32)
        if config.replay_labels == "condition" or not self.student.classes:
            return Lesson(x, tasks, tf.one_hot(labels, max(1, self.student.classes)))
        targets = self.probabilities(x, tasks, context)
        if config.replay_labels == "hard":
            targets = tf.one_hot(tf.argmax(targets, 1), self.student.classes)
        return Lesson(x, tasks, targets)

    def probabilities(self, x: tf.Tensor, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        """The previous student's, among the classes of each image's task."""
        barred = np.full((len(self.past), self.student.classes), -1e9, np.float32)
        for row, task in zip(barred, self.past, strict=True):
            row[task.outputs] = 0
        logits = self.student.class_logits(x, context.inference())
        return tf.nn.softmax(logits + tf.gather(barred, tf.minimum(tasks, len(self.past) - 1)))

    def fixed(self, count: int, seed: int, batch_size: int) -> Split:
        """`count` images as a data set. The same seed gives the same set, so it is never stored."""

        @tf.function(autograph=False)
        def batch(seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
            lesson = self.draw(batch_size, Context(Noise(seed)))
            return ops.to_uint8(lesson.x, self.student.family.low), lesson.labels, lesson.tasks

        batches = [batch(np.array([seed, start], np.int32)) for start in range(0, count, batch_size)]
        images, labels, tasks = (np.concatenate(column)[:count] for column in zip(*batches, strict=True))
        return Split.of(images, labels, tasks)


def repeats(new: int, replayed: int) -> tuple[int, int]:
    """How often each set enters the union, so that the two have about equal shares."""
    return max(1, round(replayed / new)), max(1, round(new / replayed))

"""Real images of past batches, kept by reservoir sampling (Vitter, 1985). Checkpoints then hold real images."""

from typing import Any

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise, of_all_replicas, replicas
from continual_tf.errors import note
from lts_tf.lesson import Lesson
from lts_tf.replays.base import Replay


class Buffer(Replay):
    """Every image that has been offered is as likely to be in it as any other."""

    replays = doubles_batch = True

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        size, self._low = self.config.buffer_size, learner.family.low
        self.offered = tf.Variable(tf.zeros([], tf.int64), trainable=False)
        self.images = tf.Variable(tf.zeros([size, *learner.layout.shape], tf.uint8), trainable=False)
        self.tasks = tf.Variable(tf.zeros([size]), trainable=False)
        # Each label plus one, so that 0 is none.
        self.labels = tf.Variable(tf.zeros([size]), trainable=False)

    @staticmethod
    def check(config: Any) -> None:
        note(f"This run keeps up to {config.buffer_size:,} real training images in its checkpoints.")

    def lesson(self, lesson: Lesson, context: Context, for_student: bool) -> Lesson:
        places = self.choose(lesson.x.shape[0], context.noise)
        joined = lesson.joined(self.read(places, lesson)) if self.task else lesson
        if for_student:
            self.offer(lesson, context.noise)
        return joined

    def choose(self, count: int, noise: Noise) -> tf.Tensor:
        """The places of `count` stored images."""
        held = tf.cast(tf.minimum(self.offered, self.config.buffer_size), tf.float32)
        return tf.cast(tf.minimum(noise.uniform("buffer", [count]) * held, tf.maximum(held - 1, 0)), tf.int32)

    def read(self, places: tf.Tensor, like: Lesson) -> Lesson:
        """While the buffer is empty, the images have no label."""
        tasks, labels = (tf.cast(tf.gather(each, places), tf.int32) for each in (self.tasks, self.labels))
        x = ops.to_float(tf.gather(self.images, places), self._low)
        return Lesson(x, tasks, tf.one_hot(labels - 1, like.targets.shape[1]))

    def offer(self, lesson: Lesson, noise: Noise, *more: tuple[tf.Variable, tf.Tensor]) -> None:
        """Image number n takes a random place below n, if there is one. `more` are other tables and their rows."""
        labels = tf.where(lesson.labelled, lesson.labels + 1, 0)
        pairs = [
            (self.images, ops.to_uint8(lesson.x, self._low)),
            (self.tasks, lesson.tasks),
            (self.labels, labels),
            *more,
        ]
        count, size = lesson.x.shape[0] * replicas(), self.config.buffer_size
        numbers = self.offered + tf.range(count, dtype=tf.int64)
        chance = tf.cast(noise.uniform("reservoir", [count], shared=True), tf.float64)
        places = tf.where(numbers < size, numbers, tf.cast(chance * tf.cast(numbers + 1, tf.float64), tf.int64))
        # Of several that want one place, the last has it. Those without a place write what another writes, or holds.
        places = tf.cast(tf.minimum(places, size), tf.int32)
        target = tf.minimum(places, size - 1)
        winner = tf.reduce_max(tf.where(target[:, None] == places, tf.range(count), -1), 1)
        for table, rows in pairs:
            rows = tf.cast(of_all_replicas(rows), table.dtype)
            has_winner = tf.reshape(winner >= 0, [-1] + [1] * (rows.shape.rank - 1))
            rows = tf.where(has_winner, tf.gather(rows, tf.maximum(winner, 0)), tf.gather(table, target))
            tf.raw_ops.ResourceScatterUpdate(resource=ops.handle(table), indices=target, updates=rows)
        ops.assign(self.offered, self.offered + count)

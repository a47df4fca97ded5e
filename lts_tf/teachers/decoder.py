"""The student's own decoder as its teacher, as in LGM (Ramapuram et al., 2020)."""

import keras
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.learner import Tensors
from lts_tf.student import Student
from lts_tf.teachers.base import Teacher


class DecoderTeacher(Teacher):
    has_steps = False

    @property
    def obeys(self) -> bool:  # type: ignore[override]
        return bool(self.config.conditional_decoder)

    def make_generator(self) -> Student:
        return self._learner.student

    def make_previous(self) -> Student | None:
        return self._learner.previous

    def step(self, real: tf.Tensor, conditions: tf.Tensor, context: Context) -> Tensors:
        raise NotImplementedError("The decoder learns in the student's steps.")

    def draw(self, generator: Student, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        return generator.imagine(self.conditions.tasks(conditions), self.conditions.labels(conditions), context)

    def variables(self) -> dict[str, ops.Variable]:
        return {}

    def networks(self) -> dict[str, keras.Model]:
        return {}

"""What LTS asks of a teacher: to learn a task, and to draw for a condition."""

import abc
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.learner import Tensors
from continual_tf.nn import models
from lts_tf.conditions import Conditions

if TYPE_CHECKING:
    from lts_tf.learner import LtsLearner


class Teacher(abc.ABC):
    """It is made anew for each task, as wide as the tasks so far need, and is then given its old weights.

    A condition is a whole number below `conditions.width` that stands for a task, or for a class of a task.
    Images are floats from `low` to 1. Every Keras model, variable and optimiser that is a public attribute is
    checkpointed.
    """

    by_class = True  # With labels, its conditions are classes.
    obeys = True  # It draws the condition that it is asked for. Otherwise the student says what it drew.
    learns_from_replay = True  # Its batches hold past tasks too.
    has_steps = True

    def __init__(self, learner: "LtsLearner") -> None:
        self._learner = learner
        self.config: Any = learner.config
        self.task, self.shape, self.low = learner.task, learner.layout.shape, learner.family.low
        self.conditions = Conditions(learner.layout.tasks[: self.task + 1], self.by_class, self.config.semi_supervised)
        self.generator = self.make_generator()
        self.build()
        self.previous = self.make_previous()

    @abc.abstractmethod
    def make_generator(self) -> keras.Model:
        """A new network for `draw`. Where its size follows `conditions.width`, it must grow at the end of an axis."""

    def build(self) -> None:
        """Makes whatever else training needs, such as an optimiser."""

    @abc.abstractmethod
    def step(self, real: tf.Tensor, conditions: tf.Tensor, context: Context) -> Tensors:
        """One update of `generator`; gives the losses to log."""

    @abc.abstractmethod
    def draw(self, generator: keras.Model, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        """An image for each condition, from `generator` or from its copy `previous`."""

    def recall(self, conditions: tf.Tensor, context: Context, for_student: bool) -> tf.Tensor:
        """Replay: what the teacher drew before this task."""
        return self.draw(self.previous, conditions, context)

    def preview(self, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        """Replay for the student once this task's steps are taken: what the teacher draws now."""
        return self.draw(self.generator, conditions, context)

    def make_previous(self) -> keras.Model | None:
        return self.make_generator() if self.task else None

    def start_task(self) -> None:
        if self.previous is not None:
            models.copy_weights(self.generator, self.previous)

    def end_task(self) -> None: ...

    def variables(self) -> dict[str, ops.Variable]:
        return models.named(self, "teacher")

    def networks(self) -> dict[str, keras.Model]:
        """Those whose parameters count."""
        return {"generator": self.generator}

"""What LTS asks of a class encoder: q(s|x), and how it is learnt."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.data.split import Split
from continual_tf.evaluation.classification import Answers
from continual_tf.learner import Phase, Tensors
from continual_tf.nn import models
from lts_tf.lesson import Lesson


class ClassEncoder(abc.ABC):
    """It lasts as long as its learner, and makes its network anew for each task."""

    is_trained: bool  # By gradients, so that it needs replay.
    network: keras.Model  # From images in the family's range to a logit for each output.

    def __init__(self, learner: Any) -> None:
        self.learner, self.config = learner, learner.config

    @abc.abstractmethod
    def build(self, outputs: int) -> keras.Model:
        """Sets and gives `network`. The learner then gives it the old weights."""

    @abc.abstractmethod
    def make_previous(self, outputs: int) -> keras.Model:
        """A network that will label replay."""

    @abc.abstractmethod
    def variables(self) -> dict[str, ops.Variable]:
        """Its state besides `network`."""

    def parameter_count(self) -> int:
        return models.parameter_count(self.network)

    def check(self) -> None:
        """Raises UserError, before training starts, if something that it needs is missing."""

    def steps(self, task: int) -> dict[str, int]:
        """The length of each of `phases`."""
        return {}

    def start_task(self) -> None: ...

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        """Its own, which come before the student's."""
        return iter(())

    @abc.abstractmethod
    def learn(self, lesson: Lesson, context: Context) -> tuple[tf.Tensor, Tensors]:
        """Its part of the student's step: the logits that the decoder is to be given, and the losses to log."""

    def end_task(self, train: Split) -> None: ...

    def test_answers(self, test: Split, outputs: Sequence[int]) -> Answers:
        answers: Answers = self.learner.answers(test, outputs)
        return answers

    @abc.abstractmethod
    def judge(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of the outputs in use, and how likely the highest is to be right."""

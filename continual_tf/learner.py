"""What the task loop asks of a method."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf

from continual_tf.context import Context
from continual_tf.data.batches import Batch
from continual_tf.data.layout import Layout
from continual_tf.data.split import Split
from continual_tf.ops import Variable
from continual_tf.settings.config import RunConfig, derive_seed

Tensors = dict[str, tf.Tensor]
Scores = dict[str, float]
ConfigT = TypeVar("ConfigT", bound=RunConfig)


@dataclass(frozen=True)
class Phase:
    """A stretch of training. Both functions depend only on their arguments and the learner's variables."""

    name: str
    batches: Callable[[int], Batch]  # From the step's number.
    step: Callable[[Tensors, Context], Tensors]  # Updates the variables and returns scalar losses.
    watched: bool = True  # Whether the test metric can move, and is worth plotting.


@dataclass(frozen=True)
class Signature:
    """A function of the SavedModel, from its named inputs to its named outputs."""

    function: Callable[[Tensors], Tensors]
    inputs: Mapping[str, tf.TensorSpec]

    def __call__(self, available: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Runs on those of `available` that it takes."""
        inputs = {name: tf.constant(available[name], spec.dtype) for name, spec in self.inputs.items()}
        return {name: value.numpy() for name, value in self.function(inputs).items()}


class Learner(abc.ABC, Generic[ConfigT]):
    """A method. For each task the loop calls `grow`, `start_task`, each phase's steps, `end_task`, `evaluate`.

    Everything that training changes must be in `variables`: resuming calls `grow`, assigns them, and
    goes on to `phases` without `start_task`.
    """

    metric: str  # The one that is plotted while training.
    uses_past_data = False  # Only the `joint` baseline is given earlier tasks' images.

    def __init__(self, config: ConfigT, layout: Layout) -> None:
        self.config, self.layout = config, layout
        self.task = -1  # The newest task that the networks have room for.

    def grow(self, task: int) -> None:
        """Makes room for the tasks up to `task`, keeping what has been learnt."""
        self.task = task
        keras.utils.set_random_seed(self.seed("weights"))
        self.build()

    def check(self) -> None:
        """Raises UserError, before training starts, if something that it will need later is missing."""

    def seed(self, purpose: str) -> int:
        return derive_seed(self.config.seed, self.task, purpose)

    @abc.abstractmethod
    def build(self) -> None:
        """Creates or widens the networks for `self.task`."""

    @abc.abstractmethod
    def variables(self) -> dict[str, Variable]: ...

    def values(self) -> dict[str, np.ndarray]:
        """What `variables` hold now, as a checkpoint stores it."""
        return {name: variable.numpy() for name, variable in self.variables().items()}

    @abc.abstractmethod
    def parameter_counts(self) -> dict[str, int]: ...

    @abc.abstractmethod
    def steps(self, task: int) -> dict[str, int]:
        """The length of each phase of `task`."""

    def start_task(self) -> None:
        """Changes that happen once, before a task's first step."""

    @abc.abstractmethod
    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        """`train` holds the current task's images, after the earlier tasks' if `uses_past_data`."""

    def end_task(self, train: Split) -> None:
        """Changes that happen once, after a task's last step."""

    def watch(self, task: int, test: Split) -> float | None:
        """`metric` on a few images in the middle of a task, or None if that is too dear."""
        return None

    @abc.abstractmethod
    def evaluate(self, tests: Sequence[Split | None], thorough: bool) -> dict[int, Scores]:
        """The scores of each task so far that has test images. `eval` is `thorough`."""

    @abc.abstractmethod
    def signatures(self) -> dict[str, Signature]:
        """`encode`, `decode`, `reconstruct`, `generate` and any others; the first is the default."""

    def images_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, *self.layout.shape], tf.uint8)


TASK_SPEC = tf.TensorSpec([None], tf.int32)
SEED_SPEC = tf.TensorSpec([2], tf.int32)


def mean_scores(
    score: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Tensors], test: Split, chunk: int, seed: int
) -> Scores:
    """Averages `score(images, labels, seed)`, which gives values per image, over all of `test`."""
    totals: Scores = {}
    for index, (images, labels) in enumerate(test.chunks(chunk)):
        for name, values in score(images, labels, np.array([seed, index], np.int32)).items():
            totals[name] = totals.get(name, 0.0) + float(np.sum(values, dtype=np.float64))
    return {name: total / len(test) for name, total in totals.items()}


def scoring_function(score: Callable[..., Tensors], images: tf.TensorSpec) -> Callable[..., Tensors]:
    """Compiles a function for `mean_scores`, once for chunks of any length."""
    return tf.function(score, input_signature=[images, TASK_SPEC, SEED_SPEC], autograph=False)


def load_variables(variables: Mapping[str, Variable], values: Mapping[str, np.ndarray]) -> None:
    """Assigns each value to its variable, or to the leading corner of one that has grown."""
    for name, value in values.items():
        variable = variables[name]
        if value.shape != tuple(variable.shape):
            corner, value = value, variable.numpy().copy()
            value[tuple(map(slice, corner.shape))] = corner
        variable.assign(value)

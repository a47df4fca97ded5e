"""What the task loop asks of a method."""

import abc
import contextlib
import random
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
from continual_tf.errors import UserError
from continual_tf.evaluation import classification
from continual_tf.evaluation.classification import Answers
from continual_tf.nn import own
from continual_tf.ops import Variable
from continual_tf.settings.config import RunConfig, derive_seed
from continual_tf.settings.declare import not_given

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
    has_long_steps: bool = False  # Each gets a call to itself, without XLA.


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
        self.blueprints: dict[str, str] = {}  # Of the user's own networks, by role.
        self.confusion: classification.Confusion = {}  # From the last `evaluate`, in a learner that has classes.

    def grow(self, task: int) -> None:
        """Makes room for the tasks up to `task`, keeping what has been learnt."""
        self.task = task
        self._judge: Callable[[np.ndarray], tuple[tf.Tensor, tf.Tensor]] | None = None
        with seeded(self.seed("weights")):
            self.build()

    def restore(self, task: int, values: Mapping[str, np.ndarray], blueprints: Mapping[str, str]) -> None:
        """Takes up a checkpoint's state."""
        self.blueprints = dict(blueprints)
        self.grow(task)
        for role, stored in blueprints.items():
            if not own.is_alike(stored, self.blueprints[role]):
                raise UserError(f"The run was trained with another {role}. Give that one, or choose another workdir.")
        variables = self.variables()
        # Format 1 has no usual logits, without which the confidence is the softmax's own until the next task ends.
        for name in (variables.keys() ^ values.keys()) - {"usual/logits", "usual/spread"}:
            raise UserError(f"The checkpoint does not fit the settings in config.json: they differ in {name}.")
        load_variables(variables, values)

    def network(
        self, role: str, shape: Sequence[int], outputs: int | Sequence[int], default: Callable[[], keras.Model]
    ) -> keras.Model:
        """A new network from the user's function, if the setting `role` holds one, and otherwise `default()`."""
        make = getattr(self.config, role, None)
        if make is None:
            return default()
        if make is not_given:
            return own.rebuilt(role, self.blueprints.get(role, ""), shape, outputs)
        model = own.made(role, make, shape, outputs)
        self.blueprints[role] = own.blueprint(model)
        return model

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

    def stored_bytes(self) -> int:
        """Of what the method carries from task to task. Optimisers and the frozen copies within a task do not count."""
        passing = ("adam", "previous", "average")
        kept = [v for name, v in self.variables().items() if not any(word in name for word in passing)]
        return sum(int(np.prod(v.shape)) * tf.as_dtype(v.dtype).size for v in kept)

    @abc.abstractmethod
    def parameter_counts(self) -> dict[str, int]: ...

    @abc.abstractmethod
    def steps(self, task: int) -> dict[str, int]:
        """The length of each phase of `task`."""

    def images_in_step(self, task: int, phase: str) -> int:
        """With any that are replayed or drawn. A run's time is forecast from it."""
        return self.config.batch_size_of(phase)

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

    def samples(self, task: int, count: int, seed: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """uint8 drawings of `task` for a sheet, and the class that each was asked to be, if any was."""
        return self.signatures()["generate"]({"task": np.full(count, task), "seed": seed})["images"], []

    def images_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, *self.layout.shape], tf.uint8)

    def class_names(self) -> list[str]:
        """Of the columns of `classify`."""
        return self.layout.classes[: self.layout.outputs_after(self.task + 1)]

    def judge(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For uint8 images: a score for each class, and how likely the class with the highest is to be right."""
        probabilities = self.signatures()["classify"].function({"images": images})["probabilities"]
        return probabilities, tf.reduce_max(probabilities, 1)

    def answers(self, images: Split, outputs: Sequence[int] = ()) -> Answers:
        """`judge` on a whole set, of a task that has `outputs`."""
        judge = self._judge = self._judge or tf.function(
            self.judge, input_signature=[self.images_spec()], autograph=False
        )
        chunks = (judge(chunk) for chunk, _ in images.chunks(250 if self.layout.size <= 32 else 64))
        return Answers.of(((scores.numpy(), confidence.numpy()) for scores, confidence in chunks), outputs)

    def test_answers(self, test: Split, outputs: Sequence[int]) -> Answers:
        """`answers`, for a set that will be asked about again."""
        return self.answers(test, outputs)

    def accuracy(self, test: Split) -> float:
        return float(np.mean(self.test_answers(test, ()).chosen == test.labels))

    def evaluate_classes(self, tests: Sequence[Split | None]) -> dict[int, Scores]:
        """Scores `judge` on each task so far that has test images, and sets `confusion`."""
        scores, names, self.confusion = {}, np.array(self.class_names()), {}
        for task, test in enumerate(tests[: self.task + 1]):
            if test is not None:
                answers = self.test_answers(test, self.layout.tasks[task].outputs)
                correct = answers.chosen == test.labels
                classification.add_to(self.confusion, names[test.labels].tolist(), names[answers.chosen].tolist())
                scores[task] = {
                    "accuracy": float(correct.mean()),
                    "task_incremental_accuracy": float(np.mean(answers.chosen_in_task == test.labels)),
                }
        return scores


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws its initialisers' seeds from Python's generator. The caller's random state is put back after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


TASK_SPEC = tf.TensorSpec([None], tf.int32)
SEED_SPEC = tf.TensorSpec([2], tf.int32)


def checked_tasks(task: tf.Tensor, count: int) -> tf.Tensor:
    """`task`, or an error when a signature is called with one that is not learnt."""
    known = tf.reduce_all((task >= 0) & (task < count))
    with tf.control_dependencies([tf.debugging.Assert(known, [f"task must be from 0 to {count - 1}"])]):
        return tf.identity(task)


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
            if value.ndim != len(variable.shape) or np.any(np.greater(value.shape, variable.shape)):
                raise UserError(
                    f"{name} had the shape {value.shape} and now has {tuple(variable.shape)}; it may only grow."
                )
            corner, value = value, variable.numpy().copy()
            value[tuple(map(slice, corner.shape))] = corner
        variable.assign(value)

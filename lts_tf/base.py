"""What the learners of `run_lts.py` share: growing, budgets, scoring and signatures."""

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.layout import Layout
from continual_tf.data.split import UNLABELLED, Split
from continual_tf.learner import (
    ConfigT,
    Learner,
    Scores,
    Signature,
    Tensors,
    load_variables,
    mean_scores,
    scoring_function,
)
from lts_tf import analysis, export, losses
from lts_tf.config import ReplayConfig
from lts_tf.families import family_of
from lts_tf.student import Autoencoder

REFERENCE_IMAGES = 60_000
DEFAULT_LABELS = 1000


def phase_steps(config: Any, layout: Layout, phase: str, task: int, epoch_images: int) -> int:
    """Exact steps if they are set, else epochs, else the budget scaled to the task."""
    student = phase == "student"
    if exact := config.student_steps if student else config.teacher_steps:
        return int(config.capped(exact))
    if config.epochs:
        return int(config.capped(config.epochs * max(1, epoch_images // config.batch_size_of(phase))))
    share = min(layout.tasks[task].train_size / REFERENCE_IMAGES, 2)
    # A classifier's need follows the amount of data; a generative model's falls more slowly.
    power, least = (
        (1, 0.15) if student and layout.labelled else (0.5, 0.35) if student else (config.teacher_power, 0.25)
    )
    scale = max(share**power, least)
    budget = config.student_budget if student else config.teacher_budget
    if layout.is_colour(task) and (layout.labelled or not student):
        budget *= config.colour_budget
    return int(config.capped(budget * scale * min(layout.size, 64) / 28))


class GrowingLearner(Learner[ConfigT]):
    """Its networks are made anew for each task, as wide as the tasks so far need, and start from the old weights."""

    low: float  # Black, to its networks; white is 1.
    _is_created = False

    def build(self) -> None:
        before = self.variables() if self._is_created else {}
        self.create()
        self._is_created, after = True, self.variables()
        load_variables(after, {name: old.numpy() for name, old in before.items() if after[name] is not old})

    @abc.abstractmethod
    def create(self) -> None:
        """Makes whatever the method trains, with initial weights."""


class ReplayLearner(GrowingLearner[ReplayConfig]):
    """Its `create` makes a `student`, by which it is scored and exported."""

    student: Autoencoder

    def __init__(self, config: ReplayConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.family = family_of(config, layout)
        self.low, self.metric = self.family.low, "accuracy" if layout.labelled else "neg_elbo"
        # Squared errors count as if each set had the pixel range that the authors' code gives it.
        widths = [1 if task.unit_range and not config.mixed_ranges else 2 for task in layout.tasks]
        self.error_weights = [(width / (1 - self.family.low)) ** 2 for width in widths]
        self._analysis = analysis.Analysis(config, layout)
        self._scorers: dict[str, Callable[..., Tensors]] = {}

    def build(self) -> None:
        super().build()
        self._scorers.clear()

    @abc.abstractmethod
    def generate(self, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        """An image of each of `tasks`, in the family's range."""

    def phase_steps(self, phase: str, task: int, epoch_images: int) -> int:
        return phase_steps(self.config, self.layout, phase, task, epoch_images)

    def with_few_labels(self, train: Split) -> Split:
        """All images without their labels, and as many again that repeat a class-balanced labelled few."""
        counts = self.config.labels_per_task or (DEFAULT_LABELS,)
        wanted = int(counts[min(int(train.tasks[0]), len(counts) - 1)])
        shuffled, classes = train.sample(len(train), self.config.seed), np.unique(train.labels)
        each = max(1, wanted // len(classes))
        few = np.concatenate([np.flatnonzero(shuffled.labels == label)[:each] for label in classes])
        both = shuffled.subset(np.concatenate([np.arange(len(train)), np.resize(few, len(train))]))
        return replace(both, labels=np.where(np.arange(len(both)) < len(train), UNLABELLED, both.labels))

    def only_labelled(self, train: Split) -> Split:
        """The images whose labels the run may use."""
        if not self.config.semi_supervised:
            return train
        train = self.with_few_labels(train)
        return train.subset(train.labels >= 0)

    def check(self) -> None:
        self._analysis.check()

    def watch(self, task: int, test: Split) -> float:
        return self.accuracy(test) if self.layout.labelled else self._scores("headline", task, test)[self.metric]

    def evaluate(self, tests: Sequence[Split | None], thorough: bool) -> dict[int, Scores]:
        extra = self._analysis.scores(self.signatures(), tests[: self.task + 1])
        kinds = ["all"] + ["stochastic"] * self.config.stochastic_test
        classes = self.evaluate_classes(tests) if self.layout.labelled else {}
        return {
            task: classes.get(task, {})
            | {name: v for kind in kinds for name, v in self._scores(kind, task, test).items()}
            | extra.get(task, {})
            for task, test in enumerate(tests[: self.task + 1])
            if test is not None
        }

    def _scores(self, kind: str, task: int, test: Split) -> Scores:
        if kind not in self._scorers:
            self._scorers[kind] = scoring_function(functools.partial(self._score, kind), self.images_spec())
        if kind == "stochastic":  # Batch statistics need mixed batches, of the size used in training.
            test = test.sample(len(test))
        chunk = self.config.batch_size if kind == "stochastic" or self.layout.size > 32 else 250
        scores = mean_scores(self._scorers[kind], test, chunk, self.config.seed)
        if "kl" in scores:
            scores["neg_elbo"] = self.error_weights[task] * scores.pop("error") + scores.pop("kl")
        if "reconstruction_error" in scores:
            scores["reconstruction_error"] *= self.error_weights[task]
        return {f"stochastic_{name}" if kind == "stochastic" else name: value for name, value in scores.items()}

    def _score(self, kind: str, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Tensors:
        student, x = self.student, ops.to_float(images, self.family.low)
        context = Context(Noise(seed), stochastic=kind == "stochastic")

        def correct(probabilities: tf.Tensor) -> tf.Tensor:
            return tf.argmax(probabilities, 1, tf.int32) == labels

        code = student.encode(x, context)
        scores = dict(zip(("error", "kl"), student.test_terms(x, context, code.get("class_")), strict=True))
        if kind == "stochastic" and student.classes:
            scores["accuracy"] = correct(code["class_"])
        if kind == "all":
            reconstruction = student.decode(code["mean"], code, context)
            scores["reconstruction_error"] = losses.squared_error(x, reconstruction)
            if student.classes:
                scores["reconstruction_accuracy"] = correct(student.classify(reconstruction, context))
        return scores

    def signatures(self) -> dict[str, Signature]:
        return export.signatures(self.student, self.generate, self.images_spec(), self.family.low, self.task + 1)

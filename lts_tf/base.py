"""What every learner of `run_lts.py` shares: growing, budgets, scoring and signatures."""

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.data.layout import Layout
from continual_tf.data.split import UNLABELLED, Split
from continual_tf.learner import Learner, Scores, Signature, Tensors, load_variables, mean_scores, scoring_function
from lts_tf import analysis, export, losses
from lts_tf.config import LtsConfig
from lts_tf.families import family_of
from lts_tf.student import Autoencoder

REFERENCE_IMAGES = 60_000
DEFAULT_LABELS = 1000


class ReplayLearner(Learner[LtsConfig]):
    student: Autoencoder

    def __init__(self, config: LtsConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.family = family_of(config, layout)
        self.metric = "accuracy" if layout.labelled else "neg_elbo"
        # Squared errors count as if each set had the pixel range that the authors' code gives it.
        widths = [1 if task.unit_range and not config.mixed_ranges else 2 for task in layout.tasks]
        self.error_weights = [(width / (1 - self.family.low)) ** 2 for width in widths]
        self._analysis = analysis.Analysis(config, layout)
        self._scorers: dict[str, Callable[..., Tensors]] = {}

    def build(self) -> None:
        """New networks, as wide as the tasks so far need, that start from the old weights."""
        learnt = self.values() if hasattr(self, "student") else {}
        self.create()
        load_variables(self.variables(), learnt)
        self._scorers.clear()

    @abc.abstractmethod
    def create(self) -> None:
        """Makes `student`, and whatever else the method trains, with initial weights."""

    @abc.abstractmethod
    def generate(self, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        """An image of each of `tasks`, in the family's range."""

    def phase_steps(self, phase: str, task: int, epoch_images: int) -> int:
        """Exact steps if they are set, else epochs, else the budget scaled to the task."""
        config, student = self.config, phase == "student"
        if exact := config.student_steps if student else config.teacher_steps:
            return config.capped(exact)
        if config.epochs:
            return config.capped(config.epochs * max(1, epoch_images // config.batch_size))
        share = min(self.layout.tasks[task].train_size / REFERENCE_IMAGES, 2)
        # A classifier's need follows the amount of data; a generative model's falls more slowly.
        power, least = (1, 0.15) if student and self.layout.labelled else (0.5, 0.35) if student else (0.75, 0.25)
        scale = max(share**power, least)
        budget = config.student_budget if student else config.teacher_budget
        return config.capped(budget * scale * min(self.layout.size, 64) / 28)

    def with_few_labels(self, train: Split) -> Split:
        """All images without their labels, and as many again that repeat a class-balanced labelled few."""
        counts = self.config.labels_per_task or (DEFAULT_LABELS,)
        wanted = int(counts[min(int(train.tasks[0]), len(counts) - 1)])
        shuffled, classes = train.sample(len(train), self.config.seed), np.unique(train.labels)
        each = max(1, wanted // len(classes))
        few = np.concatenate([np.flatnonzero(shuffled.labels == label)[:each] for label in classes])
        both = shuffled.subset(np.concatenate([np.arange(len(train)), np.resize(few, len(train))]))
        return replace(both, labels=np.where(np.arange(len(both)) < len(train), UNLABELLED, both.labels))

    def check(self) -> None:
        self._analysis.check()

    def watch(self, task: int, test: Split) -> float:
        return self._scores("headline", task, test)[self.metric]

    def evaluate(self, tests: Sequence[Split | None], thorough: bool) -> dict[int, Scores]:
        extra = self._analysis.scores(self.signatures(), tests[: self.task + 1])
        kinds = ["all"] + ["stochastic"] * self.config.stochastic_test
        return {
            task: {name: v for kind in kinds for name, v in self._scores(kind, task, test).items()}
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

        def correct(x: tf.Tensor) -> tf.Tensor:
            return tf.argmax(student.classify(x, context), 1, tf.int32) == labels

        scores = {"accuracy": correct(x)} if student.classes else {}
        if kind != "headline" or not student.classes:
            scores["error"], scores["kl"] = student.test_terms(x, context)
        if kind == "all":
            code = student.encode(x, context)
            reconstruction = student.decode(code["mean"], code, context)
            scores["reconstruction_error"] = losses.squared_error(x, reconstruction)
            if student.classes:
                scores["reconstruction_accuracy"] = correct(reconstruction)
        return scores

    def signatures(self) -> dict[str, Signature]:
        return export.signatures(self.student, self.generate, self.images_spec(), self.family.low, self.task + 1)

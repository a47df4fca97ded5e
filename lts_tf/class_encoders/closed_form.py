"""A class encoder that cannot forget: frozen features, and a head that is solved from sums kept for each class."""

import abc
import functools
import math
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import keras
import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, of_all_replicas
from continual_tf.data.batches import one_pass
from continual_tf.data.split import Split
from continual_tf.evaluation.classification import Answers
from continual_tf.learner import Phase, Tensors
from continual_tf.nn import models
from continual_tf.nn.dinov2 import Dinov2, locate
from continual_tf.nn.discriminant import ClosedFormClassifier, Sums
from continual_tf.nn.experts import Experts, RandomFeatures
from continual_tf.nn.patches import FITTED_IMAGES, Patches
from continual_tf.nn.textures import WithTextures
from lts_tf.class_encoders.base import ClassEncoder
from lts_tf.lesson import Lesson

_SCORED_AT_ONCE = 256


class ClosedFormEncoder(ClassEncoder):
    is_trained = False
    network: ClosedFormClassifier

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._test_features: dict[int, tuple[Split, IO[bytes]]] = {}

    @abc.abstractmethod
    def make_features(self) -> keras.Layer:
        """Any Keras layer or model, from images in [0, 1] to features. It is never trained."""

    def fit_features(self, first_task: Split) -> None:
        """Once, before the first task's sums."""

    @functools.cached_property
    def features(self) -> keras.Layer:
        return self.make_features()

    @functools.cached_property
    def width(self) -> int:
        return int(tf.size(models.forward(self.features, tf.zeros([1, *self.learner.layout.shape]))))

    @functools.cached_property
    def sums(self) -> Sums:
        return Sums(self.width)

    def build(self, outputs: int) -> keras.Model:
        self.sums.widen(outputs)
        self.network = self.make_network(
            features=self.features, width=self.width, outputs_count=outputs, low=self.learner.low
        )
        return self.network

    def make_network(self, **parts: Any) -> ClosedFormClassifier:
        return ClosedFormClassifier(**parts)

    def make_previous(self, outputs: int) -> keras.Model:
        return self.network

    def variables(self) -> dict[str, ops.Variable]:
        return models.named(self.sums, "sums")

    def parameter_count(self) -> int:
        """Of the head."""
        return math.prod(self.network.head[0].shape)

    def steps(self, task: int) -> dict[str, int]:
        images = self.learner.layout.tasks[task].train_size
        return {"sums": self.config.capped(math.ceil(images / self._batch(task)))}

    def _batch(self, task: int) -> int:
        """Each step also passes over the whole scatter, so steps are long. 24 divides among most sets of devices."""
        return min(1200, 24 * math.ceil(self.learner.layout.tasks[task].train_size / 24))

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        """Only the new task's images are read, once each. In a semi-supervised run, only those with labels."""
        task, labelled = self.learner.task, train[-1].subset(train[-1].labels >= 0)
        labelled = labelled.subset(np.unique(labelled.rows, return_index=True)[1])
        shuffled = labelled.sample(len(labelled), self.learner.seed("sums"))
        if not task and not self.sums.counts.numpy().any():
            self.fit_features(shuffled)
        yield Phase("sums", one_pass(shuffled, self._batch(task)), self._add, watched=False, has_long_steps=True)
        self.network.assign(self.sums.solve(self.config.shrinkage))

    def _add(self, batch: Tensors, context: Context) -> Tensors:
        labels = batch["labels"]
        real = tf.reduce_sum(tf.cast(labels >= 0, tf.int32))  # The last batch ends in padding.
        features = self.network.extract(ops.to_float(batch["images"][:real], self.learner.low), context)
        features = tf.ensure_shape(tf.pad(features, [(0, labels.shape[0] - real), (0, 0)]), [*labels.shape, None])
        self.sums.add(of_all_replicas(features), of_all_replicas(labels))
        return {"images": tf.reduce_sum(self.sums.counts)}

    def learn(self, lesson: Lesson, context: Context) -> tuple[tf.Tensor, Tensors]:
        """The decoder is given the class that the lesson names, and none for an image without a label."""
        return tf.math.log(lesson.targets + 1e-10), {}

    def judge(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.network.judge(self.network.extract(x))

    def test_answers(self, test: Split, outputs: Sequence[int]) -> Answers:
        """A test set is scored after every task, so its features wait in a file that has no name."""
        if id(test) not in self._test_features:
            file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
            for images, _ in test.chunks(64):
                file.write(self._extract(images).numpy().data)
            self._test_features[id(test)] = test, file
        file, width = self._test_features[id(test)][1], self.width
        file.seek(0)
        blocks = iter(lambda: file.read(4 * width * _SCORED_AT_ONCE), b"")
        judged = (
            self.network.judge(tf.constant(np.frombuffer(block, np.float32).reshape(-1, width))) for block in blocks
        )
        return Answers.of(((logits.numpy(), confidence.numpy()) for logits, confidence in judged), outputs)

    @functools.cached_property
    def _extract(self) -> Any:
        network, low = self.network, self.learner.low
        signature = [self.learner.images_spec()]
        return tf.function(
            lambda images: network.extract(ops.to_float(images, low)), input_signature=signature, autograph=False
        )


class PatchEncoder(ClosedFormEncoder):
    def make_features(self) -> Patches:
        return Patches(self.learner.layout.channels, [int(size) for size in self.config.patches])

    def fit_features(self, first_task: Split) -> None:
        self.features.fit(first_task.images(slice(FITTED_IMAGES)) / np.float32(255), self.learner.seed("patches"))


class PretrainedEncoder(ClosedFormEncoder):
    def make_features(self) -> keras.Layer:
        network = Dinov2(self.config.features, self.config.feature_size)
        return WithTextures(network) if self.config.textures else network

    def fit_features(self, first_task: Split) -> None:
        if self.config.textures:
            self.features.fit()

    def check(self) -> None:
        locate(self.config.features)

    def _batch(self, task: int) -> int:
        return min(120, super()._batch(task))


class ExpertEncoder(ClosedFormEncoder):
    """Each task's head is solved from that task's sums alone."""

    def make_features(self) -> RandomFeatures:
        return RandomFeatures(self.learner.layout.shape, self.config.random_features)

    def make_network(self, **parts: Any) -> Experts:
        return Experts(tasks=self.learner.task + 1, **parts)

    def start_task(self) -> None:
        for variable in self.variables().values():
            variable.assign(tf.zeros(variable.shape))

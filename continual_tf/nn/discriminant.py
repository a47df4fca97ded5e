"""A linear head that is solved in closed form from sums, so that learning in turn equals learning at once.

It is streaming LDA (Hayes and Kanan, 2020), a relative of the ridge heads of ACIL (Zhuang et al., 2022) and
RanPAC (McDonnell et al., 2023). It keeps each class's count and mean, and one matrix of scatter within classes.
"""

import itertools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import linalg

from continual_tf import ops
from continual_tf.context import INFERENCE, Context
from continual_tf.nn.models import Composite, forward

BANDS = 8  # The scatter is symmetric, so it is kept as bands of rows that start at the diagonal.
LIFT = 0.1


class Head(NamedTuple):
    """The last axis is the class."""

    kernel: Any
    bias: Any
    lengths: Any  # The logit that a class's own mean gets.
    means: Any
    spreads: Any  # The squared distance from its class's mean that a new image is expected to have.


class Sums:
    def __init__(self, width: int) -> None:
        self._edges = list(itertools.pairwise(sorted({round(width * band / BANDS) for band in range(BANDS + 1)})))
        self.scatter = [
            tf.Variable(tf.zeros([end - start, width - start]), trainable=False) for start, end in self._edges
        ]
        self._width = width
        self.widen(0)

    def widen(self, classes: int) -> None:
        """New, empty counts and means; the learner gives them their old values."""
        self.counts = tf.Variable(tf.zeros([classes]), trainable=False)
        self.means = tf.Variable(tf.zeros([classes, self._width]), trainable=False)

    def add(self, features: tf.Tensor, labels: tf.Tensor) -> None:
        """Within a step. Rows with a negative label are left out.

        This is Chan et al.'s (1979) update, which never subtracts two large sums.
        """
        classes, valid, own = self.counts.shape[0], tf.cast(labels >= 0, tf.float32), tf.maximum(labels, 0)
        added = tf.math.unsorted_segment_sum(valid, own, classes)
        means = tf.math.unsorted_segment_sum(features * valid[:, None], own, classes) / tf.maximum(added, 1)[:, None]
        share = (added / tf.maximum(self.counts + added, 1))[:, None]
        moved = means - self.means
        rows = (features - tf.gather(means - tf.sqrt(1 - share) * moved, own)) * valid[:, None]
        for band, (start, end) in zip(self.scatter, self._edges, strict=True):
            product = tf.matmul(rows[:, start:end], rows[:, start:], transpose_a=True)
            tf.raw_ops.AssignAddVariableOp(resource=ops.handle(band), value=product)
        ops.assign(self.means, self.means + share * moved)
        ops.assign(self.counts, self.counts + added)

    def solve(self, shrinkage: float) -> Head:
        """The head for the images so far.

        After whitening by the covariance within classes, a score is the image's length along its class's
        direction. Each class counts equally, however many images it has, and the part of a mean's length that
        is only the noise of a small sample is taken off. One constant axis, `LIFT`, keeps a class that lies
        between others from having no direction; as it grows, the scores become LDA's.
        """
        counts, means = self.counts.numpy(), self.means.numpy()
        seen = counts > 0
        centre = means[seen].mean(0)
        offsets = (means - centre) * seen[:, None]
        covariance = np.zeros((self._width,) * 2, np.float32)
        for band, (start, end) in zip(self.scatter, self._edges, strict=True):
            np.divide(band.numpy(), max(1, counts.sum() - seen.sum()), out=covariance[start:end, start:])
        # With few images the covariance is little known, and with one of each class it is not known at all.
        variance = np.trace(covariance) / self._width + np.square(offsets).mean() / counts.sum() + 1e-12
        ridge = np.float32(shrinkage * variance * (1 + self._width / counts.sum()))
        covariance[np.diag_indices(self._width)] += ridge
        factor = linalg.cho_factor(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        probes = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), (self._width, 32))
        solved = linalg.cho_solve(factor, np.hstack([offsets.T, probes]), check_finite=False)
        directions = solved[:, : len(counts)]
        # tr(Σ (Σ + ridge)⁻¹), the squared length of one image's noise, by Hutchinson's estimator.
        noise = self._width - ridge * np.sum(probes * solved[:, len(counts) :]) / probes.shape[1]
        squares = np.einsum("cd,dc->c", offsets, directions)
        squares = np.maximum(squares - noise / np.maximum(counts, 1), squares / 4)
        lift = LIFT * squares[seen].mean() + 1e-6
        lengths = np.sqrt(squares + lift)
        temperature = _temperature(lengths[seen].mean(), noise / counts.sum())
        bias = np.where(seen, (lift - centre @ directions) / lengths / temperature, -1e9)
        spreads = variance * self._width * (1 + 1 / np.maximum(counts, 1))
        return Head(directions / lengths / temperature, bias, lengths / temperature, means.T, spreads)


def scores_of(features: tf.Tensor, head: Head) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    logits = features @ head.kernel + head.bias
    squares = tf.reduce_sum(tf.square(features), 1, keepdims=True) + tf.reduce_sum(tf.square(head.means), 0)
    strangeness = tf.math.divide_no_nan(squares - 2 * (features @ head.means), head.spreads)
    return logits, tf.math.divide_no_nan(logits, head.lengths), strangeness


# No image is kept to calibrate on. The constants of the temperature and of the reach were chosen once, on the
# validation images of 15 problems with 2 to 100 classes and both kinds of features, with some classes withheld.


def _temperature(length: float, leverage: float) -> float:
    """Scores overstate most where classes seem far apart, and where few images stand behind many features."""
    return float(0.52 * length**0.26 * np.exp(0.56 * leverage))


def is_known(reach: tf.Tensor | float, strangeness: tf.Tensor | float) -> tf.Tensor:
    """An image of an unknown class tends to lie amid the classes, or far from them all.

    `reach` is 1 at the chosen class's mean and 0 amid all classes. `strangeness` is 1 at the usual distance from it.
    """
    return tf.sigmoid(7 * tf.minimum(reach, 1) - 2.5 - 3 * tf.nn.relu(strangeness - 1.5))


@keras.saving.register_keras_serializable("continual_tf")
class ClosedFormClassifier(Composite):
    """From images between `low` and 1 to logits, through frozen `features`."""

    takes_context = True
    features: Any  # Any Keras layer. Its `chunk`, if it has one, is the number of images that it reads at once.
    width: int
    outputs_count: int
    low: float

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        rows = Head([self.width], [], [], [self.width], [])
        self.head = self.add_head(*((*each, self.outputs_count) for each in rows))

    def add_head(self, *shapes: tuple[int, ...]) -> list[keras.Variable]:
        named = zip(Head._fields, shapes, strict=True)
        return [self.add_weight(shape, "zeros", trainable=False, name=name) for name, shape in named]

    def assign(self, head: Head) -> None:
        for weight, value in zip(self.head, head, strict=True):
            weight.assign(value)

    def extract(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """The features, a few images at a time, so that memory does not follow the batch."""
        x, chunk, width = (x - self.low) / (1 - self.low), getattr(self.features, "chunk", 64), self.width
        count = tf.shape(x)[0]

        def more(start: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            rows = tf.reshape(forward(self.features, x[start : start + chunk], context.inference()), [-1, width])
            return start + chunk, found.write(start // chunk, tf.pad(rows, [(0, chunk - tf.shape(rows)[0]), (0, 0)]))

        found = tf.TensorArray(tf.float32, (count + chunk - 1) // chunk, element_shape=[chunk, width])
        _, found = tf.while_loop(lambda start, _: start < count, more, (0, found), parallel_iterations=2)
        return tf.ensure_shape(tf.reshape(found.stack(), [-1, width])[:count], [x.shape[0], width])

    def scores(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For each image and class: the logit, the reach and the strangeness."""
        return scores_of(features, Head(*self.head))

    def judge(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits, and how likely the highest is to be right."""
        logits, *signs = self.scores(features)
        reach, strangeness = (tf.gather(each, tf.argmax(logits, 1), batch_dims=1) for each in signs)
        return logits, tf.reduce_max(tf.nn.softmax(logits), 1) * is_known(reach, strangeness)

    def call(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return self.scores(self.extract(x, context))[0]

"""A linear head that is solved in closed form from sums, so that learning in turn equals learning at once.

It is streaming LDA (Hayes and Kanan, 2020), a relative of the ridge heads of ACIL (Zhuang et al., 2022) and
RanPAC (McDonnell et al., 2023). It keeps each class's count and mean, and one matrix of scatter within classes.
"""

import itertools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import linalg

from continual_tf import ops
from continual_tf.context import INFERENCE, Context
from continual_tf.nn.models import Composite

BANDS = 8  # The scatter is symmetric, so it is kept as bands of rows that start at the diagonal.
LIFT = 0.1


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

    def solve(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel and the bias of `ClosedFormClassifier`, and the logit that each class's mean would get.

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
        return directions / lengths / temperature, bias, lengths / temperature


# No image is kept to calibrate on. The constants of the next two functions were fitted once, to the validation
# images of 15 problems with 2 to 100 classes and both kinds of features, some of whose classes were withheld.


def _temperature(length: float, leverage: float) -> float:
    """Scores overstate most where classes seem far apart, and where few images stand behind many features."""
    return float(0.42 * length**0.28 * np.exp(0.5 * leverage))


def _confidence(log_odds: tf.Tensor, reach: tf.Tensor) -> tf.Tensor:
    """`reach` is 1 at the class's mean and 0 amid all classes, where images of an unknown class tend to lie."""
    return tf.sigmoid(0.55 * log_odds + tf.minimum(reach, 1.5) - 0.94)


@keras.saving.register_keras_serializable("continual_tf")
class ClosedFormClassifier(Composite):
    """From images between `low` and 1 to logits, through frozen `features`."""

    takes_context = True
    features: Any
    outputs_count: int
    low: float

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        self.kernel = self.add_weight(
            (self.features.width, self.outputs_count), "zeros", trainable=False, name="kernel"
        )
        self.bias = self.add_weight((self.outputs_count,), "zeros", trainable=False, name="bias")
        self.lengths = self.add_weight((self.outputs_count,), "ones", trainable=False, name="lengths")

    def extract(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """The features, a few images at a time, so that memory does not follow the batch."""
        x, chunk, width = (x - self.low) / (1 - self.low), self.features.chunk, self.features.width
        count = tf.shape(x)[0]

        def more(start: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            rows = self.features.call(x[start : start + chunk], context)
            return start + chunk, found.write(start // chunk, tf.pad(rows, [(0, chunk - tf.shape(rows)[0]), (0, 0)]))

        found = tf.TensorArray(tf.float32, (count + chunk - 1) // chunk, element_shape=[chunk, width])
        _, found = tf.while_loop(lambda start, _: start < count, more, (0, found), parallel_iterations=2)
        return tf.ensure_shape(tf.reshape(found.stack(), [-1, width])[:count], [x.shape[0], width])

    def scores(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits, and those that each class's mean would get."""
        return features @ self.kernel + self.bias, tf.convert_to_tensor(self.lengths)

    def judge(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits, and how likely the highest is to be right."""
        logits, lengths = self.scores(features)
        best = tf.one_hot(tf.argmax(logits, 1), self.outputs_count)
        top = tf.reduce_max(logits, 1)
        # With a single class there is no rival, and nothing to be sure of.
        rivals = tf.reduce_logsumexp(logits - 2e9 * best, 1)
        log_odds = tf.where(rivals > -1e8, top - rivals, 0.0)
        return logits, _confidence(log_odds, top / tf.reduce_sum(best * lengths, 1))

    def call(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return self.scores(self.extract(x, context))[0]

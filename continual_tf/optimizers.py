"""Adam on TensorFlow's fused kernel, Muon, and learning-rate schedules."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import mean_over_replicas
from continual_tf.nn import models
from continual_tf.nn.convolutions import THIN


def schedule_factor(name: str, progress: tf.Tensor | float) -> tf.Tensor | float:
    """The share of the peak rate at `progress`, which runs from 0 to 1 through a phase."""
    if name == "constant":
        return 1.0
    if name == "late_decay":
        return tf.minimum(1.0, 2 * (1 - progress))
    if name == "triangle":
        return tf.minimum(progress / 0.1, (1 - progress) / 0.9)
    return tf.minimum(progress / 0.02, (1 + tf.cos(math.pi * progress)) / 2)


class Adam:
    """As TensorFlow 1's (ε = 1e-8), with optional decoupled decay of kernels.

    Keras's Adam makes several passes over each variable on a CPU; this makes one.
    """

    def __init__(
        self, weights: Any, beta1: float = 0.9, beta2: float = 0.999, decay: float = 0.0, clip: float | None = None
    ) -> None:
        """`weights` is a Keras model, or a list or dictionary of models or of variables.

        `clip` is the greatest norm of all their gradients together.
        """
        self._names, self.weights = models.trainable(weights)
        self._beta1, self._beta2, self._decay, self._clip = beta1, beta2, decay, clip
        self._steps = tf.Variable(0.0, trainable=False)
        self._first = [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in self.weights]
        self._second = [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in self.weights]

    def named(self, prefix: str) -> dict[str, tf.Variable]:
        state = {f"{prefix}/steps": self._steps}
        for name, first, second in zip(self._names, self._first, self._second, strict=True):
            state |= {f"{prefix}/first/{name}": first, f"{prefix}/second/{name}": second}
        return state

    def reset(self) -> None:
        for variable in self.named("").values():
            variable.assign(tf.zeros(variable.shape))

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, rate: tf.Tensor | float) -> None:
        self.apply(tape.gradient(loss, self.weights), rate)

    def apply(self, gradients: Sequence[tf.Tensor | None], rate: tf.Tensor | float) -> None:
        """One step along `gradients`, which follow `weights` and are averaged over replicas."""
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        averaged = mean_over_replicas([gradients[index] for index in used])
        if self._clip:
            averaged, _ = tf.clip_by_global_norm(averaged, self._clip)
        steps = self._steps + 1
        ops.assign(self._steps, steps)
        powers = self._beta1**steps, self._beta2**steps
        # A weight that is updated while the backward pass still needs it is copied first.
        with tf.control_dependencies(averaged):
            for index, gradient in zip(used, averaged, strict=True):
                weight = self.weights[index]
                if self._decay and len(weight.shape) > 1 and "log_stddev" not in self._names[index]:
                    ops.assign(weight, weight * (1 - rate * self._decay))
                self._update(index, gradient, rate, powers)

    def _update(self, index: int, gradient: tf.Tensor, rate: tf.Tensor | float, powers: Sequence[tf.Tensor]) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=ops.handle(self.weights[index]),
            m=ops.handle(self._first[index]),
            v=ops.handle(self._second[index]),
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=rate,
            beta1=self._beta1,
            beta2=self._beta2,
            epsilon=1e-8,
            grad=gradient,
        )


class Muon(Adam):
    """Muon (Jordan et al., 2024) for the kernels of inner convolutions, and Adam for all other weights.

    It moves a kernel equally far in every direction of its momentum, so that rare features are learnt as soon as
    common ones. A step is scaled to about the size of Adam's (Liu et al., 2025), so one rate serves both.
    """

    def _update(self, index: int, gradient: tf.Tensor, rate: tf.Tensor | float, powers: Sequence[tf.Tensor]) -> None:
        weight = self.weights[index]
        if len(weight.shape) != 4 or min(weight.shape[2:]) <= THIN:
            return super()._update(index, gradient, rate, powers)
        momentum = self._beta1 * self._first[index] + gradient
        ops.assign(self._first[index], momentum)
        matrix = tf.reshape(gradient + self._beta1 * momentum, [-1, weight.shape[3]])
        size = 0.4 * math.sqrt(max(matrix.shape)) * rate
        ops.assign(weight, weight - size * tf.reshape(orthogonalised(matrix), weight.shape))


ADAPTIVE = {"adam": Adam, "muon": Muon}


def orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """`matrix` with its singular values moved near 1, by three Newton-Schulz steps with Jordan's coefficients."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix * tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-20)
    # The steps multiply x by polynomials of its small Gram matrix, so only that need be carried through them.
    gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
    identity, product = tf.eye(gram.shape[0]), None
    for _ in range(3):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * (gram @ gram)
        gram, product = factor @ gram @ factor, factor if product is None else product @ factor
    return x @ product if is_tall else product @ x


class Sgd:
    """Plain gradient descent, with `Adam`'s interface. It has no state."""

    def __init__(self, weights: Any) -> None:
        _, self.weights = models.trainable(weights)

    def reset(self) -> None: ...

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, rate: tf.Tensor | float) -> None:
        gradients = mean_over_replicas(tape.gradient(loss, self.weights, unconnected_gradients="zero"))
        with tf.control_dependencies(gradients):
            for weight, gradient in zip(self.weights, gradients, strict=True):
                tf.raw_ops.ResourceApplyGradientDescent(var=ops.handle(weight), alpha=rate, delta=gradient)

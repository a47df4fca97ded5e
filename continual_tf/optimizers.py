"""Adam on TensorFlow's fused kernel, and learning-rate schedules."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import mean_over_replicas
from continual_tf.nn import models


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

    def __init__(self, weights: Any, beta1: float = 0.9, beta2: float = 0.999, decay: float = 0.0) -> None:
        """`weights` is a Keras model, or a list or dictionary of models or of variables."""
        self._names, self.weights = models.trainable(weights)
        self._beta1, self._beta2, self._decay = beta1, beta2, decay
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
        steps = self._steps + 1
        ops.assign(self._steps, steps)
        powers = self._beta1**steps, self._beta2**steps
        # A weight that is updated while the backward pass still needs it is copied first.
        with tf.control_dependencies(averaged):
            for index, gradient in zip(used, averaged, strict=True):
                weight = self.weights[index]
                if self._decay and len(weight.shape) > 1 and "log_stddev" not in self._names[index]:
                    ops.assign(weight, weight * (1 - rate * self._decay))
                tf.raw_ops.ResourceApplyAdam(
                    var=ops.handle(weight),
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

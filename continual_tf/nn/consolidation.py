"""Quadratic penalties that hold weights near what past tasks needed (EWC and its relatives)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from continual_tf.nn import models


class Anchor:
    """½ Σ importance · (weight − centre)², in memory that does not grow with the tasks."""

    def __init__(self, weights: Any) -> None:
        """`weights` is a Keras model, or a list or dictionary of models or of variables."""
        self._names, self.weights = models.trainable(weights)
        self.importance, self.centre = self.new_slots(), self.new_slots()

    def new_slots(self) -> list[tf.Variable]:
        return [tf.Variable(tf.zeros(weight.shape), trainable=False) for weight in self.weights]

    def name_slots(self, prefix: str, slots: Sequence[tf.Variable]) -> dict[str, tf.Variable]:
        return {f"{prefix}/{name}": slot for name, slot in zip(self._names, slots, strict=True)}

    def named(self, prefix: str) -> dict[str, tf.Variable]:
        return self.name_slots(f"{prefix}/importance", self.importance) | self.name_slots(
            f"{prefix}/centre", self.centre
        )

    def penalty(self) -> tf.Tensor:
        terms = zip(self.weights, self.importance, self.centre, strict=True)
        return 0.5 * sum(tf.reduce_sum(importance * tf.square(w - centre)) for w, importance, centre in terms)

    def add(self, importances: Sequence[tf.Tensor], *, recentre: bool) -> None:
        """Adds a quadratic around the present weights. `recentre` moves the earlier ones there too.

        Otherwise the sum of the quadratics is kept as one, around their importance-weighted mean;
        the two differ by a constant.
        """
        for weight, new, total, centre in zip(self.weights, importances, self.importance, self.centre, strict=True):
            share = 1.0 if recentre else tf.math.divide_no_nan(new, total + new)
            centre.assign(centre + share * (weight - centre))
            total.assign(total + new)


def fisher(
    objective: Callable[..., tf.Tensor], examples: Iterable[Sequence[tf.Tensor]], weights: Sequence[tf.Variable]
) -> list[tf.Tensor]:
    """The mean over `examples` of the squared gradient of each one's own `objective(*example)`."""

    @tf.function(autograph=False)
    def squares(example: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            value = objective(*example)
        return [tf.square(g) for g in tape.gradient(value, list(weights), unconnected_gradients="zero")]

    totals, count = [tf.zeros(weight.shape) for weight in weights], 0
    for example in examples:
        totals, count = ([total + square for total, square in zip(totals, squares(example), strict=True)], count + 1)
    return [total / count for total in totals]

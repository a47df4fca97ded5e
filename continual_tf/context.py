"""What a forward pass needs besides its inputs: its noise, its precision and how to normalise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import tensorflow as tf

from continual_tf.settings.config import derive_seed

STATISTICS_RATE = 0.1  # Batch norm's momentum is 0.9.
SMALL_DRAW = 2**14  # Up to this many numbers, the draws of `Noise.normals` share none.
# Between the windows of larger draws. A multiple of 16 is sliced without a copy, and the prime takes a number to
# another unit of the layer, where it does not act as it did before.
WINDOW_OFFSET = 16 * 67

Shape = Sequence[int | tf.Tensor]


def replicas() -> int:
    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def mean_over_replicas(values: list[tf.Tensor]) -> list[tf.Tensor]:
    return values if replicas() == 1 else tf.distribute.get_replica_context().all_reduce("MEAN", values)


def of_all_replicas(rows: tf.Tensor) -> tf.Tensor:
    """The whole batch, from this replica's part of it."""
    if replicas() == 1:
        return rows
    whole = tf.distribute.get_replica_context().all_gather(tf.cast(rows, tf.float32), 0)
    return tf.cast(tf.reshape(whole, [replicas() * rows.shape[0], *rows.shape[1:]]), rows.dtype)


@dataclass(frozen=True)
class Noise:
    """Named random draws, each a pure function of `seed` (int32[2]) and its name.

    The first axis is the batch. Every replica draws for the whole batch and keeps its own rows, so
    several devices see the same noise as one. `shared` draws, such as weights, are not divided.
    """

    seed: tf.Tensor | Sequence[int]
    path: tuple[str, ...] = ()

    def fork(self, name: str) -> Self:
        return replace(self, path=(*self.path, name))

    def at(self, index: tf.Tensor) -> Self:
        """The noise of one turn of a loop."""
        return replace(self, seed=tf.random.experimental.stateless_fold_in(tf.cast(self.seed, tf.int32), index))

    def normal(self, name: str, shape: Shape, *, shared: bool = False) -> tf.Tensor:
        return self._draw(tf.random.stateless_normal, name, shape, shared)

    def normals(self, name: str, shape: Sequence[int], count: int) -> list[tf.Tensor]:
        """`count` shared draws for about the cost of one: large ones are overlapping windows of one run of numbers.

        Each is exactly N(0, I), and the values at one position are independent from draw to draw.
        """
        size = math.prod(shape)
        offset = size if size <= SMALL_DRAW else WINDOW_OFFSET
        pool = self.normal(name, [size + offset * (count - 1)], shared=True)
        return [tf.reshape(pool[offset * k : offset * k + size], shape) for k in range(count)]

    def uniform(self, name: str, shape: Shape, *, shared: bool = False) -> tf.Tensor:
        """On [0, 1)."""
        return self._draw(tf.random.stateless_uniform, name, shape, shared)

    def choice(self, name: str, count: int | tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """`count` indices drawn in proportion to `weights`, which is [n] or [count, n]."""
        bounds = tf.cumsum(tf.cast(weights, tf.float32), axis=-1)
        point = self.uniform(name, [count, 1]) * bounds[..., -1:]
        return tf.reduce_sum(tf.cast((point >= bounds) & (bounds < bounds[..., -1:]), tf.int32), axis=-1)

    def _seed(self, name: str) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(tf.cast(self.seed, tf.int32), [derive_seed(*self.path, name), 0])

    def _draw(self, sampler: tf.types.experimental.Callable, name: str, shape: Shape, shared: bool) -> tf.Tensor:
        if shared or replicas() == 1:
            return sampler(list(shape), self._seed(name))
        everyone = sampler([replicas(), *shape], self._seed(name))
        return everyone[tf.distribute.get_replica_context().replica_id_in_sync_group]


@dataclass(frozen=True, eq=False)
class Pass:
    """One of `count` passes through the same networks in one step."""

    index: int = 0
    count: int = 1
    kept: dict[int, Any] = field(default_factory=dict)  # What a layer made for all the passes, under its `id`.


@dataclass(frozen=True)
class Context:
    """The default is inference: moving statistics, no dropout, mean weights, float32."""

    noise: Noise = Noise((0, 0))
    dtype: str = "float32"
    stochastic: bool = False  # Batch statistics, dropout and sampled weights.
    groups: int = 1  # Equal parts of the batch, each normalised by its own statistics.
    cpu_kernels: bool = False  # Neither a GPU nor XLA chooses how to convolve.
    statistics_rate: tf.Tensor | float | None = None  # At which moving statistics follow the batch.
    step: tf.Tensor | float = 0.0  # Within the phase.
    progress: tf.Tensor | float = 0.0  # Through the phase, from 0 to 1.
    turn: Pass | None = None

    def inference(self) -> Self:
        return replace(self, stochastic=False, statistics_rate=None)

    def untracked(self) -> Self:
        """Leaves the moving statistics alone."""
        return replace(self, statistics_rate=None)

    def fork(self, name: str) -> Self:
        return replace(self, noise=self.noise.fork(name))

    def passes(self, count: int) -> list[Self]:
        """A context for each of `count` passes, with noise of its own."""
        kept: dict[int, Any] = {}
        return [replace(self.fork(f"draw{k}"), turn=Pass(k, count, kept)) for k in range(count)]


INFERENCE = Context()

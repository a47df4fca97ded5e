"""Shuffled batches as a pure function of the step, so that a resumed run sees the same ones."""

from collections.abc import Callable, Sequence

import numpy as np

from continual_tf.data.split import Split

Batch = dict[str, np.ndarray]


class Batches:
    """Draws from the union of `parts`, reshuffled each epoch; the incomplete last batch is dropped.

    A union smaller than a batch is repeated to fill one.
    """

    def __init__(self, parts: Sequence[Split], size: int, seed: int) -> None:
        self._parts, self._size, self._seed = parts, size, seed
        self._starts = np.cumsum([0, *map(len, parts)])
        self._labels = np.concatenate([part.labels for part in parts]).astype(np.int32)
        self._tasks = np.concatenate([part.tasks for part in parts]).astype(np.int32)
        self._epoch, self._order = -1, np.empty(0, int)

    def __call__(self, step: int) -> Batch:
        total = int(self._starts[-1])
        epoch, position = divmod(step, max(1, total // self._size))
        if epoch != self._epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(total)
            self._epoch, self._order = epoch, np.resize(order, max(total, self._size))
        chosen = self._order[position * self._size : (position + 1) * self._size]
        first = self._parts[0]
        images = np.empty((self._size, *first.pixels.shape[1:3], first.channels), np.uint8)
        owners = np.searchsorted(self._starts, chosen, side="right") - 1
        for owner in np.unique(owners):
            mine = owners == owner
            images[mine] = self._parts[owner].images(chosen[mine] - self._starts[owner])
        return {"images": images, "labels": self._labels[chosen], "tasks": self._tasks[chosen]}


def one_pass(split: Split, size: int) -> Callable[[int], Batch]:
    """Every image once, in order. The last batch is filled with black images of the label -1."""

    def batch(step: int) -> Batch:
        part = slice(step * size, (step + 1) * size)
        images, labels = split.images(part), split.labels[part].astype(np.int32)
        missing = (0, size - len(labels))
        return {
            "images": np.pad(images, [missing, *[(0, 0)] * 3]),
            "labels": np.pad(labels, missing, constant_values=-1),
        }

    return batch

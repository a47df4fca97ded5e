"""A set of images with their labels, read from the cache as needed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self, TypeAlias

import numpy as np

UNLABELLED = -1
GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class CachedPixels:
    """Rows of a file of pixels. Each read maps the file anew, so memory does not grow with the file."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], entry: Path | None = None) -> None:
        # Held open, so that another run may replace the entry while this one trains.
        self._file, self.shape, self.entry = file, shape, entry

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.memmap(self._file, np.uint8, "r", shape=self.shape))[rows]

    def __del__(self) -> None:
        self._file.close()


@dataclass(frozen=True)
class Changed:
    """Pixels that `change` alters as they are read, so that the cache needs no second copy."""

    pixels: "Pixels"
    change: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.change(self.pixels[rows])


Pixels: TypeAlias = np.ndarray | CachedPixels | Changed


@dataclass(frozen=True)
class Split:
    """Image i is `pixels[rows[i]]`, has class `labels[i]` and belongs to task `tasks[i]`."""

    pixels: Pixels
    rows: np.ndarray
    labels: np.ndarray
    tasks: np.ndarray
    channels: int

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray | int = UNLABELLED, tasks: np.ndarray | int = 0) -> Self:
        """Wraps uint8 NHWC images that are in memory."""
        zeros = np.zeros(len(images), np.int32)
        return cls(images, np.arange(len(images)), zeros + labels, zeros + tasks, images.shape[-1])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def cache_entry(self) -> Path | None:
        """The folder in the cache that holds its pixels, if one does."""
        return self.pixels.entry if isinstance(self.pixels, CachedPixels) else None

    def images(self, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        images = self.pixels[self.rows[index]]
        if images.shape[-1] > self.channels:
            return np.rint(images @ GREY_WEIGHTS[:, None]).astype(np.uint8)
        return images if images.shape[-1] == self.channels else images.repeat(self.channels, axis=-1)

    def subset(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index], labels=self.labels[index], tasks=self.tasks[index])

    def repeated(self, times: int) -> Self:
        return self.subset(np.tile(np.arange(len(self)), times))

    def sample(self, count: int, seed: int = 0) -> Self:
        """At most `count` images, in a seeded random order."""
        return self.subset(np.random.RandomState(seed).permutation(len(self))[:count])

    def chunks(self, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Images and labels in order; the last chunk may be short."""
        for start in range(0, len(self), size):
            index = slice(start, start + size)
            yield self.images(index), self.labels[index].astype(np.int32)

    def hold_out(self, seed: int, share: float = 0.1) -> tuple[Self, Self]:
        """The rest, and a seeded `share` of each class. Every class keeps at least one image in the rest."""
        order = np.random.RandomState(seed).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        held = np.zeros(len(self), bool)
        for members in np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1):
            held[members[: min(max(1, round(len(members) * share)), len(members) - 1)]] = True
        return self.subset(~held), self.subset(held)

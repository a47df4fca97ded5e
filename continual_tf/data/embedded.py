"""Two small sets that need no download: scikit-learn's `digits`, and `glyphs`, which is drawn here."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from continual_tf.data.reader import Extras, Record, array_records

# Each letter is a list of polylines in the square [-1, 1]², y downwards.
_STROKES: dict[str, list[list[tuple[float, float]]]] = {
    "A": [[(-1, 1), (0, -1), (1, 1)], [(-0.6, 0.3), (0.6, 0.3)]],
    "E": [[(1, -1), (-1, -1), (-1, 1), (1, 1)], [(-1, 0), (0.6, 0)]],
    "F": [[(1, -1), (-1, -1), (-1, 1)], [(-1, 0), (0.6, 0)]],
    "H": [[(-1, -1), (-1, 1)], [(1, -1), (1, 1)], [(-1, 0), (1, 0)]],
    "K": [[(-1, -1), (-1, 1)], [(1, -1), (-1, 0.1), (1, 1)]],
    "L": [[(-1, -1), (-1, 1), (1, 1)]],
    "N": [[(-1, 1), (-1, -1), (1, 1), (1, -1)]],
    "T": [[(-1, -1), (1, -1)], [(0, -1), (0, 1)]],
    "X": [[(-1, -1), (1, 1)], [(1, -1), (-1, 1)]],
    "Y": [[(-1, -1), (0, 0), (1, -1)], [(0, 0), (0, 1)]],
}
# Half the height, shear, half the stroke's width, and offsets; all but the shear in pixels.
FACTORS = {"size": (6, 9), "slant": (-0.35, 0.35), "weight": (0.6, 1.8), "x": (-3, 3), "y": (-3, 3)}
_SIDE = 28


def glyphs(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """uint8 images [count, 28, 28, 1], their classes, and their factors in the order of `FACTORS`."""
    low, high = np.array(list(FACTORS.values())).T
    factors = np.random.RandomState(seed).uniform(low, high, (count, len(FACTORS)))
    labels = np.arange(count) % len(_STROKES)
    axis = np.arange(_SIDE) - (_SIDE - 1) / 2
    pixels = axis[None, :] + 1j * axis[:, None]
    images = np.empty((count, _SIDE, _SIDE, 1), np.uint8)
    for label, lines in enumerate(_STROKES.values()):
        size, slant, weight, dx, dy = factors[labels == label].T[:, :, None, None]
        distance = np.inf
        for line in lines:
            points = [size * (0.7 * x - slant * y + 1j * y) + dx + 1j * dy for x, y in line]
            for start, end in itertools.pairwise(points):
                along = ((pixels - start) / (end - start)).real.clip(0, 1)
                distance = np.minimum(distance, abs(pixels - start - along * (end - start)))
        images[labels == label, :, :, 0] = np.rint(255 * (weight + 0.5 - distance).clip(0, 1))
    return images, labels, factors


@dataclass
class Glyphs:
    def stamp(self) -> str:
        return repr((_STROKES, FACTORS))

    def records(self, extras: Extras) -> Iterator[Record]:
        for split, count, seed in (("train", 5000, 1), ("test", 1000, 2)):
            images, labels, _ = glyphs(count, seed)
            yield from array_records(split, images, labels.tolist())


@dataclass
class Digits:
    """1,797 digits of 8×8 pixels, collected by Alpaydin and Kaynak."""

    def stamp(self) -> str:
        return "digits"

    def records(self, extras: Extras) -> Iterator[Record]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = np.rint(digits.images * (255 / 16)).astype(np.uint8)[..., None]
        yield from array_records("train", images, digits.target)

"""Features that need no training and no download: two layers of dictionaries of whitened patches.

One such layer is Coates et al.'s (2011), with random patches for a dictionary as in Thiry et al. (2021).
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import INFERENCE, Context

FITTED_IMAGES, FITTED_PATCHES = 1000, 60_000
LARGEST_SIDE = 64  # Larger images are shrunk.
WINDOW = 3
MIDDLE_SIDE, MIDDLE_CHANNELS = 14, 48  # Of what the second layer reads.
CELLS = (3, 2)  # Along each axis, over which each layer is pooled.
LOPSIDED_SHARE = 8  # Of this many filters, one also tells an image from its mirror image.


class Dictionary(keras.layers.Layer):
    """How well each whitened patch, and its negative, matches each of `size` stored ones, above a threshold."""

    def __init__(self, size: int, channels: int, whitening: float, contrast: float, threshold: float) -> None:
        super().__init__(autocast=False, dtype="float32")
        self._whitening, self._contrast, self._threshold = whitening, contrast, threshold
        kept = min(256, WINDOW**2 * channels)
        self.whitener = self.add_weight((WINDOW, WINDOW, channels, kept), "zeros", trainable=False, name="whitener")
        self.offset = self.add_weight((kept,), "zeros", trainable=False, name="offset")
        self.atoms = self.add_weight((kept, size), "zeros", trainable=False, name="atoms")
        self.built = True

    def fit(self, maps: np.ndarray, random: np.random.RandomState) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(maps, (WINDOW, WINDOW), (1, 2))
        chosen = tuple(random.randint(size, size=FITTED_PATCHES) for size in windows.shape[:3])
        patches = windows[chosen].transpose(0, 2, 3, 1).reshape(FITTED_PATCHES, -1)
        variances, axes = _principal(patches, self.offset.shape[0])
        whitener = axes / np.sqrt(variances + self._whitening * variances.sum() / len(axes) + 1e-12)
        white = (patches - patches.mean(0)) @ whitener
        whitener /= np.sqrt(np.square(white).mean()) + 1e-6
        norms = np.linalg.norm(white, axis=1).astype(float) + 1e-9  # Flat patches are seldom drawn.
        picked = random.choice(len(white), self.atoms.shape[1], replace=False, p=norms / norms.sum())
        self.whitener.assign(whitener.reshape(self.whitener.shape))
        self.offset.assign(-patches.mean(0) @ whitener)
        self.atoms.assign(white[picked].T / norms[picked])

    def matches(self, x: tf.Tensor, dtype: str) -> tf.Tensor:
        white = tf.nn.conv2d(x, self.whitener, 1, "VALID") + self.offset
        white *= tf.math.rsqrt(tf.reduce_mean(tf.square(white), -1, keepdims=True) + self._contrast)
        atoms = tf.cast(tf.concat([self.atoms, -self.atoms], 1), dtype)
        products = tf.reshape(tf.cast(white, dtype), [-1, atoms.shape[0]]) @ atoms
        above = tf.nn.relu(tf.nn.bias_add(products, tf.cast(tf.fill(atoms.shape[1:], -self._threshold), dtype)))
        return tf.reshape(above, [-1, *white.shape[1:3], atoms.shape[1]])


@keras.saving.register_keras_serializable("continual_tf")
class Patches(keras.layers.Layer):
    """From images in [0, 1] to features. `sizes` are those of the two dictionaries.

    A photograph's class seldom depends on left and right, so colour images are averaged with their mirror
    images, which is worth twice the data. A few features keep the difference, for the classes that need it.
    """

    takes_context = True
    chunk = 8  # Images whose responses fit the processor's cache.

    def __init__(self, channels: int, sizes: Sequence[int], **options: Any) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})
        self._channels, self._sizes = channels, tuple(sizes)
        self.first = Dictionary(sizes[0], channels, whitening=0.03, contrast=0.2, threshold=1.0)
        self.second = Dictionary(sizes[1], MIDDLE_CHANNELS, whitening=1.0, contrast=1.0, threshold=1.3)
        self.narrowing = self.add_weight((2 * sizes[0], MIDDLE_CHANNELS), "zeros", trainable=False, name="narrowing")
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"channels": self._channels, "sizes": self._sizes}

    def fit(self, images: np.ndarray, seed: int) -> None:
        """Draws the dictionaries from up to `FITTED_IMAGES` images."""
        random, images = np.random.RandomState(seed), _in_chunks(_shrunk, images)
        self.first.fit(images, random)
        pooled = _in_chunks(lambda x: _pooled(self.first.matches(x, "float32"), MIDDLE_SIDE), images[:200])
        _, axes = _principal(pooled.reshape(-1, pooled.shape[-1]), MIDDLE_CHANNELS)
        self.narrowing.assign(np.pad(axes, [(0, 0), (0, MIDDLE_CHANNELS - axes.shape[1])]))
        self.second.fit(_in_chunks(lambda x: self._middle(self.first.matches(x, "float32")), images), random)

    def call(self, images: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        parts = self.maps(images, context)
        return tf.concat([tf.reshape(part, [tf.shape(part)[0], part.shape[1:].num_elements()]) for part in parts], 1)

    def maps(self, images: tf.Tensor, context: Context) -> list[tf.Tensor]:
        """Each layer's pooled cells; then, for colour, how each differs from the mirror image's."""
        images = _shrunk(images)
        is_mirrored = self._channels > 1
        first = self.first.matches(tf.concat([images, images[:, :, ::-1]], 0) if is_mirrored else images, context.dtype)
        second = self.second.matches(self._middle(first), context.dtype)
        parts = [_pooled(matches, cells) for matches, cells in zip((first, second), CELLS, strict=True)]
        if is_mirrored:
            pairs = [tf.split(part / 2, 2) for part in parts]
            parts = [a + b for a, b in pairs] + [(a - b)[..., : a.shape[-1] // LOPSIDED_SHARE] for a, b in pairs]
        return parts

    def _middle(self, matches: tf.Tensor) -> tf.Tensor:
        pooled = tf.reshape(_pooled(matches, MIDDLE_SIDE), [-1, matches.shape[-1]])
        return tf.reshape(pooled @ self.narrowing, [-1, MIDDLE_SIDE, MIDDLE_SIDE, MIDDLE_CHANNELS])


def _shrunk(images: tf.Tensor) -> tf.Tensor:
    return images if images.shape[1] <= LARGEST_SIDE else tf.image.resize(images, [LARGEST_SIDE] * 2, antialias=True)


def _pooled(matches: tf.Tensor, cells: int) -> tf.Tensor:
    """The square root of Gaussian-weighted means around `cells` × `cells` points."""
    side = matches.shape[1]
    distances = (np.arange(side) + 0.5) * cells / side - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-2 * np.square(distances))
    means = ops.on_both_axes(tf.cast(weights / weights.sum(1, keepdims=True), matches.dtype), matches)
    return tf.sqrt(tf.cast(means, tf.float32) + 1e-6)


def _principal(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest variances, and their axes as columns."""
    centred = rows - rows.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    return variances[-count:].clip(0), axes[:, -count:]


def _in_chunks(function: Callable[[tf.Tensor], tf.Tensor], images: np.ndarray) -> np.ndarray:
    return np.concatenate([function(tf.constant(images[start : start + 25])) for start in range(0, len(images), 25)])

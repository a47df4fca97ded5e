"""A wide 3×3 convolution in a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

TensorFlow's CPU kernels multiply directly. This form is matrix products throughout, so its gradients
are as cheap, and in float32 it differs from them by about 2 parts in a million.
"""

import numpy as np
import tensorflow as tf

from continual_tf import ops

TILE = 4  # Outputs along each axis, from 6 products.
_POINTS = np.array([0, 1, -1, 0.5, -2])  # And infinity. These round less than the usual ±2.


def pays(x: tf.Tensor, kernel: tf.Tensor) -> bool:
    """Whether the products saved outweigh the transforms, whose cost grows with the side."""
    _, height, width, _ = x.shape
    fits = kernel.shape[:2] == (3, 3) and height == width and height % TILE == 0 and x.dtype == tf.float32
    return bool(fits and min(kernel.shape[2:]) >= max(96, 4 * height))


def conv(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`tf.nn.conv2d(x, kernel, 1, "SAME")`."""
    side, (inputs, outputs) = x.shape[1], kernel.shape[2:]
    tiles, (spread, gather) = side // TILE, _transforms(side)
    taps = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32) @ tf.reshape(kernel, [9, -1])
    x = tf.reshape(ops.on_both_axes(spread, x), [-1, 6, tiles, 6, tiles * inputs])
    x = tf.reshape(tf.transpose(x, [1, 3, 0, 2, 4]), [36, -1, inputs])
    y = tf.reshape(x @ tf.reshape(taps, [36, inputs, outputs]), [6, 6, -1, tiles, tiles * outputs])
    return ops.on_both_axes(gather, tf.reshape(tf.transpose(y, [2, 0, 3, 1, 4]), [-1, 6 * tiles, 6 * tiles, outputs]))


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the six points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: from pixels to (point, tile), with the overlap and the padding built in; and back."""
    tiles = side // TILE
    spread, gather = np.zeros((6, tiles, side + 2), np.float32), np.zeros((side, 6, tiles), np.float32)
    for tile, start in enumerate(range(0, side, TILE)):
        spread[:, tile, start : start + 6] = np.linalg.inv(_evaluation(6)).T
        gather[start : start + TILE, :, tile] = _evaluation(TILE).T
    return spread[..., 1:-1].reshape(-1, side), gather.reshape(side, -1)

"""Kernels that know how neighbouring pixels of natural images vary together.

Nearly all of a patch's variance lies in its mean brightness and its slow gradients. A layer that reads images learns
edges and colours sooner if it sees those evened out (whitened), and a layer that draws them starts without noise
and checkerboards if it has the same bias as they do. Both come from multiplying the kernel by a power of one fixed
covariance. It is a formula and not an estimate from data, so it suits every task of a sequence alike.
"""

import functools

import numpy as np
import tensorflow as tf

WHITEN, COLOUR = -0.5, 0.25  # The powers for a layer that reads, and for one that draws.
JUDGE = -0.3  # For a critic, which must mind brightness and tint as well as edges.
NEIGHBOURS, CHANNELS = 0.95, 0.9  # The correlation of adjacent pixels, and of two colours of one pixel.
FLOOR = 0.015  # Added to every direction's variance, so that noise is not amplified without limit.


@functools.cache
def covariance_power(window: int, channels: int, power: float) -> np.ndarray:
    """Of a window × window × channels patch whose values have variance 1."""
    places = np.indices((window, window)).reshape(2, -1).T
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    covariance = np.kron(NEIGHBOURS ** (distances**1.5), CHANNELS + (1 - CHANNELS) * np.eye(channels))
    variances, directions = np.linalg.eigh(covariance)
    return np.asarray(directions * (variances + FLOOR) ** power @ directions.T, np.float32)


def shaped(kernel: tf.Tensor, power: float) -> tf.Tensor:
    """`kernel` is [window, window, the image's side of the layer, the other side].

    Up to three channels are taken for colours. More are features, which correlate only across places.
    """
    window, _, channels, _ = kernel.shape
    matrix = covariance_power(window, channels if channels <= 3 else 1, power)
    return tf.reshape(matrix @ tf.reshape(kernel, [len(matrix), -1]), kernel.shape)

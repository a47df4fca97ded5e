"""Convolutions, with a faster form for the layers that touch the image.

oneDNN's transposed convolution wastes most of each vector when it has only an image's few output
channels. The same sums as an ordinary convolution, with a channel for each of the four sub-pixels,
take less than half the time. The two directions are each other's gradient, so both use that form, to
any order. Outside `training` there are no custom gradients, which a SavedModel would have to carry.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from continual_tf.ops import shape_of

THIN = 6  # Channels.

_WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]]


def conv(x: tf.Tensor, kernel: tf.Tensor, strides: int | Sequence[int], padding: str, training: bool) -> tf.Tensor:
    if training and _is_thin_halving(kernel, strides, x.shape[1:3], padding):
        return _halve(x, kernel)
    return tf.nn.conv2d(x, kernel, strides, padding.upper())


def conv_transpose(
    x: tf.Tensor, kernel: tf.Tensor, strides: int | Sequence[int], size: Sequence[int], padding: str, training: bool
) -> tf.Tensor:
    """The adjoint of a convolution from `size`; the kernel is [h, w, out, in]."""
    if _is_thin_halving(kernel, strides, size, padding):
        return _double(x, kernel) if training else _by_subpixels(x, kernel)
    if strides == 1 and padding == "same" and kernel.shape[0] % 2 and kernel.shape[2] <= THIN:
        return tf.nn.conv2d(x, adjoint(kernel), 1, "SAME")
    return tf.nn.conv2d_transpose(x, kernel, [shape_of(x)[0], *size, kernel.shape[2]], strides, padding.upper())


def adjoint(kernel: tf.Tensor) -> tf.Tensor:
    """The kernel of the convolution that equals a transposed one of stride 1 and an odd window."""
    return tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])


def _is_thin_halving(kernel: tf.Tensor, strides: int | Sequence[int], size: Sequence[int | None], padding: str) -> bool:
    even = all(side and side % 2 == 0 for side in size)
    return (
        even and padding == "same" and strides in (2, (2, 2)) and kernel.shape[:2] == (4, 4) and kernel.shape[2] <= THIN
    )


def _kernel_gradient(large: tf.Tensor, small: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.compat.v1.nn.conv2d_backprop_filter(large, kernel.shape, small, [1, 2, 2, 1], "SAME")


@tf.custom_gradient
def _halve(x: tf.Tensor, kernel: tf.Tensor) -> _WithGradient:
    return tf.nn.conv2d(x, kernel, 2, "SAME"), lambda dy: (_double(dy, kernel), _kernel_gradient(x, dy, kernel))


@tf.custom_gradient
def _double(x: tf.Tensor, kernel: tf.Tensor) -> _WithGradient:
    return _by_subpixels(x, kernel), lambda dy: (_halve(dy, kernel), _kernel_gradient(dy, x, kernel))


def _by_subpixels(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    _, height, width, inputs = x.shape
    outputs = kernel.shape[2]
    taps = tf.reshape(tf.pad(kernel, [[1, 1], [1, 1], [0, 0], [0, 0]]), [3, 2, 3, 2, outputs * inputs])
    taps = tf.transpose(tf.reverse(taps, [0, 2]), [0, 2, 1, 3, 4])
    taps = tf.transpose(tf.reshape(taps, [3, 3, 4 * outputs, inputs]), [0, 1, 3, 2])
    subpixels = tf.reshape(tf.nn.conv2d(x, taps, 1, "SAME"), [-1, width, 2, 2 * outputs])
    return tf.reshape(tf.transpose(subpixels, [0, 2, 1, 3]), [-1, 2 * height, 2 * width, outputs])

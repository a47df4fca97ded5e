"""Tensor operations that both papers' networks are made of."""

from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from continual_tf.context import Noise

Variable: TypeAlias = keras.Variable | tf.Variable

WARP_KNOTS = 7  # Along each axis.


def distinct(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Each variable once, under its first name."""
    first = {id(variable): name for name, variable in reversed(variables.items())}
    return {name: variable for name, variable in variables.items() if first[id(variable)] == name}


def handle(variable: Variable) -> tf.Tensor:
    """The resource of this replica's copy.

    Replicas average what they write first, so each updates its own copy and needs no `merge_call`.
    """
    return (variable.value if isinstance(variable, keras.Variable) else variable).handle


def assign(variable: Variable, value: tf.Tensor) -> None:
    """Assigns inside a step."""
    tf.raw_ops.AssignVariableOp(resource=handle(variable), value=value)


def move_towards(variable: Variable, value: tf.Tensor, rate: tf.Tensor | float) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=handle(variable), value=rate * (tf.convert_to_tensor(value) - variable))


def shape_of(x: tf.Tensor) -> list[int | tf.Tensor]:
    """Static where it is known."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """x @ kernel. oneDNN's batched product finds a large layer's input gradient up to 2.7 times as fast."""
    return (
        tf.squeeze(tf.expand_dims(x, 0) @ tf.expand_dims(kernel, 0), 0)
        if kernel.shape.num_elements() > 2**17
        else x @ kernel
    )


def on_both_axes(matrix: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Multiplies the rows and the columns of square NHWC images by `matrix`, which is [after, before]."""
    (after, before), channels = matrix.shape, x.shape[3]
    x = tf.matmul(matrix[None], tf.reshape(x, [-1, before, before * channels]))
    return tf.reshape(tf.matmul(matrix[None], tf.reshape(x, [-1, before, channels])), [-1, after, after, channels])


def to_float(images: tf.Tensor, low: float = 0.0) -> tf.Tensor:
    """uint8 pixels in [low, 1]."""
    return tf.cast(images, tf.float32) * ((1 - low) / 255) + low


def to_uint8(x: tf.Tensor, low: float = 0.0) -> tf.Tensor:
    return tf.cast(tf.clip_by_value(tf.round((x - low) * (255 / (1 - low))), 0, 255), tf.uint8)


def random_shift(images: tf.Tensor, most: int, noise: Noise) -> tf.Tensor:
    """Moves each image by up to `most` pixels along both axes, repeating its edge."""
    if not most:
        return images
    count, size, _, channels = images.shape
    offsets = tf.cast(noise.uniform("shift", [count, 2, 1]) * (2 * most + 1), tf.int32) - most
    rows, columns = tf.unstack(tf.clip_by_value(tf.range(size) + offsets, 0, size - 1), axis=1)
    pixels = (tf.range(count)[:, None, None] * size + rows[:, :, None]) * size + columns[:, None, :]
    return tf.gather(tf.reshape(images, [-1, channels]), pixels)


def random_warp(images: tf.Tensor, pixels: float, noise: Noise) -> tf.Tensor:
    """Bends each image smoothly by about `pixels`, and turns, shears and stretches it by twice that at its edge."""
    if not pixels:
        return images
    count, size, _, channels = images.shape
    axis, knots = np.linspace(-1, 1, size, dtype=np.float32), np.linspace(-1, 1, WARP_KNOTS, dtype=np.float32)
    between = np.maximum(0, 1 - np.abs(axis[:, None] - knots) / (knots[1] - knots[0]))
    grid = np.stack(np.meshgrid(knots, knots, indexing="ij"), -1)
    linear = tf.einsum("ijk,nkl->nijl", grid, 4 * noise.uniform("linear", [count, 2, 2]) - 2)
    moves = on_both_axes(tf.constant(between), linear + noise.normal("bend", [count, *grid.shape]))
    places = tf.clip_by_value(pixels * moves + np.indices((size, size), np.float32).transpose(1, 2, 0), 0, size - 1)
    corner = tf.minimum(tf.floor(places), size - 2)
    (down, right), (row, column) = tf.split(places - corner, 2, -1), tf.unstack(tf.cast(corner, tf.int32), axis=-1)
    first, flat = (tf.range(count)[:, None, None] * size + row) * size + column, tf.reshape(images, [-1, channels])
    above, below = ((1 - right) * tf.gather(flat, at) + right * tf.gather(flat, at + 1) for at in (first, first + size))
    return (1 - down) * above + down * below

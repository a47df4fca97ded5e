"""Changes that images undergo as they are read."""

import functools

import numpy as np
from PIL import Image

from continual_tf.data.decode import resampling
from continual_tf.data.layout import TaskInfo
from continual_tf.data.split import Changed, Pixels


def brighter_half(pixels: Pixels) -> Pixels:
    """Pixels that a network with the range [-1, 1] sees in [0, 1]."""
    return Changed(pixels, lambda images: images // 2 + 128, pixels.shape)


def enlarged(pixels: Pixels, size: int) -> Pixels:
    count, side, _, channels = pixels.shape
    if side == size:
        return pixels

    def enlarge(images: np.ndarray) -> np.ndarray:
        each = [Image.fromarray(image.squeeze()).resize((size, size), resampling(size)) for image in images]
        return np.array(each, np.uint8).reshape(-1, size, size, channels)

    return Changed(pixels, enlarge, (count, size, size, channels))


def as_task(pixels: Pixels, task: TaskInfo) -> Pixels:
    """Permuted or rotated, if the task is."""
    _, side, _, channels = pixels.shape
    if task.permutation is not None:
        places = np.random.RandomState(task.permutation).permutation(side * side)
    elif task.rotation:
        places = _rotated_places(side, task.rotation)
    else:
        return pixels

    def move(images: np.ndarray) -> np.ndarray:
        with_black = np.pad(images.reshape(len(images), side * side, channels), [(0, 0), (0, 1), (0, 0)])
        return with_black.take(places, 1).reshape(images.shape)

    return Changed(pixels, move, pixels.shape)


@functools.lru_cache
def _rotated_places(side: int, degrees: float) -> np.ndarray:
    """Where each pixel comes from, by the nearest neighbour; the corners come from one past the last."""
    places = Image.fromarray(np.arange(side * side, dtype=np.int32).reshape(side, side))
    return np.asarray(places.rotate(degrees, fillcolor=side * side)).ravel()

"""The SavedModel's `predict`: from the bytes of image files to names. It follows `data.decode` step by step."""

import functools

import tensorflow as tf

from continual_tf.data.decode import LARGEST_BILINEAR
from continual_tf.data.layout import Layout
from continual_tf.data.scales import BYTE, FULL_BYTE, INTEGER
from continual_tf.data.split import GREY_WEIGHTS
from continual_tf.learner import Learner, Signature, Tensors

_HEADER_BYTES = 2**17  # EXIF data is at most 64 KiB, and stands near the start.


def predict_signature(learner: Learner) -> Signature:
    layout, names = learner.layout, learner.class_names()

    def predict(inputs: Tensors) -> Tensors:
        each = tf.TensorSpec(layout.shape, tf.uint8)
        images = tf.map_fn(functools.partial(_decoded, layout), inputs["encoded"], fn_output_signature=each)
        scores, confidence = learner.judge(tf.reshape(images, [-1, *layout.shape]))
        return {"name": tf.gather(names, tf.argmax(scores[:, : len(names)], 1)), "confidence": confidence}

    return Signature(predict, {"encoded": tf.TensorSpec([None], tf.string)})


def _decoded(layout: Layout, encoded: tf.Tensor) -> tf.Tensor:
    """The upright image's central square at the run's size."""
    image = tf.cond(tf.io.is_jpeg(encoded), lambda: _jpeg(encoded, layout.size), lambda: _png(encoded, layout))
    turn = _orientation(encoded)

    def when(orientations: list[int], change: tf.types.experimental.Callable, image: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.reduce_any(turn == orientations), lambda: change(image), lambda: image)

    image = when([5, 6, 7, 8], tf.image.transpose, tf.ensure_shape(image, [None, None, 3]))
    image = when([3, 4, 7, 8], tf.image.flip_up_down, when([2, 3, 6, 7], tf.image.flip_left_right, image))
    sides = tf.shape(image)[:2]
    side = tf.reduce_min(sides)
    top, left = tf.unstack((sides - side) // 2)
    image = image[top : top + side, left : left + side]
    method = "bilinear" if layout.size <= LARGEST_BILINEAR else "bicubic"
    for size in ([side, layout.size], [layout.size, layout.size]):  # Pillow rounds after each axis.
        image = tf.clip_by_value(tf.floor(tf.image.resize(image, size, method, antialias=True) + 0.5), 0, 255)
    if layout.channels == 1:
        image = tf.round(tf.reduce_sum(image * GREY_WEIGHTS, -1, keepdims=True))
    return tf.cast(image, tf.uint8)


def _jpeg(encoded: tf.Tensor, size: int) -> tf.Tensor:
    """At the smallest of its whole, half, quarter and eighth size that is still large enough."""
    ratios = (1, 2, 4, 8)
    spare = tf.reduce_min(tf.image.extract_jpeg_shape(encoded)[:2]) // size
    options = {"contents": encoded, "channels": 3, "dct_method": "INTEGER_ACCURATE"}
    decoders = [functools.partial(tf.io.decode_jpeg, ratio=ratio, **options) for ratio in ratios]
    return tf.switch_case(tf.reduce_sum(tf.cast(spare >= ratios[1:], tf.int32)), decoders)


def _png(encoded: tf.Tensor, layout: Layout) -> tf.Tensor:
    """On white where it is transparent, and in the run's scale."""
    is_deep_grey = tf.strings.substr(encoded, 24, 2) == b"\x10\x00"  # The header's bit depth and colour type.

    def scaled(pixels: tf.Tensor, scale: list[float]) -> tf.Tensor:
        return tf.cast(
            tf.clip_by_value(tf.round((pixels - scale[0]) * (255 / (scale[1] - scale[0]))), 0, 255), tf.uint8
        )

    def deep_grey() -> tf.Tensor:
        grey = tf.cast(tf.io.decode_png(encoded, 1, tf.uint16), tf.float32)
        return tf.tile(scaled(grey, list(layout.scales.get(INTEGER, [0, 65535]))), [1, 1, 3])

    def usual() -> tf.Tensor:
        pixels = tf.cast(tf.io.decode_png(encoded, 4), tf.float32)
        pixels = 255 + (pixels[..., :3] - 255) * pixels[..., 3:] / 255
        white = layout.scales.get(BYTE, FULL_BYTE)[1]
        return scaled(pixels, [0, tf.where(tf.reduce_max(pixels) <= white, float(white), 255.0)])

    return tf.cond(is_deep_grey, deep_grey, usual)


def _orientation(encoded: tf.Tensor) -> tf.Tensor:
    """EXIF's tag 0x0112, or 1. TensorFlow reads no EXIF, so the entry is found by its bytes, in either order."""
    header = tf.io.decode_raw(tf.strings.substr(encoded, 0, _HEADER_BYTES), tf.uint8)
    header = tf.concat([tf.cast(header, tf.int32), tf.zeros([16], tf.int32)], 0)

    def places(pattern: bytes) -> tf.Tensor:
        starts = tf.cast(tf.where(header[:-16] == pattern[0]), tf.int32)
        return starts[:, 0][tf.reduce_all(tf.gather(header, starts + tf.range(len(pattern))) == list(pattern), 1)]

    def first(where: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(tf.concat([where, [tf.size(header) - 16]], 0))

    start = first(tf.concat([places(b"MM\x00\x2a"), places(b"II\x2a\x00")], 0))
    entries = tf.concat([places(b"\x01\x12\x00\x03\x00\x00\x00\x01"), places(b"\x12\x01\x03\x00\x01\x00\x00\x00")], 0)
    entry = first(entries[entries > start])
    return tf.maximum(1, header[entry + 8] + header[entry + 9])

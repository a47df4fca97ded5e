"""Colours and textures beside a pretrained network's features, which tell look-alike classes apart less well."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

from continual_tf.context import INFERENCE, Context
from continual_tf.nn.patches import LARGEST_SIDE, Patches

WEIGHT = 2.0  # Of the textures, which are first scaled to length 1, like each of the network's tokens.


@keras.saving.register_keras_serializable("continual_tf")
class WithTextures(keras.layers.Layer):
    """The features of `network`, then `Patches` pooled over the whole image."""

    takes_context = True

    def __init__(self, network: Any, **options: Any) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})
        self.network = keras.saving.deserialize_keras_object(network) if isinstance(network, dict) else network
        self.patches, self.chunk = Patches(3, (128, 512)), self.network.chunk
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"network": keras.saving.serialize_keras_object(self.network)}

    def fit(self) -> None:
        """From drawn images, so that no task's place in the order matters."""
        self.patches.fit(dead_leaves(100), seed=0)

    def call(self, images: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return tf.concat([self.network.call(images, context), WEIGHT * self.textures(images, context)], 1)

    def textures(self, images: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        colour = tf.broadcast_to(images, [tf.shape(images)[0], *images.shape[1:3], 3])
        pooled = [tf.reduce_mean(cells, (1, 2)) for cells in self.patches.maps(colour, context)[:2]]
        return tf.math.l2_normalize(tf.concat(pooled, 1), 1)


def dead_leaves(count: int) -> np.ndarray:
    """Heaps of coloured discs of all sizes, whose patches are much like those of photographs (Lee et al., 2001)."""
    random, side, images = np.random.RandomState(0), 3 * LARGEST_SIDE, []
    for _ in range(count):
        image = Image.new("RGB", (side, side), "grey")
        pen, tint = ImageDraw.Draw(image), random.normal(0, 20, 3)
        for radius in np.minimum(3 / np.sqrt(random.uniform(size=600)) ** 1.3, side / 3):
            (x, y), colour = random.uniform(0, side, 2), random.normal(120, 50) + tint + random.normal(0, 25, 3)
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour.clip(0, 255).astype(int)))
        images.append(image.resize((LARGEST_SIDE,) * 2, Image.Resampling.BILINEAR))
    return np.array(images, np.float32) / 255

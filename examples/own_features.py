"""Your own frozen features: python own_features.py --method=analytic --features=edges --orientations=12"""

import math

import keras
import tensorflow as tf

import lts_tf
from continual_tf import Part, setting
from lts_tf.class_encoders.closed_form import ClosedFormEncoder
from lts_tf.cli import main
from lts_tf.settings import HeadSettings


class EdgeSettings(HeadSettings):
    """Histograms of edges (--features=edges)"""

    orientations: int = setting(8, "Directions in each cell's histogram.", low=2)


class EdgeEncoder(ClosedFormEncoder):
    def make_features(self):
        angles = tf.range(self.config.orientations, dtype=tf.float32) * (2 * math.pi / self.config.orientations)

        def histograms(images):
            edges = tf.image.sobel_edges(tf.reduce_mean(images, -1, keepdims=True))
            votes = tf.nn.relu(edges[..., 0] * tf.sin(angles) + edges[..., 1] * tf.cos(angles))
            return tf.sqrt(tf.image.resize(votes, [7, 7], "area"))

        return keras.layers.Lambda(histograms)


lts_tf.CLASS_ENCODERS["edges"] = Part(EdgeEncoder, EdgeSettings)
main()

"""Features and class probabilities from Keras's InceptionV3, always with trained weights."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.data.split import Split
from continual_tf.errors import UserError


class Inception:
    def __init__(self, classifier: keras.Model) -> None:
        """`classifier` takes RGB in [-1, 1]; its last layer turns the features into probabilities."""
        self._model = keras.Model(classifier.input, [classifier.layers[-1].input, classifier.output])

    @classmethod
    def load(cls, weights: str) -> "Inception":
        """From a weights file, or else from Keras's published ImageNet weights."""
        try:
            return cls(
                keras.applications.InceptionV3(weights=str(Path(weights).expanduser()) if weights else "imagenet")
            )
        except Exception as error:  # Keras raises a bare Exception when a download fails.
            raise UserError(
                f"InceptionV3's weights could not be loaded ({str(error).partition(chr(10))[0][:200]}). Give "
                "--inception_weights=inception_v3_weights_tf_dim_ordering_tf_kernels.h5, or use --extra_metrics=probe."
            ) from None

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        colour = replace(Split.of(images), channels=3)
        size = self._model.input_shape[1:3]
        outputs = [
            self._model.predict_on_batch(tf.image.resize(ops.to_float(x, -1), size)) for x, _ in colour.chunks(50)
        ]
        features, probabilities = map(np.concatenate, zip(*outputs, strict=True))
        return features, probabilities

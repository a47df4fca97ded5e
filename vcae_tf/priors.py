"""p(z): the paper's N(0, I), optionally carried through a learnt flow."""

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf.nn.layers import Block, Stack

HIDDEN_UNITS = 128


@keras.saving.register_keras_serializable("vcae_tf")
class Prior(keras.Model):
    """N(0, I) through `depth` affine couplings (Dinh et al., 2017), which start as the identity."""

    def __init__(self, latents: int, depth: int) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.latents, self._half = latents, latents // 2
        self.couplings = [
            Stack(
                [self._half],
                [
                    Block("dense", HIDDEN_UNITS, activation="relu"),
                    Block("dense", 2 * (latents - self._half), initializer="zeros"),
                ],
            )
            for _ in range(depth)
        ]
        self.built = True

    def get_config(self) -> dict[str, int]:
        return {"latents": self.latents, "depth": len(self.couplings)}

    def call(self, z: tf.Tensor) -> tf.Tensor:
        return self.log_prob(z)

    def log_prob(self, z: tf.Tensor) -> tf.Tensor:
        """Over the last axis."""
        rows, log_determinant = tf.reshape(z, [-1, self.latents]), 0.0
        for coupling in self.couplings:
            kept, moved = rows[:, : self._half], rows[:, self._half :]
            shift, log_scale = _affine(coupling, kept)
            rows = tf.concat([(moved - shift) * tf.exp(-log_scale), kept], 1)
            log_determinant -= tf.reduce_sum(log_scale, 1)
        return tf.reshape(tf.reduce_sum(tfd.Normal(0.0, 1.0).log_prob(rows), 1) + log_determinant, tf.shape(z)[:-1])

    def from_normal(self, rows: tf.Tensor) -> tf.Tensor:
        """Turns samples of N(0, I) into samples of this prior."""
        for coupling in reversed(self.couplings):
            moved, kept = tf.split(rows, [self.latents - self._half, self._half], 1)
            shift, log_scale = _affine(coupling, kept)
            rows = tf.concat([kept, moved * tf.exp(log_scale) + shift], 1)
        return rows


def _affine(coupling: Stack, kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    shift, raw = tf.split(coupling(kept), 2, 1)
    return shift, tf.tanh(raw)

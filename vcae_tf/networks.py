"""The encoder and the head of one task, and the decoder that all tasks share."""

import math
from typing import Any

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf.context import INFERENCE, Context
from continual_tf.nn.layers import ACTIVATIONS, Block, Stack, halvings
from vcae_tf.config import VcaeConfig
from vcae_tf.layers import BayesianConv2DTranspose, BayesianDense, BayesianLayer


class Encoder(Stack):
    def posterior(self, x: tf.Tensor, context: Context = INFERENCE) -> tfd.Normal:
        mean, log_stddev = tf.split(self(x, context=context), 2, axis=1)
        return tfd.Normal(mean, tf.exp(log_stddev))


class Decoder(Stack):
    """A head or the shared network, of Bayesian or of deterministic layers."""

    def run_block(self, index: int, block: keras.layers.Layer, x: tf.Tensor, context: Context) -> tf.Tensor:
        if isinstance(block, BayesianLayer):
            return block.call(x, context.stochastic, context.noise.fork(str(index)))
        if isinstance(block, keras.layers.Reshape):
            return tf.reshape(x, [-1, *block.target_shape])
        return block.call(x, context)

    def bayesian_layers(self) -> list[BayesianLayer]:
        return [block for block in self.blocks if isinstance(block, BayesianLayer)]


class Networks:
    """Builds the three kinds of network for one run."""

    def __init__(self, config: VcaeConfig, shape: tuple[int, int, int], bayesian: bool) -> None:
        self._config, self._shape, self._bayesian = config, shape, bayesian
        self._mlp = config.networks == "mlp"
        self.latents = config.latents or (50 if self._mlp else 16)
        self.logistic = config.likelihood == "logistic" or (config.likelihood == "auto" and shape[2] > 1)
        self.local_noise = self._mlp and config.local_reparameterisation and config.draws > 1
        # Three halvings up to 40 pixels (28, 14, 7, 4), and one more for each doubling.
        levels = max(3, math.ceil(math.log2(shape[0] / 5)))
        self._sides = halvings(shape[0], levels)
        self._widths = [config.width * 2 ** min(level, 3) for level in range(levels)]

    def encoder(self) -> Encoder:
        config, outputs = self._config, 2 * self.latents
        if self._mlp:
            hidden = [Block("dense", config.hidden_units, activation="relu") for _ in range(3)]
            return Encoder(self._shape, [*hidden, Block("dense", outputs)])

        def conv(width: int, activation: str, pool: str | None = None) -> Block:
            normal = config.encoder_initializer == "normal"
            initializer = keras.initializers.RandomNormal(stddev=0.02) if normal else "glorot_uniform"
            return Block("conv", width, 4, 2, activation=activation, pool=pool, initializer=initializer)

        blocks = [conv(width, "leaky") for width in self._widths]
        blocks += {
            "pooled": [conv(outputs, "tanh", "average")],
            "linear": [conv(8 * config.width, "tanh", "average"), Block("dense", outputs)],
            "dense": [Block("dense", 8 * config.width, activation="leaky"), Block("dense", outputs)],
        }[config.encoder_output]
        return Encoder(self._shape, blocks)

    def head(self) -> Decoder:
        if self._mlp:
            return Decoder([self.latents], [self._layer("dense", self._config.hidden_units) for _ in range(2)])
        grid = (self._sides[-1], self._sides[-1], self._widths[-1])
        blocks = [
            self._layer("dense", math.prod(grid)),
            keras.layers.Reshape(grid),
            self._layer("transpose", self._widths[-2], self._sides[-2]),
        ]
        return Decoder([self.latents], blocks)

    def shared(self) -> Decoder:
        """Gives logits; under the logistic likelihood, log-scales follow them on the channel axis."""
        size, _, channels = self._shape
        outputs = channels * (1 + self.logistic)
        if self._mlp:
            units = self._config.hidden_units
            last = self._layer("dense", size * size * outputs, last=True)
            return Decoder([units], [self._layer("dense", units), last, keras.layers.Reshape((size, size, outputs))])
        levels = reversed(range(len(self._widths) - 2))
        blocks = [self._layer("transpose", self._widths[level], self._sides[level + 1]) for level in levels]
        blocks.append(self._layer("transpose", outputs, size, last=True))
        return Decoder((self._sides[-2], self._sides[-2], self._widths[-2]), blocks)

    def _layer(self, kind: str, width: int, size: int | None = None, last: bool = False) -> keras.layers.Layer:
        activation = None if last else "relu"
        if not self._bayesian:
            return Block(kind, width, 4, 2, activation=activation, size=size)
        shared: dict[str, Any] = {
            "activation": ACTIVATIONS[activation],
            "initial_log_stddev": self._config.initial_log_stddev,
        }
        if kind == "dense":
            return BayesianDense(width, local_reparameterisation=self.local_noise, **shared)
        return BayesianConv2DTranspose(width, 4, 2, "same", output_size=size, **shared)

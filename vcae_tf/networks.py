"""The encoder and the head of one task, and the decoder that all tasks share."""

import math
from typing import Any

import keras

from continual_tf.nn.layers import Block, Stack, halvings
from vcae_tf.layers import BayesianConv2DTranspose, BayesianDense


class Networks:
    """Builds the three kinds of network for one run."""

    def __init__(self, config: Any, shape: tuple[int, int, int], bayesian: bool) -> None:
        self._config, self._shape, self._bayesian = config, shape, bayesian
        self._mlp = config.networks == "mlp"
        self.latents = config.latents or (50 if self._mlp else 16)
        self.logistic = config.likelihood == "logistic" or (config.likelihood == "auto" and shape[2] > 1)
        self.local_noise = bayesian and self._mlp and config.local_reparameterisation and config.draws > 1
        # Three halvings up to 40 pixels (28, 14, 7, 4), and one more for each doubling.
        levels = max(3, math.ceil(math.log2(shape[0] / 5)))
        self._sides = halvings(shape[0], levels)
        self._widths = [config.width * 2 ** min(level, 3) for level in range(levels)]
        # What a head gives the shared decoder, and what that gives.
        self.middle = (config.hidden_units,) if self._mlp else (self._sides[-2], self._sides[-2], self._widths[-2])
        self.outputs = (*shape[:2], shape[2] * (1 + self.logistic))

    def encoder(self) -> Stack:
        config, outputs = self._config, 2 * self.latents
        if self._mlp:
            hidden = [Block("dense", config.hidden_units, activation="relu") for _ in range(3)]
            return Stack(self._shape, [*hidden, Block("dense", outputs)])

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
        return Stack(self._shape, blocks)

    def head(self) -> Stack:
        if self._mlp:
            return Stack([self.latents], [self._layer("dense", self._config.hidden_units) for _ in range(2)])
        grid = (self._sides[-1], self._sides[-1], self._widths[-1])
        blocks = [
            self._layer("dense", math.prod(grid)),
            keras.layers.Reshape(grid),
            self._layer("transpose", self._widths[-2], self._sides[-2]),
        ]
        return Stack([self.latents], blocks)

    def shared(self) -> Stack:
        """Gives logits; under the logistic likelihood, log-scales follow them on the channel axis."""
        size, _, outputs = self.outputs
        if self._mlp:
            units = self._config.hidden_units
            last = self._layer("dense", size * size * outputs, last=True)
            return Stack([units], [self._layer("dense", units), last, keras.layers.Reshape((size, size, outputs))])
        levels = reversed(range(len(self._widths) - 2))
        blocks = [self._layer("transpose", self._widths[level], self._sides[level + 1]) for level in levels]
        blocks.append(self._layer("transpose", outputs, size, last=True))
        return Stack(self.middle, blocks)

    def _layer(self, kind: str, width: int, size: int | None = None, last: bool = False) -> keras.layers.Layer:
        activation = None if last else "relu"
        if not self._bayesian:
            return Block(kind, width, 4, 2, activation=activation, size=size)
        log_stddev = self._config.initial_log_stddev
        if log_stddev is None:  # 8-bit values pin the weights far more tightly than Bernoulli pixels do.
            log_stddev = -9.0 if self.logistic else -6.0
        shared: dict[str, Any] = {"activation": activation, "initial_log_stddev": log_stddev}
        if kind == "dense":
            return BayesianDense(width, local_reparameterisation=self.local_noise, **shared)
        return BayesianConv2DTranspose(width, 4, 2, "same", output_size=size, **shared)

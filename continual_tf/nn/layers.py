"""Deterministic networks as stacks of blocks.

Weights are float32 and the arithmetic follows the input's type, so one network trains in bfloat16
and is scored and exported in float32.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import INFERENCE, STATISTICS_RATE, Context, Noise, mean_over_replicas, replicas
from continual_tf.nn import models, spectrum, winograd
from continual_tf.nn.convolutions import adjoint, conv, conv_transpose

ACTIVATIONS: Mapping[str | None, Callable[[tf.Tensor], tf.Tensor]] = {
    None: lambda x: x,
    "relu": tf.nn.relu,
    "leaky": lambda x: tf.nn.leaky_relu(x, 0.2),
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
}


@keras.saving.register_keras_serializable("continual_tf")
class Block(keras.layers.Layer):
    """A dense, convolutional or transposed layer, then in order: reshape, norm, activation, pool, dropout.

    `kind` is "dense", "conv" or "transpose"; padding is SAME, and a dense layer flattens its input.
    `norm` is "full" (scale and shift, ε 1e-5) or "shift" (shift only, ε 1e-3). `pool` is "max",
    "average" (global), or "early" (max, before the norm, which then has a quarter of the work).
    `size` is the output side of a transposed layer, and `grid` the shape that it gives a flat input.
    `parts` divides a dense layer's input into pieces with a kernel each, so that each can be widened at its own end.
    `spectral_power` shapes a convolution's kernel by the spectrum of natural images; see `spectrum`.
    """

    takes_context = True

    def __init__(
        self,
        kind: str,
        width: int,
        window: int = 1,
        stride: int = 1,
        *,
        norm: str | None = None,
        activation: str | None = None,
        pool: str | None = None,
        dropout: float = 0.0,
        reshape: Sequence[int] | None = None,
        size: int | None = None,
        grid: Sequence[int] | None = None,
        parts: Sequence[int] = (),
        initializer: Any = "glorot_uniform",
        use_bias: bool = True,
        spectral_power: float = 0.0,
    ) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.kind, self.width, self.window, self.stride = kind, width, window, stride
        self.norm, self.activation, self.pool, self.dropout = norm, activation, pool, dropout
        self.reshape, self.size, self.grid, self.parts = reshape, size, grid, parts
        self.initializer, self.use_bias, self.spectral_power = initializer, use_bias, spectral_power
        if dropout:  # For calls with `training=` and no context.
            self._seeds = keras.random.SeedGenerator(0)

    def get_config(self) -> dict[str, Any]:
        names = list(inspect.signature(Block.__init__).parameters)[1:]
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(value) for name, value in config.items()})

    def build(self, input_shape: Sequence[Any]) -> None:
        window = (self.window, self.window)
        shape = {
            "dense": (math.prod(input_shape[1:]), self.width),
            "conv": (*window, input_shape[-1], self.width),
            "transpose": (*window, self.width, (self.grid or input_shape)[-1]),
        }[self.kind]
        kernel = keras.initializers.get(self.initializer)(shape)
        self.kernels = [
            self.add_weight(piece.shape, keras.initializers.Constant(piece), name=f"kernel{index}")
            for index, piece in enumerate(tf.split(kernel, list(self.parts)) if self.parts else [kernel])
        ]
        if self.use_bias:
            self.bias = self.add_weight((self.width,), "zeros", name="bias")
        channels = (self.reshape[-1] if self.reshape else self.width,)
        if self.norm == "full":
            self.scale = self.add_weight(channels, "ones", name="scale")
        if self.norm:
            self.shift = self.add_weight(channels, "zeros", name="shift")
            self.mean = self.add_weight(channels, "zeros", trainable=False, name="mean")
            self.variance = self.add_weight(channels, "ones", trainable=False, name="variance")

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        if self.kind == "dense" or self.pool == "average":
            return (input_shape[0], *(self.reshape or [self.width]))
        if self.kind == "conv":
            side = math.ceil(input_shape[1] / self.stride / (2 if self.pool else 1))
        else:
            side = self.size or input_shape[1] * self.stride
        return (input_shape[0], side, side, self.width)

    def call(self, x: tf.Tensor, training: bool | None = None, context: Context | None = None) -> tf.Tensor:
        if context is None:
            noise = Noise(self._seeds.next() if self.dropout and training else (0, 0))
            context = Context(noise, stochastic=True, statistics_rate=STATISTICS_RATE) if training else INFERENCE
        x = self._linear(x, context)
        # A norm over the same channels cancels the bias exactly, so it is neither added nor trained.
        if self.use_bias and (not self.norm or (self.reshape and self.reshape[-1] != self.width)):
            x = tf.nn.bias_add(x, tf.cast(self.bias, x.dtype))
        if self.reshape:
            x = tf.reshape(x, [-1, *self.reshape])
        if self.pool == "early":
            x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        if self.norm:
            groups = tf.split(x, context.groups) if context.groups > 1 else [x]
            x = tf.concat([self._normalise(group, context) for group in groups], 0)
        x = ACTIVATIONS[self.activation](x)
        if self.pool == "max":
            x = tf.nn.max_pool2d(x, 2, 2, "SAME")
        if self.pool == "average":
            x = tf.reduce_mean(x, axis=[1, 2])
        if self.dropout and context.stochastic:
            kept = context.noise.uniform("dropout", ops.shape_of(x)) >= self.dropout
            x *= tf.cast(kept, x.dtype) / (1 - self.dropout)
        return x

    def _linear(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        kernel = tf.concat(list(self.kernels), 0) if self.parts else self.kernels[0]
        kernel = tf.cast(spectrum.shaped(kernel, self.spectral_power) if self.spectral_power else kernel, x.dtype)
        if self.kind == "dense":
            return ops.matmul(tf.reshape(x, [-1, kernel.shape[0]]), kernel)
        x = tf.reshape(x, [-1, *self.grid]) if self.grid else x
        if context.cpu_kernels and self.stride == 1 and winograd.pays(x, kernel):
            return winograd.conv(x, kernel if self.kind == "conv" else adjoint(kernel))
        if self.kind == "conv":
            return conv(x, kernel, self.stride, "same", context.stochastic)
        size = self.compute_output_shape(x.shape)[1:3]
        return conv_transpose(x, kernel, self.stride, size, "same", context.stochastic)

    def _normalise(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        epsilon = 1e-5 if self.norm == "full" else 1e-3
        scale = tf.convert_to_tensor(self.scale) if self.norm == "full" else tf.ones(self.shift.shape)
        shift = tf.convert_to_tensor(self.shift)
        if not context.stochastic:
            factor = scale * tf.math.rsqrt(self.variance + epsilon)
            return x * tf.cast(factor, x.dtype) + tf.cast(shift - self.mean * factor, x.dtype)
        grid = x if x.shape.rank == 4 else x[:, None, None]
        if replicas() == 1:
            # One kernel each way; Keras's layer is a dozen passes over the activations on a CPU.
            y, mean, variance = tf.compat.v1.nn.fused_batch_norm(grid, scale, shift, epsilon=epsilon)
        else:
            exact = tf.cast(grid, tf.float32)
            [mean] = mean_over_replicas([tf.reduce_mean(exact, [0, 1, 2])])
            [variance] = mean_over_replicas([tf.reduce_mean(tf.square(exact - mean), [0, 1, 2])])
            y = tf.cast(tf.nn.batch_normalization(exact, mean, variance, shift, scale, epsilon), x.dtype)
            values = tf.cast(tf.size(grid[..., 0]) * replicas(), tf.float32)
            variance *= values / (values - 1)  # As the fused kernel reports it.
        if context.statistics_rate is not None:
            ops.move_towards(self.mean, mean, context.statistics_rate)
            ops.move_towards(self.variance, variance, context.statistics_rate)
        return y if x.shape.rank == 4 else tf.reshape(y, [-1, x.shape[-1]])


def halvings(size: int, count: int) -> list[int]:
    """`size`, and the sides after each of `count` convolutions of stride 2."""
    return [math.ceil(size / 2**level) for level in range(count + 1)]


@keras.saving.register_keras_serializable("continual_tf")
class Stack(keras.Model):
    """Any Keras layers in order, built at once for inputs of `shape`. Takes and returns float32."""

    takes_context = True

    def __init__(self, shape: Sequence[int], blocks: Sequence[keras.Layer]) -> None:
        super().__init__(autocast=False, dtype="float32")
        self._shape, self.blocks = tuple(shape), list(blocks)
        current = (None, *shape)
        for block in self.blocks:
            if not getattr(block, "takes_context", False):
                current = (None, *block(tf.zeros([1, *current[1:]])).shape[1:])
                continue
            if not block.built:
                block.build(current)
            current = block.compute_output_shape(current)
        self._output_shape = tuple(current[1:])
        self.built = True

    def call(self, x: tf.Tensor, training: bool | None = None, context: Context | None = None) -> tf.Tensor:
        x = tf.cast(x, context.dtype if context else tf.float32)
        for index, block in enumerate(self.blocks):
            if context is None:
                x = block(x, training=bool(training))
            elif isinstance(block, Block):
                x = block.call(x, context=context)
                context = context.fork("after dropout") if block.dropout else context
            elif getattr(block, "takes_context", False):
                x = block.call(x, context=context.fork(str(index)))
            elif isinstance(block, keras.layers.Reshape):  # Keras's own would turn bfloat16 into float32.
                x = tf.reshape(x, [-1, *block.compute_output_shape(x.shape)[1:]])
            else:
                x = models.forward(block, x, context.fork(str(index)))
        return tf.cast(x, tf.float32)

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        return (input_shape[0], *self._output_shape)

    def get_config(self) -> dict[str, Any]:
        return {"shape": self._shape, "blocks": list(map(keras.saving.serialize_keras_object, self.blocks))}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        return cls(config["shape"], list(map(keras.saving.deserialize_keras_object, config["blocks"])))

"""Mean-field Bayesian Keras layers whose posterior can become their next prior.

    layer = BayesianDense(10, kl_weight=1 / len(x))   # `fit` adds the weighted KL to the loss
    ...                                               # train on one task
    layer.posterior_to_prior()                        # then on the next

With `training=True` a call draws one set of weights for its whole batch; otherwise it uses the means.
"""

import abc
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf import ops
from continual_tf.context import Context, Noise, Pass
from continual_tf.nn.convolutions import conv, conv_transpose

__all__ = ["BayesianConv2D", "BayesianConv2DTranspose", "BayesianDense", "BayesianLayer"]


class BayesianLayer(keras.layers.Layer, abc.ABC):
    """Each weight and bias is an independent Gaussian, with N(0, 1) as its first prior.

    Args:
        activation: A Keras activation, or its name.
        initial_log_stddev: The posterior's log σ at first, and after `posterior_to_prior`.
        kl_weight: If not 0, each call adds this multiple of `kl_divergence()` to the model's losses.
            1 / (number of training examples) goes with a loss that is a mean over the batch.
        kernel_initializer: Of the kernel's means.
        seed: Of the draws.
    """

    takes_context = True

    def __init__(
        self,
        activation: Any = None,
        initial_log_stddev: float = -6.0,
        kl_weight: float = 0.0,
        kernel_initializer: Any = "glorot_uniform",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.activation = keras.activations.get(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.initial_log_stddev, self.kl_weight, self.seed = initial_log_stddev, kl_weight, seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    @abc.abstractmethod
    def _shapes(self, inputs: int) -> tuple[tuple[int, ...], tuple[int]]:
        """Of the kernel and the bias."""

    @abc.abstractmethod
    def _linear(self, x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor: ...

    def build(self, input_shape: Sequence[Any]) -> None:
        shapes = dict(zip(("kernel", "bias"), self._shapes(input_shape[-1]), strict=True))

        def pair(role: str, kernel: Any, bias: Any, trainable: bool) -> list[keras.Variable]:
            return [
                self.add_weight(shape, initializer, trainable=trainable, autocast=False, name=f"{part}_{role}")
                for (part, shape), initializer in zip(shapes.items(), (kernel, bias), strict=True)
            ]

        narrow = keras.initializers.Constant(self.initial_log_stddev)
        self.means = pair("mean", self.kernel_initializer, "zeros", True)
        self.log_stddevs = pair("log_stddev", narrow, narrow, True)
        self.prior_means = pair("prior_mean", "zeros", "zeros", False)
        self.prior_log_stddevs = pair("prior_log_stddev", "zeros", "zeros", False)

    def posterior(self) -> list[tfd.Normal]:
        """The distributions of the kernel and of the bias."""
        return _normals(self.means, self.log_stddevs)

    def prior(self) -> list[tfd.Normal]:
        return _normals(self.prior_means, self.prior_log_stddevs)

    def kl_divergence(self) -> tf.Tensor:
        """KL(posterior ‖ prior), summed over all weights and biases."""
        pairs = zip(self.posterior(), self.prior(), strict=True)
        return tf.add_n([tf.reduce_sum(tfd.kl_divergence(posterior, prior)) for posterior, prior in pairs])

    def posterior_to_prior(self, reset_stddev: bool = True) -> None:
        """Makes the posterior the prior. As in VCL's code, the posterior then restarts narrow."""
        priors = [*self.prior_means, *self.prior_log_stddevs]
        for prior, posterior in zip(priors, [*self.means, *self.log_stddevs], strict=True):
            prior.assign(posterior.numpy())
        if reset_stddev:
            for log_stddev in self.log_stddevs:
                log_stddev.assign(tf.fill(log_stddev.shape, float(self.initial_log_stddev)))

    def call(self, inputs: tf.Tensor, training: bool = False, context: Context | None = None) -> tf.Tensor:
        """A step's `context` replaces `training` and the layer's own random state."""
        x = tf.convert_to_tensor(inputs)
        x = x if x.dtype in (tf.bfloat16, tf.float16) else tf.cast(x, self.compute_dtype)
        if self.kl_weight:
            self.add_loss(self.kl_weight * self.kl_divergence())
        if not (context.stochastic if context else training):
            return self.activation(self._affine(x, self.means[0], self.means[1], training=False))
        return self.activation(self._sampled(x, context or Context(Noise(self.seed_generator.next()))))

    def _affine(self, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, training: bool = True) -> tf.Tensor:
        return tf.nn.bias_add(self._linear(x, tf.cast(kernel, x.dtype), training), tf.cast(bias, x.dtype))

    def _sampled(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        turn = context.turn or Pass()
        if id(self) not in turn.kept:  # The first pass draws for all.
            parts = zip(("kernel", "bias"), self.posterior(), strict=True)
            turn.kept[id(self)] = [
                [q.loc + q.scale * normal for normal in context.noise.normals(name, q.loc.shape, turn.count)]
                for name, q in parts
            ]
        return self._affine(x, *(drawn[turn.index] for drawn in turn.kept[id(self)]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "activation": keras.activations.serialize(self.activation),
            "initial_log_stddev": self.initial_log_stddev,
            "kl_weight": self.kl_weight,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "seed": self.seed,
        }


def _normals(means: Sequence[keras.Variable], log_stddevs: Sequence[keras.Variable]) -> list[tfd.Normal]:
    return [tfd.Normal(tf.convert_to_tensor(m), tf.exp(s)) for m, s in zip(means, log_stddevs, strict=True)]


@keras.saving.register_keras_serializable("vcae_tf")
class BayesianDense(BayesianLayer):
    """A Bayesian `Dense`.

    With `local_reparameterisation` (Kingma et al., 2015) it samples the outputs, which is as if each
    row had weights of its own: the same expected loss, with less variance and far fewer draws.
    """

    def __init__(self, units: int, *args: Any, local_reparameterisation: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.units, self.local_reparameterisation = units, local_reparameterisation

    def _shapes(self, inputs: int) -> tuple[tuple[int, ...], tuple[int]]:
        return (inputs, self.units), (self.units,)

    def _linear(self, x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
        return ops.matmul(x, kernel)

    def _sampled(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        if not self.local_reparameterisation:
            return super()._sampled(x, context)
        mean = self._affine(x, *self.means)
        variance = self._affine(tf.square(x), *(q.variance() for q in self.posterior()))
        return mean + tf.sqrt(variance) * tf.cast(context.noise.normal("outputs", ops.shape_of(mean)), x.dtype)

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "local_reparameterisation": self.local_reparameterisation}


class _BayesianConvolution(BayesianLayer):
    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if padding not in ("valid", "same"):
            raise ValueError(f"padding must be 'valid' or 'same', not {padding!r}.")
        self.filters, self.padding = filters, padding
        self.kernel_size, self.strides = _pair(kernel_size), _pair(strides)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "strides", "padding")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _pair(value: int | Sequence[int]) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else tuple(value)


@keras.saving.register_keras_serializable("vcae_tf")
class BayesianConv2D(_BayesianConvolution):
    """A Bayesian `Conv2D` on NHWC inputs."""

    def _shapes(self, inputs: int) -> tuple[tuple[int, ...], tuple[int]]:
        return (*self.kernel_size, inputs, self.filters), (self.filters,)

    def _linear(self, x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
        return conv(x, kernel, self.strides, self.padding, training)

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        axes = zip(input_shape[1:3], self.kernel_size, self.strides, strict=True)
        sides = [side and (side - (k if self.padding == "valid" else 1)) // stride + 1 for side, k, stride in axes]
        return (input_shape[0], *sides, self.filters)


@keras.saving.register_keras_serializable("vcae_tf")
class BayesianConv2DTranspose(_BayesianConvolution):
    """A Bayesian `Conv2DTranspose` on NHWC inputs of known height and width.

    `output_size` picks among the sizes that the matching convolution maps to the input's: with
    stride 2 and "same" padding, a side of 4 may come from 7 or from 8 (the default).
    """

    def __init__(self, *args: Any, output_size: int | Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.output_size = None if output_size is None else _pair(output_size)

    def _shapes(self, inputs: int) -> tuple[tuple[int, ...], tuple[int]]:
        return (*self.kernel_size, self.filters, inputs), (self.filters,)

    def _linear(self, x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
        return conv_transpose(x, kernel, self.strides, self.compute_output_shape(x.shape)[1:3], self.padding, training)

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        axes = zip(input_shape[1:3], self.kernel_size, self.strides, strict=True)
        sides = [side * stride + (max(k - stride, 0) if self.padding == "valid" else 0) for side, k, stride in axes]
        return (input_shape[0], *(self.output_size or sides), self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"output_size": self.output_size}

"""One task's VAE: its own encoder, head and prior, and the shared decoder."""

from dataclasses import dataclass

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf.context import INFERENCE, Context, Noise
from continual_tf.nn.models import forward
from vcae_tf import losses
from vcae_tf.priors import Prior

SAMPLES_AT_ONCE = 10  # Importance samples of each image that are decoded together.


@dataclass(frozen=True)
class Vae:
    encoder: keras.Model
    head: keras.Model
    prior: Prior
    shared: keras.Model
    logistic: bool

    def own(self, task: int) -> dict[str, keras.Model]:
        return {f"encoder{task}": self.encoder, f"head{task}": self.head, f"prior{task}": self.prior}

    def posterior(self, x: tf.Tensor, context: Context = INFERENCE) -> tfd.Normal:
        mean, log_stddev = tf.split(forward(self.encoder, x, context.fork("encoder")), 2, axis=1)
        return tfd.Normal(mean, tf.exp(log_stddev))

    def outputs(self, z: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return forward(self.shared, forward(self.head, z, context.fork("head")), context.fork("shared"))

    def decode(self, z: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """The mean image."""
        outputs = self.outputs(z, context)
        return tf.sigmoid(tf.split(outputs, 2, -1)[0] if self.logistic else outputs)

    def log_likelihood(self, x: tf.Tensor, z: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """log p(x|z) as [K, batch], for z of shape [K, batch, latents]."""
        # Image by image, so that the rows of per-row noise divide among replicas as the batch does.
        outputs = self.outputs(tf.reshape(tf.transpose(z, [1, 0, 2]), [-1, z.shape[-1]]), context)
        outputs = tf.reshape(outputs, [-1, z.shape[0], *outputs.shape[1:]])
        if not self.logistic:
            return tf.transpose(losses.bernoulli_log_likelihood(x[:, None], outputs))
        logits, raw = tf.split(outputs, 2, -1)
        log_scale = 3.5 * tf.tanh(raw / 3.5) - 3  # From a third of a grey level to beyond the whole range.
        return tf.transpose(losses.logistic_log_likelihood(x[:, None], tf.sigmoid(logits), log_scale))

    def bound(
        self,
        x: tf.Tensor,
        context: Context,
        draws: int = 1,
        *,
        together: bool = False,
        weighted: bool = False,
        path_gradient: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's ELBO over `draws` (VCAE, Eq. 6), or IWAE's bound if `weighted`; and its latent KL.

        Each draw takes a pass with new weights, unless they go `together` in one.
        """
        posterior = self.posterior(x, context)
        shape = posterior.loc.shape
        z = posterior.loc + posterior.scale * tf.stack([context.noise.normal(f"z{k}", shape) for k in range(draws)])
        if together or weighted:
            fit = self.log_likelihood(x, z, context)
        else:
            passes = zip(tf.split(z, draws), context.passes(draws), strict=True)
            fit = tf.concat([self.log_likelihood(x, own, turn) for own, turn in passes], 0)
        if path_gradient:  # Roeder et al. (2017): the term that this drops from the ELBO's gradient has mean 0.
            posterior = tfd.Normal(tf.stop_gradient(posterior.loc), tf.stop_gradient(posterior.scale))
        elif not (weighted or self.prior.couplings):
            kl = losses.latent_kl(posterior)
            return tf.reduce_mean(fit, 0) - kl, kl
        ratio = losses.log_prior_ratio(self.prior, posterior, z)
        bound = losses.importance_estimate(fit + ratio) if weighted else tf.reduce_mean(fit + ratio, 0)
        return bound, -tf.reduce_mean(ratio, 0)

    def generate(self, normal: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """Images from samples of N(0, I)."""
        return self.decode(self.prior.from_normal(normal), context)

    def log_marginal_at_mean(self, x: tf.Tensor) -> tf.Tensor:
        """log p(x) from the one importance sample at the posterior's mean: a single pass, with no noise."""
        posterior = self.posterior(x)
        z = posterior.loc[None]
        return (self.log_likelihood(x, z) + losses.log_prior_ratio(self.prior, posterior, z))[0]

    def log_marginal(
        self, x: tf.Tensor, noise: Noise, samples: int, per_image: bool = True, drawn: bool = False
    ) -> tf.Tensor:
        """log p(x) by importance sampling, in memory that does not depend on `samples`.

        The weights are the means, or if `drawn`, one draw for all images and samples.
        Without `per_image` all images share their samples, so that none depends on its place in the batch.
        """
        posterior, context = self.posterior(x), Context(noise, stochastic=drawn)
        at_once = max(count for count in range(1, SAMPLES_AT_ONCE + 1) if samples % count == 0)
        shape = [at_once, tf.shape(x)[0] if per_image else 1, posterior.loc.shape[-1]]

        def more(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            z = posterior.loc + posterior.scale * noise.at(index).normal("importance", shape, shared=True)
            z = tf.ensure_shape(z, [at_once, None, None])
            weights = self.log_likelihood(x, z, context) + losses.log_prior_ratio(self.prior, posterior, z)
            return index + 1, tf.reshape(tf.reduce_logsumexp(tf.concat([total[None], weights], 0), 0), tf.shape(total))

        start = (0, tf.fill(tf.shape(x)[:1], -float("inf")))
        _, total = tf.while_loop(lambda index, _: index < samples // at_once, more, start, parallel_iterations=1)
        return total - tf.math.log(float(samples))

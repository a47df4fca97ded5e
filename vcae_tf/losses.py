"""The equations of VCAE (Jeon and Shin, 2019) and VCL (Nguyen et al., 2018). Pixels are in [0, 1]."""

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from vcae_tf.priors import Prior

_IMAGE_AXES = (-3, -2, -1)


def bernoulli_log_likelihood(x: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Σ x log p + (1 − x) log(1 − p) over each image, with grey pixels as they are (VCL's code)."""
    softplus = tf.nn.relu(logits) + tf.math.log(1 + tf.exp(-tf.abs(logits)))
    return tf.reduce_sum(x * logits - softplus, _IMAGE_AXES)


def logistic_log_likelihood(x: tf.Tensor, mean: tf.Tensor, log_scale: tf.Tensor) -> tf.Tensor:
    """The log-probability of each image's 8-bit values under discretised logistics.

    The bins of 0 and of 255 take the tails (Salimans et al., 2017, Eq. 2).
    """
    half_bin = 0.5 / 255
    pixel = tfd.Logistic(mean, tf.exp(log_scale))
    below, above = pixel.log_cdf(x + half_bin), pixel.log_survival_function(x - half_bin)
    # σ(b) − σ(a) = σ(b) σ(−a) (1 − e^(a − b)), which loses nothing to cancellation.
    inside = below + above + tf.math.log(-tf.math.expm1(-2 * half_bin / pixel.scale))
    return tf.reduce_sum(tf.where(x < half_bin, below, tf.where(x > 1 - half_bin, above, inside)), _IMAGE_AXES)


def latent_kl(posterior: tfd.Normal) -> tf.Tensor:
    """KL(q(z|x) ‖ N(0, I)) of each image (VCAE, Eq. 3)."""
    return tf.reduce_sum(tfd.kl_divergence(posterior, tfd.Normal(0.0, 1.0)), -1)


def log_prior_ratio(prior: Prior, posterior: tfd.Normal, z: tf.Tensor) -> tf.Tensor:
    """log p(z) − log q(z|x) (VCAE, Eq. 6)."""
    return prior.log_prob(z) - tf.reduce_sum(posterior.log_prob(z), -1)


def importance_estimate(log_weights: tf.Tensor) -> tf.Tensor:
    """log p(x) from the K values of log p(x, z) − log q(z|x) along the first axis."""
    return tf.reduce_logsumexp(log_weights, 0) - tf.math.log(tf.cast(tf.shape(log_weights)[0], tf.float32))


def continual_loss(bound: tf.Tensor, penalty: tf.Tensor) -> tf.Tensor:
    """With the weights' KL over the size of the task as `penalty`, VCAE's Eq. 5, negated and per image."""
    return penalty - tf.reduce_mean(bound)


def classifier_uncertainty(probabilities: tf.Tensor, task: int) -> tf.Tensor:
    """KL(one-hot task ‖ classifier) over generated images (VCL's code)."""
    return -tf.reduce_mean(tf.math.log(tf.maximum(probabilities[:, task], 1e-9)))

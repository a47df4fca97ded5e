"""The equations of LTS (Ye and Bors, 2021), in the form that the authors' code gives them.

Functions of a batch give a value for each image, unless they are a whole loss.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow_probability import distributions as tfd

AXIS_STEP = 2.0  # How far along its own axis a domain's prior lies.


def critic_loss(kind: str, real: tf.Tensor, fake: tf.Tensor) -> tf.Tensor:
    """Eq. 3 as the critic minimises it, or the logistic loss (Goodfellow et al., 2014)."""
    if kind == "wasserstein":
        return tf.reduce_mean(fake) - tf.reduce_mean(real)
    return tf.reduce_mean(tf.nn.softplus(fake)) + tf.reduce_mean(tf.nn.softplus(-real))


def generator_loss(kind: str, fake: tf.Tensor) -> tf.Tensor:
    """Eq. 3 as the generator minimises it, or the non-saturating logistic loss."""
    return tf.reduce_mean(-fake if kind == "wasserstein" else tf.nn.softplus(-fake))


def gradient_penalty(kind: str, gradient: tf.Tensor) -> tf.Tensor:
    """Keeps Eq. 3's critic Lipschitz, given its gradient at NHWC images.

    `two_sided` is Gulrajani et al.'s (2017), `one_sided` Petzka et al.'s (2018) and `r1` Mescheder et
    al.'s (2018). `height` is the authors' code: `two_sided` with the norm over that axis alone.
    """
    squares = tf.reduce_sum(tf.square(gradient), 1 if kind == "height" else (1, 2, 3))
    if kind == "r1":
        return 0.5 * tf.reduce_mean(squares)
    excess = tf.sqrt(squares + 1e-12) - 1
    return tf.reduce_mean(tf.square(tf.nn.relu(excess) if kind == "one_sided" else excess))


def squared_error(x: tf.Tensor, reconstruction: tf.Tensor) -> tf.Tensor:
    """The first term of Eq. 18, negated, with no ½ and no normalising constant."""
    return tf.reduce_sum(tf.math.squared_difference(x, reconstruction), (-3, -2, -1))


def gaussian(outputs: tf.Tensor) -> tfd.Normal:
    """q(z|x) from an encoder's outputs: the means, then the standard deviations before their softplus."""
    mean, raw = tf.split(outputs, 2, -1)
    return tfd.Normal(mean, tf.nn.softplus(raw) + 1e-6)


def reparameterise(distribution: tfd.Normal, normal: tf.Tensor) -> tf.Tensor:
    """Eq. 19."""
    return distribution.loc + distribution.scale * normal


def gumbel_softmax(logits: tf.Tensor, uniform: tf.Tensor, temperature: float) -> tf.Tensor:
    """Eq. 20, from uniform noise."""
    # Not tfd.Gumbel: its bijector's cache is global, and would keep every graph that it was traced in.
    gumbel = -tf.math.log(-tf.math.log(tf.maximum(uniform, 1e-20)))
    return tf.nn.softmax((tf.math.log(tf.nn.softmax(logits) + 1e-10) + gumbel) / temperature)


def domain_prior(kind: str, domains: tf.Tensor, latents: int) -> tfd.Normal:
    """p(z|δ) of Eq. 21, from the domains' indices."""
    if kind == "axis":
        return tfd.Normal(AXIS_STEP * tf.one_hot(domains % latents, latents), 1.0)
    return tfd.Normal(tf.cast(domains, tf.float32)[:, None] * tf.fill([latents], float(kind == "index")), 1.0)


def gaussian_kl(posterior: tfd.Normal, prior: tfd.Normal) -> tf.Tensor:
    """β₁'s term of Eq. 18."""
    return tf.reduce_sum(tfd.kl_divergence(posterior, prior), -1)


def categorical_kl(logits: tf.Tensor) -> tf.Tensor:
    """β₂'s and β₃'s terms of Eq. 18, against a uniform prior."""
    return tfd.kl_divergence(tfd.Categorical(logits), tfd.Categorical(tf.zeros(logits.shape[-1])))


class ElboTerms(NamedTuple):
    loss: tf.Tensor
    error: tf.Tensor
    kl: tf.Tensor  # Of z.


def negative_elbo(
    x: tf.Tensor,
    reconstruction: tf.Tensor,
    posterior: tfd.Normal,
    prior: tfd.Normal,
    domain_logits: tf.Tensor,
    class_logits: tf.Tensor | None,
    betas: tuple[float, float, float],
    error_weight: tf.Tensor | float = 1.0,
) -> ElboTerms:
    """Eq. 18, negated: ‖x − x̂‖² + β₁ KL(q(z|x) ‖ p(z|δ)) + β₂ KL(q(δ|x) ‖ p(δ)) + β₃ KL(q(s|x) ‖ p(s)).

    Images are [batch, height, width, channels], the Gaussians [batch, latents], and the logits [batch, n].
    Without `class_logits` it is Eq. 28. Each term is [batch].
    """
    error, kl = error_weight * squared_error(x, reconstruction), gaussian_kl(posterior, prior)
    divergence = betas[0] * kl
    for beta, logits in zip(betas[1:], (domain_logits, class_logits), strict=True):
        if beta and logits is not None:
            divergence += beta * categorical_kl(logits)
    return ElboTerms(error + divergence, error, kl)


def cross_entropy(kind: str, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """η of Eqs. 22 to 24. The authors' code uses the sigmoid form, averaged over the outputs."""
    if kind == "sigmoid":
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), -1)
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1)


def labelled_cross_entropy(kind: str, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """0 for an image without a label, whose targets are all 0."""
    return tf.cast(tf.reduce_sum(targets, 1) > 0, tf.float32) * cross_entropy(kind, targets, logits)


def semi_supervised_weights(labelled: tf.Tensor, a: float) -> tf.Tensor:
    """Eq. 27: Eq. 25 counts once for a labelled image, and Eq. 26 `a` times for any other."""
    return tf.where(labelled, 1.0, a)


def only_first(logits: tf.Tensor, count: int) -> tf.Tensor:
    """Rules out the outputs that no task has used yet."""
    return logits + tf.constant([0.0] * count + [-1e9] * (logits.shape[-1] - count))

"""The teacher's and the student's networks. `families` chooses their layers."""

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf.context import INFERENCE, Context, Noise
from continual_tf.nn.layers import Stack
from lts_tf.families import Family, Shape

# The widths of the authors' code. They grow when a sequence needs more.
DOMAINS, CLASSES = 4, 10


class Generator(Stack):
    """G(u, condition) of Eq. 3."""

    def __init__(self, family: Family, conditions: int) -> None:
        super().__init__([family.noise + conditions], family.generator((family.noise, conditions)))
        self.family, self.conditions = family, conditions

    def draw_noise(self, noise: Noise, count: int | tf.Tensor) -> tf.Tensor:
        shape = [count, self.family.noise]
        return noise.normal("u", shape) if self.family.gaussian_noise else 2 * noise.uniform("u", shape) - 1

    def images(self, u: tf.Tensor, conditions: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        chosen = self.family.condition_scale * tf.one_hot(conditions, self.conditions)
        return self(tf.concat([u, chosen], 1), context=context)


class Critic(Stack):
    """D of Eq. 3. With `conditions`, it adds the output of the image's own (Miyato and Koyama, 2018)."""

    def __init__(self, family: Family, shape: Shape, conditions: int = 0) -> None:
        super().__init__(shape, family.critic(1 + conditions))
        self.sign, self.conditions = family.critic_sign, conditions

    def score(self, x: tf.Tensor, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        """High for real images."""
        outputs = self.sign * self(x, context=context.untracked())
        if not self.conditions:
            return outputs[:, 0]
        return outputs[:, 0] + tf.reduce_sum(outputs[:, 1:] * tf.one_hot(conditions, self.conditions), 1)


class LatentEncoder(Stack):
    """E_z: q(z|x)."""

    def __init__(self, family: Family, shape: Shape, latents: int) -> None:
        super().__init__(shape, family.latent_encoder(2 * latents))

    def posterior(self, x: tf.Tensor, context: Context = INFERENCE) -> tfd.Normal:
        return gaussian(self(x, context=context))


class Decoder(Stack):
    """The mean of p(x | z, domain, class), from inputs of the widths `parts`."""

    def __init__(self, family: Family, parts: tuple[int, ...]) -> None:
        super().__init__([sum(parts)], family.decoder(parts))
        self.parts = parts

    def images(self, inputs: list[tf.Tensor], context: Context = INFERENCE) -> tf.Tensor:
        return self(tf.concat(inputs[: len(self.parts)], 1), context=context)


def gaussian(outputs: tf.Tensor) -> tfd.Normal:
    """The last axis holds the means, then the standard deviations before their softplus."""
    mean, raw = tf.split(outputs, 2, -1)
    return tfd.Normal(mean, tf.nn.softplus(raw) + 1e-6)

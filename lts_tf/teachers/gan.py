"""The paper's teacher: a GAN (section 3.2), and the ways in which it can keep past tasks."""

from dataclasses import replace

import keras
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import INFERENCE, Context, Noise
from continual_tf.learner import Tensors
from continual_tf.nn import models
from continual_tf.nn.consolidation import Anchor, fisher
from continual_tf.nn.layers import Stack
from continual_tf.optimizers import Adam, schedule_factor
from lts_tf import losses
from lts_tf.conditions import past_tasks
from lts_tf.lesson import thinned
from lts_tf.settings import FEW_IMAGES
from lts_tf.teachers.base import Teacher

FISHER_SAMPLES = 200


class Gan(Teacher):
    @property
    def by_class(self) -> bool:  # type: ignore[override]
        return bool(self.config.class_condition)

    @property
    def obeys(self) -> bool:  # type: ignore[override]
        """Only a critic that knows the condition makes the generator obey it."""
        return bool(self.config.projection or self.config.auxiliary_classifier)

    @property
    def learns_from_replay(self) -> bool:  # type: ignore[override]
        """Otherwise the critic sees the new task alone, and a penalty holds the old ones."""
        return not (self.config.alignment or self.config.teacher_ewc)

    def make_generator(self) -> keras.Model:
        family = self._learner.family
        parts = family.noise, self.conditions.width
        return self._learner.network(
            "generator", [sum(parts)], self.shape, lambda: Stack([sum(parts)], family.generator(parts))
        )

    def build(self) -> None:
        config, learner = self.config, self._learner
        outputs = 1 + self.conditions.width * self.obeys
        self.critic = learner.network(
            "critic", self.shape, outputs, lambda: Stack(self.shape, learner.family.critic(outputs))
        )
        self.average = self.make_generator() if config.averaging else None
        self.anchor = Anchor({"generator": self.generator}) if config.teacher_ewc else None
        self.generator_adam = Adam({"generator": self.generator}, config.teacher_beta1, config.teacher_beta2)
        self.critic_adam = Adam({"critic": self.critic}, config.teacher_beta1, config.teacher_beta2)

    def networks(self) -> dict[str, keras.Model]:
        return {"generator": self.generator, "critic": self.critic}

    def start_task(self) -> None:
        super().start_task()
        if self.average is not None:
            models.copy_weights(self.generator, self.average)
        if self.config.reset_optimizers:
            self.generator_adam.reset()
            self.critic_adam.reset()

    def end_task(self) -> None:
        if self.average is not None:
            models.copy_weights(self.average, self.generator)
        if self.anchor:
            self._consolidate(self.anchor, self._learner.seed("fisher"))

    def noise(self, noise: Noise, count: int | tf.Tensor) -> tf.Tensor:
        """u of Eq. 3."""
        family = self._learner.family
        shape = [count, family.noise]
        return noise.normal("u", shape) if family.gaussian_noise else 2 * noise.uniform("u", shape) - 1

    def images(self, generator: keras.Model, u: tf.Tensor, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        """G(u, condition) of Eq. 3."""
        chosen = self._learner.family.condition_scale * tf.one_hot(conditions, self.conditions.width)
        return models.forward(generator, tf.concat([u, chosen], 1), context)

    def score(self, x: tf.Tensor, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        """D of Eq. 3, high for real images. Projection (Miyato and Koyama, 2018) adds the condition's own output."""
        outputs = self._learner.family.critic_sign * models.forward(self.critic, x, context.untracked().fork("critic"))
        if not self.config.projection:
            return outputs[:, 0]
        return outputs[:, 0] + tf.reduce_sum(outputs[:, 1:] * tf.one_hot(conditions, self.conditions.width), 1)

    def draw(self, generator: keras.Model, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        return self.images(generator, self.noise(context.noise, ops.shape_of(conditions)[0]), conditions, context)

    def recall(self, conditions: tf.Tensor, context: Context, for_student: bool) -> tf.Tensor:
        """A GAN draws typical images, so the student is shown wider noise, lest it forget the odd ones."""
        spread = self.config.replay_spread if for_student else 1.0
        if not self.obeys:  # It is run as it was trained, on batch statistics.
            context = Context(context.noise, context.dtype, stochastic=True)
        return self.images(self.previous, spread * self.noise(context.noise, conditions.shape[0]), conditions, context)

    def preview(self, conditions: tf.Tensor, context: Context) -> tf.Tensor:
        u = self.config.replay_spread * self.noise(context.noise, conditions.shape[0])
        return self.images(self.generator if self.average is None else self.average, u, conditions, context)

    def step(self, real: tf.Tensor, conditions: tf.Tensor, context: Context) -> Tensors:
        """The critic's update, then the generator's on the same fake batch."""
        config = self.config
        factor = schedule_factor(config.teacher_schedule, context.progress)
        real = self._shown(real, context.noise.fork("real"))
        with tf.GradientTape() as tape:
            fake, retention = self._fake(conditions, context)
            fake = self._shown(fake, context.noise.fork("fake"))
            with tape.stop_recording():
                logged = self._learn_critic(
                    real, tf.stop_gradient(fake), conditions, context, config.critic_rate * factor
                )
            logged["generator"] = losses.generator_loss(config.gan_loss, self.score(fake, conditions, context))
            total = logged["generator"] + retention + self._naming_loss(fake, conditions, context)
        self.generator_adam.minimize(tape, total, config.generator_rate * factor)
        if self.average is not None:
            rate = tf.maximum(1 - config.averaging, 8 / (context.step + 8))
            for averaged, weight in zip(self.average.weights, self.generator.weights, strict=True):
                ops.move_towards(averaged, weight, rate)
        return logged | ({"retention": retention} if self.task and not self.learns_from_replay else {})

    def _shown(self, x: tf.Tensor, noise: Noise) -> tf.Tensor:
        """Real and drawn images are moved alike, so the generator does not learn to move them (Zhao et al., 2020)."""
        side, _, channels = self.shape
        has_use = channels > 1 and self._learner.layout.tasks[self.task].train_size <= FEW_IMAGES
        return ops.random_shift(x, round(self.config.critic_shift * side) if has_use else 0, noise)

    def _learn_critic(
        self, real: tf.Tensor, fake: tf.Tensor, conditions: tf.Tensor, context: Context, rate: tf.Tensor | float
    ) -> Tensors:
        with tf.GradientTape() as tape:
            loss, penalty = self.critic_loss(real, fake, conditions, context)
        self.critic_adam.minimize(tape, loss, rate)
        return {"critic": loss, "penalty": penalty}

    def critic_loss(
        self, real: tf.Tensor, fake: tf.Tensor, conditions: tf.Tensor, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The whole loss, and the weighted penalty within it."""
        config = self.config
        both = tf.concat([real, fake], 0)
        scores = tf.split(self.score(both, tf.tile(conditions, [2]), replace(context, groups=2)), 2)
        naming = self._naming_loss(real, conditions, context)
        at, other, conditions = (thinned(each, config.penalty_stride) for each in (real, fake, conditions))
        if config.penalty != "r1":
            shared = config.penalty == "height"
            share = context.noise.uniform("epsilon", [] if shared else [at.shape[0], 1, 1, 1], shared=shared)
            at = share * at + (1 - share) * other
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(at)
            score = self.score(at, conditions, context)
        penalty = config.penalty_weight * losses.gradient_penalty(config.penalty, tape.gradient(score, at))
        return losses.critic_loss(config.gan_loss, *scores) + penalty + naming, penalty

    def _naming_loss(self, x: tf.Tensor, conditions: tf.Tensor, context: Context) -> tf.Tensor | float:
        """AC-GAN's (Odena et al., 2017): the critic's other outputs tell which condition an image has."""
        if not self.config.auxiliary_classifier:
            return 0.0
        logits = models.forward(self.critic, x, context.untracked().fork("critic"))[:, 1:]
        return tf.reduce_mean(losses.cross_entropy("softmax", tf.one_hot(conditions, self.conditions.width), logits))

    def _fake(self, conditions: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Images for `conditions`, and the penalty that holds past tasks."""
        config, count = self.config, conditions.shape[0]
        u = self.noise(context.noise, count)
        retention = config.teacher_ewc * self.anchor.penalty() if self.anchor and self.task else tf.zeros([])
        if self.previous is None or not config.alignment:
            return self.images(self.generator, u, conditions, context), retention
        # Replay alignment (Wu et al., 2018), in one batch so that batch norm sees old and new together.
        noise = context.noise.fork("alignment")
        old_u, old = self.noise(noise, count), self.conditions.draw(past_tasks(count, self.task, noise), noise)
        both = self.images(self.generator, tf.concat([u, old_u], 0), tf.concat([conditions, old], 0), context)
        fake, remembered = tf.split(both, 2)
        target = tf.stop_gradient(self.images(self.previous, old_u, old, context.inference()))
        return fake, retention + config.alignment * tf.reduce_mean(tf.math.squared_difference(remembered, target))

    def _consolidate(self, anchor: Anchor, seed: int) -> None:
        """Seff et al. (2017): a weight matters as much as it moves the critic's score of this task's samples."""

        def score(seed: tf.Tensor) -> tf.Tensor:
            condition = self.conditions.draw(tf.constant([self.task]), Noise(seed))
            return self.score(self.draw(self.generator, condition, Context(Noise(seed))), condition, INFERENCE)

        examples = [[tf.constant([seed, index])] for index in range(self.config.capped(FISHER_SAMPLES))]
        information = fisher(score, examples, anchor.weights)
        # To a sum of 1, so that one strength suits critics of any scale.
        total = tf.add_n([tf.reduce_sum(each) for each in information])
        anchor.add([tf.math.divide_no_nan(each, total) for each in information], recentre=False)

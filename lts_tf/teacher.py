"""The teacher's training: a GAN (section 3.2), and the ways in which it can keep past tasks."""

from dataclasses import replace

import tensorflow as tf

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.learner import Tensors
from continual_tf.nn.consolidation import Anchor, fisher
from continual_tf.optimizers import Adam, schedule_factor
from lts_tf import losses
from lts_tf.conditions import Conditions, past_tasks
from lts_tf.config import LtsConfig
from lts_tf.families import Family, Shape
from lts_tf.lesson import thinned
from lts_tf.networks import Critic, Generator

FISHER_SAMPLES = 200


class Teacher:
    def __init__(self, config: LtsConfig, family: Family, shape: Shape, conditions: Conditions, task: int) -> None:
        self.config, self.conditions, self.task = config, conditions, task
        self.generator = Generator(family, conditions.width)
        self.critic = Critic(family, shape, conditions.width if config.projection else 0)
        self.average = Generator(family, conditions.width) if config.averaging else None
        self.previous = Generator(family, conditions.width) if task else None
        self.anchor = Anchor(self.generator.named("generator")) if config.teacher_ewc else None
        betas = config.teacher_beta1, config.teacher_beta2
        self.adams = {name: Adam(getattr(self, name).named(name), *betas) for name in ("generator", "critic")}

    @property
    def learns_from_replay(self) -> bool:
        """Otherwise the critic sees the new task alone, and a penalty holds the old ones."""
        return not (self.config.alignment or self.config.teacher_ewc)

    def variables(self) -> dict[str, ops.Variable]:
        parts = {name: getattr(self, name) for name in ("generator", "critic", "average", "previous", "anchor")}
        parts |= {f"{name}_adam": adam for name, adam in self.adams.items()}
        return {
            key: v
            for name, part in parts.items()
            if part is not None
            for key, v in part.named(f"teacher/{name}").items()
        }

    def start_task(self) -> None:
        for copy in (self.previous, self.average):
            if copy is not None:
                copy.copy_from(self.generator)
        if self.config.reset_optimizers:
            for adam in self.adams.values():
                adam.reset()

    def end_task(self, seed: int) -> None:
        if self.average is not None:
            self.generator.copy_from(self.average)
        if self.anchor:
            self._consolidate(self.anchor, seed)

    def step(self, real: tf.Tensor, conditions: tf.Tensor, context: Context) -> Tensors:
        """The critic's update, then the generator's on the same fake batch."""
        config, count = self.config, real.shape[0]
        factor = schedule_factor(config.teacher_schedule, context.progress)
        with tf.GradientTape() as generator_tape:
            fake, retention = self._fake(conditions, count, context)
        with tf.GradientTape() as tape:
            critic, penalty = self.critic_loss(real, tf.stop_gradient(fake), conditions, context)
        self.adams["critic"].minimize(tape, critic, config.critic_rate * factor)
        with generator_tape:
            generator = losses.generator_loss(config.gan_loss, self.critic.score(fake, conditions, context))
            total = generator + retention
        self.adams["generator"].minimize(generator_tape, total, config.generator_rate * factor)
        if self.average is not None:
            rate = tf.maximum(1 - config.averaging, 8 / (context.step + 8))
            for averaged, weight in zip(self.average.weights, self.generator.weights, strict=True):
                ops.move_towards(averaged, weight, rate)
        logged = {"critic": critic, "penalty": penalty, "generator": generator}
        return logged | ({"retention": retention} if self.task and not self.learns_from_replay else {})

    def critic_loss(
        self, real: tf.Tensor, fake: tf.Tensor, conditions: tf.Tensor, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The whole loss, and the weighted penalty within it."""
        config, critic = self.config, self.critic
        both = tf.concat([real, fake], 0)
        scores = tf.split(critic.score(both, tf.tile(conditions, [2]), replace(context, groups=2)), 2)
        at, other, conditions = (thinned(each, config.penalty_stride) for each in (real, fake, conditions))
        if config.penalty != "r1":
            shared = config.penalty == "height"
            share = context.noise.uniform("epsilon", [] if shared else [at.shape[0], 1, 1, 1], shared=shared)
            at = share * at + (1 - share) * other
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(at)
            score = critic.score(at, conditions, context)
        penalty = config.penalty_weight * losses.gradient_penalty(config.penalty, tape.gradient(score, at))
        return losses.critic_loss(config.gan_loss, *scores) + penalty, penalty

    def _fake(self, conditions: tf.Tensor, count: int, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Images for `conditions`, and the penalty that holds past tasks."""
        generator, config = self.generator, self.config
        u = generator.draw_noise(context.noise, count)
        retention = config.teacher_ewc * self.anchor.penalty() if self.anchor and self.task else tf.zeros([])
        if self.previous is None or not config.alignment:
            return generator.images(u, conditions, context), retention
        # Replay alignment (Wu et al., 2018), in one batch so that batch norm sees old and new together.
        noise = context.noise.fork("alignment")
        old_u, old = (
            generator.draw_noise(noise, count),
            self.conditions.draw(past_tasks(count, self.task, noise), noise),
        )
        both = generator.images(tf.concat([u, old_u], 0), tf.concat([conditions, old], 0), context)
        fake, remembered = tf.split(both, 2)
        target = tf.stop_gradient(self.previous.images(old_u, old, context.inference()))
        return fake, retention + config.alignment * tf.reduce_mean(tf.math.squared_difference(remembered, target))

    def _consolidate(self, anchor: Anchor, seed: int) -> None:
        """Seff et al. (2017): a weight matters as much as it moves the critic's score of this task's samples."""

        def score(seed: tf.Tensor) -> tf.Tensor:
            noise = Noise(seed)
            condition = self.conditions.draw(tf.constant([self.task]), noise)
            image = self.generator.images(self.generator.draw_noise(noise, 1), condition)
            return self.critic.score(image, condition, Context())

        examples = [[tf.constant([seed, index])] for index in range(self.config.capped(FISHER_SAMPLES))]
        information = fisher(score, examples, anchor.weights)
        # To a sum of 1, so that one strength suits critics of any scale.
        total = tf.add_n([tf.reduce_sum(each) for each in information])
        anchor.add([tf.math.divide_no_nan(each, total) for each in information], recentre=False)

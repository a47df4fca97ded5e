"""The paper's class encoder: a network that is trained on new and replayed images by Eq. 22."""

import keras
import numpy as np
import tensorflow as tf

from continual_tf import ops
from continual_tf.context import INFERENCE, Context, Noise
from continual_tf.data.split import Split
from continual_tf.learner import Tensors
from continual_tf.nn import models
from continual_tf.nn.discriminant import is_known
from continual_tf.nn.layers import Stack
from continual_tf.optimizers import ADAPTIVE, Sgd, schedule_factor
from lts_tf import losses
from lts_tf.class_encoders.base import ClassEncoder
from lts_tf.lesson import Lesson

CONFIDENT = 0.95
PSEUDO_LABEL_SHIFT = 3
USUAL_IMAGES = 1000
LEEWAY = 1.5  # Distances among a few logits vary more than those among thousands of features.


class TrainedEncoder(ClassEncoder):
    is_trained = True

    def build(self, outputs: int) -> keras.Model:
        config, self.network = self.config, self.make_previous(outputs)
        weights = {"student/class_encoder": self.network}
        kind = ADAPTIVE.get(config.class_optimizer)
        self.optimizer = kind(weights, config.student_beta1, decay=config.weight_decay) if kind else Sgd(weights)
        # The logits that each class's images usually get, and the mean squared distance from them; 0 if not known.
        self.usual = {"logits": tf.Variable(tf.zeros([outputs, outputs]), False), "spread": tf.Variable(0.0, False)}
        return self.network

    def make_previous(self, outputs: int) -> keras.Model:
        learner, shape = self.learner, self.learner.layout.shape
        return learner.network(
            "class_encoder", shape, outputs, lambda: Stack(shape, learner.family.class_encoder(outputs))
        )

    def variables(self) -> dict[str, ops.Variable]:
        return models.named({"class_adam": self.optimizer, "usual": self.usual})

    def start_task(self) -> None:
        self.usual["spread"].assign(0.0)
        if self.config.reset_optimizers:
            self.optimizer.reset()

    @property
    def shift(self) -> int:
        return int(max(self.config.shift, self.config.colour_shift * (self.learner.layout.channels > 1)))

    def logits(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        return models.forward(self.network, x, context.fork("class_encoder"))

    def learn(self, lesson: Lesson, context: Context) -> tuple[tf.Tensor, Tensors]:
        config = self.config
        guessing = config.semi_supervised and config.pseudo_labels
        lesson = self._with_guesses(lesson, context) if guessing else lesson
        x = ops.random_shift(lesson.x, max(self.shift, PSEUDO_LABEL_SHIFT if guessing else 0), context.noise)
        with tf.GradientTape() as tape:
            logits = self.logits(x, context)
            loss = self.learner.replay.class_loss(lesson._replace(x=x), logits, context)
        self.minimize(tape, loss, context)
        return logits, {"class": loss}

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, context: Context) -> None:
        config = self.config
        if config.class_loss:
            peak = config.student_rate if config.class_rate is None else config.class_rate
            self.optimizer.minimize(tape, loss, peak * schedule_factor(config.student_schedule, context.progress))

    def _with_guesses(self, lesson: Lesson, context: Context) -> Lesson:
        """As FixMatch (Sohn et al., 2020): a confident guess must hold when part of the image is hidden."""
        known = len(self.learner.class_names())
        guess = tf.nn.softmax(losses.only_first(self.logits(lesson.x, context.inference()), known))
        confident = tf.cast(guess > CONFIDENT, tf.float32) * self.config.pseudo_labels
        labelled = lesson.labelled[:, None]
        x = tf.where(labelled[..., None, None], lesson.x, _occluded(lesson.x, self.learner.family.low, context.noise))
        return Lesson(x, lesson.tasks, tf.where(labelled, lesson.targets, confident))

    def end_task(self, train: Split) -> None:
        """Notes the usual logits: of new classes from real images, and of old ones from what stands for them."""
        learner, count = self.learner, self.config.capped(USUAL_IMAGES / 50) * 50
        real = train.sample(count, learner.seed("usual"))
        found = [self._centred(ops.to_float(images, learner.low)).numpy() for images, _ in real.chunks(250)]
        found += [self._centred(x).numpy() for x in (learner.reminders(count) if learner.task else ())]
        logits = np.concatenate(found)
        members = np.eye(logits.shape[1])[logits.argmax(1)]
        means = members.T @ logits / members.sum(0).clip(1)[:, None]
        self.usual["logits"].assign(np.pad(means, (0, self.usual["logits"].shape[0] - len(means))))
        self.usual["spread"].assign(np.square(logits - members @ means)[: len(real)].sum(1).mean())

    def judge(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A softmax is sure of almost anything, so it is discounted where the logits are unlike their class's usual."""
        logits = self._centred(x)
        usual = tf.gather(self.usual["logits"], tf.argmax(logits, 1))[:, : logits.shape[1]]
        strangeness = tf.math.divide_no_nan(tf.reduce_sum(tf.square(logits - usual), 1), LEEWAY * self.usual["spread"])
        known = tf.where(tf.reduce_any(usual != 0, 1), is_known(1.0, strangeness) / is_known(1.0, 0.0), 1.0)
        return logits, tf.reduce_max(tf.nn.softmax(logits), 1) * known

    def _centred(self, x: tf.Tensor) -> tf.Tensor:
        """The logits of the outputs in use, less their mean."""
        logits = self.logits(x, INFERENCE)[:, : len(self.learner.class_names())]
        return logits - tf.reduce_mean(logits, 1, keepdims=True)


def _occluded(x: tf.Tensor, black: float, noise: Noise) -> tf.Tensor:
    """Each image with a square of 0.4 of its side painted over."""
    count, size = x.shape[:2]
    near = tf.abs(tf.range(size, dtype=tf.float32) - size * noise.uniform("occlusion", [count, 2, 1])) < 0.2 * size
    return tf.where(near[:, 0, :, None, None] & near[:, 1, None, :, None], black, x)

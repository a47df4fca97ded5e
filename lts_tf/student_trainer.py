"""The updates of the student's VAE (section 4, and section 5 for missing labels)."""

from typing import TYPE_CHECKING

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf.context import Context
from continual_tf.learner import Tensors
from continual_tf.nn.layers import Stack
from continual_tf.optimizers import ADAPTIVE, Adam, schedule_factor
from lts_tf import losses
from lts_tf.families import mlp
from lts_tf.lesson import Lesson

if TYPE_CHECKING:
    from lts_tf.learner import LtsLearner


class StudentTrainer:
    """Each loss has its own Adam, as in the authors' code.

    That code makes a new forward pass for each update. Here a pass is shared wherever the weights that it
    reads have not changed in between, which is why one update can stand inside another's tape.
    """

    def __init__(self, learner: "LtsLearner") -> None:
        self._learner, self._student, self._config = learner, learner.student, learner.config
        student, config = self._student, self._config

        def adam(*names: str, kind: type[Adam] = Adam) -> Adam:
            return kind({f"student/{name}": getattr(student, name) for name in names}, config.student_beta1)

        trained = student.networks() if config.trains_jointly else ("latent_encoder", "decoder")
        self.vae_adam = adam(*trained, kind=ADAPTIVE[config.vae_optimizer])
        self.domain_adam = adam("domain_encoder")
        self.adversary = None
        if student.classes and (learner.family.adversary if config.adversary is None else config.adversary):
            self.adversary = Stack([student.latents], mlp(student.classes))
            self.adversary_adam = Adam({"adversary": self.adversary}, config.student_beta1)
            self.hiding_adam = adam("latent_encoder")

    def start_task(self) -> None:
        for each in vars(self).values():
            if isinstance(each, Adam) and self._config.reset_optimizers:
                each.reset()

    def learn_domain_and_elbo(self, lesson: Lesson, class_logits: tf.Tensor | None, context: Context) -> Tensors:
        student, joint = self._student, self._config.trains_jointly
        with tf.GradientTape() as tape:
            posterior, z = student.sample_z(lesson.x, context)
            with tape.stop_recording():
                domain_logits, domain_loss = self._learn_domain(lesson, tf.stop_gradient(z), context)
            # Where the ELBO's gradient passes through these encoders, it follows their own updates.
            if joint or student.domain_reads_z:
                domain_logits = student.domain_logits(lesson.x, z, context.untracked())
            if joint and student.classes and self._learner.class_encoder.is_trained:
                class_logits = student.class_logits(lesson.x, context.untracked())
            logged = self.elbo_losses(lesson, posterior, z, domain_logits, class_logits, context)
        self.vae_adam.minimize(tape, logged["vae"], self._rate(context))
        return {"domain": domain_loss} | logged

    def learn_domain(self, lesson: Lesson, context: Context) -> Tensors:
        """Eq. 23 alone."""
        return {"domain": self._learn_domain(lesson, None, context)[1]}

    def elbo_losses(
        self,
        lesson: Lesson,
        posterior: tfd.Normal,
        z: tf.Tensor,
        domain_logits: tf.Tensor,
        class_logits: tf.Tensor | None,
        context: Context,
    ) -> Tensors:
        """Eq. 18 over a batch; Eq. 27 with some labels missing, and Eq. 28 with none."""
        learner, student, config = self._learner, self._student, self._config
        code = {"domain": student.relaxed("domain", domain_logits, context)}
        if class_logits is not None:
            code["class_"] = student.relaxed("class_", class_logits, context)
        if class_logits is not None and config.semi_supervised:  # Eq. 25: a class that is known is not inferred.
            code["class_"] = tf.where(lesson.labelled[:, None], lesson.targets, code["class_"])
            class_logits = tf.where(lesson.labelled[:, None], 0.0, class_logits)
        domains = lesson.tasks if learner.family.prior_from_labels else tf.argmax(domain_logits, 1, tf.int32)
        terms = losses.negative_elbo(
            lesson.x,
            student.decode(z, code, context),
            posterior,
            student.prior_of(domains),
            domain_logits,
            class_logits,
            betas=(config.beta1, config.beta2, config.beta3),
            error_weight=tf.gather(learner.error_weights, lesson.tasks),
        )
        loss = terms.loss + self._inconsistency(lesson, posterior, context)
        if config.semi_supervised:
            loss *= losses.semi_supervised_weights(lesson.labelled, config.unlabelled_weight)
        return {"vae": self.mean(lesson, loss), "error": tf.reduce_mean(terms.error), "kl": tf.reduce_mean(terms.kl)}

    def domain_loss(self, lesson: Lesson, logits: tf.Tensor) -> tf.Tensor:
        """Eq. 23."""
        targets = tf.one_hot(lesson.tasks, self._student.domains)
        return self.mean(lesson, losses.cross_entropy(self._config.cross_entropy, targets, logits))

    def adversary_loss(self, lesson: Lesson, z: tf.Tensor, context: Context) -> tf.Tensor:
        """The inner term of Eq. 24."""
        assert self.adversary is not None
        logits = self.adversary(z, context=context)
        return self.mean(lesson, losses.labelled_cross_entropy(self._config.cross_entropy, lesson.targets, logits))

    def hide_classes(self, lesson: Lesson, context: Context) -> Tensors:
        """Eq. 24: the adversary learns to read the class from z, then the encoder learns to defeat it."""
        with tf.GradientTape() as tape:
            _, z = self._student.sample_z(lesson.x, context.untracked().fork("adversary"))
            with tape.stop_recording():
                with tf.GradientTape() as own_tape:
                    loss = self.adversary_loss(lesson, tf.stop_gradient(z), context)
                self.adversary_adam.minimize(own_tape, loss, self._rate(context))
            opposite = -self.adversary_loss(lesson, z, context)
        self.hiding_adam.minimize(tape, opposite, self._rate(context))
        return {"adversary": loss}

    def mean(self, lesson: Lesson, losses: tf.Tensor) -> tf.Tensor:
        """Over a batch."""
        is_balanced = self._config.balance_tasks and self._learner.previous is not None
        return tf.reduce_mean(self._learner.replay.weights(lesson) * losses if is_balanced else losses)

    def _learn_domain(self, lesson: Lesson, z: tf.Tensor | None, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            logits = self._student.domain_logits(lesson.x, z, context)
            loss = self.domain_loss(lesson, logits)
        if self._config.domain_loss:
            self.domain_adam.minimize(tape, loss, self._rate(context))
        return logits, loss

    def _inconsistency(self, lesson: Lesson, posterior: tfd.Normal, context: Context) -> tf.Tensor | float:
        """LGM's term, on replayed images."""
        previous, weight = self._learner.previous, self._config.posterior_consistency
        if previous is None or not weight:
            return 0.0
        replayed = tf.cast(lesson.tasks < self._learner.task, tf.float32)
        return weight * replayed * losses.gaussian_kl(posterior, previous.posterior(lesson.x, context.inference()))

    def _rate(self, context: Context) -> tf.Tensor | float:
        return self._config.student_rate * schedule_factor(self._config.student_schedule, context.progress)

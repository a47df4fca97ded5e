"""The student's training step (section 4, and section 5 for missing labels)."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.learner import Tensors
from continual_tf.nn.layers import Stack
from continual_tf.optimizers import Adam, schedule_factor
from lts_tf import losses
from lts_tf.families import mlp
from lts_tf.lesson import Lesson, thinned
from lts_tf.student import Student

CONFIDENT = 0.95
PSEUDO_LABEL_SHIFT = 3


class StudentTrainer:
    """Each loss has its own Adam, as in the authors' code."""

    def __init__(self, student: Student, previous: Student | None, task: int, error_weights: Sequence[float]) -> None:
        config, family = student.config, student.family
        self.student, self.config, self.previous, self.task = student, config, previous, task
        self._error_weights = list(error_weights)
        self._joint = (family.joint_elbo or config.semi_supervised) if config.joint_elbo is None else config.joint_elbo
        trained = {
            "vae": student.named("student", *(() if self._joint else ("latent_encoder", "decoder"))),
            "domain": student.named("student", "domain_encoder"),
        }
        if student.classes:
            trained["class"] = student.named("student", "class_encoder")
        self.adversary = None
        if student.classes and (family.adversary if config.adversary is None else config.adversary):
            self.adversary = Stack([student.latents], mlp(student.classes))
            trained |= {
                "adversary": self.adversary.named("adversary"),
                "hiding": student.named("student", "latent_encoder"),
            }
        self.adams = {
            name: Adam(weights, config.student_beta1, decay=config.weight_decay * (name == "class"))
            for name, weights in trained.items()
        }

    def variables(self) -> dict[str, ops.Variable]:
        state = {key: v for name, adam in self.adams.items() for key, v in adam.named(f"{name}_adam").items()}
        return state | ({} if self.adversary is None else self.adversary.named("adversary"))

    def step(self, lesson: Lesson, context: Context) -> Tensors:
        """The authors' code makes a new forward pass for each update.

        Here a pass is shared wherever the weights that it reads have not changed in between.
        """
        student, config, logged = self.student, self.config, {}
        class_logits = None
        if student.classes:
            class_logits, logged["class"] = self._learn_classes(lesson, context)
            lesson = Lesson(*(thinned(part, config.vae_stride) for part in lesson))
            class_logits = thinned(class_logits, config.vae_stride)
        with tf.GradientTape() as tape:
            posterior, z = student.sample_z(lesson.x, context)
        domain_logits, logged["domain"] = self._learn_domains(lesson, tf.stop_gradient(z), context)
        with tape:
            # Where the ELBO's gradient passes through these encoders, it follows their own updates.
            if self._joint or student.family.domain_reads_z:
                domain_logits = student.domain_logits(lesson.x, z, context.untracked())
            if self._joint and student.classes:
                class_logits = student.class_logits(lesson.x, context.untracked())
            logged |= self.elbo_losses(lesson, posterior, z, domain_logits, class_logits, context)
        self._minimize("vae", tape, logged["vae"], context)
        if self.adversary is not None:
            logged["adversary"] = self._hide_classes(self.adversary, lesson, context)
        return logged

    def elbo_losses(
        self,
        lesson: Lesson,
        posterior: tfd.Normal,
        z: tf.Tensor,
        domain_logits: tf.Tensor,
        class_logits: tf.Tensor | None,
        context: Context,
    ) -> Tensors:
        """Eq. 18 negated; Eq. 27 with some labels missing, and Eq. 28 with none."""
        student, config, weights = self.student, self.config, self._task_weights(lesson)
        code = {"domain": student.relaxed("domain", domain_logits, context)}
        domains = lesson.tasks if student.family.prior_from_labels else tf.argmax(domain_logits, 1, tf.int32)
        kl = student.latent_kl(posterior, domains)
        loss = config.beta1 * kl
        if config.beta2:
            loss += config.beta2 * losses.categorical_kl(domain_logits)
        if class_logits is not None:
            code["class_"] = student.relaxed("class_", class_logits, context)
            inferred: tf.Tensor | float = 1.0
            if config.semi_supervised:
                code["class_"] = tf.where(lesson.labelled[:, None], lesson.targets, code["class_"])
                weights *= losses.semi_supervised_weights(lesson.labelled, config.unlabelled_weight)
                inferred = tf.cast(~lesson.labelled, tf.float32)
            if config.beta3:
                loss += config.beta3 * inferred * losses.categorical_kl(class_logits)
        error = losses.squared_error(lesson.x, student.decode(z, code, context))
        error *= tf.gather(self._error_weights, lesson.tasks)
        if self.previous and config.posterior_consistency:
            before = self.previous.latent_encoder.posterior(lesson.x, context.inference())
            replayed = tf.cast(lesson.tasks < self.task, tf.float32)
            loss += config.posterior_consistency * replayed * losses.gaussian_kl(posterior, before)
        return {
            "vae": tf.reduce_mean(weights * (error + loss)),
            "error": tf.reduce_mean(error),
            "kl": tf.reduce_mean(kl),
        }

    def class_loss(self, lesson: Lesson, logits: tf.Tensor) -> tf.Tensor:
        """Eq. 22, and the inner term of Eq. 24. Images without a label count as 0."""
        each = losses.cross_entropy(self.config.cross_entropy, lesson.targets, logits)
        return tf.reduce_mean(self._task_weights(lesson) * tf.cast(lesson.labelled, tf.float32) * each)

    def domain_loss(self, lesson: Lesson, logits: tf.Tensor) -> tf.Tensor:
        """Eq. 23."""
        each = losses.cross_entropy(self.config.cross_entropy, tf.one_hot(lesson.tasks, self.student.domains), logits)
        return tf.reduce_mean(self._task_weights(lesson) * each)

    def _learn_classes(self, lesson: Lesson, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        config = self.config
        guessing = config.semi_supervised and config.pseudo_labels
        lesson = self._with_guesses(lesson, context) if guessing else lesson
        x = ops.random_shift(lesson.x, max(config.shift, PSEUDO_LABEL_SHIFT if guessing else 0), context.noise)
        with tf.GradientTape() as tape:
            logits = self.student.class_logits(x, context)
            loss = self.class_loss(lesson, logits)
        if config.class_loss:
            self._minimize("class", tape, loss, context)
        return logits, loss

    def _with_guesses(self, lesson: Lesson, context: Context) -> Lesson:
        """As FixMatch (Sohn et al., 2020): a confident guess must hold when part of the image is hidden."""
        guess = self.student.classify(lesson.x, context.inference())
        confident = tf.cast(guess > CONFIDENT, tf.float32) * self.config.pseudo_labels
        labelled = lesson.labelled[:, None]
        x = tf.where(labelled[..., None, None], lesson.x, _occluded(lesson.x, self.student.family.low, context.noise))
        return Lesson(x, lesson.tasks, tf.where(labelled, lesson.targets, confident))

    def _learn_domains(self, lesson: Lesson, z: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            logits = self.student.domain_logits(lesson.x, z, context)
            loss = self.domain_loss(lesson, logits)
        if self.config.domain_loss:
            self._minimize("domain", tape, loss, context)
        return logits, loss

    def _hide_classes(self, adversary: Stack, lesson: Lesson, context: Context) -> tf.Tensor:
        """Eq. 24: the adversary learns to read the class from z, then the encoder learns to defeat it."""
        with tf.GradientTape() as encoder_tape:
            _, z = self.student.sample_z(lesson.x, context.untracked().fork("adversary"))
        with tf.GradientTape() as tape:
            loss = self.class_loss(lesson, adversary(tf.stop_gradient(z), context=context))
        self._minimize("adversary", tape, loss, context)
        with encoder_tape:
            opposite = -self.class_loss(lesson, adversary(z, context=context))
        self._minimize("hiding", encoder_tape, opposite, context)
        return loss

    def _task_weights(self, lesson: Lesson) -> tf.Tensor:
        """Replay is half of a batch, however many tasks it stands for."""
        if not (self.config.balance_tasks and self.previous):
            return tf.ones(lesson.tasks.shape)
        return tf.where(lesson.tasks < self.task, float(self.task), 1.0) * (2 / (self.task + 1))

    def _minimize(self, name: str, tape: tf.GradientTape, loss: tf.Tensor, context: Context) -> None:
        config = self.config
        peak = config.class_rate if name == "class" and config.class_rate is not None else config.student_rate
        self.adams[name].minimize(tape, loss, peak * schedule_factor(config.student_schedule, context.progress))


def _occluded(x: tf.Tensor, black: float, noise: Noise) -> tf.Tensor:
    """Each image with a square of 0.4 of its side painted over."""
    count, size = x.shape[:2]
    near = tf.abs(tf.range(size, dtype=tf.float32) - size * noise.uniform("occlusion", [count, 2, 1])) < 0.2 * size
    return tf.where(near[:, 0, :, None, None] & near[:, 1, None, :, None], black, x)

"""Our version of CURL (Rao et al., 2019): a mixture-of-Gaussians VAE that replays its own samples.

It trains without labels; they only name its clusters afterwards. The paper adds a component when
enough images fit badly, and first trains it on those. Here tasks have known boundaries, so each
brings `components` new ones, which first train on the k-means clusters of its pixels.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.cluster import vq
from tensorflow_probability import distributions as tfd

from continual_tf import ops
from continual_tf.context import INFERENCE, Context
from continual_tf.data.batches import Batches
from continual_tf.data.split import Split
from continual_tf.learner import Phase, Tensors
from continual_tf.nn import models
from continual_tf.optimizers import Adam, schedule_factor
from lts_tf import losses, networks
from lts_tf.base import ReplayLearner
from lts_tf.conditions import DOMAINS, past_tasks
from lts_tf.config import CurlConfig
from lts_tf.losses import gaussian

WARM_UP = 0.5  # The share of a task spent on the k-means clusters.
MARGINAL_STRIDE = 4  # Every n-th image is decoded under all of its task's components.


@keras.saving.register_keras_serializable("lts_tf")
class Mixture(models.Composite):
    """q(y|x) and q(z|x, y) from one encoder, p(z|y) and p(x|z). Called as a model, it reconstructs."""

    encoder: keras.Model
    decoder: keras.Model
    each: int  # Components of a task.
    count: int  # Of all tasks.
    latents: int
    domains: int
    classes: int
    known_classes: int

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        spread = keras.initializers.RandomNormal(stddev=0.5)
        self.priors = self.add_weight((self.count, 2 * self.latents), spread, name="priors")
        # Training images by component and class.
        self.members = self.add_weight((self.count, max(1, self.classes)), "zeros", trainable=False, name="members")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.decode(self.encode(x)["mean"], {})

    def infer(self, x: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of y, and the parameters of z under each y."""
        outputs = tf.reshape(models.forward(self.encoder, x, context), [-1, self.count, 1 + 2 * self.latents])
        return outputs[..., 0], outputs[..., 1:]

    def pick(self, table: tf.Tensor, components: tf.Tensor) -> tfd.Normal:
        """The Gaussians of `components` [batch, n] in `table`, which may have a batch axis."""
        return gaussian(tf.one_hot(components, self.count) @ tf.convert_to_tensor(table))

    def terms(self, x: tf.Tensor, table: tf.Tensor, components: tf.Tensor, context: Context) -> list[tf.Tensor]:
        """The squared error and the KL of z, each [batch, n], under each of `components`."""
        posterior = self.pick(table, components)
        z = losses.reparameterise(posterior, context.noise.normal("z", ops.shape_of(posterior.loc)))
        decoded = tf.reshape(
            self.decode(tf.reshape(z, [-1, self.latents]), {}, context), [-1, z.shape[1], *x.shape[1:]]
        )
        return [
            losses.squared_error(x[:, None], decoded),
            losses.gaussian_kl(posterior, self.pick(self.priors, components)),
        ]

    def imagine(self, tasks: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Images of `tasks`, and their components."""
        count = ops.shape_of(tasks)[0]
        usage = tf.gather(tf.reshape(tf.reduce_sum(self.members, 1), [-1, self.each]), tasks) + 1e-3
        components = tasks * self.each + context.noise.choice("component", count, usage)
        prior = gaussian(tf.gather(self.priors, components))
        z = losses.reparameterise(prior, context.noise.normal("prior", [count, self.latents]))
        return self.decode(z, {}, context), components

    def classify(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return self.encode(x, context)["class_"]

    def encode(self, x: tf.Tensor, context: Context = INFERENCE) -> Tensors:
        logits, table = self.infer(x, context)
        shares, posterior = tf.nn.softmax(logits), self.pick(table, tf.argmax(logits, 1)[:, None])
        domain = shares @ tf.one_hot(tf.range(self.count) // self.each, self.domains)
        code = {"mean": posterior.loc[:, 0], "stddev": posterior.scale[:, 0], "domain": domain}
        members = self.members + 1e-6 * tf.sequence_mask(self.known_classes, self.members.shape[1], tf.float32)
        names = members / tf.reduce_sum(members, 1, keepdims=True)
        return code | ({"class_": shares @ names} if self.classes else {})

    def decode(self, z: tf.Tensor, code: Tensors, context: Context = INFERENCE) -> tf.Tensor:
        return models.forward(self.decoder, z, context.fork("decoder"))

    def test_terms(
        self, x: tf.Tensor, context: Context, classes: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        logits, table = self.infer(x, context)
        error, kl = self.terms(x, table, tf.argmax(logits, 1)[:, None], context)
        return error[:, 0], kl[:, 0] + losses.categorical_kl(logits)


class CurlLearner(ReplayLearner):
    config: CurlConfig
    student: Mixture

    def create(self) -> None:
        self.student = self._mixture()
        self.previous = self._mixture() if self.task else None
        self.adam = Adam({"student": self.student}, self.config.student_beta1)

    def _mixture(self) -> Mixture:
        each, latents = self.config.components, self.config.latents or self.family.latents
        return Mixture(
            encoder=networks.latent_encoder(self, each * (self.task + 1) * (1 + 2 * latents)),
            decoder=networks.decoder(self, (latents,)),
            each=each,
            count=each * (self.task + 1),
            latents=latents,
            domains=max(DOMAINS, self.task + 1),
            classes=networks.class_outputs(self.layout, self.task),
            known_classes=max(1, self.layout.outputs_after(self.task + 1)),
        )

    def variables(self) -> dict[str, ops.Variable]:
        return models.named({"student": self.student, "adam": self.adam, "previous_student": self.previous})

    def parameter_counts(self) -> dict[str, int]:
        counts = {name: models.parameter_count(getattr(self.student, name)) for name in ("encoder", "decoder")}
        return counts | {"priors": int(np.prod(self.student.priors.shape))}

    def steps(self, task: int) -> dict[str, int]:
        return {"student": self.phase_steps("student", task, self.layout.tasks[task].train_size)}

    def start_task(self) -> None:
        if self.previous is not None:
            models.copy_weights(self.student, self.previous)
        if self.config.reset_optimizers:
            self.adam.reset()

    def phases(self, train: Sequence[Split]) -> Iterator[Phase]:
        clustered = replace(train[-1], labels=_k_means(train[-1], self.config.components, self.seed("clusters")))
        # The clusters of a task have no names until it ends.
        yield Phase(
            "student", Batches([clustered], self.config.batch_size, self.seed("batches")), self.step, watched=False
        )

    def step(self, batch: Tensors, context: Context) -> Tensors:
        """CURL's bound on new images, and its supervised form on replay, whose components are known."""
        config, model, first = self.config, self.student, self.task * self.config.components
        new = ops.to_float(batch["images"], self.family.low)
        count, x = new.shape[0], new
        if self.previous is not None:
            past = context.fork("replay").inference()
            old_tasks = past_tasks(count, self.task, past.noise)
            old, old_components = self.previous.imagine(old_tasks, past)
            x = tf.concat([new, old], 0)
        warm, cluster = context.progress < WARM_UP, tf.one_hot(batch["labels"], model.each)
        with tf.GradientTape() as tape:
            logits, table = model.infer(x, context)
            own = tf.nn.log_softmax(logits)[:count, first:]
            placing = -tf.where(warm, tf.reduce_sum(cluster * own, 1), tf.reduce_logsumexp(own, 1))
            few = slice(0, count, MARGINAL_STRIDE)
            all_own = tf.tile(first + tf.range(model.each)[None], [new[few].shape[0], 1])
            error, kl = model.terms(new[few], table[few], all_own, context)
            shares = tf.where(warm, cluster[few], tf.nn.softmax(own[few]))
            bound = tf.reduce_sum(shares * (self.error_weights[self.task] * error + config.beta1 * kl), 1)
            logged = {
                "vae": tf.reduce_mean(bound + losses.categorical_kl(own[few])),
                "component": tf.reduce_mean(placing),
            }
            if self.previous is not None:
                error, kl = model.terms(old, table[count:], old_components[:, None], context.fork("old"))
                known = losses.cross_entropy("softmax", tf.one_hot(old_components, model.count), logits[count:])
                replayed = tf.gather(self.error_weights, old_tasks) * error[:, 0] + config.beta1 * kl[:, 0] + known
                logged["replay"] = tf.reduce_mean(replayed) * (self.task if config.balance_tasks else 1)
            loss = tf.add_n(list(logged.values()))
        self.adam.minimize(tape, loss, config.student_rate * schedule_factor(config.student_schedule, context.progress))
        return logged

    def end_task(self, train: Split) -> None:
        members, first = self.student.members.numpy().copy(), self.task * self.config.components
        for images, labels in self.only_labelled(train).sample(10_000).chunks(250):
            logits, _ = self.student.infer(ops.to_float(images, self.family.low), INFERENCE)
            np.add.at(members, (first + logits.numpy()[:, first:].argmax(1), labels.clip(0)), 1)
        self.student.members.assign(members)

    def generate(self, tasks: tf.Tensor, context: Context) -> tf.Tensor:
        return self.student.imagine(tasks, context)[0]


def _k_means(train: Split, clusters: int, seed: int) -> np.ndarray:
    def flat(images: np.ndarray) -> np.ndarray:
        return images.reshape(len(images), -1).astype(np.float32)

    sample = flat(train.sample(2000, seed).images())
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        centres, _ = vq.kmeans2(sample, min(clusters, len(sample)), iter=20, minit="points", seed=seed)
    return np.concatenate([vq.vq(flat(images), centres)[0] for images, _ in train.chunks(1000)])

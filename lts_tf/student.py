"""The student (section 3.3): a VAE with encoders of z, the domain and the class."""

from typing import Protocol

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf import ops
from continual_tf.context import INFERENCE, Context
from continual_tf.data.layout import Layout
from continual_tf.learner import Tensors
from continual_tf.nn.layers import Stack
from lts_tf import losses
from lts_tf.config import LtsConfig
from lts_tf.families import Family
from lts_tf.networks import CLASSES, DOMAINS, Decoder, LatentEncoder


class Autoencoder(Protocol):
    """What scoring and export need of a student. Images are floats in the family's range."""

    latents: int
    domains: int
    classes: int  # 0 without labels.

    def classify(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        """Class probabilities."""

    def encode(self, x: tf.Tensor, context: Context = INFERENCE) -> Tensors:
        """`mean`, `stddev`, and the probabilities `domain` and, with labels, `class_` (`class` is a keyword)."""

    def decode(self, z: tf.Tensor, code: Tensors, context: Context = INFERENCE) -> tf.Tensor: ...

    def test_terms(self, x: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's squared error and KL, from one sample."""


class Student:
    def __init__(self, config: LtsConfig, family: Family, layout: Layout, task: int) -> None:
        self.config, self.family = config, family
        self.known_domains, self.known_classes = task + 1, layout.outputs_after(task + 1)
        self.latents = config.latents or family.latents
        self.domains = max(DOMAINS, self.known_domains)
        self.classes = max(CLASSES, self.known_classes) if layout.labelled else 0
        self.latent_encoder = LatentEncoder(family, layout.shape, self.latents)
        domain_input = [self.latents] if family.domain_reads_z else layout.shape
        self.domain_encoder = Stack(domain_input, family.domain_encoder(self.domains))
        self.networks: dict[str, Stack] = {"latent_encoder": self.latent_encoder, "domain_encoder": self.domain_encoder}
        if self.classes:
            self.class_encoder = self.networks["class_encoder"] = Stack(
                layout.shape, family.class_encoder(self.classes)
            )
        parts = (self.latents, self.domains, self.classes)[
            : 2 + bool(self.classes) if config.conditional_decoder else 1
        ]
        self.decoder = self.networks["decoder"] = Decoder(family, parts)

    def named(self, prefix: str, *networks: str) -> dict[str, keras.Variable]:
        """The weights of `networks`, or of all."""
        chosen = {name: net for name, net in self.networks.items() if name in networks or not networks}
        return {key: w for name, net in chosen.items() for key, w in net.named(f"{prefix}/{name}").items()}

    def copy_from(self, other: "Student") -> None:
        for name, network in self.networks.items():
            network.copy_from(other.networks[name])

    def sample_z(self, x: tf.Tensor, context: Context) -> tuple[tfd.Normal, tf.Tensor]:
        posterior = self.latent_encoder.posterior(x, context)
        return posterior, losses.reparameterise(posterior, context.noise.normal("z", ops.shape_of(posterior.loc)))

    def domain_logits(self, x: tf.Tensor, z: tf.Tensor | None, context: Context) -> tf.Tensor:
        """Without `z`, a domain encoder that reads it gets the posterior's mean."""
        if self.family.domain_reads_z:
            x = self.latent_encoder.posterior(x, context).loc if z is None else z
        return self.domain_encoder(x, context=context.fork("domain_encoder"))

    def class_logits(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        return self.class_encoder(x, context=context.fork("class_encoder"))

    def relaxed(self, name: str, logits: tf.Tensor, context: Context) -> tf.Tensor:
        return losses.gumbel_softmax(logits, context.noise.uniform(name, ops.shape_of(logits)), self.config.temperature)

    def latent_kl(self, posterior: tfd.Normal, domains: tf.Tensor) -> tf.Tensor:
        return losses.gaussian_kl(posterior, losses.domain_prior(self.config.prior, domains, self.latents))

    def classify(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return tf.nn.softmax(losses.only_first(self.class_logits(x, context), self.known_classes))

    def encode(self, x: tf.Tensor, context: Context = INFERENCE) -> Tensors:
        posterior = self.latent_encoder.posterior(x, context)
        domain = tf.nn.softmax(losses.only_first(self.domain_logits(x, posterior.loc, context), self.known_domains))
        code = {"mean": posterior.loc, "stddev": posterior.scale, "domain": domain}
        return code | ({"class_": self.classify(x, context)} if self.classes else {})

    def decode(self, z: tf.Tensor, code: Tensors, context: Context = INFERENCE) -> tf.Tensor:
        return self.decoder.images([z, *(code[name] for name in ("domain", "class_") if name in code)], context)

    def test_terms(self, x: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        posterior, z = self.sample_z(x, context)
        logits = {"domain": losses.only_first(self.domain_logits(x, z, context), self.known_domains)}
        if self.classes:
            logits["class_"] = losses.only_first(self.class_logits(x, context), self.known_classes)
        code = {name: self.relaxed(name, value, context) for name, value in logits.items()}
        kl = self.latent_kl(posterior, tf.argmax(code["domain"], 1, tf.int32))
        return losses.squared_error(x, self.decode(z, code, context)), kl

    def imagine(self, tasks: tf.Tensor, labels: tf.Tensor, context: Context) -> tf.Tensor:
        """Decodes a sample of the prior."""
        prior = losses.domain_prior(self.config.prior, tasks, self.latents)
        z = losses.reparameterise(prior, context.noise.normal("prior", ops.shape_of(prior.loc)))
        code = {"domain": tf.one_hot(tasks, self.domains)}
        return self.decode(z, code | ({"class_": tf.one_hot(labels, self.classes)} if self.classes else {}), context)

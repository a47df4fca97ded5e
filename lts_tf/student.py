"""The student (section 3.3): a VAE with encoders of z, the domain and the class."""

from typing import Protocol

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf import ops
from continual_tf.context import INFERENCE, Context
from continual_tf.learner import Tensors
from continual_tf.nn.models import Composite, forward
from lts_tf import losses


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

    def test_terms(
        self, x: tf.Tensor, context: Context, classes: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's squared error and KL, from one sample. `classes` spares a second `classify`."""


@keras.saving.register_keras_serializable("lts_tf")
class Student(Composite):
    """`networks.student` makes one. Called as a model, it reconstructs."""

    latent_encoder: keras.Model
    domain_encoder: keras.Model
    class_encoder: keras.Model | None
    decoder: keras.Model
    latents: int
    domains: int
    classes: int
    known_domains: int  # The outputs after these are room for later tasks.
    known_classes: int
    prior: str
    temperature: float
    domain_reads_z: bool
    conditional: bool  # The decoder is given the domain and the class.
    interleaved: bool  # It is given their entries in turn.

    def networks(self) -> dict[str, keras.Model]:
        names = ("latent_encoder", "domain_encoder", "class_encoder", "decoder")
        return {name: network for name in names if (network := getattr(self, name)) is not None}

    def call(self, x: tf.Tensor) -> tf.Tensor:
        code = self.encode(x)
        return self.decode(code["mean"], code)

    def posterior(self, x: tf.Tensor, context: Context = INFERENCE) -> tfd.Normal:
        return losses.gaussian(forward(self.latent_encoder, x, context.fork("latent_encoder")))

    def sample_z(self, x: tf.Tensor, context: Context) -> tuple[tfd.Normal, tf.Tensor]:
        posterior = self.posterior(x, context)
        return posterior, losses.reparameterise(posterior, context.noise.normal("z", ops.shape_of(posterior.loc)))

    def domain_logits(self, x: tf.Tensor, z: tf.Tensor | None, context: Context) -> tf.Tensor:
        """Without `z`, a domain encoder that reads it gets the posterior's mean."""
        if self.domain_reads_z:
            x = self.posterior(x, context).loc if z is None else z
        return forward(self.domain_encoder, x, context.fork("domain_encoder"))

    def class_logits(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        return forward(self.class_encoder, x, context.fork("class_encoder"))

    def relaxed(self, name: str, logits: tf.Tensor, context: Context) -> tf.Tensor:
        return losses.gumbel_softmax(logits, context.noise.uniform(name, ops.shape_of(logits)), self.temperature)

    def prior_of(self, domains: tf.Tensor) -> tfd.Normal:
        return losses.domain_prior(self.prior, domains, self.latents)

    def classify(self, x: tf.Tensor, context: Context = INFERENCE) -> tf.Tensor:
        return tf.nn.softmax(losses.only_first(self.class_logits(x, context), self.known_classes))

    def encode(self, x: tf.Tensor, context: Context = INFERENCE) -> Tensors:
        posterior = self.posterior(x, context)
        domain = tf.nn.softmax(losses.only_first(self.domain_logits(x, posterior.loc, context), self.known_domains))
        code = {"mean": posterior.loc, "stddev": posterior.scale, "domain": domain}
        return code | ({"class_": self.classify(x, context)} if self.classes else {})

    def decode(self, z: tf.Tensor, code: Tensors, context: Context = INFERENCE) -> tf.Tensor:
        codes = [code[name] for name in ("domain", "class_") if name in code] if self.conditional else []
        if codes and self.interleaved:
            width = max(self.domains, self.classes)
            padded = [tf.pad(each, [(0, 0), (0, width - each.shape[1])]) for each in codes]
            codes = [tf.reshape(tf.stack(padded, 2), [-1, 2 * width])]
        return forward(self.decoder, tf.concat([z, *codes], 1), context.fork("decoder"))

    def test_terms(
        self, x: tf.Tensor, context: Context, classes: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        posterior, z = self.sample_z(x, context)
        logits = {"domain": losses.only_first(self.domain_logits(x, z, context), self.known_domains)}
        if self.classes:
            logits["class_"] = tf.math.log(self.classify(x, context) if classes is None else classes)
        code = {name: self.relaxed(name, value, context) for name, value in logits.items()}
        kl = losses.gaussian_kl(posterior, self.prior_of(tf.argmax(code["domain"], 1, tf.int32)))
        return losses.squared_error(x, self.decode(z, code, context)), kl

    def imagine(self, tasks: tf.Tensor, labels: tf.Tensor, context: Context) -> tf.Tensor:
        """Decodes a sample of the prior."""
        prior = self.prior_of(tasks)
        z = losses.reparameterise(prior, context.noise.normal("prior", ops.shape_of(prior.loc)))
        code = {"domain": tf.one_hot(tasks, self.domains)}
        return self.decode(z, code | ({"class_": tf.one_hot(labels, self.classes)} if self.classes else {}), context)

"""Makes the student's networks, from the user's functions or from the layers that `families` chooses."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import keras

from continual_tf.data.layout import Layout
from continual_tf.nn.layers import Stack
from lts_tf.conditions import DOMAINS
from lts_tf.student import Student

if TYPE_CHECKING:
    from lts_tf.base import ReplayLearner
    from lts_tf.learner import LtsLearner

CLASSES = 10  # The width of the authors' code. It grows when a sequence needs more.


def class_outputs(layout: Layout, task: int) -> int:
    return max(CLASSES, layout.outputs_after(task + 1)) if layout.labelled else 0


def latent_encoder(learner: "ReplayLearner", outputs: int) -> keras.Model:
    shape = learner.layout.shape
    return learner.network(
        "latent_encoder", shape, outputs, lambda: Stack(shape, learner.family.latent_encoder(outputs))
    )


def decoder(learner: "ReplayLearner", parts: tuple[int, ...]) -> keras.Model:
    """From inputs of the widths `parts`, joined."""
    shape = [sum(parts)]
    return learner.network("decoder", shape, learner.layout.shape, lambda: Stack(shape, learner.family.decoder(parts)))


def student(learner: "LtsLearner", class_encoder: Callable[[int], keras.Model]) -> Student:
    """As wide as the tasks so far need."""
    config, family, layout, task = learner.config, learner.family, learner.layout, learner.task
    latents, domains, classes = config.latents or family.latents, max(DOMAINS, task + 1), class_outputs(layout, task)
    reads = [latents] if family.domain_reads_z else layout.shape
    # Our decoders can widen their domain and their class apart. Any other grows at one end, so the two take turns.
    interleaved = bool(config.decoder and classes)
    codes = (2 * max(domains, classes),) if interleaved else (domains, classes)[: 1 + bool(classes)]
    return Student(
        latent_encoder=latent_encoder(learner, 2 * latents),
        domain_encoder=learner.network(
            "domain_encoder", reads, domains, lambda: Stack(reads, family.domain_encoder(domains))
        ),
        class_encoder=class_encoder(classes) if classes else None,
        decoder=decoder(learner, (latents, *codes) if config.conditional_decoder else (latents,)),
        latents=latents,
        domains=domains,
        classes=classes,
        known_domains=task + 1,
        known_classes=layout.outputs_after(task + 1),
        prior=config.prior,
        temperature=config.temperature,
        domain_reads_z=family.domain_reads_z,
        conditional=config.conditional_decoder,
        interleaved=interleaved,
    )

"""Our networks, losses and updates against values from the LTS authors' TensorFlow 1 graphs."""

import golden_values as golden
import numpy as np
import pytest
import tensorflow as tf
from helpers import layout_of

from continual_tf.context import Context
from continual_tf.nn.models import parameter_count
from lts_tf import PROGRAM, losses
from lts_tf.lesson import Lesson

SHAPES = {"S28": (28, 1), "S32": (32, 3), "S32b": (32, 3), "U32": (32, 3), "U64": (64, 3)}
KEYS = {"u": "u", "epsilon": "epsilon", "z": "z_noise", "domain": "gumbel_domain", "class_": "gumbel_class"}
CONTEXT = Context(golden.GoldenNoise(KEYS), stochastic=True)
ROWS = np.arange(64, dtype=np.int32)


def build(family):
    """The learner that `auto` picks for the family's data, with four domains known."""
    config = PROGRAM.resolve({"seq": "unused", "networks": "S32b" if family == "S32b" else "auto"})
    learner = PROGRAM.learner(config, layout_of(*SHAPES[family], labelled=family[0] == "S", tasks=4))
    learner.grow(3)
    student, teacher = learner.student, learner.teacher
    nets = {"G": teacher.generator, "D": teacher.critic, "Ez": student.latent_encoder, "Ed": student.domain_encoder}
    nets |= {"Es": student.class_encoder, "Dec": student.decoder, "Aux": learner.trainer.adversary}
    return learner, {name: net for name, net in nets.items() if net is not None}


def load(family):
    learner, nets = build(family)
    stored = golden.read(family)
    assert {name: parameter_count(net) for name, net in nets.items()} == stored["parameters"]
    for name, net in nets.items():
        values = golden.weights(name, stored["variables"][name])
        if name == "Ez":  # Our two heads are one layer.
            values[-4:] = [np.concatenate(values[-4::2], -1), np.concatenate(values[-3::2])]
        if parts := net.blocks[0].parts:
            values[:1] = np.split(values[0], np.cumsum(parts)[:-1])
        for weight, value in zip(net.trainable_weights, values, strict=True):
            weight.assign(value)
        for block in net.blocks:
            block.dropout = 0
    x = golden.uniform("x", (64, *learner.layout.shape))
    x = tf.constant(x if family[0] == "S" else 2 * x - 1, tf.float32)
    return learner, nets, stored, Lesson(x, tf.constant(ROWS % 4), tf.one_hot(ROWS % 10, 10))


def forward(learner, lesson):
    """Outputs and losses under the reference's names."""
    student, teacher, trainer, x = learner.student, learner.teacher, learner.trainer, lesson.x
    fake = teacher.draw(teacher.generator, lesson.tasks, CONTEXT)
    posterior, z = student.sample_z(x, CONTEXT)
    domain = student.domain_logits(x, z, CONTEXT)
    classes = student.class_logits(x, CONTEXT) if student.classes else None
    elbo = trainer.elbo_losses(lesson, posterior, z, domain, classes, CONTEXT)
    outputs = {"G": fake, "Ez_mu": posterior.loc, "Ez_sigma": posterior.scale, "z": z, "Ed": domain}
    found = {"vae": elbo["vae"], "reconstruction": elbo["error"], "kl": elbo["kl"]}
    found["critic"], found["penalty"] = teacher.critic_loss(x, tf.stop_gradient(fake), lesson.tasks, CONTEXT)
    found["generator"] = losses.generator_loss("wasserstein", teacher.score(fake, lesson.tasks, CONTEXT))
    found["domain"] = trainer.domain_loss(lesson, domain)
    if classes is not None:
        outputs["Es"], found["class"] = classes, learner.class_loss(lesson, classes)
    if trainer.adversary is not None:
        outputs["Aux"] = trainer.adversary(z)
        found["aux"] = trainer.adversary_loss(lesson, z, CONTEXT)
    return outputs, found


@pytest.mark.parametrize("family", ["S28", "S32", "U32", "U64"])
def test_outputs_losses_and_gradients(family):
    learner, nets, stored, lesson = load(family)
    student, critic = learner.student, nets["D"]
    with tf.GradientTape(persistent=True) as tape:
        outputs, found = forward(learner, lesson)
    if family == "U32":
        found["test_score"] = tf.reduce_mean(sum(student.test_terms(lesson.x, CONTEXT)))
    golden.check_losses(stored["losses"], found)
    weights = {name: net.trainable_weights for name, net in nets.items()}
    for loss, norms in stored["gradient_norms"].items():
        golden.check_norms(norms, tape, found[loss], weights)

    share = CONTEXT.noise.uniform("epsilon", [])
    mixed = share * lesson.x + (1 - share) * outputs["G"]
    with tf.GradientTape() as tape:
        tape.watch(mixed)
        outputs["D_mixed"] = critic(mixed, context=CONTEXT)
    outputs["D_mixed_gradient"] = tape.gradient(outputs["D_mixed"], mixed)
    outputs |= {"D_real": critic(lesson.x, context=CONTEXT), "D_fake": critic(outputs["G"], context=CONTEXT)}
    logits = {name: outputs[net] for name, net in (("domain", "Ed"), ("class_", "Es")) if net in outputs}
    code = {name: student.relaxed(name, value, CONTEXT) for name, value in logits.items()}
    outputs |= {f"{name.strip('_')}_sample": value for name, value in code.items()}
    outputs["Dec"] = student.decode(outputs["z"], code, CONTEXT)
    golden.check_outputs(stored["outputs"], outputs)


def test_three_training_iterations():
    learner, _, stored, lesson = load("S28")
    adversarial = {"critic", "penalty", "generator"}

    def check(expected, found, first):
        for name, value in expected.items():
            golden.check_losses({name: value}, found, 1e-4 if first else 4e-2 if name in adversarial else 3e-4)

    for index, expected in enumerate(stored["training"]["before_step"]):
        found = learner.teacher.step(lesson.x, lesson.tasks, CONTEXT) | learner.teach_student(lesson, CONTEXT)
        check(expected, found, index == 0)
    check(stored["training"]["after"], forward(learner, lesson)[1], False)


def test_s32b_parameter_counts():
    expected = golden.read("S32")["parameters"] | {"Ez": 8_605_000, "Ed": 8_592_260}
    del expected["Aux"]
    assert {name: parameter_count(net) for name, net in build("S32b")[1].items()} == expected

"""Every method and family takes steps that move each of its networks."""

import dataclasses
import re

import numpy as np
import pytest
from helpers import (
    TINY_ANALYTIC,
    TINY_LTS,
    TINY_VCAE,
    assert_same_weights,
    eagerly,
    layout_of,
    take_steps,
    write_folder,
)

import lts_tf
import vcae_tf
from continual_tf.commands.flag_parsing import with_experiment
from continual_tf.context import Context
from continual_tf.data.sequence import load_tasks
from continual_tf.settings import experiments

LTS = TINY_LTS | {"seq": "digits", "classes_per_task": 4, "max_steps": 2}
VCAE = TINY_VCAE | {"seq": "digits", "classes_per_task": 5, "max_steps": 2}


def state(learner):
    return {name: variable.numpy() for name, variable in learner.variables().items()}


def assert_every_network_moved(program, learner):
    untrained = program.learner(learner.config, learner.layout)
    untrained.grow(learner.task)
    before, after, moved = state(untrained), state(learner), {}
    for name, variable in learner.variables().items():
        if variable.trainable and "previous" not in name and name.split("/")[0] not in ("encoder0", "head0", "prior0"):
            network = re.sub(r"/\d.*", "", name)
            moved[network] = moved.get(network, False) or not np.array_equal(before[name], after[name])
    assert moved and all(moved.values()), moved


@pytest.mark.parametrize(
    "options",
    [
        {"gan_loss": "wasserstein", "penalty": "one_sided", "alignment": 0, "shift": 2, "precision": "bfloat16"},
        {"projection": False, "class_condition": False, "replay": "fixed", "adversary": True, "joint_elbo": True},
        {"mode": "unsupervised", "image_size": 50, "conditional_decoder": False, "stochastic_test": True},
        {"xla": True, "steps_per_call": 2},
        {"method": "curl", "mode": "unsupervised"},
    ],
    ids=str,
)
def test_lts_options_train_and_score(options):
    learner, _ = take_steps(lts_tf.PROGRAM, LTS | options)
    assert_every_network_moved(lts_tf.PROGRAM, learner)
    scores = learner.evaluate([None, None, load_tasks(learner.config).test[2]], thorough=False)[2]
    assert 0 < scores["reconstruction_error"] < scores["neg_elbo"] * 2


@pytest.mark.parametrize(
    "options",
    [
        {"method": "mergan"},
        {"method": "lgan"},
        {"method": "lgm"},
        {"method": "curl"},
        {"networks": "S32b", "image_size": 16},
        {"networks": "U32", "image_size": 16, "mode": "unsupervised"},
        {"recipe": "best", "image_size": 128, "teacher_width": 4, "vae_width": 4, "precision": "float32"},
    ],
    ids=str,
)
def test_lts_methods_on_the_larger_networks(options):
    settings = {"seq": "digits", "classes_per_task": 5, "max_steps": 1, "batch_size": 4, "image_size": 16}
    with eagerly():
        learner, losses = take_steps(lts_tf.PROGRAM, settings | options)
    assert losses.keys() == learner.steps(1).keys()
    assert_every_network_moved(lts_tf.PROGRAM, learner)


@pytest.mark.parametrize("networks", ["conv", "mlp"])
@pytest.mark.parametrize("method", ["vcae", "ewc", "si", "laplace"])
def test_vcae_methods_hold_the_shared_decoder_and_leave_old_tasks_alone(method, networks):
    settings = VCAE | {"method": method, "networks": networks}
    with eagerly():
        first, _ = take_steps(vcae_tf.PROGRAM, settings, tasks=[0])
        second, losses = take_steps(vcae_tf.PROGRAM, settings, tasks=[0, 1])
    assert losses["vae"]["penalty"] > 0
    own = [name for name in state(first) if name.startswith(("encoder0", "head0"))]
    assert_same_weights(*({name: values[name] for name in own} for values in (state(first), state(second))))


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "best", "image_size": 64, "likelihood": "logistic", "precision": "bfloat16"},
        {"method": "vcl", "draws": 3, "local_reparameterisation": True, "likelihood": "logistic", "xla": True},
        {"encoder_output": "linear", "draws": 2, "image_size": 45, "steps_per_call": 2},
    ],
    ids=str,
)
def test_vcae_options_train_and_score(options):
    learner, _ = take_steps(vcae_tf.PROGRAM, VCAE | options)
    assert_every_network_moved(vcae_tf.PROGRAM, learner)
    assert -1e5 < learner.evaluate(load_tasks(learner.config).test, thorough=False)[1]["log_likelihood"] < 0


def test_several_steps_in_a_call_equal_single_steps():
    single, _ = take_steps(lts_tf.PROGRAM, LTS | {"max_steps": 5, "steps_per_call": 1})
    several, _ = take_steps(lts_tf.PROGRAM, LTS | {"max_steps": 5, "steps_per_call": 3})
    assert_same_weights(state(single), state(several), atol=1e-4)


@pytest.mark.parametrize("adds_classes", [False, True])
def test_replay_is_widened_for_the_student_alone(adds_classes):
    settings = LTS | {"seq": "digits,glyphs", "classes_per_task": 0, "separate_classes": adds_classes, "alignment": 0}
    with eagerly():
        plain, wide = (take_steps(lts_tf.PROGRAM, settings | {"replay_spread": spread})[1] for spread in (1, 2))
    assert plain["student"] != wide["student"]
    assert plain["teacher"] == wide["teacher"]


@pytest.mark.parametrize(
    ("settings", "shortcut"),
    [
        ({"seq": "digits,glyphs", "image_size": 16, "batch_size": 4, "max_steps": 2}, {"domain_loss": False}),
        (LTS | {"projection": False, "replay": "fresh"}, {}),  # From the third task, replay asks the domain encoder.
    ],
    ids=["original", "three tasks"],
)
def test_the_class_encoder_learns_the_same_without_the_vae(settings, shortcut):
    """The docs' figures for `original` at full length rest on this."""
    tasks = range(2 if shortcut else 3)
    with eagerly():
        whole, _ = take_steps(lts_tf.PROGRAM, settings, tasks)
        short, losses = take_steps(lts_tf.PROGRAM, settings | shortcut | {"vae_loss": False}, tasks)
    assert "vae" not in losses["student"]
    whole, short = state(whole), state(short)
    kept = [name for name in whole if "class_encoder" in name]
    assert kept
    assert_same_weights(*({name: values[name] for name in kept} for values in (whole, short)))


def test_growing_keeps_what_was_learnt():
    learner, _ = take_steps(lts_tf.PROGRAM, LTS | {"seq": "digits,glyphs", "separate_classes": True}, tasks=[0])
    code = {"z": np.ones((1, 4)), "task": [0], "seed": [0, 1]}

    def pictures():
        student, signatures = learner.student, learner.signatures()
        asked = code | {"domain": np.eye(student.domains)[:1], "class_": np.eye(student.classes)[2:3]}
        return np.array([signatures[name](asked)["images"] for name in ("decode", "generate")], int)

    before = pictures()
    learner.grow(5)
    assert (learner.student.domains, learner.student.classes) == (6, 20)
    assert np.abs(pictures() - before).max() <= 1


def test_the_original_schedule_has_the_authors_steps():
    layout = layout_of(28, 1, True, 2)
    layout = dataclasses.replace(layout, tasks=[dataclasses.replace(task, train_size=60_000) for task in layout.tasks])
    learner = lts_tf.PROGRAM.learner(lts_tf.PROGRAM.resolve({"seq": "unused"}), layout)
    assert [learner.steps(task) for task in (0, 1)] == [
        {"student": steps, "teacher": steps} for steps in (9370, 18_740)
    ]


def test_few_labels_are_class_balanced():
    config = lts_tf.PROGRAM.resolve(TINY_LTS | {"seq": "digits", "labels_per_task": "30"})
    tasks = load_tasks(config)
    split = lts_tf.PROGRAM.learner(config, tasks.layout).with_few_labels(tasks.train[0])
    assert [len(set(split.rows[split.labels == label])) for label in range(10)] == [3] * 10


@pytest.mark.parametrize(
    ("package", "name"),
    [(package, name) for package in (lts_tf, vcae_tf) for name in experiments.catalogue(package.PROGRAM.name)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_step_of_each_experiment(package, name, tmp_path):
    """On small networks, with stand-ins for the data sets."""
    program = package.PROGRAM
    settings = with_experiment(program, {"experiment": name})
    for method in settings.pop("baselines", []):
        program.resolve(settings | {"method": method})
    own, stand_in = dict(settings), write_folder(tmp_path, ["0", "1"], each=3)
    small = TINY_VCAE if package is vcae_tf else {**TINY_LTS, "recipe": "original", "networks": "compact"}
    settings |= small | {"seq": [stand_in] * len(settings["seq"]), "max_steps": 1}
    if settings.get("method") == "analytic":
        settings |= TINY_ANALYTIC
    with eagerly():
        learner, losses = take_steps(program, settings)
    assert list(losses) == list(learner.steps(learner.task))
    layout, config = learner.layout, program.resolve(own)
    assert not [flag for flag in own if flag in vars(config) and program.why_idle(flag, config, layout)]


def test_a_decoder_that_is_told_no_class_has_its_replay_named_by_the_student():
    learner, _ = take_steps(lts_tf.PROGRAM, LTS | {"method": "lgm", "conditional_decoder": False, "max_steps": 1})
    for network, output in ((learner.previous.domain_encoder, 1), (learner.previous.class_encoder, 6)):
        bias = network.blocks[-1].bias
        bias.assign(100 * np.eye(bias.shape[0])[output])
    lesson = learner.replay.draw(32, Context())
    assert (set(lesson.tasks.numpy()), set(lesson.labels.numpy())) == ({1}, {6})

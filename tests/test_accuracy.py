"""Floors on the embedded sets: replay must beat forgetting, and so must VCAE and its baselines."""

import functools

import pytest
from helpers import take_steps

import lts_tf
import vcae_tf
from continual_tf.data.sequence import load_tasks


@functools.cache
def scores(method):
    settings = {"seq": "digits,glyphs", "recipe": "fast", "method": method, "teacher_width": 16, "vae_width": 16}
    if method == "lts":
        settings |= {"student_steps": 300, "teacher_steps": 500, "extra_metrics": "bound,probe,mig"}
    else:  # A baseline need only beat `none`, and needs its VAE only if that replays.
        settings |= {"student_steps": 120, "teacher_steps": 250, "batch_size": 32}
        settings |= {} if method in ("lgm", "curl") else {"vae_loss": False, "domain_loss": False}
    learner, _ = take_steps(lts_tf.PROGRAM, settings, tasks=[0, 1])
    return learner.evaluate(load_tasks(learner.config).test, thorough=False)


def test_fast_keeps_both_tasks_and_its_teacher_draws_the_one_asked_for():
    for task in scores("lts").values():
        assert task["accuracy"] > 0.9
        assert task["probe_task_accuracy"] > 0.9
        assert task["risk_test"] < 0.15 and task["risk_replay"] < 0.35  # Guessing would risk 0.9.
    assert scores("lts")[0]["reconstruction_accuracy"] > 0.85
    assert 0.005 < scores("lts")[1]["mig"] < 1


@pytest.mark.parametrize("method", ["joint", "lgm", "mergan", "lgan", "curl"])
def test_each_baseline_keeps_ten_points_more_than_none(method):
    assert scores(method)[0]["accuracy"] > scores("none")[0]["accuracy"] + 0.1


@functools.cache
def first_task(method, **changes):
    settings = {"seq": "digits,glyphs", "classes_per_task": 0, "recipe": "fast", "method": method, "max_steps": 200}
    learner, _ = take_steps(vcae_tf.PROGRAM, settings | changes, tasks=[0, 1])
    return learner.evaluate([test.sample(100) for test in load_tasks(learner.config).test], thorough=False)[0]


@pytest.mark.parametrize("method", ["vcae", "ewc", "si", "laplace"])
def test_each_protection_of_the_decoder_keeps_what_none_forgets(method):
    assert first_task(method)["log_likelihood"] > first_task("none")["log_likelihood"] + 5
    assert first_task(method)["task_accuracy"] > 0.98


def test_vcae_holds_its_decoder_under_the_sharp_logistic_likelihood():
    sharp = functools.partial(first_task, "vcae", likelihood="logistic", width=8)
    assert sharp()["bits_per_dimension"] < sharp(initial_log_stddev=-6)["bits_per_dimension"] - 0.05

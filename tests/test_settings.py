"""Every training setting changes the weights, or is refused where it could not; and the shape of the code."""

import ast
import functools
import graphlib
import subprocess
import sys

import numpy as np
import pytest
from helpers import COLOURED, ROOT, TINY_LTS, TINY_VCAE, eagerly, take_steps

import lts_tf
import vcae_tf
from continual_tf import UserError
from continual_tf.commands import flag_parsing
from continual_tf.commands.planning import as_specs, plan
from continual_tf.data.sequence import load_tasks
from continual_tf.settings.config import DataSettings, ScenarioSettings
from continual_tf.settings.declare import Maker, fields_of, value_type

SMALL = {"seq": "digits", "classes_per_task": 5, "image_size": 16, "batch_size": 8, "train_limit": 60, "max_steps": 2}
LTS, VCAE = TINY_LTS | SMALL, TINY_VCAE | SMALL | {"recipe": "fast"}
UNCAPPED = LTS | {"max_steps": None, "student_budget": 12, "teacher_budget": 8}

# Each base is trained once, and once more with each of its changes alone.
SWEEPS = {
    "lts": (
        lts_tf,
        LTS,
        {
            **{"seed": 1, "batch_size": 4, "max_steps": 1, "precision": "bfloat16", "mode": "unsupervised"},
            **{"labels_per_task": 10, "networks": "perceptron", "latents": 3, "teacher_width": 2, "vae_width": 2},
            **{"classifier": "4", "student_steps": 1, "teacher_steps": 1, "student_rate": 0.1, "student_beta1": 0.1},
            **{"student_schedule": "constant", "reset_optimizers": False, "beta1": 2, "temperature": 1},
            **{"prior": "index", "conditional_decoder": False, "domain_loss": False, "adversary": True},
            **{"joint_elbo": True, "posterior_consistency": 1, "vae_stride": 1, "cross_entropy": "sigmoid"},
            **{"class_loss": False, "class_optimizer": "sgd", "class_rate": 0.1, "weight_decay": 1, "shift": 2},
            **{"gan_loss": "wasserstein", "penalty": "two_sided", "penalty_weight": 9, "penalty_stride": 1},
            **{"class_condition": False, "projection": False, "averaging": 0, "alignment": 1, "teacher_ewc": 9},
            **{"generator_rate": 0.1, "critic_rate": 0.1, "teacher_beta1": 0.5, "teacher_beta2": 0.5},
            **{"teacher_schedule": "constant", "replay_spread": 2, "replay_shift": 3, "distillation": 9},
            **{"teacher": "decoder", "replay": "buffer", "teacher_batch_size": 4, "vae_loss": False},
            **{"grey_margin": 1, "grey_warp": 2},
        },
    ),
    "fresh": (
        lts_tf,
        LTS | {"replay": "fresh", "classifier": "", "classifier_width": 2, "vae_width": 8, "projection": False},
        {
            "replay_labels": "hard",
            "replay_temperature": 1,
            "classifier_width": 3,
            "vae_optimizer": "adam",
            "auxiliary_classifier": True,
        },
    ),
    "three tasks": (lts_tf, LTS | {"classes_per_task": 4, "replay": "fresh"}, {"balance_tasks": False}),
    "budgets": (lts_tf, UNCAPPED, {"student_budget": 24, "teacher_budget": 16, "teacher_power": 0, "epochs": 1}),
    "colour": (
        lts_tf,
        UNCAPPED | {"seq": as_specs([COLOURED]), "colour_budget": 1},
        {"colour_budget": 2, "colour_shift": 0, "critic_shift": 0},
    ),
    "joint elbo": (lts_tf, LTS | {"joint_elbo": True}, {"beta2": 9, "beta3": 9}),
    "few labels": (
        lts_tf,
        LTS | {"labels_per_task": 10, "class_rate": 0.5},
        {"unlabelled_weight": 9, "pseudo_labels": 0},
    ),
    "fixed": (lts_tf, LTS | {"replay": "fixed"}, {"replay_size": 3}),
    "curl": (lts_tf, LTS | {"method": "curl"}, {"components": 2}),
    "derpp": (lts_tf, LTS | {"method": "derpp"}, {"buffer_size": 2, "logit_weight": 9, "label_weight": 9}),
    "patches": (lts_tf, SMALL | {"method": "analytic", "patches": "4,4"}, {"patches": "4,8", "shrinkage": 1}),
    "random": (
        lts_tf,
        SMALL | {"method": "analytic", "features": "random", "random_features": 8, "patches": "4,4"},
        {"random_features": 9, "features": "patches"},
    ),
    "vcae": (
        vcae_tf,
        VCAE,
        {
            **{"seed": 1, "batch_size": 4, "max_steps": 1, "precision": "bfloat16", "networks": "mlp", "latents": 3},
            **{"width": 2, "encoder_output": "linear", "encoder_initializer": "normal", "warm_start": False},
            **{"prior_flow": 1, "likelihood": "logistic", "learning_rate": 0.1, "schedule": "constant"},
            **{"weight_decay": 1, "shift": 2, "draws": 2, "importance_weighted": True, "path_gradient": True},
            **{"initial_log_stddev": -1},
        },
    ),
    "lengths": (vcae_tf, VCAE | {"max_steps": None, "min_steps": 0, "epochs": 1}, {"epochs": 2, "min_steps": 4}),
    "vcl": (vcae_tf, VCAE | {"method": "vcl", "draws": 2}, {"hidden_units": 4, "local_reparameterisation": True}),
    "ewc": (vcae_tf, VCAE | {"method": "ewc"}, {"strength": 1e6}),
}
# These have tests of their own: they choose other settings, read data, only score, or need published weights.
ELSEWHERE = {
    "seq",
    "recipe",
    "method",
    "likelihood_samples",
    "feature_size",
    "textures",
    *fields_of(DataSettings),
    *fields_of(ScenarioSettings),
}


@functools.cache
def trained(sweep, name=None):
    package, base, changes = SWEEPS[sweep]
    tasks = [0, 1, -1][: 2 + (sweep == "three tasks")]
    with eagerly():
        learner, _ = take_steps(package.PROGRAM, base | ({name: changes[name]} if name else {}), tasks)
    return {key: value for key, value in learner.values().items() if "adam" not in key}


@pytest.mark.parametrize(("sweep", "name"), [(sweep, name) for sweep in SWEEPS for name in SWEEPS[sweep][2]])
def test_each_setting_changes_the_weights(sweep, name):
    base, changed = trained(sweep), trained(sweep, name)
    assert any(not np.array_equal(base[key], changed[key]) for key in base.keys() & changed.keys())


@pytest.mark.parametrize("package", [lts_tf, vcae_tf])
def test_the_sweep_leaves_no_setting_out(package):
    swept = {name for each, _, changes in SWEEPS.values() if each is package for name in changes}
    fields = package.PROGRAM.fields().items()
    training = {
        name for name, field in fields if field.metadata["changes"] != "freely" and value_type(field) is not Maker
    }
    assert training - ELSEWHERE == swept


@pytest.mark.parametrize(
    ("package", "settings", "need"),
    [
        (lts_tf, {"beta3": 1}, "--joint_elbo"),
        (lts_tf, {"pseudo_labels": 1}, "--labels_per_task"),
        (lts_tf, {"recipe": "fast", "replay_size": 10}, "--replay=fixed"),
        (lts_tf, {"replay": "level", "grey_warp": 1}, "a --grey_margin"),
        (lts_tf, {"recipe": "fast", "grey_warp": 1, "grey_margin": 50}, "a --grey_margin"),
        (lts_tf, {"critic_shift": 0.1}, "colour images"),
        (lts_tf, {"mode": "unsupervised", "shift": 2}, "a run with labels"),
        (lts_tf, {"features": "patches", "class_rate": 1}, "--features=none"),
        (lts_tf, {"class_order": "random"}, "--classes_per_task"),
        (vcae_tf, {"strength": 5}, "another method"),
    ],
)
def test_a_setting_that_can_do_nothing_is_refused(package, settings, need, tmp_path):
    with pytest.raises(UserError, match=f"can do nothing in this run: it needs {need}"):
        package.train(seq="digits", workdir=tmp_path, **settings)


def test_a_setting_that_a_baseline_uses_is_accepted_and_an_idle_size_is_noted(capsys):
    planned = plan(vcae_tf.PROGRAM, {"seq": "digits", "strength": 5, "baselines": ["ewc"], "hidden_units": 3})
    planned.check_effect(vcae_tf.PROGRAM, load_tasks(planned.runs[0].config).layout)
    assert capsys.readouterr().err == "Note: --hidden_units can do nothing in this run: it needs --networks=mlp.\n"
    assert planned.runs[1].config.strength == 5 and not hasattr(planned.runs[0].config, "strength")


def test_a_continued_run_goes_on_past_an_idle_setting_and_says_so(tmp_path, capsys, no_export):
    lts_tf.train(**LTS, workdir=tmp_path)
    assert "--grey_warp" not in capsys.readouterr().err
    planned = plan(lts_tf.PROGRAM, {"workdir": tmp_path, "seq": "digits,glyphs", "grey_margin": 50, "grey_warp": 1})
    planned.check_effect(lts_tf.PROGRAM, planned.runs[0].stored.layout)
    assert (
        capsys.readouterr().err
        == "Note: --grey_warp can do nothing in this run: it needs a --grey_margin of 6 or less.\n"
    )


def test_a_long_run_says_so_once_on_a_line_of_its_own(tmp_path, capsys, monkeypatch, no_export):
    monkeypatch.setattr("continual_tf.forecast.LONG_RUN_SECONDS", 0)
    vcae_tf.train(**VCAE | {"classes_per_task": 0, "max_steps": 20}, workdir=tmp_path)
    [line] = [line for line in capsys.readouterr().err.splitlines() if "At this pace" in line]
    assert line.startswith("Note: At this pace the run takes roughly 0.0 more hours.")


def test_default_folders_are_named_by_what_differs():
    def name(**settings):
        return plan(lts_tf.PROGRAM, {"seq": "digits,glyphs", "recipe": "fast", **settings}).root.name

    assert name() == "lts-digits+glyphs-lts-fast-seed0"
    assert name(alignment=10, shift=1) == "lts-digits+glyphs-lts-fast-seed0-alignment=10.0,shift=1"


def test_help_groups_flags_by_part():
    text = flag_parsing.help_text(lts_tf.PROGRAM)
    gan = text.partition("\nThe GAN (--teacher=gan):\n")[2].partition("\n\n")[0]
    assert "--critic_rate" in gan and "--class_rate" not in gan


def test_no_imports_form_a_cycle():
    def imported(node):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            return
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in modules else node.module
        for child in ast.iter_child_nodes(node):
            yield from imported(child)

    paths = [path.relative_to(ROOT) for path in ROOT.glob("*_tf/**/*.py")]
    modules = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): ROOT / path for path in paths}
    graph = {name: set(imported(ast.parse(path.read_text("utf-8")))) & modules.keys() for name, path in modules.items()}
    graphlib.TopologicalSorter(graph).prepare()
    for name, others in graph.items():
        assert {other.split(".")[0] for other in others} <= {"continual_tf", name.split(".")[0]}, name


def test_the_caller_s_process_is_left_alone(tmp_path):
    code = f"""
import numpy as np, PIL.Image
np.random.seed(5)
limit = PIL.Image.MAX_IMAGE_PIXELS
import lts_tf
lts_tf.train(seq="digits", method="analytic", patches="4,4", workdir={str(tmp_path)!r})
assert np.random.rand() == np.random.RandomState(5).rand() and PIL.Image.MAX_IMAGE_PIXELS == limit
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)

"""Researchers' own networks, parts and arrays."""

import json
import re
import runpy
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    ROOT,
    TINY_ANALYTIC,
    TINY_LTS,
    TINY_VCAE,
    assert_same_weights,
    eagerly,
    flags,
    interrupted_at,
    take_steps,
    weights_of,
)
from keras import layers

import lts_tf
import vcae_tf
from continual_tf import Method, Task, UserError
from continual_tf.commands.planning import plan
from continual_tf.context import Context, Noise
from continual_tf.data import embedded
from continual_tf.nn import models
from continual_tf.nn.layers import Block, Stack
from vcae_tf.baselines import LaplaceLearner
from vcae_tf.layers import BayesianDense

X, Y, _ = embedded.glyphs(60, seed=0)


def make(shape, outputs, units=6, dense=layers.Dense):
    """Nested, with dropout and batch norm, for any role."""
    inner = keras.Sequential([layers.Flatten(), dense(units), layers.BatchNormalization(), layers.Dropout(0.3)])
    last = [layers.Dense(int(np.prod(outputs)), "tanh"), layers.Reshape(np.atleast_1d(outputs).tolist())]
    return keras.Sequential([keras.Input(shape), inner, *last])


OWN = dict.fromkeys(("generator", "critic", "latent_encoder", "domain_encoder", "class_encoder", "decoder"), make)
GROWING = TINY_LTS | {"seq": "digits,glyphs", "separate_classes": True}


def test_own_networks_grow_resume_and_open_without_their_code(tmp_path):
    with interrupted_at(8):
        lts_tf.train(**GROWING, **OWN, workdir=tmp_path)
    run = lts_tf.train(**GROWING, **OWN, workdir=tmp_path)
    unbroken, _ = take_steps(lts_tf.PROGRAM, GROWING | OWN, tasks=[0, 1])
    # Even two unbroken runs sometimes differ in the last bits of the critic's batch norm.
    assert_same_weights(weights_of(tmp_path), unbroken.values(), atol=1e-6)
    assert run.learner.student.class_encoder.layers[0].layers[2].moving_mean.numpy().any()

    served = tf.saved_model.load(run.folder.saved_model).signatures["classify"](images=X)["probabilities"]
    assert served.shape == (60, 20)
    np.testing.assert_allclose(
        lts_tf.load(tmp_path).call("classify", images=X[:2])["probabilities"], served[:2], atol=1e-6
    )
    with pytest.raises(UserError, match="trained with another class_encoder"):
        lts_tf.train(**GROWING, **OWN | {"class_encoder": lambda *asked: make(*asked, units=7)}, workdir=tmp_path)


def test_an_own_decoder_draws_the_same_after_domains_and_classes_both_grow():
    with eagerly():
        learner, _ = take_steps(lts_tf.PROGRAM, GROWING | {"decoder": make, "classes_per_task": 4}, tasks=[0])

    def decoded():
        code = {"domain": tf.one_hot([0], learner.student.domains), "class_": tf.one_hot([2], learner.student.classes)}
        return learner.student.decode(tf.ones([1, 4]), code)

    before = decoded()
    learner.grow(5)
    np.testing.assert_allclose(decoded(), before, atol=1e-5)


def test_vcae_s_own_networks():
    settings = TINY_VCAE | {"seq": "digits", "classes_per_task": 5, "encoder": make, "head": make}
    with eagerly():
        bayesian = {"decoder": lambda *asked: make(*asked, dense=BayesianDense)}
        first, second = (take_steps(vcae_tf.PROGRAM, settings | bayesian, tasks=[0, 1]) for _ in range(2))
    assert first[1]["vae"]["penalty"] > 0
    assert_same_weights(first[0].values(), second[0].values())
    with pytest.raises(UserError, match=r"needs layers from vcae_tf\.layers"):
        take_steps(vcae_tf.PROGRAM, settings | {"decoder": make})
    with pytest.raises(UserError, match=r"head was asked for outputs of shape \(7, 7, 8\)"):
        take_steps(vcae_tf.PROGRAM, settings | {"head": lambda shape, _: make(shape, 3)})


def test_stock_layers_in_a_stack_follow_the_context():
    norm = layers.BatchNormalization()
    stack = Stack([5, 5, 1], [layers.Conv2D(2, 3), norm, layers.Dropout(0.5), Block("dense", 3)])
    x, training = tf.random.stateless_normal([4, 5, 5, 1], (0, 0)) + 1, Context(Noise((1, 2)), stochastic=True)
    np.testing.assert_allclose(stack(x, context=Context())[:1], stack(x[:1]), atol=1e-6)
    np.testing.assert_array_equal(stack(x, context=training), stack(x, context=training))
    assert not norm.moving_mean.numpy().any()
    stack(x, context=Context(stochastic=True, statistics_rate=0.1))
    assert norm.moving_mean.numpy().any() and len(models.named(stack)) == len(stack.weights) == 8


def test_our_networks_save_and_load(tmp_path):
    small = {"seq": "digits", "max_steps": 1}
    with eagerly():
        lts, curl, analytic, vcae = (
            take_steps(package.PROGRAM, settings | small)[0]
            for package, settings in (
                (lts_tf, TINY_LTS),
                (lts_tf, TINY_LTS | {"method": "curl"}),
                (lts_tf, TINY_ANALYTIC),
                (vcae_tf, TINY_VCAE | {"prior_flow": 2}),
            )
        )
    x, z, vae = X[:3] / np.float32(255), np.ones((3, 4), np.float32), vcae.vaes[-1]
    pairs = [
        (network, x) for network in (lts.student, lts.teacher.critic, curl.student, analytic.class_encoder.network)
    ]
    for network, inputs in [*pairs, (vae.head, z), (vae.prior, z)]:
        network.save(tmp_path / "network.keras")
        np.testing.assert_allclose(
            keras.saving.load_model(tmp_path / "network.keras")(inputs), network(inputs), atol=1e-5
        )


def test_tasks_from_memory_are_known_by_their_content(tmp_path, no_export):
    def spec(task):
        return plan(lts_tf.PROGRAM, {"seq": [task], "workdir": tmp_path / "none"}).runs[0].config.seq[0]

    rows = tf.data.Dataset.from_tensor_slices((X, Y))
    assert spec(rows) == spec(rows.shuffle(60).batch(7)) == spec(rows.map(lambda x, y: {"image": x, "label": y}))
    assert spec((X, Y)) == spec((X.copy(), Y.tolist())) != spec((X, Y[::-1])) != spec(X)
    with pytest.raises(UserError, match="repeats for ever"):
        spec(rows.repeat())

    words = np.array(["a", "b"])[Y % 2]
    run = lts_tf.train(**TINY_ANALYTIC, seq=[rows], workdir=tmp_path / "run", seeds=[0, 1])
    assert [each.config.seed for each in (run, *run.others)] == [0, 1]
    seq = [
        *lts_tf.load(run.folder.path).config.seq,
        Task((X[:50], words[:50]), test=(X[50:], words[50:]), name="words"),
    ]
    run = lts_tf.train(seq=seq, workdir=run.folder.path)
    assert (run.layout.names, run.layout.classes[-2:], run.layout.tasks[1].train_size) == (
        ["task0", "words"],
        ["a", "b"],
        50,
    )
    with pytest.raises(UserError, match="it may only grow"):
        lts_tf.train(seq=[(X, words), seq[1]], workdir=run.folder.path)


def test_the_manual_shows_each_example_as_it_is():
    manual = (ROOT / "docs/extending.md").read_text("utf-8")
    assert [path.name for path in ROOT.glob("examples/*.py") if path.read_text("utf-8") not in manual] == []


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_each_example_runs(name, tmp_path, monkeypatch):
    path = ROOT / "examples" / f"{name}.py"
    own = re.findall(r"--(\w+)=([\w.]+)", path.read_text("utf-8").splitlines()[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys,
        "argv",
        [name, *flags((TINY_LTS if "features" not in dict(own) else {}) | dict(own) | {"seq": "digits,glyphs"})],
    )
    train = lts_tf.train
    monkeypatch.setattr(lts_tf, "train", lambda **given: train(**given | (TINY_LTS if "max_steps" in given else {})))
    registries = [lts_tf.PROGRAM.methods, lts_tf.TEACHERS, lts_tf.REPLAYS, lts_tf.CLASS_ENCODERS]
    before = list(map(dict, registries))
    try:
        runpy.run_path(str(path), run_name="__main__")
    finally:
        for registry, entries in zip(registries, before, strict=True):
            registry.clear()
            registry.update(entries)
    [folder] = tmp_path.glob("runs/*")
    stored = json.loads((folder / "config.json").read_text())["settings"]
    assert all(str(stored[flag]).removesuffix(".0") == value for flag, value in own)
    assert len(json.loads((folder / "results.json").read_text())["tasks"]) == 2
    assert (folder / "saved_model/saved_model.pb").exists()


def test_a_method_that_names_no_config_has_the_settings_of_those_it_builds_on(monkeypatch):
    class L2Learner(LaplaceLearner):
        def end_task(self, train):
            self.anchor.add([tf.fill(weight.shape, 1000.0) for weight in self.anchor.weights], recentre=True)

    monkeypatch.setitem(vcae_tf.PROGRAM.methods, "l2", Method(L2Learner, {"strength": 10.0}))
    with eagerly():
        _, losses = take_steps(vcae_tf.PROGRAM, TINY_VCAE | {"seq": "digits", "method": "l2"}, tasks=[0, 1])
    assert losses["vae"]["penalty"] > 0

"""Our VCL against values from its authors' TensorFlow 1 graph."""

import golden_values as golden
import numpy as np
import pytest
import tensorflow as tf
from helpers import layout_of

from continual_tf import ops
from continual_tf.context import Context
from continual_tf.nn.models import parameter_count
from vcae_tf import PROGRAM, losses

STORED = golden.read("VCL")
KEYS = {f"z{k}": f"z_noise/{k}" for k in range(2)} | {
    f"draw{k}/{net.lower()}/{layer}/{part}": f"noise/{k}/{net}/{4 * layer + position}"
    for k in range(2)
    for net in ("Head", "Shared")
    for layer in range(2)
    for position, part in enumerate(("kernel", "bias"))
}
CONTEXT = Context(golden.GoldenNoise(KEYS), stochastic=True)
X = tf.constant(golden.uniform("x", (50, 28, 28, 1)), tf.float32)


def nets_of(learner):
    return {"Encoder": learner.vaes[0].encoder, "Head": learner.vaes[0].head, "Shared": learner.shared}


@pytest.fixture
def learner():
    settings = {"method": "vcl", "draws": 2, "learning_rate": 1e-4}
    learner = PROGRAM.learner(PROGRAM.resolve({"seq": "unused", **settings}), layout_of(28, 1, False, 1))
    learner.grow(0)

    def fill(net, name, listed):
        for weight, value in zip(net.trainable_weights, golden.weights(name, listed), strict=True):
            weight.assign(value)

    fill(learner.shared, "Prior", STORED["variables"]["Shared"])
    for layer in learner.bayesian_layers:
        layer.posterior_to_prior()
    for name, net in nets_of(learner).items():
        fill(net, name, STORED["variables"][name])
    return learner


def losses_of(learner):
    vae = learner.vaes[0]
    bound, kl = vae.bound(X, CONTEXT, draws=2)
    posterior = vae.posterior(X)
    z = posterior.loc + posterior.scale * golden.normal("ll_noise", (5, 50, 50)).astype(np.float32)
    likelihood = losses.importance_estimate(vae.log_likelihood(X, z) + losses.log_prior_ratio(vae.prior, posterior, z))
    posteriors = [q for layer in learner.bayesian_layers for q in layer.posterior()]
    return {
        "bound": tf.reduce_mean(bound),
        "latent_kl": tf.reduce_mean(kl),
        "weight_kl": learner.penalty() * 5330,
        "weight_kl_first_task": sum(tf.reduce_sum(losses.latent_kl(q)) for q in posteriors),
        "total": losses.continual_loss(bound, learner.penalty()),
        "log_likelihood": np.mean(likelihood),
        "log_likelihood_variance": np.var(likelihood),
    }


def test_outputs_losses_and_gradients(learner):
    nets, vae = nets_of(learner), learner.vaes[0]
    assert {name: parameter_count(net) for name, net in nets.items()} == STORED["parameters"]
    with tf.GradientTape(persistent=True) as tape:
        found = losses_of(learner)
    golden.check_losses(STORED["losses"], found)
    for loss, norms in STORED["gradient_norms"].items():
        chosen = {}
        for name in norms:
            net, _, kind = name.partition("_")
            chosen[name] = [w for w in nets[net].trainable_weights if w.name.endswith(kind.replace("sigma", "stddev"))]
        golden.check_norms(norms, tape, found[loss], chosen)

    posterior, draw = vae.posterior(X), CONTEXT.fork("draw0")
    z = posterior.loc + posterior.scale * CONTEXT.noise.normal("z0", (50, 50))
    outputs = {
        "Encoder_mu": posterior.loc,
        "Encoder_log_sigma": np.log(posterior.scale),
        "z": z,
        "Head": vae.head(z, context=draw.fork("head")),
        "Shared": tf.reshape(vae.decode(z, draw), [50, 784]),
        "Shared_mean_weights": tf.reshape(vae.decode(z), [50, 784]),
    }
    golden.check_outputs(STORED["outputs"], outputs)


def test_three_training_iterations(learner, monkeypatch):
    monkeypatch.setattr(ops, "to_float", lambda images: images)  # The reference's pixels are not 8-bit.
    for expected in STORED["training"]["before_step"]:
        golden.check_losses(expected, {"total": learner.step({"images": X}, CONTEXT)["loss"]}, 3e-4)
    golden.check_losses(STORED["training"]["after"], losses_of(learner), 3e-4)


def test_vcae_parameter_counts():
    learner = PROGRAM.learner(PROGRAM.resolve({"seq": "unused"}), layout_of(28, 1, False, 2))
    learner.grow(1)
    assert learner.parameter_counts() == {"encoders": 2 * 74_128, "heads": 2 * 2 * 50_208, "shared": 2 * 8_465}

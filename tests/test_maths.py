"""Known answers for each equation, and each metric on a perfect and a useless input."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from continual_tf import ops
from continual_tf.context import Context, Noise
from continual_tf.evaluation import metrics
from continual_tf.evaluation.classification import calibration_error
from continual_tf.evaluation.pictures import latent_information
from continual_tf.nn import convolutions, winograd
from continual_tf.nn.consolidation import Anchor, fisher
from continual_tf.nn.layers import Block, Stack
from continual_tf.store.results import Results, summarise
from lts_tf import losses as lts
from lts_tf.analysis import bound_terms
from vcae_tf import losses as vcae
from vcae_tf.priors import Prior
from vcae_tf.vae import Vae

RANDOM = np.random.RandomState(0).standard_normal((2000, 4))


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_gan_losses():
    real, fake = tf.constant([3.0, 1.0]), tf.zeros(2)
    close([lts.critic_loss("wasserstein", real, fake), lts.generator_loss("wasserstein", real)], [-2, -2])
    close([lts.critic_loss("logistic", fake, fake), lts.generator_loss("logistic", fake)], [math.log(4), math.log(2)])


@pytest.mark.parametrize(
    ("kind", "steep", "flat"), [("height", 1, 1), ("two_sided", 25, 1), ("one_sided", 25, 0), ("r1", 18, 0)]
)
def test_gradient_penalties(kind, steep, flat):
    close(lts.gradient_penalty(kind, tf.ones([2, 4, 3, 3])), steep)
    zero = tf.Variable(tf.zeros([2, 4, 3, 3]))
    with tf.GradientTape() as tape:
        penalty = lts.gradient_penalty(kind, zero)
    close(penalty, flat)
    assert np.isfinite(tape.gradient(penalty, zero)).all()


def test_priors_and_divergences():
    domains, standard = tf.constant([0, 2]), tfd.Normal(tf.zeros([2, 3]), 1.0)
    for kind, expected in {"index": [0, 6], "axis": [2, 2], "standard": [0, 0]}.items():
        close(lts.gaussian_kl(standard, lts.domain_prior(kind, domains, 3)), expected)
    close(lts.categorical_kl(tf.constant([[0.0, 0, 0, 0], [50, 0, 0, 0]])), [0, math.log(4)])


def test_eq_18():
    x, posterior, prior = tf.ones([1, 2, 2, 1]), tfd.Normal([[1.0, 3.0]], 1.0), tfd.Normal([[1.0, 1.0]], 1.0)
    certain = {count: tf.constant([[50.0] + [0] * (count - 1)]) for count in (4, 10)}
    terms = lts.negative_elbo(x, x / 2, posterior, prior, certain[4], certain[10], (3, 5, 7), error_weight=2)
    close(terms, [[2 + 3 * 2 + 5 * math.log(4) + 7 * math.log(10)], [2], [2]])
    close(lts.negative_elbo(x, x, prior, prior, tf.zeros([1, 4]), None, (3, 5, 7)).loss, [0])


def test_cross_entropies():
    close(lts.cross_entropy("sigmoid", tf.one_hot([1], 4), tf.zeros([1, 4])), [math.log(2)])
    close(lts.cross_entropy("softmax", tf.one_hot([1], 4), tf.zeros([1, 4])), [math.log(4)])


def test_discrete_samples_follow_their_probabilities():
    probabilities, noise = [0.7, 0.0, 0.3, 0.0], Noise((1, 2))
    relaxed = lts.gumbel_softmax(tf.math.log([probabilities]), noise.uniform("u", [20_000, 4]), 0.1)
    for drawn in (np.argmax(relaxed, 1), noise.choice("c", 20_000, probabilities)):
        close(np.bincount(drawn, minlength=4) / 20_000, probabilities, 0.01)


def test_likelihoods_sum_to_one():
    levels = tf.reshape(tf.range(256.0) / 255, [256, 1, 1, 1])
    for mean, log_scale in [(0.4, -2.0), (0.02, -6.0), (1.0, 0.5)]:
        close(np.exp(vcae.logistic_log_likelihood(levels, mean, log_scale)).sum(), 1, 1e-4)
    close(np.exp(vcae.bernoulli_log_likelihood(levels[::255], tf.constant(1.3))).sum(), 1)


def test_importance_sampling_recovers_a_known_marginal():
    # z ~ N(0, 1) and x ~ N(z, 1), so x ~ N(0, 2).
    posterior = tfd.Normal([[0.3]], [[0.9]])
    z = posterior.sample(100_000, seed=(0, 1))
    weights = tfd.Normal(z[..., 0], 1.0).log_prob(1.0) + vcae.log_prior_ratio(Prior(1, 0), posterior, z)
    close(vcae.importance_estimate(weights), [tfd.Normal(0.0, 2**0.5).log_prob(1.0)], 2e-3)


def test_the_path_gradient_is_unbiased_and_has_no_noise_at_the_optimum():
    def zeros(inputs, outputs, **options):
        return Stack(inputs, [Block("dense", outputs, initializer="zeros", **options)])

    # The decoder ignores z, so the true posterior is N(0, I), and the encoder's bias is its μ and log σ.
    encoder, shared = zeros([1, 1, 1], 4), zeros([1], 1, reshape=(1, 1, 1))
    vae, bias = Vae(encoder, zeros([2], 1), Prior(2, 1), shared, False), encoder.blocks[0].bias

    def gradient(images, path):
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(vae.bound(tf.ones([images, 1, 1, 1]), Context(), path_gradient=path)[0])
        return tape.gradient(loss, bias.value).numpy()

    close(gradient(1, path=True), 0)
    assert np.abs(gradient(1, path=False)).max() > 0.1
    bias.assign([1, -0.5, math.log(2), 0])
    close(gradient(100_000, path=True), [1, -0.5, 2**2 - 1, 0], 0.02)


def test_a_flow_prior_is_a_density_that_its_samples_follow():
    keras.utils.set_random_seed(0)
    prior = Prior(2, depth=3)
    for weight in prior.weights:
        weight.assign(keras.random.normal(weight.shape, stddev=0.1))
    axis = np.linspace(-12, 12, 241, dtype=np.float32)
    grid = np.stack(np.meshgrid(axis, axis), -1)
    mass = np.exp(prior.log_prob(grid)) * 0.1**2
    close(mass.sum(), 1, 5e-3)
    close(np.mean(prior.from_normal(Noise((0, 0)).normal("z", [50_000, 2])), 0), np.tensordot(mass, grid), 0.03)


def test_classifier_uncertainty():
    close(vcae.classifier_uncertainty(tf.one_hot([2, 2], 10), 2), 0)
    close(vcae.classifier_uncertainty(tf.fill([2, 10], 0.1), 2), math.log(10))


@pytest.mark.parametrize(("recentre", "slope"), [(False, 1 * (5 - 0) + 3 * (5 - 2)), (True, 4 * (5 - 2))])
def test_anchor_sums_its_quadratics(recentre, slope):
    weight = keras.Variable(np.zeros(1, np.float32))
    anchor = Anchor({"w": weight})
    for importance, moved_to in ((1.0, 2.0), (3.0, 5.0)):
        anchor.add([tf.constant([importance])], recentre=recentre)
        weight.assign([moved_to])
    with tf.GradientTape() as tape:
        penalty = anchor.penalty()
    close(tape.gradient(penalty, weight.value), [slope])


def test_fisher_squares_each_example_s_gradient():
    weight = tf.Variable(1.0)
    close(fisher(lambda x: weight * x, [[tf.constant(3.0)], [tf.constant(-1.0)]], [weight]), [5])


def test_thin_convolutions_equal_the_stock_ones_to_second_order():
    noise = Noise((0, 0))
    x, kernel = noise.normal("x", [2, 8, 6, 3]), noise.normal("k", [4, 4, 3, 5]) / 7

    def derivatives(down, up):
        with tf.GradientTape() as outer:
            outer.watch([x, kernel])
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = up(tf.tanh(down(x)))
            slope = tf.reduce_sum(tf.square(inner.gradient(y, x)))
        return [y, *outer.gradient(slope, [x, kernel])]

    ours = derivatives(
        lambda x: convolutions.conv(x, kernel, 2, "same", True),
        lambda h: convolutions.conv_transpose(h, kernel, 2, (8, 6), "same", True),
    )
    stock = derivatives(
        lambda x: tf.nn.conv2d(x, kernel, 2, "SAME"), lambda h: tf.nn.conv2d_transpose(h, kernel, x.shape, 2)
    )
    for mine, theirs in zip(ours, stock, strict=True):
        close(mine, theirs, 1e-3)


@pytest.mark.parametrize(("kind", "side"), [("conv", 4), ("transpose", 12)])
def test_winograd_s_convolution_equals_the_direct_one_to_second_order(kind, side):
    network = Stack([side, side, 96], [Block(kind, 104, 3)])
    x, [kernel] = tf.random.stateless_normal([3, side, side, 96], (0, 0)), network.blocks[0].kernels
    assert winograd.pays(x, kernel)

    def derivatives(context):
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.tanh(network(x, context=context))
            slope = inner.gradient(y, x)
            size = tf.reduce_sum(slope**2)
        return y, slope, outer.gradient(size, kernel)

    for mine, theirs in zip(derivatives(Context(cpu_kernels=True)), derivatives(Context()), strict=True):
        assert 0 < np.linalg.norm(mine - theirs) < 2e-5 * np.linalg.norm(theirs)


def test_groups_are_normalised_as_separate_batches():
    network = Stack([6, 6, 2], [Block("conv", 4, 3, norm="full"), Block("dense", 5, norm="shift")])
    first, second = tf.unstack(tf.random.stateless_normal([2, 8, 6, 6, 2], (0, 0)))
    apart = [network(x, context=Context(stochastic=True)) for x in (first, 3 + second)]
    together = network(tf.concat([first, 3 + second], 0), context=Context(stochastic=True, groups=2))
    close(together, tf.concat(apart, 0), 1e-4)


def test_random_shift_moves_a_dot_within_its_limit():
    images = np.zeros((200, 9, 9, 1), np.float32)
    images[:, 4, 4] = 1
    _, rows, columns, _ = np.nonzero(ops.random_shift(tf.constant(images), 2, Noise((0, 0))))
    assert len(rows) == 200 and set(rows) == set(columns) == {2, 3, 4, 5, 6}


def test_random_warp_moves_each_pixel_by_about_its_strength_and_more_at_the_edge():
    places = np.indices((31, 31), np.float32).transpose(1, 2, 0)  # Each pixel holds its own coordinates.
    images = tf.constant(np.tile(places, (2000, 1, 1, 1)))
    close(ops.random_warp(images, 1e-6, Noise((0, 0))), images, 1e-4)
    moves = ops.random_warp(images, 0.5, Noise((0, 0))).numpy() - places
    assert np.abs(moves[:, 5:-5, 5:-5].mean(0)).max() < 0.08
    assert moves[:, 15, 15].std() == pytest.approx(0.5, rel=0.05)
    assert moves[:, 5, 5].std() == pytest.approx(0.5 * math.sqrt(1 + 2 * (4 / 3) * (2 / 3) ** 2), rel=0.05)


def test_mutual_information_gap():
    factors = np.random.RandomState(1).uniform(size=(5000, 3))
    assert metrics.mutual_information_gap(factors[:, ::-1], factors) > 0.97
    assert metrics.mutual_information_gap(np.random.RandomState(2).normal(size=(5000, 3)), factors) < 0.01
    assert metrics.mutual_information_gap(np.tile(factors, 2), factors) == 0


def test_bound_terms():
    truth = np.array([0, 0, 1, 1])
    terms = bound_terms(truth, [np.array([1, 1, 1, 1]), np.array([0, 1, 1, 1])], [truth, truth])
    assert terms == {"risk_test": 0.5, "risk_replay": 0, "discrepancy": 0.25, "risk_reference": 0.25}


def test_latent_information():
    mean, stddev = np.stack([RANDOM[:, 0], np.zeros(2000)], 1), np.tile([0.1, 1.0], (2000, 1))
    close(latent_information(mean, stddev), [math.log(10), 0], 0.02)


def test_summary_allows_for_the_metric_s_sign():
    matrix = [[0.8, None, None], [0.9, 0.7, None], [0.6, 0.7, 1.0]]
    summary = summarise("accuracy", matrix)
    close([summary["mean"], summary["forgetting"], summary["backward_transfer"]], [2.3 / 3, 0.15, -0.1])
    assert summarise("neg_elbo", [[10, None], [13, 20]])["forgetting"] == 3
    assert summarise("accuracy", [[0.9, None], [None, 0.5]])["forgetting"] is None


def test_average_incremental_and_forward_transfer():
    matrix = [[0.8, None, None], [0.9, 0.7, None], [0.6, 0.7, 0.8]]
    summary = summarise("accuracy", matrix, ahead=[[0.1, 0.4], [0.1, 0.2]])
    close([summary["average_incremental"], summary["forward_transfer"]], [(0.8 + 0.8 + 0.7) / 3, 0.2])
    assert summarise("accuracy", matrix)["forward_transfer"] is None


def test_calibration_error():
    correct = np.arange(100) % 4 > 0
    close([calibration_error(np.full(100, each), correct) for each in (0.75, 1.0, 0.25)], [0, 0.25, 0.5])


def test_a_curve_shows_a_score_that_was_added_later():
    matrices = {"accuracy": [[0.9, None], [0.4, 0.8]]}
    results = Results("accuracy", ["a", "b"], task_ends=[10, 20], matrices=matrices, curves=[(5, 0, 0.5), (10, 0, 0.9)])
    assert results.curve(0) == [(5, 0.5), (10, 0.9), (20, 0.4)]

"""The public layers, as researchers use them in their own Keras models."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from continual_tf.context import Context, Noise
from vcae_tf.layers import BayesianConv2D, BayesianConv2DTranspose, BayesianDense

X = np.random.RandomState(0).standard_normal((32, 7, 9, 2)).astype(np.float32)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("ours", "stock"), [(BayesianConv2D, "Conv2D"), (BayesianConv2DTranspose, "Conv2DTranspose")])
@pytest.mark.parametrize(("window", "strides"), [(3, 1), (4, 2), ((3, 2), (2, 1))])
def test_mean_weights_act_as_the_stock_layer(ours, stock, padding, window, strides):
    layer, reference = ours(3, window, strides, padding), getattr(keras.layers, stock)(3, window, strides, padding)
    result = layer(X)
    reference.build(X.shape)
    reference.set_weights([mean.numpy() for mean in layer.means])
    np.testing.assert_allclose(result, reference(X), atol=1e-5)
    assert layer.compute_output_shape(X.shape) == result.shape


def test_the_posterior_becomes_the_prior():
    layer = BayesianDense(3, kernel_initializer="ones", initial_log_stddev=-1.0)
    layer.build((None, 2))
    spread = 1 + (math.exp(-2) - 1) / 2
    assert float(layer.kl_divergence()) == pytest.approx(9 * spread + 6 / 2)
    layer.log_stddevs[1].assign([0.0] * 3)
    layer.posterior_to_prior(reset_stddev=False)
    assert float(layer.kl_divergence()) == 0
    layer.posterior_to_prior()
    assert float(layer.kl_divergence()) == pytest.approx(3 * spread)


def test_local_reparameterisation_has_the_same_moments():
    row, draws = np.array([[1.0, -2.0]], np.float32), 50_000
    options = {"kernel_initializer": "ones", "initial_log_stddev": 0.0, "seed": 1}
    by_weights = BayesianDense(draws, **options)(row, training=True)
    by_rows = BayesianDense(1, local_reparameterisation=True, **options)(row.repeat(draws, 0), training=True)
    for samples in (by_weights, by_rows):
        assert (np.mean(samples), np.var(samples)) == pytest.approx((-1, 6), rel=0.05)


@pytest.mark.parametrize("shape", [(60, 50), (500, 784), (256, 512)])
def test_passes_draw_from_the_posterior_and_are_uncorrelated(shape):
    layer = BayesianDense(shape[1], kernel_initializer="ones", initial_log_stddev=math.log(0.5))
    layer.build((None, shape[0]))
    rows = tf.concat([tf.eye(shape[0]), tf.zeros([1, shape[0]])], 0)
    outputs = np.stack([layer.call(rows, context=own) for own in Context(Noise((1, 2)), stochastic=True).passes(10)])
    kernels = (outputs[:, :-1] - outputs[:, -1:]).reshape(10, -1)
    np.testing.assert_allclose(kernels.mean(1), 1, atol=0.04)
    np.testing.assert_allclose(kernels.std(1), 0.5, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(kernels), np.eye(10), atol=0.08)
    # Inputs of one sign, as after a ReLU, would show a number that came back to the same unit.
    units = kernels.reshape(10, *shape).sum(1)
    np.testing.assert_allclose(np.corrcoef(units), np.eye(10), atol=4 / math.sqrt(shape[1]))


def test_shared_numbers_leave_the_gradient_as_noisy_as_fresh_ones():
    layer = BayesianDense(200, "relu", initial_log_stddev=-3.0, kernel_initializer=keras.initializers.HeNormal(0))
    layer.build((None, 200))
    x, wanted = np.random.RandomState(0).rand(2, 50, 200).astype(np.float32)

    def spread(passes_of):
        gradients = []
        for step in range(20):
            with tf.GradientTape() as tape:
                passes = passes_of(Context(Noise((0, step)), stochastic=True))
                loss = sum(tf.nn.l2_loss(layer.call(x, context=own) - wanted) for own in passes)
            gradients.append(tape.gradient(loss, [layer.means[0], layer.log_stddevs[0]]))
        return np.var(gradients, 0).mean((1, 2))

    fresh = spread(lambda context: [context.fork(str(k)) for k in range(10)])
    np.testing.assert_allclose(spread(lambda context: context.passes(10)), fresh, rtol=0.1)


def test_fit_save_and_load(tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input(X.shape[1:]),
            BayesianConv2D(4, 3, 2, "same", activation="relu"),
            BayesianConv2DTranspose(2, 3, 2, "same", output_size=(7, 9)),
            keras.layers.Flatten(),
            BayesianDense(1, kl_weight=1e-4, local_reparameterisation=True),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "mse")
    history = model.fit(X, X[:, 3, 4, 0], epochs=30, verbose=0).history["loss"]
    assert history[-1] < history[0] / 3
    assert not np.array_equal(model(X, training=True), model(X, training=True))
    assert float(model.losses[0]) == pytest.approx(1e-4 * float(model.layers[-1].kl_divergence()))
    model.layers[0].posterior_to_prior()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(X), model(X))
    assert float(loaded.layers[0].kl_divergence()) == float(model.layers[0].kl_divergence())

"""The public layers, as researchers use them in their own Keras models."""

import math

import keras
import numpy as np
import pytest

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

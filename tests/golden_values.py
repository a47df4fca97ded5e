"""Rebuilds the inputs behind `golden/*.json`, which hold values computed by the papers' original graphs.

Every weight and input is a NumPy draw seeded by its own name, so the files store only results.
"""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from continual_tf.context import Noise


def read(name):
    return json.loads((Path(__file__).parent / "golden" / f"{name}.json").read_text())


def normal(key, shape):
    return np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)


def uniform(key, shape):
    return np.random.RandomState(zlib.crc32(key.encode())).random_sample(shape)


def weights(net, listed):
    """The values of a network's variables, listed as (kind, shape)."""
    values = []
    for position, (kind, shape) in enumerate(listed):
        n = normal(f"{net}/{position}", shape)
        if kind.endswith("log_sigma"):
            value = -4 + 0.3 * n
        elif len(shape) == 1:
            value = (kind == "bn_scale") + 0.1 * n
        else:
            value = n / np.sqrt(np.prod(shape) / shape[-2 if kind == "conv_transpose" else -1])
        values.append(value.astype(np.float32))
    return values


class GoldenNoise(Noise):
    """Gives the reference's draws; `seed` maps the path of each of ours to its key."""

    def normal(self, name, shape, shared=False):
        return tf.constant(normal(self.seed["/".join((*self.path, name))], tuple(shape)), tf.float32)

    def normals(self, name, shape, count):
        return [replace(self, path=(f"draw{k}", *self.path[1:])).normal(name, shape) for k in range(count)]

    def uniform(self, name, shape, shared=False):
        return tf.constant(uniform(self.seed["/".join((*self.path, name))], tuple(shape)), tf.float32)


def check_outputs(expected, actual):
    assert actual.keys() == expected.keys()
    for name, stored in expected.items():
        array = np.asarray(actual[name])
        assert list(array.shape) == stored["shape"], name
        # A gradient jumps where a leaky ReLU changes slope.
        tolerance = (5e-2 if name.endswith("gradient") else 5e-4) * stored["rms"]
        picked = array.ravel()[104729 * np.arange(32) % array.size]
        np.testing.assert_allclose(picked, stored["values"], atol=tolerance, rtol=0, err_msg=name)
        assert np.sqrt(np.mean(np.square(array))) == pytest.approx(stored["rms"], abs=tolerance), name


def check_losses(expected, actual, tolerance=1e-4):
    for name, value in expected.items():
        assert float(actual[name]) == pytest.approx(value, rel=tolerance, abs=tolerance), name


def check_norms(expected, tape, loss, variables):
    """Both are by network, and one backward pass serves them all."""
    sources = {name: [v.value for v in variables[name]] for name in expected}
    gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
    norms = {name: float(tf.linalg.global_norm(each)) for name, each in gradients.items()}
    assert norms == pytest.approx(expected, rel=1e-3)

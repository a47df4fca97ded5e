"""The measures of a teacher's samples."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_LTS, picture, write_folder
from safetensors.numpy import save_file
from scipy import linalg

import lts_tf
from continual_tf.errors import UserError
from continual_tf.evaluation import metrics
from continual_tf.evaluation.inception import Inception

close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
RANDOM = np.random.RandomState(0).normal(size=(1000, 4))


def two_sets():
    """Smooth pictures, and others of which every second is grainy."""
    real, fake = (np.stack([picture(first + i, (32, 32)) for i in range(24)]) for first in (0, 100))
    fake[::2] = (0.9 * fake[::2] + np.random.RandomState(0).uniform(0, 25, fake[::2].shape)).astype(np.uint8)
    return real, fake


def test_inception_score():
    close(metrics.inception_score(np.eye(5)[np.arange(100) % 5]), 5)
    close(metrics.inception_score(np.full((100, 5), 0.2)), 1)


def test_frechet_distance():
    close(metrics.frechet_distance(RANDOM, RANDOM), 0)
    close(metrics.frechet_distance(RANDOM, RANDOM + 2), 16)
    other = RANDOM[:500] @ RANDOM[500:504]
    a, b = np.cov(RANDOM.T), np.cov(other.T)
    expected = np.square(RANDOM.mean(0) - other.mean(0)).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    close(metrics.frechet_distance(RANDOM, other), expected)


def test_precision_and_recall():
    real = RANDOM[:300]
    assert metrics.precision_recall(real, real) == (1, 1)
    assert metrics.precision_recall(real, real + 100) == (0, 0)
    precision, recall = metrics.precision_recall(real, real[0] + 1e-3 * RANDOM[300:600])
    assert precision == 1 and recall < 0.01


def test_kernel_distance_has_no_bias_on_small_samples():
    pairs = np.random.RandomState(1).normal(size=(400, 2, 10, 4))
    assert abs(np.mean([metrics.kernel_distance(*pair) for pair in pairs])) < 0.1
    assert np.mean([metrics.frechet_distance(*pair) for pair in pairs]) > 1
    assert metrics.kernel_distance(RANDOM[:500], RANDOM[500:] + 1) > 5


@pytest.mark.download
def test_inception_s_measures_equal_those_of_other_libraries():
    """The golden values are from timm's network, torchmetrics's FID, KID and score, and prdc's precision and recall."""
    golden = json.loads((Path(__file__).parent / "golden" / "Inception.json").read_text())
    (real, _), (fake, probabilities) = map(Inception.load(), two_sets())
    np.testing.assert_allclose(real[0, ::64], golden.pop("features"), atol=1e-3)
    ours = {
        "fid": metrics.frechet_distance(real, fake),
        "kid": metrics.kernel_distance(real, fake),
        "score": metrics.inception_score(probabilities, splits=1),
        **dict(zip(("precision", "recall"), metrics.precision_recall(real, fake), strict=True)),
    }
    assert ours == pytest.approx(golden, rel=1e-3)


def test_weights_of_another_kind_are_refused_before_training(tmp_path):
    save_file({"fc.weight": np.zeros((2, 2), np.float32)}, tmp_path / "other.safetensors")
    (tmp_path / "keras.h5").write_bytes(b"\x89HDF\r\n")
    for name in ("other.safetensors", "keras.h5", "missing"):
        with pytest.raises(UserError, match="takes a file like"):
            lts_tf.train(
                **TINY_LTS, seq="digits", extra_metrics="fid", inception_weights=tmp_path / name, workdir=tmp_path / "r"
            )
    assert not (tmp_path / "r").exists()


class Pixels:
    """Stands for the network, and counts the images that it is shown."""

    digest, shown = "pixels", 0

    def __call__(self, images):
        self.shown += len(images)
        return images[:, ::9, ::9].reshape(len(images), -1) / 255, np.full((len(images), 2), 0.5)


def test_real_images_are_scored_once_and_their_features_go_with_them(tmp_path, monkeypatch, no_export):
    network, cache = Pixels(), tmp_path / "cache"
    monkeypatch.setattr(Inception, "load", lambda path: network)
    data = write_folder(tmp_path / "data", [""], each=80)
    settings = TINY_LTS | {"seq": [data], "cache_dir": cache, "extra_metrics": "fid", "scored_images": 6}
    del settings["features"], settings["classifier"]  # These images have no labels.
    first = lts_tf.train(**settings, workdir=tmp_path / "first").results["summary"]
    assert network.shown == 6 + 6 and first["fid"]["mean"] > 0 and "inception_score" not in first
    again = lts_tf.load(tmp_path / "first", extra_metrics="inception").evaluate()["summary"]
    assert network.shown == 4 * 6 and again["inception_score"]["mean"] == pytest.approx(1)
    assert all(again[name] == first[name] for name in ("fid", "kid", "precision", "recall", "sample_inception_score"))
    assert [path.stat().st_mode & 0o77 for path in cache.glob("*/*.features.npy")] == [0]
    (data / "0.png").unlink()
    lts_tf.train(**settings | {"extra_metrics": ""}, workdir=tmp_path / "second")
    assert not list(cache.glob("*/*.features.npy"))

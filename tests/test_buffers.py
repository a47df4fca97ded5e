"""The baselines that keep real images."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, take_steps, weights_of

import lts_tf
from continual_tf.context import Noise
from continual_tf.data.sequence import load_tasks
from lts_tf.lesson import Lesson
from lts_tf.replays.buffer import Buffer

SETTINGS = {"seq": "digits,glyphs", "networks": "perceptron", "student_rate": 1e-3, "student_steps": 300}


def test_the_reservoir_keeps_early_and_late_images_alike():
    shapes = {"family": SimpleNamespace(low=0.0), "layout": SimpleNamespace(shape=(1, 1, 1))}
    buffer = Buffer(SimpleNamespace(config=SimpleNamespace(buffer_size=1000), task=0, **shapes))
    for step in range(40):
        numbers = 250 * step + tf.range(250)
        lesson = Lesson(
            tf.cast(numbers % 256, tf.float32)[:, None, None, None] / 255, numbers, tf.one_hot(numbers % 3, 3)
        )
        buffer.offer(lesson, Noise((0, step)))
    kept = buffer.read(tf.range(1000), lesson)
    numbers = kept.tasks.numpy()
    assert len(set(numbers)) == 1000 and np.abs(np.bincount(numbers // 2000) - 200).max() < 40
    assert np.array_equal(kept.labels, numbers % 3) and np.array_equal(buffer.images.numpy().ravel(), numbers % 256)


@pytest.mark.parametrize("method", ["er", "derpp"])
def test_a_buffer_keeps_the_first_task_and_the_run_says_that_it_stores_images(method, tmp_path, capsys, charts):
    settings = SETTINGS | {"method": method}
    lts_tf.train(**settings | {"seq": "digits"}, workdir=tmp_path)
    assert "keeps up to 500 real training images" in capsys.readouterr().err
    results = lts_tf.train(**settings, workdir=tmp_path).results
    assert_same_weights(weights_of(tmp_path), take_steps(lts_tf.PROGRAM, settings, [0, 1])[0].values())
    forgetful, _ = take_steps(lts_tf.PROGRAM, settings | {"buffer_size": 1}, [0, 1])
    assert results["matrices"]["accuracy"][1][0] > 0.85 > 0.1 + forgetful.accuracy(load_tasks(forgetful.config).test[0])
    assert results["ahead"]["glyphs"][0] == 0.1 and results["stored_bytes"] > 500 * 784
    assert (tmp_path / "figures/report_mean.pdf").read_bytes().startswith(b"%PDF")

"""What `fast` and `best` add to the paper: shaped kernels, Muon, distillation, and level replay."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import COLOURED, TINY_LTS, assert_same_weights, eagerly, interrupted_at, take_steps, weights_of

import lts_tf
from continual_tf.commands.planning import as_specs
from continual_tf.context import Context, Noise
from continual_tf.nn import spectrum
from continual_tf.nn.layers import Block, Stack
from continual_tf.optimizers import Adam, Muon, orthogonalised
from lts_tf.lesson import Lesson

RANDOM = np.random.RandomState(0)
SPLIT = TINY_LTS | {"seq": "digits", "classes_per_task": 5, "max_steps": 2}


def test_a_reading_kernel_minds_an_edge_more_than_brightness_and_a_drawing_one_less():
    flat, checkered = np.ones((4, 4, 3, 1), np.float32), np.ones((4, 4, 3, 1), np.float32)
    checkered[np.indices((4, 4)).sum(0) % 2 == 1] = -1

    def preference(power):
        return np.linalg.norm(spectrum.shaped(checkered, power)) / np.linalg.norm(spectrum.shaped(flat, power))

    assert preference(spectrum.WHITEN) > preference(spectrum.JUDGE) > 3
    assert preference(0) == pytest.approx(1, abs=1e-4) and preference(spectrum.COLOUR) < 0.3


def test_a_shaped_network_is_saved_whole(tmp_path):
    network = Stack((8, 8, 3), [Block("conv", 4, 3, spectral_power=spectrum.WHITEN)])
    network.save(tmp_path / "network.keras")
    x = RANDOM.normal(size=(2, 8, 8, 3)).astype(np.float32)
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "network.keras")(x), network(x), atol=1e-6)


@pytest.mark.parametrize("shape", [(72, 8), (8, 72)])
def test_orthogonalising_evens_out_singular_values_and_keeps_directions(shape):
    left, _, right = np.linalg.svd(RANDOM.normal(size=shape), full_matrices=False)
    result = orthogonalised(tf.constant(left * np.geomspace(30, 1, 8) @ right, tf.float32)).numpy()
    diagonal = left.T @ result @ right.T
    np.testing.assert_allclose(diagonal, np.diag(np.diag(diagonal)), atol=1e-2)
    assert np.all((np.diag(diagonal) > 0.6) & (np.diag(diagonal) < 1.3))
    assert not orthogonalised(tf.zeros(shape)).numpy().any()


def test_muon_moves_inner_kernels_as_matrices_and_other_weights_as_adam_does():
    inner, first = tf.Variable(tf.zeros([3, 3, 8, 8])), tf.Variable(tf.zeros([3, 3, 3, 8]))
    gradients = [tf.constant(RANDOM.normal(size=each.shape), tf.float32) for each in (inner, first)]
    Muon([inner, first]).apply(gradients, 0.1)
    np.testing.assert_allclose(first, -0.1 * np.sign(gradients[1]), atol=1e-3)
    assert np.corrcoef(inner.numpy().ravel(), gradients[0].numpy().ravel())[0, 1] < -0.9


def class_gradient(settings):
    """A lesson of the second task, and its class loss's gradient at the previous student's own logits."""
    with eagerly():
        learner, _ = take_steps(lts_tf.PROGRAM, settings, tasks=[0, 1])
    labels = tf.constant(learner.layout.tasks[1].outputs[:4] * 8)
    real = Lesson(tf.zeros([32, *learner.layout.shape]), tf.fill([32], 1), tf.one_hot(labels, learner.student.classes))
    context = Context(Noise((0, 0)))
    lesson = learner.replay.lesson(real, context, for_student=True)
    logits = learner.previous.class_logits(lesson.x, context)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = learner.replay.class_loss(lesson, logits, context)
    return lesson, tape.gradient(loss, logits).numpy()


def test_level_replay_sets_old_classes_against_new_ones_on_drawings_alone():
    lesson, gradient = class_gradient(SPLIT | {"grey_margin": 50})
    assert set(lesson.tasks[1::2].numpy()) == {0, 1}
    assert np.abs(gradient[::2, :5]).max() < 1e-7 < np.abs(gradient[1::2, :5]).min()
    lesson, gradient = class_gradient(SPLIT | {"replay": "fresh"})
    assert set(lesson.tasks[1::2].numpy()) == {0} and gradient[::2, :5].min() > 1e-7


def test_a_margin_lets_real_grey_images_push_the_old_classes_down_a_little_and_colour_ones_not():
    # The gradient of a mean cross-entropy at wrong classes is their probability over the batch's size.
    plain, gentle = (64 * class_gradient(SPLIT | {"grey_margin": margin})[1][0, :5].sum() for margin in (0, 4))
    assert gentle / (1 - gentle) == pytest.approx(np.exp(-4) * plain / (1 - plain), rel=1e-2)
    assert np.abs(class_gradient(SPLIT | {"seq": as_specs([COLOURED])})[1][::2, :5]).max() < 1e-7


def test_no_drawing_is_bent_under_a_wide_margin():
    straight, asked = (class_gradient(SPLIT | {"grey_margin": 50, "grey_warp": warp})[0].x for warp in (0, 2))
    np.testing.assert_array_equal(straight, asked)


@pytest.mark.parametrize(
    ("images", "few", "is_moved"),
    [(COLOURED[0], 5000, True), (COLOURED[0], 10, False), (COLOURED[0][..., 0], 5000, False)],
)
def test_the_critic_sees_real_and_drawn_images_moved_in_a_small_colour_task_alone(images, few, is_moved, monkeypatch):
    monkeypatch.setattr("lts_tf.teachers.gan.FEW_IMAGES", few)
    with eagerly():
        learner, _ = take_steps(lts_tf.PROGRAM, TINY_LTS | {"seq": as_specs([images]), "max_steps": 1})
    teacher, seen = learner.teacher, []
    x = tf.constant(RANDOM.uniform(-1, 1, (16, *teacher.shape)), tf.float32)
    draw = teacher._fake
    monkeypatch.setattr(teacher, "_fake", lambda *arguments: (x + 0 * draw(*arguments)[0], 0.0))
    monkeypatch.setattr(teacher, "_learn_critic", lambda real, fake, *_: seen.extend([real, fake]) or {})
    teacher.step(x, tf.zeros([16], tf.int32), Context(Noise((0, 0)), stochastic=True))
    assert [not np.array_equal(each, x) for each in seen] == [is_moved, is_moved]


def test_softened_replay_leaves_a_student_that_agrees_with_the_previous_one_alone():
    lesson, gradient = class_gradient(TINY_LTS | {"seq": "digits,glyphs", "replay_temperature": 4})
    assert set(lesson.tasks[1::2].numpy()) == {0}
    assert np.abs(gradient[1::2]).max() < 1e-6 < np.abs(gradient[::2]).max()


def test_a_run_stopped_between_the_teacher_and_the_student_equals_an_unbroken_one(tmp_path, no_export):
    lts_tf.train(**SPLIT, workdir=tmp_path / "whole")
    with interrupted_at(7):
        lts_tf.train(**SPLIT, workdir=tmp_path / "broken")
    lts_tf.train(**SPLIT, workdir=tmp_path / "broken")
    assert_same_weights(weights_of(tmp_path / "whole"), weights_of(tmp_path / "broken"))


def test_clipping_makes_a_spike_count_as_an_ordinary_gradient():
    def after(gradients, clip):
        weight = tf.Variable(tf.zeros([2]))
        adam = Adam([weight], clip=clip)
        for gradient in gradients:
            adam.apply([tf.constant(gradient)], 0.1)
        return weight.numpy()

    ordinary, spiked = [[3.0, 4.0], [-4.0, 3.0]], [[3.0, 4.0], [-4e6, 3e6]]
    np.testing.assert_allclose(after(spiked, 5), after(ordinary, None), rtol=1e-5)
    assert not np.allclose(after(spiked, None), after(ordinary, None), rtol=0.1)

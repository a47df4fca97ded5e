"""SavedModels, in consumers that know nothing of this project."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY_LTS, TINY_VCAE

import lts_tf
import vcae_tf
from continual_tf import UserError

SEED = np.array([3, 4], np.int32)


@pytest.fixture(scope="module")
def lts(tmp_path_factory):
    return lts_tf.train(**TINY_LTS | {"max_steps": 20}, seq="digits,glyphs", workdir=tmp_path_factory.mktemp("lts"))


@pytest.fixture(scope="module")
def vcae(tmp_path_factory):
    return vcae_tf.train(
        **TINY_VCAE, recipe="fast", seq="digits", classes_per_task=4, workdir=tmp_path_factory.mktemp("vcae")
    )


@pytest.mark.parametrize(
    ("program", "names"),
    [
        ("lts", "classify decode encode generate reconstruct"),
        ("vcae", "classify decode encode generate log_likelihood reconstruct"),
    ],
)
def test_signatures_agree_with_the_learner_whatever_the_batch(request, program, names):
    run = request.getfixturevalue(program)
    model = tf.saved_model.load(run.folder.saved_model)
    assert sorted(model.signatures) == sorted([*names.split(), "predict", "serving_default"])
    inputs = {"images": run.read_images("digits")[:5], "task": np.array([1, 0, 1, 1, 0], np.int32), "seed": SEED}
    inputs |= run.call("encode", **{key: inputs[key] for key in run.learner.signatures()["encode"].inputs})
    inputs["z"] = inputs["mean"]

    def call(name, rows):
        wanted = model.signatures[name].structured_input_signature[1]
        return model.signatures[name](**{key: inputs[key] if key == "seed" else inputs[key][rows] for key in wanted})

    for name in names.split():
        whole, row = call(name, slice(None)), 0 if name == "generate" else 3
        for key, expected in run.learner.signatures()[name](inputs).items():
            tolerance = 1 if expected.dtype == np.uint8 else 1e-3
            np.testing.assert_allclose(whole[key].numpy().astype(float), expected, atol=tolerance)
            np.testing.assert_allclose(
                call(name, slice(row, row + 1))[key][0].numpy().astype(float), expected[row], atol=tolerance
            )
    decoded, reconstructed = (call(name, slice(None))["images"].numpy() for name in ("decode", "reconstruct"))
    np.testing.assert_allclose(decoded.astype(int), reconstructed, atol=1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="task must be from 0"):
        model.signatures["generate"](task=np.array([3], np.int32), seed=SEED)
    with pytest.raises(UserError, match="task must be from 0"):
        run.call("generate", task=[3], seed=SEED)


@pytest.mark.parametrize("shape", [(480, 640, 1), (14, 56, 1), (28, 28, 3)])
@pytest.mark.parametrize("name", ["classify", "encode", "reconstruct"])
def test_images_of_another_shape_are_refused(lts, name, shape):
    model = tf.saved_model.load(lts.folder.saved_model)
    with pytest.raises(tf.errors.InvalidArgumentError, match="images_must_be_n_x_28_x_28_x_1"):
        model.signatures[name](images=tf.zeros([2, *shape], tf.uint8))


def test_a_process_with_tensorflow_alone(lts, tmp_path):
    code = (
        "import sys, tensorflow as tf; model = tf.saved_model.load(sys.argv[1]);"
        "made = model.signatures['generate'](task=tf.constant([0, 1]), seed=tf.constant([3, 4]));"
        "print(model.signatures['serving_default'](**made)['probabilities'].shape,"
        "[name for name in ('lts_tf', 'continual_tf', 'tensorflow_probability') if name in sys.modules])"
    )
    output = subprocess.check_output([sys.executable, "-c", code, lts.folder.saved_model], cwd=tmp_path, text=True)
    assert output.strip() == "(2, 10) []"


def test_saved_model_cli(lts, tmp_path):
    images = lts.read_images("glyphs")[:3]
    np.save(tmp_path / "images.npy", images)
    arguments = (
        f"run --tag_set=serve --signature_def=classify --inputs=images={tmp_path}/images.npy --outdir={tmp_path}"
    )
    command = [Path(sys.executable).with_name("saved_model_cli"), *arguments.split(), f"--dir={lts.folder.saved_model}"]
    subprocess.run(command, check=True, capture_output=True)
    expected = lts.call("classify", images=images)["probabilities"]
    np.testing.assert_allclose(np.load(tmp_path / "probabilities.npy"), expected, atol=1e-5)


def test_tflite_gives_the_student_s_answers(lts):
    names, images = ["classify", "encode", "reconstruct"], lts.read_images("glyphs")[:3]
    converted = tf.lite.TFLiteConverter.from_saved_model(str(lts.folder.saved_model), signature_keys=names).convert()
    interpreter = tf.lite.Interpreter(model_content=converted)
    for name in names:
        answers = interpreter.get_signature_runner(name)(images=images)
        for key, expected in lts.call(name, images=images).items():
            np.testing.assert_allclose(answers[key].astype(float), expected, atol=1 if key == "images" else 1e-4)


def test_the_python_api_names_bad_inputs(lts):
    with pytest.raises(UserError, match="needs images as uint8"):
        lts.call("classify", images=np.zeros((2, 28, 28, 1)))
    assert len(lts.call("classify", images=lts.read_images("digits"))["probabilities"]) == 1797

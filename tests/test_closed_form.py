"""Frozen features under a closed-form head, and answers about the user's files."""

import csv
import io
import json
import shutil
import zlib

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, TINY_ANALYTIC, TINY_LTS, picture, take_steps, write_folder
from PIL import Image, ImageOps
from safetensors.numpy import save_file

import lts_tf
from continual_tf import UserError
from continual_tf.data import embedded
from continual_tf.data.sequence import load_tasks
from continual_tf.nn.dinov2 import Dinov2
from continual_tf.nn.discriminant import Sums
from lts_tf.cli import main as run_lts

GOLDEN = json.loads((ROOT / "tests/golden/DINOv2.json").read_text())


def summed(features, labels, parts=1):
    sums = Sums(features.shape[1])
    sums.widen(labels.max() + 1)
    for rows in np.array_split(np.arange(len(labels)), parts):
        sums.add(tf.constant(features[rows], tf.float32), tf.constant(labels[rows], tf.int32))
    return sums


def predicted(sums, features):
    kernel, bias, *_ = sums.solve(0.02)
    return (features @ kernel + bias).argmax(1)


def test_sums_in_turn_are_the_scatter_within_classes():
    random = np.random.RandomState(0)
    features, labels = 100 + random.standard_normal((90, 5)), random.randint(-1, 3, 90)
    within = np.concatenate([features[labels == label] - features[labels == label].mean(0) for label in range(3)])
    for parts in (1, 7):
        for row, band in enumerate(summed(features, labels, parts).scatter):
            np.testing.assert_allclose(band[0], (within.T @ within)[row, row:], atol=2e-3)


def test_classes_of_5_and_of_500_images_mix_fairly():
    random = np.random.RandomState(0)
    centres = 0.35 * random.standard_normal((10, 300))
    labels, truth = np.repeat(np.arange(10), [5, 500] * 5), np.arange(2000) % 10
    sums = summed(centres[labels] + random.standard_normal((len(labels), 300)), labels)
    chosen = predicted(sums, centres[truth] + random.standard_normal((2000, 300)))
    assert 0.42 < np.mean(chosen % 2 == 0) < 0.58 and np.mean(chosen == truth) > 0.9


def test_a_class_between_two_others_is_found():
    labels = np.arange(300) % 3
    features = np.random.RandomState(0).standard_normal((300, 2)) + 20 * labels[:, None]
    assert (predicted(summed(features, labels), features) == labels).all()


def test_the_order_of_tasks_changes_nothing():
    def probabilities(order):
        settings = TINY_ANALYTIC | {"seq": "digits", "classes_per_task": 4, "class_order": order}
        learner, _ = take_steps(lts_tf.PROGRAM, settings, tasks=[0, 1, 2])
        found = learner.signatures()["classify"]({"images": load_tasks(learner.config).test[0].images()})
        return found["probabilities"][:, np.argsort(learner.class_names())]

    np.testing.assert_allclose(probabilities("0,1,2,3,4,5,6,7,8,9"), probabilities("0,1,2,3,9,7,5,8,6,4"), atol=2e-3)


def test_random_features_keep_permuted_tasks_apart():
    settings = {
        "method": "analytic",
        "features": "random",
        "random_features": 400,
        "transform": "permute",
        "repeats": 3,
    }
    learner, _ = take_steps(lts_tf.PROGRAM, settings | {"seq": "digits"}, tasks=[0, 1, 2])
    scores = learner.evaluate(load_tasks(learner.config).test, thorough=False)
    assert min(each["accuracy"] for each in scores.values()) > 0.95


def seeded(name, shape):
    return 0.2 * np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)


@pytest.fixture
def tiny_dinov2(tmp_path):
    folder = tmp_path / "tiny"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(GOLDEN["tiny"]["config"]))
    save_file(
        {name: seeded(name, shape) for name, shape in GOLDEN["tiny"]["shapes"].items()}, folder / "model.safetensors"
    )
    return folder


@pytest.mark.parametrize(
    "name", ["tiny", *(pytest.param(name, marks=pytest.mark.download) for name in ("dinov2-small", "dinov2-base"))]
)
def test_dinov2_gives_the_reference_s_tokens(name, tiny_dinov2):
    """The reference is `Dinov2Model` of Hugging Face's transformers."""
    side = GOLDEN[name]["side"]
    images = tf.constant(np.asarray(picture(0, (side, side)))[None] / np.float32(255))
    tokens = Dinov2(str(tiny_dinov2) if name == "tiny" else name, side).tokens(images)[-1].numpy()
    np.testing.assert_allclose(tokens.ravel()[104729 * np.arange(32) % tokens.size], GOLDEN[name]["values"], atol=2e-3)


def test_a_run_on_pretrained_features_opens_only_with_its_own_weights(tmp_path, tiny_dinov2):
    run = lts_tf.train(
        recipe="photos", seq="digits", features=tiny_dinov2, feature_size=28, max_steps=3, workdir=tmp_path / "run"
    )
    assert run.layout.size == 224 and run.results["summary"]["accuracy"]["mean"] > 0.5
    shapes = GOLDEN["tiny"]["shapes"]
    save_file({name: 2 * seeded(name, shape) for name, shape in shapes.items()}, tiny_dinov2 / "model.safetensors")
    with pytest.raises(UserError, match=r"differ in .*pretrained_weights"):
        lts_tf.load(tmp_path / "run").predict("glyphs")


def letters(folder, labels, count, seed):
    """Coloured JPEG files, wider than they are high."""
    images, classes, _ = embedded.glyphs(10 * count, seed)
    for index, (image, label) in enumerate(zip(images, classes, strict=True)):
        if label in labels:
            (folder / "AEFHKLNTXY"[label]).mkdir(parents=True, exist_ok=True)
            coloured = ImageOps.colorize(Image.fromarray(image[..., 0]), "navy", "orange").resize((140, 140))
            ImageOps.pad(coloured, (190, 140)).save(folder / "AEFHKLNTXY"[label] / f"{index}.jpg")
    return folder


@pytest.fixture(scope="module")
def months(tmp_path_factory):
    """LTS's `fast` on two folders, each deleted after its turn."""
    root, seq = tmp_path_factory.mktemp("months"), []
    settings = {name: value for name, value in TINY_LTS.items() if name not in ("features", "classifier")}
    for name, labels in (("may", [0, 1, 3]), ("june", [5, 7, 8])):
        seq.append(letters(root / name, labels, 25, seed=0))
        run = lts_tf.train(**settings, patches="16,32", image_size=32, seq=seq, workdir=root / "run")
        shutil.rmtree(seq[-1])
    return run, letters(root / "new", [0, 1, 3, 5, 7, 8], 10, seed=1)


def test_own_photos_are_not_forgotten_and_unknown_ones_get_less_confidence(months, tmp_path):
    run, new = months
    assert run.config.features == "patches" and run.call("generate", task=[0, 1], seed=[0, 0])["images"].shape[0] == 2
    scores = run.evaluate(letters(shutil.copytree(new, tmp_path / "mixed"), [4, 6, 9], 10, seed=2))
    assert (scores["images"], scores["unknown_classes"]) == (60, ["K", "N", "Y"])
    assert scores["accuracy"] > 0.9 and scores["unknown_median_confidence"] < scores["median_confidence"]
    assert run.evaluate(write_folder(tmp_path / "far", ["clouds"], each=20))["unknown_median_confidence"] < 0.3
    assert "the weakest first" in run.folder.report.read_text()


def test_predict_keeps_a_row_for_each_file_and_the_export_agrees(months, tmp_path, capsys):
    run, folder = months[0], shutil.copytree(months[1], tmp_path / "photos")
    upright, exif = Image.open(next(folder.glob("L/*"))), Image.Exif()
    for exif[0x0112], turn in (
        (6, Image.Transpose.ROTATE_90),
        (3, Image.Transpose.ROTATE_180),
        (7, Image.Transpose.TRANSVERSE),
    ):
        upright.transpose(turn).save(folder / f"L/turned{exif[0x0112]}.jpg", exif=exif)
    upright.resize((1900, 1400)).save(folder / "L/large.jpg")
    upright.convert("RGBA").save(folder / "L/=sum.png")
    (folder / "L/broken.jpg").write_text("not an image")
    run_lts(["predict", f"--workdir={run.folder.path}", f"--images={folder}"])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [row["file"] for row in rows] == sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*"))
    assert {"file": "L/broken.jpg", "class": "", "confidence": ""} in rows

    rows = [row for row in rows if row["class"]]
    served = tf.saved_model.load(run.folder.saved_model).signatures["predict"]
    answers = served(encoded=tf.constant([(folder / row["file"]).read_bytes() for row in rows]))
    assert [name.decode() for name in answers["name"].numpy()] == [row["class"] for row in rows]
    np.testing.assert_allclose(answers["confidence"], [float(row["confidence"]) for row in rows], atol=0.02)
    assert {row["class"] for row in rows if "turned" in row["file"]} == {"L"}
    assert run.predict(folder / "L/large.jpg")[0][:2] == (str(folder / "L/large.jpg"), "L")


def test_tflite_converts_a_student_with_frozen_features(months):
    run, images = months[0], months[0].read_images(months[1])[:11]
    lite = tf.lite.TFLiteConverter.from_saved_model(str(run.folder.saved_model), signature_keys=["classify"]).convert()
    answers = tf.lite.Interpreter(model_content=lite).get_signature_runner("classify")(images=images)
    np.testing.assert_allclose(
        answers["probabilities"], run.call("classify", images=images)["probabilities"], atol=1e-3
    )

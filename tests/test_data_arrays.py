"""`.npz` files, built-in sets, and batches."""

import socket

import numpy as np
import pytest
import tensorflow as tf
from helpers import picture, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_data_files import contents, load, seeded

from continual_tf import UserError
from continual_tf.data import celeba, embedded, tfds
from continual_tf.data.batches import Batches
from continual_tf.data.split import Split
from continual_tf.threads import in_threads

IMAGES = np.stack([picture(seed) for seed in range(20)])
LABELS = np.arange(20) % 2


def saved(path, **arrays):
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize(
    ("images", "labels", "classes"),
    [
        (IMAGES / 255, LABELS, ["0", "1"]),
        ((IMAGES / 127.5 - 1).astype(np.float32), LABELS[:, None], ["0", "1"]),
        (IMAGES.astype(float), np.eye(2)[LABELS], ["0", "1"]),
        (IMAGES.transpose(0, 3, 1, 2), LABELS * 8 + 2, ["2", "10"]),
        (IMAGES.astype(np.int64), np.array(["cat", "dog"])[LABELS], ["cat", "dog"]),
        (IMAGES.astype(np.uint16) * 257, LABELS + 1.0, ["1", "2"]),
    ],
)
def test_npz_forms_read_as_the_plain_one(tmp_path, images, labels, classes):
    plain = contents(saved(tmp_path / "plain.npz", x_train=IMAGES, y_train=LABELS))
    assert contents(saved(tmp_path / "other.npz", images=images, labels=labels)) == (classes, *plain[1:])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": (IMAGES - 120.0) / 50}, "pixels run from"),
        ({"x": IMAGES * np.nan}, "NaN"),
        ({"x": IMAGES.reshape(20, -1)}, "has shape"),
        ({"x": IMAGES, "y": LABELS[:5]}, "one label each"),
        ({"x": IMAGES, "y": LABELS - 1}, "negative labels"),
        ({"x": IMAGES, "y": LABELS / 3}, "whole numbers"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled"),
        ({"x_train": IMAGES, "x_test": IMAGES / 255}, "different pixel ranges"),
        ({"pictures": IMAGES}, "has the arrays pictures"),
    ],
)
def test_ambiguous_npz_is_refused_with_the_cause(tmp_path, arrays, cause):
    with pytest.raises(UserError, match=cause):
        load(saved(tmp_path / "set.npz", **arrays))


def test_embedded_sets_share_a_head_and_cut_by_class():
    tasks = load("digits", "glyphs", classes_per_task=4)
    assert tasks.layout.shape == (28, 28, 1)
    assert [task.outputs for task in tasks.layout.tasks] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] * 2
    assert sum(map(len, tasks.train[:3] + tasks.test[:3])) == 1797
    assert set(tasks.test[5].labels) == {8, 9} and set(tasks.test[5].tasks) == {5}


def test_validation_comes_out_of_the_training_images():
    usual, tuning = load("glyphs"), load("glyphs", eval_split="validation")
    assert sorted([*tuning.train[0].rows, *tuning.test[0].rows]) == sorted(usual.train[0].rows)
    assert len(tuning.test[0]) == 500


def test_glyphs_follow_their_factors():
    images, _, factors = embedded.glyphs(500, seed=0)
    ink = images[..., 0].astype(float)
    centre = (ink.sum(1) * np.arange(28)).sum(1) / ink.sum((1, 2))
    assert np.corrcoef(centre, factors[:, 3])[0, 1] > 0.7
    assert np.corrcoef(ink.sum((1, 2)), factors[:, 2])[0, 1] > 0.6


def test_prepared_tfds_data_needs_no_network(tmp_path, monkeypatch):
    library = tfds.library()
    images = np.stack([picture(seed % 10, (32, 32)) for seed in range(20)])
    features = library.features.FeaturesDict(
        {"image": library.features.Image(shape=(32, 32, 3)), "label": library.features.ClassLabel(num_classes=10)}
    )
    rows = tf.data.Dataset.from_tensor_slices({"image": images, "label": np.arange(20) % 10})
    library.dataset_builders.store_as_tfds_dataset(
        "svhn_cropped", "3.1.0", features, {"train": rows, "test": rows}, data_dir=tmp_path
    )
    monkeypatch.setattr(socket.socket, "connect", None)
    test = load("svhn", data_dir=tmp_path).test[0]
    np.testing.assert_array_equal(test.images(), images[test.labels])
    shifted = load("svhn", data_dir=tmp_path, shift_svhn=True).test[0]
    np.testing.assert_array_equal(shifted.labels, (test.labels - 1) % 10)
    paled = load("svhn", data_dir=tmp_path, mixed_ranges=True).test[0]
    np.testing.assert_allclose(paled.images() / 127.5 - 1, test.images() / 255, atol=0.005)


@pytest.mark.parametrize(
    ("name", "folder", "size", "crop"),
    [
        ("celeba", "img_align_celeba/img_align_celeba", (178, 218), 128),
        ("chairs", "rendered_chairs/{}/renders", (600, 600), 300),
    ],
)
def test_official_downloads_get_the_authors_crops(tmp_path, name, folder, size, crop):
    image = Image.new("RGB", size)
    image.paste(Image.new("RGB", (crop, crop), "red"), ((size[0] - crop) // 2, (size[1] - crop) // 2))
    for index in range(4):
        (tmp_path / folder.format(index)).mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / folder.format(index) / f"{index:06d}.png")
    tasks = load(name, data_dir=tmp_path)
    assert not tasks.layout.labelled
    np.testing.assert_array_equal(tasks.train[0].images(), np.broadcast_to([255, 0, 0], (3, 64, 64, 3)))


@pytest.mark.parametrize(
    "text",
    [
        "000000.jpg 0\n000001.jpg 1\n000002.jpg 2\n",
        '\ufeffimage_id,partition\r\n"000000.jpg",0\r\n000001.jpg;1\r\n\r\n000002.jpg,2',
    ],
)
def test_celeba_partition(tmp_path, text):
    write_folder(tmp_path / "img_align_celeba", [""], each=3)
    (tmp_path / "list_eval_partition.csv").write_bytes(text.encode())
    tasks = load("celeba", data_dir=tmp_path)
    assert (tasks.train[0].rows.tolist(), tasks.test[0].rows.tolist()) == ([0, 1], [2])
    (tmp_path / "list_eval_partition.csv").write_text("000000.jpg 0\n000001.jpg 7\n")
    with pytest.raises(UserError, match="line 2"):
        celeba.partition_splits(np.arange(3), tmp_path)


def test_missing_and_misspelt_sets(tmp_path, monkeypatch):
    def offline(builder):
        raise ConnectionError("no route")

    monkeypatch.setattr(tfds.library().core.DatasetBuilder, "download_and_prepare", offline)
    with pytest.raises(UserError, match=f"catalog/mnist.* give --seq=mnist --dry_run.* into {tmp_path}"):
        load("mnist", data_dir=tmp_path)
    with pytest.raises(UserError, match=f"Get CACD2000.tar.gz from https.* in {tmp_path}"):
        load("digits", "cacd", data_dir=tmp_path)
    with pytest.raises(UserError, match="Did you mean 'fashion_mnist'"):
        load("fashion-mnist")


@seeded
@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.integers(2, 32))
def test_batches_cover_the_union_and_depend_only_on_the_step(sizes, batch_size):
    numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    parts = [Split.of(each.astype(np.uint8).reshape(-1, 1, 1, 1), each) for each in numbers]
    batches, per_epoch = Batches(parts, batch_size, seed=1), max(1, sum(sizes) // batch_size)
    drawn = [batches(step) for step in range(2 * per_epoch)]
    assert all((batch["images"].ravel() == batch["labels"]).all() for batch in drawn)
    assert len({label for batch in drawn[:per_epoch] for label in batch["labels"]}) == min(
        sum(sizes), per_epoch * batch_size
    )
    np.testing.assert_array_equal(Batches(parts, batch_size, seed=1)(per_epoch)["labels"], drawn[per_epoch]["labels"])


def test_decoding_stays_a_few_chunks_ahead_of_the_disk():
    source = iter(range(100))
    results = in_threads(str, source, threads=2)
    assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(source) == 7
    assert list(results) == [str(number) for number in range(3, 100) if number != 7]

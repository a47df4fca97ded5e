"""Folders and tables shaped like public data sets, each with its one right reading."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import picture, write_folder
from PIL import Image
from test_data_files import contents, load

from continual_tf import UserError
from continual_tf.data import tfds
from continual_tf.data.decode import pillow_prepared


def build(root, folders):
    """`folders` maps each to its number of images; no two images are alike."""
    for position, (folder, count) in enumerate(folders.items()):
        write_folder(root / folder, [""], each=count, first=100 * position)
    return root


def reading(path, **options):
    tasks = load(path, **options)
    return (
        tasks.layout.classes,
        len(tasks.train[0]),
        np.take([*tasks.layout.classes, None], tasks.test[0].labels).tolist(),
    )


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"trainA": 3, "trainB": 3, "testA": 1, "testB": 1}, (["A", "B"], 6, ["A", "B"])),
        ({"cat/train": 3, "cat/test": 1, "dog/train": 3, "dog/test": 1}, (["cat", "dog"], 6, ["cat", "dog"])),
        ({"train/bus": 3, "train/train": 3, "eval/bus": 1, "eval/train": 1}, (["bus", "train"], 6, ["bus", "train"])),
        (
            {"v1/Final_Training/Images/a": 2, "v1/Final_Training/Images/b": 2, "v1/Final_Test/b": 1},
            (["a", "b"], 4, ["b"]),
        ),
        ({"seg_train/seg_train/a": 2, "seg_train/seg_train/b": 2, "seg_test/seg_test/a": 1}, (["a", "b"], 4, ["a"])),
        ({"train/a/images": 2, "train/b/images": 2, "val/a": 1, "test/images": 4}, (["a", "b"], 4, ["a"])),
        ({"bullet_train": 3, "test_tube": 3}, (["bullet_train", "test_tube"], 4, ["test_tube", "bullet_train"])),
        ({"train_clean/a": 2, "train_clean/b": 2, "test_noisy/b": 1}, (["a", "b"], 4, ["b"])),
        ({"train/Cat": 2, "train/dog": 2, "test/cat": 1}, (["Cat", "dog"], 4, ["Cat"])),
        ({"train/007": 2, "train/010": 2, "test/7": 1}, (["007", "010"], 4, ["007"])),
    ],
    ids=str,
)
def test_splits_wrappers_and_classes(tmp_path, folders, expected):
    classes, train, test = reading(build(tmp_path, folders))
    assert (classes, train, sorted(test)) == (*expected[:2], sorted(expected[2]))


def test_several_levels_are_refused_until_one_is_named(tmp_path):
    build(tmp_path, {"Fruit/Apple/Gala": 2, "Fruit/Apple/Fuji": 2, "Fruit/Kiwi": 2, "Greens/Leek": 2})
    with pytest.raises(UserError, match=r"--class_level=1 gives 2 .*--class_level=leaf gives 4"):
        load(tmp_path)
    assert reading(tmp_path, class_level=1)[0] == ["Fruit", "Greens"]
    assert reading(tmp_path, class_level=2)[0] == ["Apple", "Kiwi", "Leek"]
    assert reading(tmp_path, class_level="leaf")[0] == ["Fuji", "Gala", "Kiwi", "Leek"]
    assert reading(tmp_path, mode="unsupervised")[0] == []


ROWS = [(str(index), ("café", "big dog")[index % 2]) for index in range(6)]


def table(row, header=""):
    return header + "".join(row.format(file, label, int(file) * 7) for file, label in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", table("{},{}\n", "id,breed\n").encode()),
        ("labels.csv", table('"{}.png";"{}"\r\n;\r\n', "My dogs;\r\n\r\nFile;Label\r\n").encode("utf-8-sig")),
        ("labels.csv", table("{}.png;{}\r\n", "sep=;\r\nfile;class\r\n").encode("cp1252")),
        ("labels.txt", table("images\\{}.png\t{}\r\n").encode("utf-16")),
        ("labels.csv", table("{0},{2},{1},{0}.png\n", ",width,label,file\n").encode()),
        ("labels.csv", table("{0}.png,3,4,{1},\n", "image_224,x,y,class_name\n").encode()),
        ("train_split.csv", table("{0}.png,{1}\n", "file,label\n").encode()),
        ("labels.json", json.dumps({f"{file}.png": {"label": label} for file, label in ROWS}).encode()),
        ("images/boxes.txt", table("{0}.png\t{1}\t0\t{2}\t31\t31\n").encode()),
        ("dataset.json", json.dumps({"labels": [[f"images/{file}.png", label] for file, label in ROWS]}).encode()),
        ("labels.json", json.dumps(dict(ROWS)).encode()),
        ("labels.json", json.dumps([{"image": file, "label": label} for file, label in ROWS]).encode()),
        ("metadata.jsonl", table('{{"file_name": "{}.png", "label": "{}"}}\n').encode()),
    ],
)
def test_tables_read_as_class_folders_do(tmp_path, name, content):
    write_folder(tmp_path / "flat", ["images"])
    (tmp_path / "flat" / name).write_bytes(content)
    for file, label in ROWS:
        (tmp_path / "sorted" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / f"flat/images/{file}.png", tmp_path / "sorted" / label)
    assert contents(tmp_path / "flat") == contents(tmp_path / "sorted")


def test_a_table_labels_the_test_split_of_class_folders(tmp_path):
    build(tmp_path, {"train/00": 3, "train/01": 3, "test": 3})
    (tmp_path / "GT_test.csv").write_text("Filename;Width;ClassId\n0.png;28;1\n1.png;28;0\n2.png;28;1\n")
    assert reading(tmp_path) == (["00", "01"], 6, ["01", "00", "01"])


def test_a_table_gives_splits_and_overrules_numbered_shards(tmp_path):
    build(tmp_path, {"000": 2, "001": 2})
    rows = "000/0.png,a,train\n000/1.png,b,train\n001/0.png,a,train\n001/1.png,b,test\n"
    (tmp_path / "meta.csv").write_text(f"path,label,split\n{rows}")
    assert reading(tmp_path) == (["a", "b"], 3, ["b"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,sex,age\n0,m,3\n1,f,3\n2,m,4\n3,f,4\n", "several columns .*sex, age.*--label_column"),
        ("id,label\n0,a\n1,b\n2,a\n3,b\n0,b\n", "the class b, and it also has a"),
        ("id,label\n0,a\n1,b\n2,a\n3,#N/A\n", "without a class, such as 3.png"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, cause):
    (write_folder(tmp_path, [""], each=4) / "labels.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        load(tmp_path)
    assert reading(tmp_path, label_column="none")[0] == []
    if "sex" in text:
        assert reading(tmp_path, label_column="sex")[0] == ["f", "m"]


def test_folds_and_tables_without_labels_are_named(tmp_path, capsys):
    write_folder(tmp_path, [""], each=10)
    for name, files in {"train1": "01234", "test1": "56789", "train2": "56789", "test2": "01234", "notes": "x"}.items():
        (tmp_path / f"{name}.txt").write_text("".join(f"{file}.png\n" for file in files))
    (tmp_path / "empty.json").touch()
    assert reading(tmp_path)[:2] == ([], 9)
    said = capsys.readouterr().err
    assert all(part in said for part in ("more than one split", "found in notes.txt", "empty.json is not valid"))


def test_folders_beside_a_table_that_says_something_else_are_refused(tmp_path):
    build(tmp_path, {"part_1": 2, "part_2": 2})
    (tmp_path / "meta.csv").write_text("path,dx,sex\npart_1/0,a,m\npart_1/1,b,f\npart_2/0,a,f\npart_2/1,b,m\n")
    for options, cause in (({}, "several columns"), ({"label_column": "diagnosis"}, "no table .* has the column")):
        with pytest.raises(UserError, match=cause):
            load(tmp_path, **options)
    assert reading(tmp_path, label_column="dx")[0] == ["a", "b"]


def test_whatever_is_left_out_is_named(tmp_path, capsys):
    build(tmp_path, {"a": 3, "b": 3})
    (tmp_path / "scans").mkdir()
    for index in range(2):
        (tmp_path / "scans" / f"{index}.dcm").write_bytes(b"DICM")
    (tmp_path / "lost").symlink_to("nowhere")
    (tmp_path / "a" / "to_b").symlink_to("../b")
    (tmp_path / "b" / "to_a").symlink_to("../a")
    picture(7).save(tmp_path / "a" / "book.tif", save_all=True, append_images=[picture(8)])
    classes, train, test = reading(tmp_path)
    assert (classes, train + len(test)) == (["a", "b"], 7)
    said = capsys.readouterr().err
    assert all(name in said for name in ("scans/*.dcm (2 files)", "lost is a link", "a/to_b", "a/book.tif"))


@pytest.mark.parametrize("suffix", ["avif", "jp2", "heic"])
def test_newer_formats(tmp_path, suffix):
    with pillow_prepared():
        for index in range(2):
            picture(1, (64, 64)).save(tmp_path / f"{index}.{suffix}", quality=95)
    assert np.abs(load(tmp_path).train[0].images()[0] - np.asarray(picture(1, (64, 64)), int)).mean() < 4


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 4095), (np.float32, 1), (np.float32, 1500), (np.uint8, 1)])
def test_a_set_has_one_scale_which_later_sets_share(tmp_path, dtype, white):
    def folder(name, *levels):
        (tmp_path / name).mkdir()
        for index, level in enumerate(levels):
            Image.fromarray(np.full((28, 28), level * white, dtype)).save(tmp_path / name / f"{index}.tif")
        return tmp_path / name

    tasks = load(folder("first", 0, 1, 1 if dtype == np.uint8 else 0.2), folder("dark", 0, 0.2, 0.2))
    levels = [
        {*train.images().ravel(), *test.images().ravel()} for train, test in zip(tasks.train, tasks.test, strict=True)
    ]
    assert levels == ([{0, 255}, {0}] if dtype == np.uint8 else [{0, 51, 255}, {0, 51}])


def test_a_test_split_that_copies_the_training_split(tmp_path, capsys):
    build(tmp_path, {"train/a": 4, "train/b": 4, "test/a": 2, "test/b": 2})
    shutil.copy(tmp_path / "train/a/3.png", tmp_path / "test/a/copy.png")
    assert reading(tmp_path)[1] == 7 and "1 training image(s) are copies" in capsys.readouterr().err
    shutil.copytree(tmp_path / "train", tmp_path / "test", dirs_exist_ok=True)
    with pytest.raises(UserError, match="9 of its 9 test images are copies"):
        load(tmp_path)


def test_a_later_set_of_one_class_or_another_spelling(tmp_path):
    first = build(tmp_path / "first", {"cat": 2, "dog": 2})
    tasks = load(first, build(tmp_path / "second", {"bird": 2}), build(tmp_path / "third", {"CAT": 2}))
    assert (tasks.layout.classes, [task.outputs for task in tasks.layout.tasks]) == (
        ["cat", "dog", "bird"],
        [[0, 1], [2], [0]],
    )


def test_npz_arrays_without_names_and_with_several_labels(tmp_path, capsys):
    x, y = np.stack([picture(seed) for seed in range(8)]), np.arange(8) % 2
    np.savez(tmp_path / "keras.npz", x[:6], y[:6], x[6:], y[6:])
    np.savez(tmp_path / "sklearn.npz", x[:6], x[6:], y[:6], y[6:])
    assert reading(tmp_path / "keras.npz") == reading(tmp_path / "sklearn.npz") == (["0", "1"], 6, ["0", "1"])
    np.savez(tmp_path / "chest.npz", images=x, labels=np.ones((8, 3)), masks=x)
    assert reading(tmp_path / "chest.npz")[0] == []
    said = capsys.readouterr().err
    assert "not read: masks" in said and "several labels" in said


def prepare(folder, name, splits, file_format="tfrecord"):
    library = tfds.library()
    features = {"image": library.features.Image(shape=(28, 28, 1)), "label": library.features.ClassLabel(num_classes=9)}
    rows = {split: tf.data.Dataset.from_tensor_slices({"image": x, "label": y}) for split, (x, y) in splits.items()}
    library.dataset_builders.TfDataBuilder(
        name=name,
        version="1.0.0",
        features=library.features.FeaturesDict(features),
        split_datasets=rows,
        data_dir=folder,
        file_format=file_format,
    ).download_and_prepare()


@pytest.mark.parametrize(("name", "file_format"), [("emnist", "tfrecord"), ("few_shot", "array_record")])
def test_tfds_sets_that_are_binary_on_their_side_or_tested_on_other_classes(tmp_path, name, file_format):
    bar = np.zeros((20, 28, 28, 1), np.uint8)
    bar[:, :3] = 1
    prepare(tmp_path, name, {"train": (bar, np.arange(20) % 2), "test": (bar, np.arange(20) % 2 + 5)}, file_format)
    tasks = load(name, data_dir=tmp_path)
    assert (tasks.layout.classes, len(tasks.train[0]), len(tasks.test[0])) == (["0", "1"], 18, 2)
    np.testing.assert_array_equal(tasks.test[0].images(), 255 * (bar.swapaxes(1, 2) if name == "emnist" else bar)[:2])


def test_scenarios():
    ordered = load("digits", classes_per_task=4, class_order="9,3", shared_outputs=True)
    assert [task.classes for task in ordered.layout.tasks] == [list("9301"), list("2456"), list("78")]
    assert [task.outputs for task in ordered.layout.tasks] == [[0, 1, 2, 3], [0, 1, 2, 3], [0, 1]]
    shuffled = [
        load("digits", classes_per_task=5, class_order="random", data_seed=seed).layout.classes for seed in (0, 1)
    ]
    assert shuffled[0] != shuffled[1] and sorted(shuffled[0]) == list("0123456789")

    plain = load("glyphs").test[0].images()
    permuted = [test.images().reshape(1000, -1) for test in load("glyphs", transform="permute", repeats=2).test]
    assert not np.array_equal(*permuted)
    assert sorted(map(bytes, permuted[1].T)) == sorted(map(bytes, plain.reshape(1000, -1).T))
    rotated = load("glyphs", transform="rotate", repeats=2)
    for task, test in zip(rotated.layout.tasks, rotated.test, strict=True):
        np.testing.assert_array_equal(test.images()[0, ..., 0], Image.fromarray(plain[0, ..., 0]).rotate(task.rotation))

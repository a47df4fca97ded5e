"""Users' own images, as they really save them."""

import io
import os
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, picture, write_folder
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from continual_tf import UserError
from continual_tf.data import cache
from continual_tf.data.decode import Decoder
from continual_tf.data.sequence import load_tasks
from lts_tf import PROGRAM

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)


def load(*paths, **options):
    return load_tasks(PROGRAM.resolve({"seq": paths, **options}))


def contents(path, **options):
    tasks = load(path, **options)
    splits = tasks.train + tasks.test
    return (
        tasks.layout.classes,
        [split.images().tolist() for split in splits],
        [split.labels.tolist() for split in splits],
    )


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pixels(image, format="PNG", **options):
    return Decoder(28, scales={"integer": [0, 65535]})("image", encoded(image, format, **options)).pixels.astype(int)


sides = st.tuples(st.integers(8, 200), st.integers(8, 200))


@seeded
@given(sides, st.sampled_from(["BMP", "TIFF", "WEBP"]), st.sampled_from(["RGB", "RGBA"]))
def test_lossless_formats_give_the_same_pixels(size, format, mode):
    image = picture(1, size)
    assert (pixels(image.convert(mode), format, lossless=True) == pixels(image)).all()


@seeded
@given(sides)
def test_palette_cmyk_and_sixteen_bits(size):
    image, grey = picture(2, size), picture(2, size, colour=False)
    palette = image.quantize(64)
    assert (pixels(palette) == pixels(palette.convert("RGB"))).all()
    assert (pixels(image.convert("CMYK"), "TIFF") == pixels(image)).all()
    assert np.abs(pixels(image.convert("CMYK"), "JPEG", quality=98) - pixels(image)).mean() < 3
    for format in ("PNG", "TIFF"):
        assert (pixels(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), format) == pixels(grey)).all()


@seeded
@given(sides, st.sampled_from([(3, 2), (6, 1), (8, 3)]), st.sampled_from(["PNG", "JPEG", "WEBP", "TIFF"]))
def test_exif_rotation_is_undone(size, turn, format):
    image, exif = picture(3, size), Image.Exif()
    exif[0x0112], quarter_turns = turn
    stored = Image.fromarray(np.rot90(np.asarray(image), quarter_turns))
    options = {"quality": 98, "subsampling": 0, "lossless": True} if format != "TIFF" else {}
    assert np.abs(pixels(stored, format, exif=exif, **options) - pixels(image)).mean() < 3


@seeded
@given(st.tuples(st.integers(8, 700), st.integers(8, 700)), st.booleans())
def test_the_quick_way_to_decode_a_jpeg_gives_the_same_pixels(size, colour):
    content = encoded(picture(4, size, colour), "JPEG")
    assert (Decoder(28)("a.jpg", content).pixels == Decoder(28)("a.jfif", content).pixels).all()


def test_transparent_parts_are_white_and_wide_images_are_cropped():
    assert (pixels(Image.new("RGBA", (9, 9), (0, 0, 0, 0))) == 255).all()
    wide = Image.new("L", (90, 30), 0)
    wide.paste(200, (30, 0, 60, 30))
    assert (pixels(wide) == 200).all()


@settings(seeded, max_examples=12)
@given(
    st.sampled_from(["folder", "zip", "tar", "gztar"]),
    st.lists(st.sampled_from(["my photos", "données", "set"]), max_size=2),
    st.sampled_from([".png", ".PNG"]),
)
def test_packing_and_clutter_change_nothing(form, wrappers, suffix):
    names = ["café au lait", "thé"]
    with tempfile.TemporaryDirectory() as scratch:
        clean = write_folder(Path(scratch, "clean"), names)
        messy = Path(scratch, "messy")
        inner = write_folder(messy.joinpath(*wrappers), [unicodedata.normalize("NFD", name) for name in names])
        for file in list(inner.rglob("*.png")):
            file.rename(file.with_suffix(suffix))
            file.with_name(f"._{file.name}").write_bytes(b"resource fork")
        for folder in (messy / "__MACOSX", inner / ".ipynb_checkpoints"):
            write_folder(folder, [""], each=1)
        for name in (".DS_Store", "Thumbs.db", "notes.txt"):
            (inner / name).write_bytes(b"clutter")
        path = messy if form == "folder" else shutil.make_archive(Path(scratch, "packed"), form, messy)
        assert contents(path) == contents(clean)


def test_layouts(tmp_path):
    write_folder(tmp_path / "split" / "training_set", ["a", "b"], each=5)
    write_folder(tmp_path / "split" / "Test", ["b"], each=2, first=50)
    tasks = load(tmp_path / "split")
    assert (len(tasks.train[0]), tasks.test[0].labels.tolist()) == (10, [1, 1])

    flat = load(write_folder(tmp_path / "flat", [""], each=20, size=(70, 90)))
    assert (flat.layout.labelled, flat.layout.shape) == (False, (64, 64, 3))
    assert (len(flat.train[0]), len(flat.test[0])) == (18, 2)
    assert not set(flat.train[0].rows) & set(flat.test[0].rows)
    assert not load(tmp_path / "split", tmp_path / "flat").layout.labelled


def test_classes_map_by_name(tmp_path):
    first, second = write_folder(tmp_path / "a", ["cat", "dog"]), write_folder(tmp_path / "b", ["bird", "dog"])
    tasks = load(first, second)
    assert tasks.layout.classes == ["cat", "dog", "bird"]
    assert sorted(set(tasks.train[1].labels)) == [1, 2]
    assert [task.outputs for task in load(first, second, separate_classes=True).layout.tasks] == [[0, 1], [2, 3]]


def test_lopsided_classes_keep_a_training_image(tmp_path):
    write_folder(tmp_path, ["many"], each=40)
    write_folder(tmp_path, ["one"], each=1)
    assert load(tmp_path).layout.tasks[0].counts == [36, 1]
    assert load(tmp_path, train_fraction=0.25).layout.tasks[0].counts == [9, 1]


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["", "cat"], "without a class, such as 0.png"),
        (["train/cat", "test"], "without a class"),
        (["train/cat", "test/cat", "extra"], "also extra"),
        (["train/cat", "val/cat", "extra"], "also extra"),
        (["train/cat", "test/dog"], "'dog' has no training images"),
        ([], "holds no images"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, folders, cause):
    with pytest.raises(UserError, match=cause):
        load(write_folder(tmp_path, folders))


def test_a_few_unreadable_files_are_named_and_many_refused(tmp_path, capsys):
    write_folder(tmp_path, [""], each=20)
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.jpg").write_bytes(encoded(picture(0, (200, 200)), "JPEG")[:900])
    tasks = load(tmp_path)
    assert len(tasks.train[0]) + len(tasks.test[0]) == 20
    assert "cut.jpg, empty.png" in capsys.readouterr().err
    for index in range(5):
        (tmp_path / f"bad{index}.png").write_text("not an image")
    with pytest.raises(UserError, match="7 of 27 image files are unreadable"):
        load(tmp_path)


def test_the_cache_decodes_once_and_notices_changes(tmp_path, monkeypatch):
    before = contents(write_folder(tmp_path, ["a", "b"]))
    with monkeypatch.context() as patch:
        patch.setattr(cache, "decode_all", None)
        assert contents(tmp_path) == before
    file = tmp_path / "a" / "0.png"
    times = file.stat()
    picture(999).save(file)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert contents(tmp_path) != before


def test_damaged_and_escaping_archives(tmp_path):
    whole = Path(shutil.make_archive(tmp_path / "whole", "gztar", write_folder(tmp_path / "set", ["a"], each=30)))
    (tmp_path / "cut.tar.gz").write_bytes(whole.read_bytes()[:20_000])
    with pytest.raises(UserError, match="is it complete"):
        load(tmp_path / "cut.tar.gz")
    with zipfile.ZipFile(tmp_path / "escape.zip", "w") as archive:
        archive.writestr("../outside.png", encoded(picture(0)))
    with pytest.raises(UserError, match="outside the archive"):
        load(tmp_path / "escape.zip")
    assert not list(tmp_path.parent.glob("outside.png"))


def huge_png(folder):
    png = bytearray(encoded(picture(0)))
    png[16:24] = struct.pack(">II", 17_000, 17_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (folder / "huge.png").write_bytes(png)
    return folder


def huge_tar(folder):
    member = tarfile.TarInfo("huge.bin")
    member.size = 2**40
    (folder / "huge.tar").write_bytes(member.tobuf() + bytes(1024))
    return folder / "huge.tar"


def huge_zip(folder, name="huge.zip"):
    with zipfile.ZipFile(folder / name, "w") as archive:
        archive.writestr("x.npy", b"0")
        archive.filelist[0].file_size = 2**40
    return folder / name


@pytest.mark.parametrize(
    "make",
    [huge_png, huge_tar, huge_zip, lambda folder: huge_zip(folder, "huge.npz"), lambda _: "digits," * 1000 + "digits"],
)
def test_limits_are_refused_under_caps_on_memory_and_time(tmp_path, make):
    capped = (
        "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**29, 2**29)); r.setrlimit(r.RLIMIT_CPU, (10, 10));"
        "from lts_tf.cli import main; main()"
    )
    command = [sys.executable, "-c", capped, f"--seq={make(tmp_path)}", f"--workdir={tmp_path / 'run'}"]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error:") and "limit" in done.stderr
    assert not (tmp_path / "run").exists()

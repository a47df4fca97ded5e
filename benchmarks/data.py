"""Loading each kind of source, and streaming a cache that is far larger than the memory used."""

import contextlib
import functools
import shutil

import numpy as np
from PIL import Image

import lts_tf
from benchmarks.timing import once
from continual_tf.data import tfds
from continual_tf.data.batches import Batches
from continual_tf.data.sequence import load_tasks
from continual_tf.data.split import CachedPixels, Split
from continual_tf.startup import load_tensorflow

FILES = 10_000


def jpegs(scale, scratch):
    """Of CelebA's size in pixels and about its size in bytes."""
    folder = scratch / "img_align_celeba"
    if not folder.exists():
        folder.mkdir()
        for index in range(FILES * scale):
            path = folder / f"{index:06d}.jpg"
            if index < 100:
                coarse = np.random.RandomState(index).randint(0, 256, (20, 16, 3), np.uint8)
                Image.fromarray(coarse).resize((178, 218), Image.Resampling.BICUBIC).save(path)
            else:
                shutil.copyfile(folder / f"{index % 100:06d}.jpg", path)
    return folder


def arrays(scale):
    random = np.random.RandomState(0)
    return {
        "image": random.randint(0, 256, (FILES * scale, 32, 32, 3), np.uint8),
        "label": np.arange(FILES * scale) % 10,
    }


def make_source(kind, scale, scratch):
    if kind == "folder":
        jpegs(scale, scratch)
        return "celeba"
    if kind == "npz":
        np.savez(scratch / "set.npz", **arrays(scale))
        return scratch / "set.npz"
    if kind == "tfds":
        library, rows = tfds.library(), load_tensorflow().data.Dataset.from_tensor_slices(arrays(scale))
        features = library.features.FeaturesDict(
            {"image": library.features.Image(), "label": library.features.ClassLabel(num_classes=10)}
        )
        library.disable_progress_bar()
        with contextlib.redirect_stdout(None):
            library.dataset_builders.store_as_tfds_dataset(
                "cifar10", "1.0.0", features, {"train": rows}, data_dir=scratch
            )
        return "cifar10"
    return shutil.make_archive(scratch / "set", kind, jpegs(scale, scratch))


def load(kind, scale, scratch):
    config = lts_tf.PROGRAM.resolve({"seq": [make_source(kind, scale, scratch)], "data_dir": scratch})
    return {state: once(lambda: load_tasks(config)) for state in ("cold", "cached")}


def load_with_keras(scale, scratch):
    folder, keras = jpegs(scale, scratch), load_tensorflow().keras
    options = {"labels": None, "image_size": (64, 64), "crop_to_aspect_ratio": True, "shuffle": False, "verbose": False}
    return {
        "cold": once(lambda: sum(len(batch) for batch in keras.utils.image_dataset_from_directory(folder, **options)))
    }


def stream(scale, scratch):
    """Two tasks of 100,000 images each at 64×64, in a sparse file."""
    count, path = 100_000 * scale, scratch / "pixels"
    with path.open("wb") as file:
        file.truncate(2 * count * 64 * 64 * 3)
    pixels, zeros = CachedPixels(path, (2 * count, 64, 64, 3)), np.zeros(count, np.int32)
    batches = Batches(
        [Split(pixels, task * count + np.arange(count), zeros, zeros + task, 3) for task in (0, 1)], 64, 0
    )
    return {"a batch": once(lambda: [len(batches(step)) for step in range(3000)]) / 3000}


CASES = {
    **{f"load {kind}": functools.partial(load, kind) for kind in ("folder", "zip", "gztar", "npz", "tfds")},
    "load with Keras": load_with_keras,
    "stream": stream,
}

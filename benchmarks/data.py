"""Loading each kind of source, and a run on a cache that is far larger than the memory used."""

import functools
import shutil
from dataclasses import dataclass
from unittest import mock

import numpy as np
from PIL import Image

import lts_tf
from benchmarks.timing import once, quietly
from continual_tf.data import sources, tfds
from continual_tf.data.reader import array_records
from continual_tf.data.sequence import load_tasks
from continual_tf.data.sources import Source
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
        with quietly():
            library.dataset_builders.store_as_tfds_dataset(
                "cifar10", "1.0.0", features, {"train": rows}, data_dir=scratch
            )
        return "cifar10"
    return shutil.make_archive(scratch / "set", kind, jpegs(scale, scratch))


def photos(scale, scratch):
    """Of a phone's 12 megapixels, with an EXIF tag that turns them."""
    folder, exif = scratch / "photos", Image.Exif()
    if not folder.exists():
        folder.mkdir()
        exif[0x0112] = 6
        coarse = np.random.RandomState(0).randint(0, 256, (300, 400, 3), np.uint8)
        Image.fromarray(coarse).resize((4000, 3000), Image.Resampling.BICUBIC).save(folder / "0.jpg", exif=exif)
        for index in range(1, 100 * scale):
            shutil.copyfile(folder / "0.jpg", folder / f"{index}.jpg")
    return folder


def load(kind, scale, scratch):
    source = photos(scale, scratch) if kind == "photos" else make_source(kind, scale, scratch)
    config = lts_tf.PROGRAM.resolve({"seq": [source], "data_dir": scratch})
    return {state: once(lambda: load_tasks(config)) for state in ("cold", "cached")}


def load_with_keras(make, scale, scratch):
    folder, keras = make(scale, scratch), load_tensorflow().keras
    options = {"labels": None, "image_size": (64, 64), "crop_to_aspect_ratio": True, "shuffle": False, "verbose": False}
    return {
        "cold": once(lambda: sum(len(batch) for batch in keras.utils.image_dataset_from_directory(folder, **options)))
    }


@dataclass
class Repeated:
    """A reader of `count` training images of 64×64, and 256 test images."""

    count: int

    def stamp(self):
        return ""

    def records(self, extras):
        pixels = np.asarray(Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 100))[..., None] + np.uint8([0, 9, 18])
        for split, count in (("train", self.count), ("test", 256)):
            yield from array_records(split, np.broadcast_to(pixels, (count, 64, 64, 3)), None)


def whole_run(count, scale, scratch):
    """Two tasks from an empty cache to the export. The small run's memory is the model's own."""
    sets = {name: Source(name, name, Repeated(count * scale // 2), 64) for name in ("first", "second")}
    train = functools.partial(
        lts_tf.train, seq=list(sets), recipe="fast", max_steps=100, workdir=scratch / f"run of {count}"
    )
    with mock.patch.object(sources, "find", lambda name, *_, **__: sets[name]), quietly():
        return {"whole": once(train)}


CASES = {
    **{f"load {kind}": functools.partial(load, kind) for kind in ("folder", "photos", "zip", "gztar", "npz", "tfds")},
    "load with Keras": functools.partial(load_with_keras, jpegs),
    "load photos with Keras": functools.partial(load_with_keras, photos),
    **{f"run on {count:,}×scale images": functools.partial(whole_run, count) for count in (2000, 200_000)},
}

"""One source as training and test images, split as the settings ask."""

import functools
import math
import zlib
from dataclasses import dataclass, replace

import numpy as np

from continual_tf.data import cache, format1, scales, transforms
from continual_tf.data.celeba import partition_splits
from continual_tf.data.contents import Contents
from continual_tf.data.decode import LARGEST_BILINEAR
from continual_tf.data.layout import Layout, Reading
from continual_tf.data.memory import InMemory
from continual_tf.data.names import TEST, TRAIN, VALIDATION, class_key, file_number
from continual_tf.data.sources import Source, data_folder
from continual_tf.data.split import UNLABELLED, Pixels, Split
from continual_tf.data.structure import Structure, structure_of
from continual_tf.errors import UserError, listed, note
from continual_tf.settings.config import RunConfig


@dataclass(frozen=True)
class Decoded:
    source: Source
    pixels: Pixels
    contents: Contents
    structure: Structure
    reading: Reading

    @property
    def lone_class(self) -> str:
        """The one folder that holds every image, if that can be a class."""
        folder = self.structure.only_folder
        return folder if folder != self.source.name and not self.source.ignore_folders else ""


@dataclass(frozen=True)
class Dataset:
    source: Source
    reading: Reading  # Its `classes` are what the splits' labels index; empty without labels.
    train: Split
    test: Split
    unit_range: bool
    checksums: np.ndarray  # By row.

    @functools.cached_property
    def train_fingerprint(self) -> int:
        return zlib.crc32(self.checksums[self.train.rows].tobytes() + self.train.labels.tobytes())

    @functools.cached_property
    def test_fingerprint(self) -> int:
        labels = self.test.labels
        if self.reading.version > 1:  # By name, so that the test images are known whatever becomes of the rest.
            labels = np.array([zlib.crc32(class_key(name).encode()) for name in [*self.reading.classes, ""]])[labels]
        return zlib.crc32(self.checksums[self.test.rows].tobytes() + labels.tobytes())


def decoded(source: Source, size: int, config: RunConfig, reading: Reading, earlier: scales.Scales) -> Decoded:
    """`reading` is the stored one, or the settings' for a new source, which may share the `earlier` sets' scales."""

    def choose_scales(spans: scales.Scales) -> scales.Scales:
        if reading.version == 1:
            return format1.scales_of(source, spans)
        return {kind: reading.scales.get(kind, scale) for kind, scale in scales.for_learning(spans, earlier).items()}

    decoder = source.decoder(_stored_side(source, size), reading.version)
    if isinstance(source.reader, InMemory):
        pixels, contents = cache.uncached(source, decoder, choose_scales)
    else:
        pixels, contents = cache.load(source, decoder, choose_scales, cache.cache_folder(config.cache_dir))
    if reading.version == 1:
        structure = format1.structure_of(contents, source)
    else:
        needs_classes = config.wants_labels() is not False or bool(config.classes_per_task)
        structure = structure_of(contents, source, reading, needs_classes)
    tell(source, contents, structure.notes)
    reading = replace(reading, scales=contents.scales, images=len(contents))
    return Decoded(source, transforms.enlarged(pixels, size), contents, structure, reading)


def tell(source: Source, contents: Contents, notes: list[str]) -> None:
    """Names whatever was left out."""
    skipped = [f"skipped {len(contents.unreadable)} unreadable file(s): {listed(contents.unreadable)}"]
    for message in [*skipped * bool(contents.unreadable), *contents.notes, *notes]:
        note(f"{source.name}: {message}")


def _stored_side(source: Source, size: int) -> int:
    """Arrays of small images are cached as they are, and enlarged when they are read."""
    if size <= LARGEST_BILINEAR or source.has_files:
        return size
    sides = set(source.first_sides())
    return sides.pop() if len(sides) == 1 and max(sides) <= LARGEST_BILINEAR else size


def split_up(found: Decoded, config: RunConfig, must_have_classes: bool) -> Dataset:
    source, contents, is_current = found.source, found.contents, found.reading.version > 1
    labels, classes, splits = found.structure.labels, found.structure.classes, found.structure.splits
    if must_have_classes and found.lone_class:
        labels, classes = np.zeros_like(labels), [found.lone_class]
    if source.location == "celeba":
        splits = partition_splits(np.array(list(map(file_number, contents.files))), data_folder(config.data_dir))
    if source.location == "svhn" and config.shift_svhn:
        labels = (labels - 1) % 10
    if is_current and classes and not source.is_own:
        splits, labels, classes = _trained_classes_only(source, splits, labels, classes)
    unit_range = contents.channels == 1 or source.location == "svhn"
    pixels = transforms.brighter_half(found.pixels) if unit_range and config.mixed_ranges else found.pixels
    everything = Split(
        pixels, contents.rows, labels.astype(np.int32), np.zeros(len(labels), np.int32), contents.channels
    )
    has_both = is_current and TEST in splits and VALIDATION in splits
    tuning = config.eval_split == "validation"
    train = everything.subset(splits == TRAIN)
    test = everything.subset(splits == (TEST if TEST in splits and not (has_both and tuning) else VALIDATION))
    if has_both and not tuning:
        note(f"{source.name}: its validation images are used only with --eval_split=validation")
    if is_current and source.is_own:
        train = _without_copies(train, test, contents, source)

    if source.location in ("mnist", "fashion_mnist") and config.resplit:
        pooled = everything.subset(np.argsort(splits, kind="stable")).sample(len(everything), seed=547)
        is_train = np.arange(len(pooled)) < len(train)
        train, test = pooled.subset(is_train), pooled.subset(~is_train)
    if not len(test):
        train, test = train.hold_out(config.data_seed)
    if tuning and not has_both:
        train, test = train.hold_out(config.data_seed + 1)
    kept = min(config.train_fraction, (config.train_limit or math.inf) / max(1, len(train)))
    if kept < 1:
        train, _ = train.hold_out(config.data_seed + 2, 1 - kept)
    return Dataset(source, replace(found.reading, classes=classes), train, test, unit_range, contents.checksums)


def _trained_classes_only(
    source: Source, splits: np.ndarray, labels: np.ndarray, classes: list[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """A set for few-shot learning, such as omniglot, tests on classes that it does not train on."""
    trained = np.unique(labels[splits == TRAIN])
    if len(trained) == len(classes):
        return splits, labels, classes
    note(f"{source.name}: {len(classes) - len(trained):,} classes have no training images, so they are not scored")
    known = np.isin(labels, trained)
    labels = np.where(known, np.searchsorted(trained, labels), UNLABELLED)
    return np.where(known, splits, -1), labels, [classes[label] for label in trained]


def _without_copies(train: Split, test: Split, contents: Contents, source: Source) -> Split:
    """A test image that was trained on would flatter the score."""
    suspects = [
        np.flatnonzero(np.isin(contents.checksums[one.rows], contents.checksums[other.rows]))
        for one, other in ((train, test), (test, train))
    ]
    # Checksums of different images can be equal.
    hashes = [
        np.array([hash(image.tobytes()) for images, _ in split.subset(rows).chunks(256) for image in images], np.int64)
        for split, rows in zip((train, test), suspects, strict=True)
    ]
    copies, copied = suspects[0][np.isin(hashes[0], hashes[1])], np.isin(hashes[1], hashes[0]).sum()
    if 2 * copied > len(test):
        raise UserError(
            f"{source.location}: {copied:,} of its {len(test):,} test images are copies of training images, so "
            "their score would mean nothing. Remove the test split, and 10% of each class is held out instead."
        )
    if copied:
        note(f"{source.name}: {len(copies):,} training image(s) are copies of test images, and are not trained on")
    return train.subset(np.delete(np.arange(len(train)), copies))


def load_images(source: Source, layout: Layout) -> tuple[Split, Contents]:
    """Every image of a source in the run's shape and scale, whatever its split or class. None is cached."""
    version = layout.readings[-1].version if layout.readings else Reading.version
    decoder = source.decoder(_stored_side(source, layout.size), Reading.version)
    if version == 1:  # Deep pixels fill 16 bits, as they did when the run learnt.
        choose_scales = functools.partial(format1.scales_of, source)
    else:
        choose_scales = functools.partial(scales.for_use, learnt=layout.scales)
    pixels, contents = cache.uncached(source, decoder, choose_scales)
    if not len(contents) and not contents.unreadable:
        contents.check_readable(source)
    zeros = np.zeros(len(contents), np.int32)
    return Split(transforms.enlarged(pixels, layout.size), contents.rows, zeros - 1, zeros, layout.channels), contents


def select(split: Split, labels: list[int], outputs: list[int], task: int, channels: int) -> Split:
    """The images of `labels` (all, if it is empty) as task `task`, relabelled with `outputs`."""
    if labels:
        split = split.subset(np.isin(split.labels, labels))
    table = np.full(max(labels, default=0) + 1, -1, np.int32)
    table[labels[: len(outputs)]] = outputs
    relabelled = table[split.labels] if labels else np.full(len(split), -1, np.int32)
    return replace(split, labels=relabelled, tasks=np.full(len(split), task, np.int32), channels=channels)

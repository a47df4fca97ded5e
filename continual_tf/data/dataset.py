"""One source as training and test images, split as the settings ask."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np

from continual_tf.data import cache
from continual_tf.data.celeba import partition_splits
from continual_tf.data.layout import Layout
from continual_tf.data.sources import Source, data_folder
from continual_tf.data.split import BrighterHalf, Split
from continual_tf.data.structure import TEST, TRAIN, VALIDATION
from continual_tf.settings.config import RunConfig


@dataclass(frozen=True)
class Dataset:
    source: Source
    train: Split
    test: Split
    classes: list[str]  # What the splits' labels index; empty without labels.
    unit_range: bool
    train_fingerprint: int
    test_fingerprint: int


def load_dataset(source: Source, size: int, config: RunConfig, *, must_have_classes: bool = False) -> Dataset:
    decoded = cache.load(source, size, cache.cache_folder(config.cache_dir))
    structure = decoded.structure
    labels, classes, splits = structure.labels, structure.classes, structure.splits
    if must_have_classes and structure.only_folder not in ("", source.name) and not source.ignore_folders:
        labels, classes = np.zeros_like(labels), [structure.only_folder]
    if source.location == "celeba":
        splits = partition_splits(structure.files, data_folder(config.data_dir))
    if source.location == "svhn" and config.shift_svhn:
        labels = (labels - 1) % 10
    channels = decoded.pixels.shape[-1]
    unit_range = channels == 1 or source.location == "svhn"
    pixels = BrighterHalf(decoded.pixels) if unit_range and config.mixed_ranges else decoded.pixels
    everything = Split(pixels, structure.rows, labels, np.zeros_like(labels), channels)
    train = everything.subset(splits == TRAIN)
    test = everything.subset(splits == (TEST if TEST in splits else VALIDATION))

    if source.location in ("mnist", "fashion_mnist") and config.resplit:
        pooled = everything.subset(np.argsort(splits, kind="stable")).sample(len(everything), seed=547)
        is_train = np.arange(len(pooled)) < len(train)
        train, test = pooled.subset(is_train), pooled.subset(~is_train)
    if not len(test):
        train, test = train.hold_out(config.data_seed)
    if config.eval_split == "validation":
        train, test = train.hold_out(config.data_seed + 1)
    kept = min(config.train_fraction, (config.train_limit or math.inf) / max(1, len(train)))
    if kept < 1:
        train, _ = train.hold_out(config.data_seed + 2, 1 - kept)

    def fingerprint(split: Split) -> int:
        return zlib.crc32(decoded.checksums[split.rows].tobytes() + split.labels.tobytes())

    return Dataset(source, train, test, classes, unit_range, fingerprint(train), fingerprint(test))


def load_images(source: Source, layout: Layout, config: RunConfig) -> Split:
    """Every image of a source in the run's shape, whatever its split or class."""
    decoded = cache.load(source, layout.size, cache.cache_folder(config.cache_dir))
    rows = decoded.structure.rows
    return Split(decoded.pixels, rows, np.full(len(rows), -1), np.zeros_like(rows), layout.channels)


def select(split: Split, labels: list[int], outputs: list[int], task: int, channels: int) -> Split:
    """The images of `labels` (all, if it is empty) as task `task`, relabelled with `outputs`."""
    if labels:
        split = split.subset(np.isin(split.labels, labels))
    table = np.full(max(labels, default=0) + 1, -1, np.int32)
    table[labels[: len(outputs)]] = outputs
    relabelled = table[split.labels] if labels else np.full(len(split), -1, np.int32)
    return replace(split, labels=relabelled, tasks=np.full(len(split), task, np.int32), channels=channels)

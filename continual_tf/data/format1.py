"""How runs of format 1 read their data. They know it by the result, so they go on reading it this way."""

import hashlib
import itertools
import os
import re
import shutil
from pathlib import Path

import numpy as np

from continual_tf.data import scales
from continual_tf.data.contents import Contents
from continual_tf.data.names import SPLIT_WORDS, TRAIN, class_order
from continual_tf.data.npz import Npz
from continual_tf.data.reader import Parts
from continual_tf.data.sources import Source
from continual_tf.data.split import UNLABELLED
from continual_tf.data.structure import Structure
from continual_tf.errors import UserError

_SPLITS = {word: SPLIT_WORDS[word] for word in ("train", "training", "val", "valid", "validation", "test", "testing")}


def scales_of(source: Source, spans: scales.Scales) -> scales.Scales:
    """Files fill their type's range, and arrays the narrowest of 1, 8 and 16 bits."""
    if not isinstance(source.reader, Npz):
        return {kind: [0, 65535 if kind == scales.INTEGER else 255] for kind in spans}
    own = scales.for_learning(spans, {})
    return {kind: [low, high if high <= 255 else 65535] for kind, (low, high) in own.items()}


def structure_of(contents: Contents, source: Source) -> Structure:
    """The outermost folders may be splits, and those below them are the classes."""
    folders = contents.folders
    levels = zip(*folders, strict=False)
    wrappers = tuple(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))
    places = [(TRAIN, "")] * len(folders) if source.ignore_folders else _places(folders, wrappers)
    classes = sorted({name for _, name in places if name}, key=class_order)
    if classes and not all(name for _, name in places):
        raise UserError(f"{source.location} has images in class folders, and others without a class.")
    labels = {name: label for label, name in enumerate(classes)} | {"": UNLABELLED}
    return Structure(
        np.array([split for split, _ in places], np.int8)[contents.folder_of],
        np.array([labels[name] for _, name in places], np.int32)[contents.folder_of],
        [str(label) for label in range(len(classes))] if source.numbered else classes,
        wrappers[-1] if wrappers and not classes and wrappers[-1].lower() not in _SPLITS else "",
    )


def _places(folders: list[Parts], wrappers: Parts) -> list[tuple[int, str]]:
    """The split and the class name ("" for none) of each folder."""
    depth = next((i for i, name in enumerate(wrappers) if name.lower() in _SPLITS), len(wrappers))
    tops = {folder[depth].lower() if len(folder) > depth else "" for folder in folders}
    splits = {top: next((_SPLITS[w] for w in re.findall("[a-z]+", top) if w in _SPLITS), None) for top in tops}
    has_splits = None not in splits.values() and (TRAIN in splits.values() or tops <= _SPLITS.keys())
    places = []
    for folder in folders:
        below, split = folder[depth:], TRAIN
        if has_splits:
            split = splits[below[0].lower()] or TRAIN
            below = below[2:] if below[1:2] == below[:1] else below[1:]
        places.append((split, below[0] if below else ""))
    return places


def forget_cached(location: str, size: int, cache: Path) -> None:
    """Removes the entry that an earlier release made of a user's own images, which anyone could read."""
    for reader in ("Folder", "Archive", "Npz"):
        key = f"(1, {location!r}, {reader}(path={Path(location)!r}), {size}, 1.0)"
        shutil.rmtree(cache / hashlib.sha256(os.fsencode(key)).hexdigest()[:24], ignore_errors=True)

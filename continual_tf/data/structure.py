"""Reads splits and classes from the paths of a source's images."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from continual_tf.data.limits import MAX_CLASSES
from continual_tf.data.sources import Source
from continual_tf.data.split import UNLABELLED
from continual_tf.errors import UserError

TRAIN, VALIDATION, TEST = range(3)
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclass(frozen=True)
class Structure:
    """One entry for each image, in an order that does not depend on how the files were packed."""

    rows: np.ndarray
    splits: np.ndarray
    labels: np.ndarray  # Into `classes`.
    files: np.ndarray  # The number in a name such as 000001.jpg, or -1.
    classes: list[str]
    only_folder: str  # The one folder that holds every image: a wrapper, or a single class.


def class_order(name: str) -> tuple[bool, int, str]:
    """Numbers by value, then words."""
    return (not name.isdecimal(), int(name) if name.isdecimal() else 0, name)


def file_number(name: str) -> int:
    stem = name.partition(".")[0]
    return int(stem) if stem.isdecimal() and len(stem) < 18 else -1


def structure_of(names: Sequence[tuple[str, ...]], source: Source) -> Structure:
    rows = sorted(range(len(names)), key=lambda row: (_text(names[row][-1]), tuple(map(_text, names[row]))))
    folders = sorted({parts[:-1] for parts in names})
    levels = zip(*folders, strict=False)
    wrappers = tuple(level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels))
    places = dict.fromkeys(folders, (TRAIN, "")) if source.ignore_folders else _places(folders, wrappers, source)
    classes = sorted({name for _, name in places.values() if name}, key=class_order)
    if classes and (loose := next((parts for parts in names if not places[parts[:-1]][1]), None)):
        raise UserError(
            f"{source.location} has images in class folders, and others without a class, such as "
            f"{_text('/'.join(loose))}. Put every image in a class folder, or none."
        )
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{source.location} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    labels = {name: label for label, name in enumerate(classes)} | {"": UNLABELLED}
    placed = [places[names[row][:-1]] for row in rows]
    return Structure(
        np.array(rows),
        np.array([split for split, _ in placed], np.int8),
        np.array([labels[name] for _, name in placed], np.int32),
        np.array([file_number(names[row][-1]) for row in rows]),
        [str(label) for label in range(len(classes))] if source.numbered else classes,
        _text(wrappers[-1]) if wrappers and not classes and wrappers[-1].lower() not in _SPLITS else "",
    )


def _places(
    folders: list[tuple[str, ...]], wrappers: tuple[str, ...], source: Source
) -> dict[tuple[str, ...], tuple[int, str]]:
    """The split and the class name ("" for none) of each folder."""
    # Folders that hold everything mean nothing, unless one of them is a split.
    depth = next((i for i, name in enumerate(wrappers) if name.lower() in _SPLITS), len(wrappers))
    tops = {folder[depth].lower() if len(folder) > depth else "" for folder in folders}
    splits = {top: _split_named(top) for top in tops}
    has_splits = None not in splits.values() and (TRAIN in splits.values() or tops <= _SPLITS.keys())
    # Among many folders, bullet_train and test_tube are classes.
    named = set((splits if len(tops) <= 5 else {top: _SPLITS.get(top) for top in tops}).values())
    if not has_splits and TRAIN in named and named & {TEST, VALIDATION}:
        stray = min(top for top, split in splits.items() if split is None) or "loose images"
        raise UserError(f"{source.location} has folders for training and testing, and also {stray}. Move that out.")
    places = {}
    for folder in folders:
        below, split = folder[depth:], TRAIN
        if has_splits:
            split = splits[below[0].lower()] or TRAIN
            below = below[2:] if below[1:2] == below[:1] else below[1:]
        places[folder] = (split, _text(below[0]) if below else "")
    return places


def _split_named(folder: str) -> int | None:
    """The split in a name such as train, training_set or test2017."""
    return next((_SPLITS[word] for word in re.findall("[a-z]+", folder) if word in _SPLITS), None)


def _text(name: str) -> str:
    """One spelling of accents, whichever system wrote the name."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())

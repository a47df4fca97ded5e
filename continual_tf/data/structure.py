"""The split and the class of each image of a source, from its folders and its tables."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from continual_tf.data import label_tables
from continual_tf.data.contents import Contents
from continual_tf.data.folders import Place, classes_at, doubt_about_level, places_of
from continual_tf.data.layout import Reading
from continual_tf.data.limits import MAX_CLASSES
from continual_tf.data.names import TEST, TRAIN, VALIDATION, class_key, class_order, split_named
from continual_tf.data.sources import Source
from continual_tf.data.split import UNLABELLED
from continual_tf.errors import UserError, listed

UNUSED = -1


@dataclass(frozen=True)
class Structure:
    """One entry for each image, in the order of `Contents`."""

    splits: np.ndarray
    labels: np.ndarray  # Into `classes`.
    classes: list[str]
    only_folder: str = ""  # The one folder that holds every image: a wrapper, or a single class.
    notes: list[str] = field(default_factory=list)


def structure_of(contents: Contents, source: Source, reading: Reading, needs_classes: bool = True) -> Structure:
    """Without `needs_classes`, a set whose classes are in doubt is read as having none."""
    if source.ignore_folders:
        return Structure(np.full(len(contents), TRAIN), np.full(len(contents), UNLABELLED), [])
    if source.has_files:
        places, only_folder = places_of(contents.folders, source.location)
    else:  # The paths were made up as split/class.
        places, only_folder = [Place((split_named(f[0]) or [TRAIN])[0], list(f[1:])) for f in contents.folders], ""
    notes: list[str] = []
    findings = label_tables.Findings()
    if contents.tables and reading.label_column != "none":
        outermost, folder_of = classes_at(places, reading.class_level or "1"), contents.folder_of.tolist()
        images = label_tables.Images(
            contents.paths(), [places[f].split for f in folder_of], [outermost[f] for f in folder_of]
        )
        findings = label_tables.read(contents.tables, images, reading.label_column)
        notes += findings.notes
    splits = np.array([place.split or TRAIN for place in places], np.int8)[contents.folder_of]
    if not splits.any() and TRAIN in [findings.splits.get(image, TRAIN) for image in range(len(splits))]:
        splits[list(findings.splits)] = list(findings.splits.values())  # Folders that give splits come first.
    try:
        names = _class_names(contents, places, findings, reading, notes)
        labels, classes = _numbered(names, notes)
        _set_aside_unlabelled(contents, splits, labels, len(classes), notes)
    except ValueError as doubt:
        if needs_classes:
            raise UserError(f"{source.location}: {doubt}.") from None
        labels, classes = np.full(len(contents), UNLABELLED, np.int32), []
    check_class_count(source, classes)
    if source.numbered:
        classes = [str(label) for label in range(len(classes))]
    return Structure(splits, labels, classes, "" if classes else only_folder, notes)


def check_class_count(source: Source, classes: list[str]) -> None:
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{source.location} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")


def _class_names(
    contents: Contents, places: list[Place], findings: label_tables.Findings, reading: Reading, notes: list[str]
) -> list[str]:
    """Of each image, or "". Raises ValueError where more than one reading is possible."""
    by_folder = classes_at(places, reading.class_level or "1")
    names = [by_folder[folder] for folder in contents.folder_of.tolist()]
    doubt = "" if reading.class_level else doubt_about_level(places)
    tables = listed(findings.used, 3)
    if reading.label_column not in ("", "none") and not findings.used and (contents.tables or not any(names)):
        raise ValueError(f"no table of its images has the column '{reading.label_column}'")
    if findings.doubts and not doubt and not (reading.class_level and any(names)):
        raise ValueError(f"{findings.doubts[0]}. --label_column=none ignores tables")
    notes += [f"a table is not used: {each}" for each in findings.doubts]
    if findings.unused and not findings.labels and not any(names):
        notes.append(f"no labels of its images were found in {listed(findings.unused, 5)}")

    # What the table calls each folder's class, where it lists images that have both.
    pairs = {(names[image], class_key(label)) for image, label in findings.labels.items() if names[image]}
    folder_called = {label: folder for folder, label in pairs}
    agree = label_tables.is_one_to_one(pairs)
    are_shards = all(folder.isdecimal() for folder, _ in pairs)
    if pairs and (reading.label_column or (not reading.class_level and (doubt or (are_shards and not agree)))):
        names, doubt, folder_called = [""] * len(names), "", {}
    elif not agree and not reading.class_level:
        raise ValueError(
            f"its folders and {tables} give different classes. Choose the folders with --class_level=1, "
            "or the table with --label_column=NAME or its number"
        )
    if doubt:
        raise ValueError(doubt)
    if from_tables := {image: label for image, label in findings.labels.items() if not names[image]}:
        notes.append(f"{len(from_tables):,} labels come from {tables}")
    for image, label in from_tables.items():
        names[image] = folder_called.get(class_key(label), label) if agree else label
    return names


def _numbered(names: list[str], notes: list[str]) -> tuple[np.ndarray, list[str]]:
    spellings: dict[str, list[str]] = {}
    counts = Counter(names)
    for name in sorted(counts.keys() - {""}, key=lambda name: (-counts[name], name)):  # The commonest names its class.
        spellings.setdefault(class_key(name), []).append(name)
    if several := [" and ".join(each) for each in spellings.values() if len(each) > 1 and not each[0].isdecimal()]:
        notes.append(f"names that differ only in case or spacing are one class: {listed(several)}")
    groups = sorted(spellings.values(), key=lambda each: class_order(each[0]))
    labels = {name: label for label, each in enumerate(groups) for name in each} | {"": UNLABELLED}
    return np.array([labels[name] for name in names], np.int32), [each[0] for each in groups]


def _set_aside_unlabelled(
    contents: Contents, splits: np.ndarray, labels: np.ndarray, classes: int, notes: list[str]
) -> None:
    """A competition keeps its test labels secret. Any other image without a class, among some with, is a mistake."""
    for split, word in ((TEST, "test"), (VALIDATION, "validation")):
        if classes > 1 and split in splits and (labels[splits == split] == UNLABELLED).all():
            notes.append(f"its {np.sum(splits == split):,} {word} images have no labels, so they are not used")
            splits[splits == split] = UNUSED
    loose = np.flatnonzero((labels == UNLABELLED) & (splits != UNUSED))
    if classes and len(loose):
        raise ValueError(
            f"it has images with a class, and {len(loose):,} without a class, such as "
            f"{'/'.join(contents.paths()[loose[0]])}. Give every image a class, or none"
        )

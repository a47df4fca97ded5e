"""A run's answers about the user's own files: `predict`, and `eval --images`."""

import csv
import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from continual_tf.data.contents import Contents
from continual_tf.data.files import File, Folder
from continual_tf.data.label_tables import PREDICTION_HEADER
from continual_tf.data.layout import Reading
from continual_tf.data.names import class_key
from continual_tf.data.sources import Source
from continual_tf.data.split import Split
from continual_tf.data.structure import structure_of
from continual_tf.errors import UserError, note
from continual_tf.evaluation import classification
from continual_tf.reporting.tables import as_cell

if TYPE_CHECKING:
    from continual_tf.learner import Learner


class Prediction(NamedTuple):
    file: str
    name: str | None  # None, like the confidence, if the file could not be read.
    confidence: float | None


def file_names(typed: str, source: Source, members: Sequence[str]) -> list[str]:
    """Paths below a folder or inside an archive; a single file keeps the path that it was given by."""
    return [typed] * len(members) if isinstance(source.reader, File) else list(members)


def predictions(learner: "Learner", typed: str, source: Source, images: Split, contents: Contents) -> list[Prediction]:
    """A row for each image file, in order of path."""
    rows = [Prediction(file, None, None) for file in file_names(typed, source, contents.unreadable)]
    if len(images):
        answers, names = learner.answers(images), learner.class_names()
        files = file_names(typed, source, ["/".join(parts) for parts in contents.paths()])
        rows += map(Prediction, files, [names[index] for index in answers.chosen], answers.confidence.tolist())
    return sorted(rows, key=lambda row: row.file)


def as_csv(rows: Sequence[Prediction]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(PREDICTION_HEADER)
    for file, name, confidence in rows:
        writer.writerow([as_cell(file), as_cell(name or ""), "" if confidence is None else f"{confidence:.4f}"])
    return output.getvalue()


def scores(learner: "Learner", source: Source, images: Split, contents: Contents, reading: Reading) -> dict[str, Any]:
    """Of the set's test or validation split, or else of all of it. Classes that were never learnt count apart."""
    structure = structure_of(contents, source, reading)
    known = {class_key(name): name for name in learner.class_names()}
    classes, labels = structure.classes, structure.labels
    if not classes:
        own_name = os.path.basename(source.location) * isinstance(source.reader, Folder)
        lone = structure.only_folder or own_name * (class_key(own_name) in known)
        if not lone:
            raise UserError(f"{source.location} has no labels. Give a folder per class, or use `predict`.")
        classes, labels = [lone], np.zeros_like(labels)
    for message in structure.notes:
        note(f"{source.name}: {message}")
    scored = structure.splits == max(structure.splits)  # Test, else validation, else all.
    answers = learner.answers(images.subset(scored))
    truth = np.array([known.get(class_key(name), name) for name in classes])[labels[scored]]
    answered, is_known = np.array(learner.class_names())[answers.chosen], np.isin(truth, list(known.values()))
    found: dict[str, Any] = {"images": int(is_known.sum()), "unknown_images": int((~is_known).sum())}
    if is_known.any():
        correct, confidence = (truth == answered)[is_known], answers.confidence[is_known]
        found |= {
            "accuracy": float(correct.mean()),
            "calibration_error": classification.calibration_error(confidence, correct),
            "median_confidence": float(np.median(confidence)),
            "confusion": {},
        }
        classification.add_to(found["confusion"], truth[is_known].tolist(), answered[is_known].tolist())
    if not is_known.all():
        found["unknown_classes"] = sorted(set(truth[~is_known].tolist()))
        found["unknown_median_confidence"] = float(np.median(answers.confidence[~is_known]))
    return found


def describe(found: dict[str, Any]) -> str:
    lines = []
    if found["images"]:
        weakest, confused = classification.by_class(found["confusion"]), classification.confusions(found["confusion"])
        lines += [
            f"accuracy: {100 * found['accuracy']:.2f}% of {found['images']:,} images",
            f"calibration error: {100 * found['calibration_error']:.2f}%",
            f"median confidence: {found['median_confidence']:.2f}",
            "\nAccuracy by class, the weakest first:",
            *(f"{100 * accuracy:7.1f}% of {count:<6,} {name}" for name, accuracy, count in weakest),
            *["\nThe commonest confusions:"] * bool(confused),
            *(f"{count:7,} {true} taken for {answer}" for true, answer, count in confused[:10]),
        ]
    if found["unknown_images"]:
        lines.append(
            f"\n{found['unknown_images']:,} images are of {len(found['unknown_classes'])} class(es) never learnt, such "
            f"as {found['unknown_classes'][0]}, and are left out above. "
            f"Their median confidence: {found['unknown_median_confidence']:.2f}"
        )
    return "\n".join(lines)

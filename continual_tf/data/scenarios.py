"""Cuts a set into tasks, and gives each of their classes an output."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from continual_tf.data.dataset import Dataset
from continual_tf.data.layout import Layout, TaskInfo
from continual_tf.data.limits import MAX_CLASSES, MAX_TASKS
from continual_tf.data.names import class_key
from continual_tf.errors import UserError, listed, note, suggestion
from continual_tf.settings.config import RunConfig, derive_seed


def extended(layout: Layout, dataset: Dataset, config: RunConfig) -> Layout:
    """`layout` with the tasks of one more source."""
    source, train, all_classes = dataset.source, dataset.train, dataset.reading.classes
    if len(train) < 1 + (not len(dataset.test)):
        raise UserError(f"{source.location} has too few training images: {len(train)}.")
    if train.channels > layout.channels:
        note(f"{source.name} is in colour, but this run is grey; it is converted.")
    counts = np.bincount(train.labels[train.labels >= 0], minlength=len(all_classes))
    for label in np.flatnonzero(counts == 0) if layout.labelled or config.classes_per_task else ():
        raise UserError(
            f"{source.location}: the class '{all_classes[label]}' has no training images. "
            "Give it some, or move its test images out."
        )
    tasks, names, outputs = list(layout.tasks), set(layout.names), _Outputs(layout.classes)
    for name, labels, change in _tasks_of(dataset, config, len(tasks)):
        check_count(len(tasks) + 1)
        name = name if name not in names else f"{name}#{len(tasks)}"
        names.add(name)
        classes = [all_classes[label] for label in labels]
        keys = [
            str(place) if config.shared_outputs else f"{name}/{word}" if config.separate_classes else word
            for place, word in enumerate(classes * layout.labelled)
        ]
        tasks.append(
            TaskInfo(
                name=name,
                source=len(layout.locations),
                train_size=int(counts[labels].sum()) if labels else len(train),
                classes=classes,
                outputs=list(map(outputs.of, keys)),
                counts=counts[labels].tolist() if keys else [],
                unit_range=dataset.unit_range,
                train_fingerprint=dataset.train_fingerprint,
                test_fingerprint=dataset.test_fingerprint,
                **change,
            )
        )
    if outputs.respelt:
        note(f"{source.name}: classes that the run knows under another spelling: {listed(outputs.respelt)}")
    if len(outputs.names) > MAX_CLASSES:
        raise UserError(f"The sequence has {len(outputs.names):,} classes; the limit is {MAX_CLASSES:,}.")
    locations, readings = [*layout.locations, source.location], [*layout.readings, dataset.reading]
    return replace(layout, classes=outputs.names, locations=locations, tasks=tasks, readings=readings)


class _Outputs:
    """A new name takes the next output."""

    def __init__(self, names: list[str]) -> None:
        self.names, self.respelt = list(names), list[str]()
        self._exact = {name: output for output, name in enumerate(names)}
        self._alike = {class_key(name): output for name, output in self._exact.items()}

    def of(self, name: str) -> int:
        output = self._exact.get(name, self._alike.setdefault(class_key(name), len(self.names)))
        if output == len(self.names):
            self.names.append(name)
        elif self.names[output] != name:
            self.respelt.append(f"{name} is {self.names[output]}")
        return output


def _tasks_of(dataset: Dataset, config: RunConfig, before: int) -> Iterator[tuple[str, list[int], dict[str, Any]]]:
    """Each task's name, its labels, and how its images are changed."""
    for repeat in range(config.repeats):
        seed = derive_seed(config.data_seed, before, repeat)
        angle = round(np.random.RandomState(seed).uniform(0, 180), 1)
        changes: dict[str, tuple[str, dict[str, Any]]] = {
            "none": ("", {}),
            "permute": (f" permuted {repeat}", {"permutation": seed}),
            "rotate": (f" at {angle:g}°", {"rotation": angle}),
        }
        suffix, change = changes[config.transform]
        for name, labels in _cuts(dataset, config):
            yield name + suffix, labels, change


def _cuts(dataset: Dataset, config: RunConfig) -> Iterator[tuple[str, list[int]]]:
    classes, each = dataset.reading.classes, config.classes_per_task
    if not 0 < each < len(classes):
        yield dataset.source.name, list(range(len(classes)))
        return
    labels = _ordered(classes, config, dataset.source.name)
    for start in range(0, len(labels), each):
        cut = labels[start : start + each]
        names = [classes[label] for label in cut]
        inside = ",".join(names) if len(names) <= 3 else f"{names[0]}..{names[-1]}"
        yield f"{dataset.source.name}[{inside}]", cut


def _ordered(classes: list[str], config: RunConfig, name: str) -> list[int]:
    if config.class_order == ("random",):
        return np.random.RandomState(config.data_seed).permutation(len(classes)).tolist()
    labels = {class_key(word): label for label, word in enumerate(classes)}
    for word in config.class_order:
        if class_key(word) not in labels:
            raise UserError(f"--class_order names '{word}', which is not a class of {name}.{suggestion(word, classes)}")
    return list(dict.fromkeys([*(labels[class_key(word)] for word in config.class_order), *range(len(classes))]))


def check_count(tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise UserError(f"The sequence has more than the limit of {MAX_TASKS:,} tasks.")

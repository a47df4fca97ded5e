"""Turns `--seq` into checked tasks, and joins them to the tasks that a run has already learnt."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from continual_tf.data import sources
from continual_tf.data.dataset import Dataset, load_dataset, select
from continual_tf.data.layout import Layout, TaskInfo
from continual_tf.data.limits import MAX_CLASSES, MAX_TASKS
from continual_tf.data.split import Split
from continual_tf.errors import UserError, note
from continual_tf.settings.config import RunConfig


@dataclass(frozen=True)
class Tasks:
    """For each task of the layout, its images, or None where a finished task's are gone."""

    layout: Layout
    train: list[Split | None]
    test: list[Split | None]

    def describe(self) -> str:
        layout = self.layout
        lines = [
            f"Images: {'×'.join(map(str, layout.shape))}, learnt {'with' if layout.labelled else 'without'} labels"
        ]
        for index, (task, test) in enumerate(zip(layout.tasks, self.test, strict=True)):
            scored = "none" if test is None else f"{len(test):,}"
            pairs = [f"{name}→{output}" for name, output in zip(task.classes, task.outputs, strict=False)]
            mapping = f"; class→output: {' '.join(pairs[:30])}{' ...' * (len(pairs) > 30)}" if pairs else ""
            lines.append(f"Task {index}: {task.name}, {task.train_size:,} training images, {scored} to score{mapping}")
        return "\n".join(lines)


def load_tasks(config: RunConfig, stored: Layout | None = None, finished: int = 0) -> Tasks:
    """Loads every task. Of `stored`, the first `finished` tasks need no data."""
    _check_count(len(config.seq))
    data_dir = sources.data_folder(config.data_dir)
    added = [sources.find(spec, data_dir) for spec in config.seq[len(stored.locations) if stored else 0 :]]
    size = stored.size if stored else config.image_size or max(source.usual_size() for source in added)
    wants_labels = stored.labelled if stored else config.wants_labels()
    datasets = [load_dataset(source, size, config, must_have_classes=bool(wants_labels)) for source in added]
    for dataset in datasets:
        if wants_labels and not dataset.classes:
            raise UserError(f"{dataset.source.name} has no labels, which this run needs. Give a folder per class.")
    if stored is None:
        labelled = wants_labels is not False and all(dataset.classes for dataset in datasets)
        stored = Layout(size, max(dataset.train.channels for dataset in datasets), labelled, [], [], [])

    layout = stored
    for dataset in datasets:
        layout = _extended(layout, dataset, config)
    found = [_reload(config, stored, index, finished) for index in range(len(stored.locations))] + datasets
    pairs = [_splits(layout, index, found[task.source]) for index, task in enumerate(layout.tasks)]
    for task, (train, test) in list(zip(layout.tasks, pairs, strict=True))[finished:]:
        if train is None:
            raise UserError(
                f"The training images of {task.name} have changed since this run began. "
                "Restore them, or use `rewind` to drop the task and add it anew."
            )
        if test is None:
            note(f"{task.name} has no {config.eval_split} images, so it will not be scored.")
    return Tasks(layout, [train for train, _ in pairs], [test for _, test in pairs])


def _reload(config: RunConfig, layout: Layout, index: int, finished: int) -> Dataset | None:
    needed = any(task.source == index for task in layout.tasks[finished:])
    data_dir = sources.data_folder(config.data_dir)
    try:
        # A path that is gone is looked for again as it was typed, in case the data has moved.
        place = layout.locations[index]
        moved = os.path.isabs(place) and not os.path.exists(place)
        source = sources.find(config.seq[index] if moved else place, data_dir, download=needed)
        return load_dataset(source, layout.size, config, must_have_classes=layout.labelled)
    except UserError as error:
        if needed:
            raise
        note(f"{config.seq[index]} is learnt but cannot be scored: {error}")
        return None


def _splits(layout: Layout, index: int, dataset: Dataset | None) -> tuple[Split | None, Split | None]:
    task = layout.tasks[index]
    if dataset is None:
        return None, None
    unchanged = dataset.train_fingerprint == task.train_fingerprint
    # With neither as it was, what now looks like a test image may have been trained on.
    if not unchanged and dataset.test_fingerprint != task.test_fingerprint:
        note(f"The files of {task.name} have changed, so its test images are unknown.")
        return None, None
    position = {name: label for label, name in enumerate(dataset.classes)}
    present = [i for i, name in enumerate(task.classes) if name in position]
    if task.classes and not present:
        return None, None
    labels = [position[task.classes[i]] for i in present]
    outputs = [task.outputs[i] for i in present] if layout.labelled else []
    train, test = (select(split, labels, outputs, index, layout.channels) for split in (dataset.train, dataset.test))
    return train if unchanged else None, test if len(test) else None


def _extended(layout: Layout, dataset: Dataset, config: RunConfig) -> Layout:
    """`layout` with the tasks of one more source."""
    source, train = dataset.source, dataset.train
    if len(train) < 1 + (not len(dataset.test)):
        raise UserError(f"{source.location} has too few training images: {len(train)}.")
    if train.channels > layout.channels:
        note(f"{source.name} is in colour, but this run is grey; it is converted.")
    counts = np.bincount(train.labels[train.labels >= 0], minlength=len(dataset.classes))
    for label in np.flatnonzero(counts == 0) if layout.labelled or config.classes_per_task else ():
        raise UserError(f"{source.location}: the class '{dataset.classes[label]}' has no training images.")
    tasks, outputs = list(layout.tasks), {name: output for output, name in enumerate(layout.classes)}
    names = set(layout.names)
    for name, labels in _cuts(dataset, config.classes_per_task):
        _check_count(len(tasks) + 1)
        name = name if name not in names else f"{name}#{len(tasks)}"
        names.add(name)
        classes = [dataset.classes[label] for label in labels]
        keys = [f"{name}/{word}" if config.separate_classes else word for word in classes if layout.labelled]
        tasks.append(
            TaskInfo(
                name=name,
                source=len(layout.locations),
                train_size=int(counts[labels].sum()) if labels else len(train),
                classes=classes,
                outputs=[outputs.setdefault(key, len(outputs)) for key in keys],
                counts=counts[labels].tolist() if keys else [],
                unit_range=dataset.unit_range,
                train_fingerprint=dataset.train_fingerprint,
                test_fingerprint=dataset.test_fingerprint,
            )
        )
    if len(outputs) > MAX_CLASSES:
        raise UserError(f"The sequence has {len(outputs):,} classes; the limit is {MAX_CLASSES:,}.")
    return replace(layout, classes=list(outputs), locations=[*layout.locations, source.location], tasks=tasks)


def _cuts(dataset: Dataset, classes_per_task: int) -> Iterator[tuple[str, list[int]]]:
    labels = list(range(len(dataset.classes)))
    if not 0 < classes_per_task < len(labels):
        yield dataset.source.name, labels
        return
    for start in range(0, len(labels), classes_per_task):
        cut = labels[start : start + classes_per_task]
        names = [dataset.classes[label] for label in cut]
        inside = ",".join(names) if len(names) <= 3 else f"{names[0]}..{names[-1]}"
        yield f"{dataset.source.name}[{inside}]", cut


def _check_count(tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise UserError(f"The sequence has more than the limit of {MAX_TASKS:,} tasks.")

"""Turns `--seq` into checked tasks, and joins them to the tasks that a run has already learnt."""

import os
from dataclasses import dataclass, field, replace

from continual_tf.data import cache, format1, scenarios, sources, transforms
from continual_tf.data.dataset import Dataset, Decoded, decoded, select, split_up
from continual_tf.data.layout import Layout, Reading
from continual_tf.data.names import class_key
from continual_tf.data.scales import Span
from continual_tf.data.split import Split
from continual_tf.errors import UserError, listed, note
from continual_tf.settings.config import RunConfig


@dataclass(frozen=True)
class Tasks:
    """For each task of the layout, its images, or None where a finished task's are gone."""

    layout: Layout
    train: list[Split | None]
    test: list[Split | None]
    outgrown: list[str] = field(default_factory=list)  # Messages about images that stand where learnt ones did.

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
    scenarios.check_count(len(config.seq) * config.repeats)
    cache.forget_gone(cache.cache_folder(config.cache_dir))
    layout, added = _with_new_sources(config, stored)
    outgrown: list[str] = []
    found = [_reload(config, layout, index, finished, outgrown) for index in range(len(config.seq) - len(added))]
    found += added
    # Until a source is first scored, its test set may change.
    scored = {task.source for task in layout.tasks[:finished]}
    tasks = [
        replace(task, test_fingerprint=dataset.test_fingerprint)
        if (dataset := found[task.source]) and task.source not in scored
        else task
        for task in layout.tasks
    ]
    layout = replace(layout, tasks=tasks)
    pairs = [_splits(layout, index, found[task.source]) for index, task in enumerate(layout.tasks)]
    for task, (_, test) in list(zip(layout.tasks, pairs, strict=True))[finished:]:
        if test is None:
            note(f"{task.name} has no {config.eval_split} images, so it will not be scored.")
    return Tasks(layout, [train for train, _ in pairs], [test for _, test in pairs], outgrown)


def _with_new_sources(config: RunConfig, stored: Layout | None) -> tuple[Layout, list[Dataset]]:
    data_dir = sources.data_folder(config.data_dir)
    added = [sources.find(spec, data_dir) for spec in config.seq[len(stored.locations) if stored else 0 :]]
    size = stored.size if stored else config.image_size or max(source.usual_size() for source in added)
    reading = Reading(class_level=config.class_level, label_column=config.label_column)
    scales: dict[str, Span] = dict(stored.scales) if stored else {}
    found: list[Decoded] = []
    for source in added:
        found.append(decoded(source, size, config, reading, scales))
        scales |= found[-1].reading.scales
    labelled = stored.labelled if stored else _has_labels(config, found)
    datasets = [split_up(each, config, labelled) for each in found]
    for dataset in datasets:
        if labelled and not dataset.reading.classes:
            raise UserError(f"{dataset.source.name} has no labels, which this run needs. Give a folder per class.")
    layout = stored or Layout(size, max(dataset.train.channels for dataset in datasets), labelled, [], [], [])
    for dataset in datasets:
        layout = scenarios.extended(layout, dataset, config)
    return layout, datasets


def _has_labels(config: RunConfig, found: list[Decoded]) -> bool:
    """Beside a set that has classes, a set of one folder is a set of one class."""
    if (wanted := config.wants_labels()) is not None:
        return wanted
    without = [each.source.name for each in found if not (each.structure.classes or each.lone_class)]
    if not any(each.structure.classes for each in found):
        if not without:
            note(f"The one folder {found[0].lone_class} is not taken for a class; --mode=supervised would do that.")
        return False
    if without:
        note(f"{listed(without)} has no class folders, so the whole run is learnt without labels.")
    return not without


def _reload(config: RunConfig, layout: Layout, index: int, finished: int, outgrown: list[str]) -> Dataset | None:
    """A source that the run already has, read as it was then. It may have moved, changed or gone."""
    needed = any(task.source == index for task in layout.tasks[finished:])
    spec, place, reading = config.seq[index], layout.locations[index], layout.readings[index]
    data_dir, first = sources.data_folder(config.data_dir), next(t for t in layout.tasks if t.source == index)
    if reading.version == 1 and os.path.isabs(place):
        format1.forget_cached(place, layout.size, cache.cache_folder(config.cache_dir))
    # It is looked for as it was typed; from another directory, that finds nothing.
    is_here = not os.path.isabs(place) or os.path.exists(sources.absolute(spec)) or os.path.exists(data_dir / spec)
    try:
        source = sources.find(spec if is_here else place, data_dir, download=needed, version=reading.version)
        dataset = split_up(decoded(source, layout.size, config, reading, {}), config, layout.labelled)
    except UserError as error:
        if needed:
            raise
        note(f"{sources.short_name(spec)} is learnt but cannot be scored: {error}")
        return None

    if dataset.train_fingerprint == first.train_fingerprint:
        if len(reading.classes) == len(dataset.reading.classes) and reading.classes != dataset.reading.classes:
            pairs = zip(reading.classes, dataset.reading.classes, strict=True)
            note(f"{source.name} keeps its names: {listed([f'{new} is {old}' for old, new in pairs if old != new])}")
            dataset = replace(dataset, reading=replace(dataset.reading, classes=reading.classes))
    else:
        change, has_gained = _change(layout, index, dataset)
        if source.location != place and dataset.test_fingerprint != first.test_fingerprint:
            message = (
                f"This run learnt {spec} from {place}, and {source.location} holds other images. "
                "Choose another --workdir for them."
            )
            if needed or os.path.exists(place):
                raise UserError(message)
            outgrown.append(message)
            return None
        if needed:
            raise UserError(
                f"The training images of {source.name} have changed since this run began: {change}. "
                "Restore them, or use `rewind` to drop the task and add it anew."
            )
        if has_gained and spec not in config.seq[index + 1 :]:
            outgrown.append(
                f"{source.name} has changed since it was learnt: {change}. A task is learnt only once. To learn what "
                f"is new, put it in a folder of its own and add that as a task: --seq={','.join(config.seq)},NEW"
            )
    if dataset.test_fingerprint != first.test_fingerprint and any(t.source == index for t in layout.tasks[:finished]):
        note(f"The test images of {source.name} are not those that were scored before, so it is not scored again.")
    return dataset


def _change(layout: Layout, index: int, dataset: Dataset) -> tuple[str, bool]:
    """How a source differs from what was learnt, and whether it has anything new, as opposed to only less."""
    then, now = layout.readings[index], dataset.reading
    sizes = {tuple(task.classes): task.train_size for task in layout.tasks if task.source == index}
    before, after = sum(sizes.values()), len(dataset.train)
    new, gone = ([name for name in a.classes if name not in b.classes] for a, b in ((now, then), (then, now)))
    parts = [f"it had {before:,} training images and has {after:,}"] * (before != after)
    parts += [f"{word} classes: {listed(names, 5)}" for word, names in (("new", new), ("missing", gone)) if names]
    return "; ".join(parts) or "its images are other ones", bool(new) or after >= before


def _splits(layout: Layout, index: int, dataset: Dataset | None) -> tuple[Split | None, Split | None]:
    """Each split that is still what the run knows. What only looks like a test image may have been trained on."""
    task = layout.tasks[index]
    if dataset is None:
        return None, None
    key = class_key if dataset.reading.version > 1 else str
    position = {key(name): label for label, name in enumerate(dataset.reading.classes)}
    present = [i for i, name in enumerate(task.classes) if key(name) in position]
    if task.classes and not present:
        return None, None
    labels = [position[key(task.classes[i])] for i in present]
    outputs = [task.outputs[i] for i in present] if layout.labelled else []
    pixels = transforms.as_task(dataset.train.pixels, task)
    train, test = (
        select(replace(split, pixels=pixels), labels, outputs, index, layout.channels)
        for split in (dataset.train, dataset.test)
    )
    return (
        train if dataset.train_fingerprint == task.train_fingerprint else None,
        test if len(test) and dataset.test_fingerprint == task.test_fingerprint else None,
    )

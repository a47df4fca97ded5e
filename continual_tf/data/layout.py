"""What a run knows of its data without the images. It is stored in `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from continual_tf.data.scales import Scales


@dataclass(frozen=True)
class Reading:
    """How a source was read when it joined the run. It is read the same way ever after."""

    version: int = 2  # Of the decoder, and of the rule for splits and classes.
    class_level: str = ""
    label_column: str = ""
    scales: Scales = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)  # All of them, in the order of its labels.
    images: int = 0  # Over all splits; 0 if that is not known.


@dataclass(frozen=True)
class TaskInfo:
    name: str
    source: int  # Its place in `--seq`.
    train_size: int
    classes: list[str]  # As the source calls them.
    outputs: list[int]  # The class output of each; empty in a run without labels.
    counts: list[int]  # Training images of each output.
    unit_range: bool  # LTS's code scores the set in [0, 1], not in [-1, 1].
    train_fingerprint: int  # Of its source's training pixels and classes.
    test_fingerprint: int
    permutation: int | None = None  # Seeds the order of its pixels.
    rotation: float = 0.0  # In degrees, anticlockwise.


@dataclass(frozen=True)
class Layout:
    size: int
    channels: int
    labelled: bool
    classes: list[str]  # The name of each class output.
    locations: list[str]  # Of each source in `--seq`.
    tasks: list[TaskInfo]
    readings: list[Reading] = field(default_factory=list)  # Of each source.

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        tasks = [TaskInfo(**task) for task in stored["tasks"]]
        readings = [Reading(**reading) for reading in stored.get("readings", [])] or [
            Reading(version=1, classes=[name for task in tasks if task.source == source for name in task.classes])
            for source in range(len(stored["locations"]))
        ]
        return cls(**{**stored, "tasks": tasks, "readings": readings})

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels

    @property
    def names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @property
    def scales(self) -> Scales:
        """For each kind of pixel, the scale of the last set that had it."""
        return {kind: scale for reading in self.readings for kind, scale in reading.scales.items()}

    def outputs_after(self, count: int) -> int:
        """How many class outputs the first `count` tasks use."""
        return max((output + 1 for task in self.tasks[:count] for output in task.outputs), default=0)

    def is_colour(self, task: int) -> bool:
        """A grey set in a colour run is not. Of the sets that are scored in [0, 1], only SVHN is."""
        info = self.tasks[task]
        return self.channels > 1 and (not info.unit_range or self.locations[info.source] == "svhn")

    def new_outputs(self, task: int) -> set[int]:
        """The class outputs of `task` that no task before it uses."""
        return set(self.tasks[task].outputs).difference(*(earlier.outputs for earlier in self.tasks[:task]))

    def up_to_source(self, source: int) -> Self:
        tasks = [task for task in self.tasks if task.source <= source]
        classes, kept = self.classes[: self.outputs_after(len(tasks))], slice(source + 1)
        return replace(self, classes=classes, locations=self.locations[kept], tasks=tasks, readings=self.readings[kept])

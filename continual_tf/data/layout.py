"""What a run knows of its data without the images. It is stored in `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self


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


@dataclass(frozen=True)
class Layout:
    size: int
    channels: int
    labelled: bool
    classes: list[str]  # The name of each class output.
    locations: list[str]  # Of each source in `--seq`.
    tasks: list[TaskInfo]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "tasks": [TaskInfo(**task) for task in stored["tasks"]]})

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels

    @property
    def names(self) -> list[str]:
        return [task.name for task in self.tasks]

    def outputs_after(self, count: int) -> int:
        """How many class outputs the first `count` tasks use."""
        return max((output + 1 for task in self.tasks[:count] for output in task.outputs), default=0)

    def up_to_source(self, source: int) -> Self:
        tasks = [task for task in self.tasks if task.source <= source]
        classes = self.classes[: self.outputs_after(len(tasks))]
        return replace(self, classes=classes, locations=self.locations[: source + 1], tasks=tasks)

"""`results.json`: the matrices of scores, and what is derived from them."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

FORMAT_VERSION = 2  # Of the whole run folder.

Row = list[float | None]

_LOWER_IS_BETTER = ("neg_elbo", "_error", "_uncertainty", "fid", "kid", "bits_per", "risk_", "discrepancy")


def sign(metric: str) -> int:
    """1 if higher is better, else -1."""
    return -1 if any(part in metric for part in _LOWER_IS_BETTER) else 1


def mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def mean_so_far(matrix: Sequence[Row]) -> Row:
    """After each task, the mean over it and those before it."""
    return [mean(row[: task + 1]) for task, row in enumerate(matrix)]


def summarise(metric: str, matrix: Sequence[Row], ahead: Sequence[Sequence[float | None]] = ()) -> dict[str, Any]:
    """The last row and its mean, the mean of `mean_so_far`, and three measures of how tasks affect each other.

    Forgetting (Chaudhry et al., 2018) is the fall from a task's best earlier score. Backward transfer
    (Lopez-Paz and Ranzato, 2017) is the gain since it was learnt, and their forward transfer is the gain
    from the tasks before it: `ahead` has each task's score from untrained weights, and just before its turn.
    All three allow for the metric's sign.
    """
    final, direction = matrix[-1], sign(metric)
    forgetting, transfer = [], []
    for task, last in enumerate(final[:-1]):
        earlier = [direction * score for row in matrix[task:-1] if (score := row[task]) is not None]
        if last is not None and earlier:
            forgetting.append(max(earlier) - direction * last)
        if last is not None and (first := matrix[task][task]) is not None:
            transfer.append(direction * (last - first))
    forward = [
        direction * (ready - untrained) for untrained, ready in ahead if untrained is not None and ready is not None
    ]
    return {
        "final": final,
        "mean": mean(final),
        "average_incremental": mean(mean_so_far(matrix)),
        "forgetting": mean(forgetting),
        "backward_transfer": mean(transfer),
        "forward_transfer": mean(forward),
    }


@dataclass
class Results:
    metric: str  # The headline.
    tasks: list[str] = field(default_factory=list)  # Those that are finished.
    seconds: float = 0.0
    task_seconds: list[float] = field(default_factory=list)
    task_ends: list[int] = field(default_factory=list)  # The step at which each task ended.
    parameters: list[int] = field(default_factory=list)  # After each task.
    matrices: dict[str, list[Row]] = field(default_factory=dict)
    curves: list[tuple[int, int, float]] = field(default_factory=list)  # (step, task, headline metric)
    # For each task whose outputs were all in use before it: the headline metric untrained, and just before the task.
    ahead: dict[str, list[float]] = field(default_factory=dict)
    stored_bytes: int = 0  # What the method must keep in order to learn another task: no optimiser or frozen copy.
    # After the last task: for each class, how often its test images were given each class.
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: value for name, value in stored.items() if name not in ("format_version", "summary")})

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self), "summary": self.summary()}

    def summary(self) -> dict[str, dict[str, Any]]:
        ahead = [self.ahead[task] for task in self.tasks if task in self.ahead]
        return {name: summarise(name, matrix, ahead * (name == self.metric)) for name, matrix in self.matrices.items()}

    def last_scored(self, metric: str, task: int) -> tuple[int, float] | None:
        """The row and the value of a task's newest score."""
        scores = [(row, value) for row, each in enumerate(self.matrices[metric]) if (value := each[task]) is not None]
        return scores[-1] if scores else None

    def curve(self, task: int) -> list[tuple[int, float]]:
        """(step, headline metric) in order, with the scores that `eval` added."""
        points = {step: value for step, scored, value in self.curves if scored == task}
        for step, row in zip(self.task_ends, self.matrices.get(self.metric, []), strict=False):
            if (value := row[task]) is not None:
                points[step] = value
        return sorted(points.items())

    def add_task(self, name: str) -> None:
        self.tasks.append(name)
        for matrix in self.matrices.values():
            for row in matrix:
                row.append(None)
            matrix.append([None] * len(self.tasks))

    def record(self, scores: Mapping[int, Mapping[str, float]], row: int = -1) -> None:
        """Enters scores by task."""
        for task, metrics in scores.items():
            for metric, value in metrics.items():
                if metric not in self.matrices:
                    self.matrices[metric] = [[None] * len(self.tasks) for _ in self.tasks]
                self.matrices[metric][row][task] = value

    def fill_from(self, other: Self) -> None:
        """Takes the scores that only `other` has, such as those that `eval` added."""
        count = len(self.tasks)
        for metric, matrix in other.matrices.items():
            for i, row in enumerate(matrix[:count]):
                for j, value in enumerate(row[:count]):
                    if value is not None and (metric not in self.matrices or self.matrices[metric][i][j] is None):
                        self.record({j: {metric: value}}, i)

"""Scores of a classifier, from its probabilities and its confidence."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

Confusion = dict[str, dict[str, int]]  # For each true class, how often each class was answered.


@dataclass(frozen=True)
class Answers:
    """For each image."""

    chosen: np.ndarray
    chosen_in_task: np.ndarray  # When the learner is told the task, and picks among its classes.
    confidence: np.ndarray

    @classmethod
    def of(cls, chunks: Iterable[tuple[np.ndarray, np.ndarray]], outputs: Sequence[int] = ()) -> "Answers":
        """From chunks of probabilities, or logits, and confidences. `outputs` are the task's."""
        own = np.array(outputs or [0])
        columns = [(scores.argmax(1), own[scores[:, own].argmax(1)], confidence) for scores, confidence in chunks]
        return cls(*map(np.concatenate, zip(*columns, strict=True)))


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width (Naeini et al., 2015)."""
    where = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(where, confidence - correct)).sum() / len(confidence))


def add_to(confusion: Confusion, truth: Iterable[str], answered: Iterable[str]) -> None:
    for (true, answer), count in sorted(Counter(zip(truth, answered, strict=True)).items()):
        row = confusion.setdefault(true, {})
        row[answer] = row.get(answer, 0) + count


def by_class(confusion: Confusion) -> list[tuple[str, float, int]]:
    """Each class with its accuracy and its number of images, the weakest first."""
    rows = [(name, row.get(name, 0) / sum(row.values()), sum(row.values())) for name, row in confusion.items()]
    return sorted(rows, key=lambda row: row[1])


def confusions(confusion: Confusion) -> list[tuple[str, str, int]]:
    """(true class, answer, images), the commonest mistake first."""
    rows = [(true, answer, n) for true, row in confusion.items() for answer, n in row.items() if answer != true]
    return sorted(rows, key=lambda row: -row[2])

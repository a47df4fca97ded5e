"""Checkpoints: plain `.npz` files of named arrays, with a JSON record of how far the run had come."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tokenize import TokenError

import numpy as np

from continual_tf.atomic import replacing
from continual_tf.errors import UserError, note
from continual_tf.store.results import Results

KEEP = 2  # The newest; the one that ended the last finished task is kept too.


@dataclass
class Progress:
    results: Results
    step: int = 0  # Over all tasks and phases.
    task_step: int = 0  # Within the first unfinished task; 0 between tasks.
    event_sizes: dict[str, int] = field(default_factory=dict)  # Of TensorBoard's files, in bytes.
    blueprints: dict[str, str] = field(default_factory=dict)  # The layers of the user's own networks, as JSON.

    @property
    def finished(self) -> int:
        return len(self.results.tasks)

    @property
    def newest_task(self) -> int:
        """The last task that the weights have seen."""
        return self.finished - (not self.task_step)


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    values: dict[str, np.ndarray]


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Older checkpoints are removed only once the new one is whole and on disk."""
    progress = checkpoint.progress
    for name, value in checkpoint.values.items():
        if not np.isfinite(value).all():
            raise UserError(f"{name} is not finite at step {progress.step}. The last good checkpoint is kept.")
    folder.mkdir(exist_ok=True)
    for leftover in folder.glob(".*.partial"):
        leftover.unlink()
    path = folder / f"step-{progress.step:010d}-tasks-{progress.finished:04d}.npz"
    record = np.frombuffer(json.dumps(asdict(progress)).encode(), np.uint8)
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, progress=record, **checkpoint.values)
    # Any that sort after the new one are those that `load` found damaged.
    existing = sorted(folder.glob("step-*.npz"))
    kept = [old for old in existing if old <= path][-KEEP:]
    if progress.finished:
        kept.append(min(_since_last_task(folder, progress.finished)))
    for old in set(existing) - set(kept):
        old.unlink()


def _since_last_task(folder: Path, finished: int) -> list[Path]:
    """Oldest first; the oldest was written as the last finished task ended."""
    return sorted(folder.glob(f"step-*-tasks-{finished:04d}.npz"))


def rewind(folder: Path) -> Progress:
    """Deletes the progress of the unfinished task, if the checkpoint before it is whole."""
    newest = load(folder)
    if newest is None or not newest.progress.finished:
        raise UserError("No task is finished, so there is nothing to go back to.")
    boundary, *later = _since_last_task(folder, newest.progress.finished)
    checkpoint = _read(boundary)
    if checkpoint is None or checkpoint.progress.task_step:
        raise UserError(f"The checkpoint of the last finished task is missing or damaged in {folder}.")
    for path in reversed(later):
        path.unlink()
    return checkpoint.progress


def _read(path: Path) -> Checkpoint | None:
    """None if it is damaged, which zip's checksums reveal."""
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as arrays:
                values = dict(arrays)
            values.pop("allow_pickle", None)  # NumPy before 2.2 took that option for an array.
            record = json.loads(values.pop("progress").tobytes())
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError, RuntimeError, OSError, TokenError):
            return None
    return Checkpoint(Progress(**{**record, "results": Results.from_json(record["results"])}), values)


def load(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole."""
    paths = sorted(folder.glob("step-*.npz"), reverse=True)
    for path in paths:
        if checkpoint := _read(path):
            return checkpoint
        note(f"The checkpoint {path} is damaged; falling back to the one before.")
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged. Restore one, or start again in another --workdir.")
    return None

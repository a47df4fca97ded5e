"""Checkpoints: plain `.npz` files of named arrays, with a JSON record of how far the run had come."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from continual_tf.atomic import replacing
from continual_tf.errors import UserError, note
from continual_tf.results import Results

KEEP = 2


@dataclass
class Progress:
    results: Results
    step: int = 0  # Over all tasks and phases.
    task_step: int = 0  # Within the first unfinished task; 0 between tasks.
    event_sizes: dict[str, int] = field(default_factory=dict)  # Of TensorBoard's files, in bytes.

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
    for old in set(existing) - set(kept):
        old.unlink()


def load(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole. Zip's checksums reveal damage."""
    paths = sorted(folder.glob("step-*.npz"), reverse=True)
    for path in paths:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                values = dict(arrays)
            record = json.loads(values.pop("progress").tobytes())
        except (zipfile.BadZipFile, ValueError, EOFError, KeyError, RuntimeError, OSError) as error:
            if isinstance(error, PermissionError):
                raise
            note(f"The checkpoint {path} is damaged; falling back to the one before.")
            continue
        return Checkpoint(Progress(**{**record, "results": Results.from_json(record["results"])}), values)
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged. Restore one, or start again in another --workdir.")
    return None

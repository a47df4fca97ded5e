"""The run folder: its files, and its lock."""

import contextlib
import dataclasses
import json
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from continual_tf.atomic import write_json
from continual_tf.data.layout import Layout
from continual_tf.errors import UserError
from continual_tf.store.results import FORMAT_VERSION, Results

_LIBRARIES = ("tensorflow", "keras", "tensorflow-probability", "tensorflow-datasets", "numpy", "lifelong-tf")


@dataclass(frozen=True)
class Stored:
    """The content of `config.json`."""

    program: str
    settings: dict[str, Any]
    layout: Layout
    versions: dict[str, str]
    # For each change of a setting: the first task that had the new value, and the old values.
    changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    format_version: int = FORMAT_VERSION


def versions(device: str) -> dict[str, str]:
    installed = {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **installed, "device": device}


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.results = self.path / "results.json"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.figures = self.path / "figures"
        self.saved_model = self.path / "saved_model"
        self.report = self.path / "report.html"

    def contents(self) -> list[Path]:
        """Those of a run's files that exist."""
        return [path for path in vars(self).values() if path != self.path and path.exists()]

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """The system releases it when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"{self.path} is in use by another process.") from None
        with held:
            yield

    def read(self, program: str | None = None) -> Stored:
        if not self.config.exists():
            raise UserError(f"{self.path} is not a run folder: it has no config.json.")
        with _reading(self.config) as content:
            stored = Stored(**{**content, "layout": Layout.from_json(content["layout"])})
        if program and stored.program != program:
            raise UserError(f"{self.path} was made by run_{stored.program}.py, not run_{program}.py.")
        return stored

    def read_results(self) -> Results:
        if not self.results.exists():
            raise UserError(f"{self.path} has no results yet: no task is finished.")
        with _reading(self.results) as content:
            return Results.from_json(content)

    def store(self, stored: Stored) -> None:
        write_json(self.config, dataclasses.asdict(stored))

    def write_results(self, results: Results) -> None:
        write_json(self.results, results.to_json())

    def stored_run(self, program: str) -> Stored | None:
        """What the folder holds, or None if a new run may be written there."""
        if self.path.is_file():
            raise UserError(f"--workdir={self.path} is a file, not a folder.")
        if self.config.exists():
            return self.read(program)
        for path in self.contents():
            raise UserError(f"{self.path} is not a run folder, and {path.name} would be overwritten.")
        return None


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {content['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade to open it."
            )
        yield content
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not from a run ({error!r}).") from None

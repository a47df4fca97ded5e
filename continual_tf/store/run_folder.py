"""The run folder: its files, its lock, and the check that a command matches it."""

import contextlib
import dataclasses
import json
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from continual_tf.atomic import write_json
from continual_tf.data import sources
from continual_tf.data.layout import Layout
from continual_tf.errors import UserError
from continual_tf.settings.config import RunConfig, derive_seed, spelt
from continual_tf.store.results import FORMAT_VERSION, Results

_LIBRARIES = ("tensorflow", "keras", "tensorflow-probability", "tensorflow-datasets", "numpy", "lifelong-tf")


@dataclass(frozen=True)
class Stored:
    """The content of `config.json`."""

    program: str
    settings: dict[str, Any]
    layout: Layout
    versions: dict[str, str]

    def changes(self, config: RunConfig) -> list[str]:
        """The settings, other than the sequence, that keep `config` from continuing this run."""
        old, new = type(config).from_settings(self.settings).identity(), config.identity()
        if config.image_size in (None, self.layout.size):
            del old["image_size"]
        return [
            f"--{name} was {spelt(old[name])} and is now {spelt(new[name])}" for name in old if old[name] != new[name]
        ]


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
            stored = Stored(
                content["program"], content["settings"], Layout.from_json(content["layout"]), content["versions"]
            )
        if program and stored.program != program:
            raise UserError(f"{self.path} was made by run_{stored.program}.py, not run_{program}.py.")
        return stored

    def read_results(self) -> Results:
        if not self.results.exists():
            raise UserError(f"{self.path} has no results yet: no task is finished.")
        with _reading(self.results) as content:
            return Results.from_json(content)

    def write(self, program: str, config: RunConfig, layout: Layout, device: str) -> None:
        installed = {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
        versions = {"python": platform.python_version(), **installed, "device": device}
        self.store(Stored(program, dataclasses.asdict(config), layout, versions))

    def store(self, stored: Stored) -> None:
        write_json(self.config, {"format_version": FORMAT_VERSION, **dataclasses.asdict(stored)})

    def write_results(self, results: Results) -> None:
        write_json(self.results, results.to_json())

    def continued_by(self, program: str, config: RunConfig) -> Layout | None:
        """The stored layout if `config` continues this run, or None if there is no run yet."""
        if self.path.is_file():
            raise UserError(f"--workdir={self.path} is a file, not a folder.")
        if not self.config.exists():
            for path in self.contents():
                raise UserError(f"{self.path} is not a run folder, and {path.name} would be overwritten.")
            return None
        stored = self.read(program)
        before = type(config).from_settings(stored.settings)
        changes = stored.changes(config)
        pairs = zip(before.seq, stored.layout.locations, config.seq, strict=False)
        same = all(spec in (typed, place) or sources.absolute(spec) == place for typed, place, spec in pairs)
        advice = "Repeat its settings to continue it, or choose another --workdir."
        if not same or len(config.seq) < len(before.seq):
            advice += " `rewind` drops unfinished tasks."
            changes.insert(0, f"--seq was {','.join(before.seq)} and is now {','.join(config.seq)} (it may only grow)")
        if changes:
            raise UserError(f"{self.path} holds a run with other settings: {'; '.join(changes)}. {advice}")
        return stored.layout


def default_workdir(program: str, config: RunConfig, plain: RunConfig, several_seeds: bool) -> str:
    """A name from the settings. What differs from `plain`, the recipe as it comes, adds a hash."""
    tasks = re.sub(r"[^\w.+]+", "_", "+".join(map(sources.short_name, config.seq)))[:80]
    unusual = sorted(item for item in config.identity().items() if item[1] != plain.identity()[item[0]])
    paths = [sources.absolute(spec) for spec in config.seq if spec not in sources.BUILT_IN]
    seed = "seeds" if several_seeds else f"seed{config.seed}"
    suffix = f"-{derive_seed(unusual, paths):08x}" if unusual or paths else ""
    return str(Path("runs", f"{program}-{tasks}-{config.method}-{config.recipe}-{seed}{suffix}"))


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

"""Sorts run folders into groups that differ in their seed alone."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from continual_tf.errors import UserError, note
from continual_tf.program import Program
from continual_tf.settings.config import RunConfig
from continual_tf.settings.declare import fields_of, spelt
from continual_tf.store.results import Results
from continual_tf.store.run_folder import RunFolder, Stored

_INCIDENTAL = {"seed", "seq"} | {name for name, f in fields_of(RunConfig).items() if f.metadata["changes"] == "freely"}


@dataclass
class Group:
    stored: Stored  # Of the first run.
    folders: list[RunFolder]
    results: list[Results]
    label: str = ""

    @property
    def name(self) -> str:
        return f"{self.stored.settings['method']}, {self.stored.settings['recipe']}"


def _telling(stored: Stored) -> dict[str, str]:
    return {name: spelt(value) for name, value in stored.settings.items() if name not in _INCIDENTAL}


def group(program: Program, folders: Sequence[RunFolder]) -> list[Group]:
    """A seed that comes twice counts once."""
    found: dict[str, Group] = {}
    seen = set()
    for folder in folders:
        stored, results = folder.read(), folder.read_results()
        if stored.program == program.name:  # Settings that came after the run's release get their defaults.
            with contextlib.suppress(UserError):  # A method of the user's own may be unknown here.
                stored = dataclasses.replace(stored, settings=program.config_of(stored.settings).stored())
        key = repr((stored.program, _telling(stored), stored.layout.tasks, results.tasks, stored.changes))
        if (key, stored.settings["seed"]) not in seen:
            seen.add((key, stored.settings["seed"]))
            members = found.setdefault(key, Group(stored, [], []))
            members.folders.append(folder)
            members.results.append(results)
        else:
            note(f"{folder.path} is left out: another run has the same settings, data and seed.")
    for each in found.values():
        namesakes = [
            _telling(other.stored) for other in found.values() if other.name == each.name and other is not each
        ]
        differences = [
            f"{name}={value}"
            for name, value in _telling(each.stored).items()
            if any(other.get(name) != value for other in namesakes)
        ]
        told_apart = differences or [each.folders[0].path.resolve().name] * bool(namesakes)
        each.label = ", ".join([each.name, *told_apart, *[f"{len(each.results)} seeds"] * (len(each.results) > 1)])
    return list(found.values())

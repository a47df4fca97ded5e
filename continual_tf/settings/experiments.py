"""The packaged experiments: flagfiles whose comments give a title, a cost and the published figures."""

import functools
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from continual_tf.errors import UserError, suggestion
from continual_tf.settings.flagfiles import read_flagfile

# Inside the package in a wheel; beside it in a checkout.
_FOLDER = next(path for path in (Path(__file__).parents[up] / "flags" for up in (1, 2)) if path.is_dir())


@dataclass(frozen=True)
class Published:
    """A row of a paper's table: `# Published: <label> | <metric> | <a value for each task, or: mean VALUE>`."""

    label: str
    metric: str
    values: list[float | None]
    mean: float | None


@dataclass(frozen=True)
class Experiment:
    flags: list[str]
    title: str  # The first comment.
    cost: str
    published: list[Published]

    @property
    def seq(self) -> list[str]:
        return next(flag.removeprefix("--seq=").split(",") for flag in self.flags if flag.startswith("--seq="))


@functools.cache
def catalogue(program: str) -> dict[str, Experiment]:
    return {path.stem: _parse(path) for path in sorted((_FOLDER / program).glob("*.flags"))}


def find(program: str, name: str) -> Experiment:
    known = catalogue(program)
    if name not in known:
        raise UserError(f"There is no experiment '{name}'.{suggestion(name, known)} --experiment=list shows them all.")
    return known[name]


def listing(program: str) -> str:
    return "\n".join(f"{name:<24}{each.title}\n{'':<24}Cost: {each.cost}" for name, each in catalogue(program).items())


def _parse(path: Path) -> Experiment:
    text = path.read_text(encoding="utf-8")
    published = [_row(*found) for found in re.findall(r"^# Published: (.*) \| (\w+) \| (.*)$", text, re.MULTILINE)]
    [cost] = re.findall(r"# Cost: (.*)", text)
    return Experiment(read_flagfile(path), text.splitlines()[0].removeprefix("# "), cost, published)


def _row(label: str, metric: str, text: str) -> Published:
    values = [None if word == "-" else float(word) for word in text.removeprefix("mean").split()]
    known = [value for value in values if value is not None]
    mean = statistics.fmean(known) if len(known) == len(values) else None
    return Published(label, metric, [] if text.startswith("mean") else values, mean)

"""Flagfiles: the packaged experiments, and the user's own."""

import re
from dataclasses import dataclass
from pathlib import Path

from continual_tf.errors import UserError, suggestion

# Inside the package in a wheel; beside it in a checkout.
_FOLDER = next(path for path in (Path(__file__).parents[up] / "flags" for up in (1, 2)) if path.is_dir())


@dataclass(frozen=True)
class Published:
    """A row of a paper's table: `# Published: <label> | <metric> | <a value for each task>`."""

    label: str
    metric: str
    values: list[float | None]


@dataclass(frozen=True)
class Experiment:
    path: Path
    title: str  # The first comment.
    cost: str
    seq: list[str]
    published: list[Published]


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
    published = [
        Published(label, metric, [None if value == "-" else float(value) for value in values.split()])
        for label, metric, values in re.findall(r"^# Published: (.*) \| (\w+) \| (.*)$", text, re.MULTILINE)
    ]
    [cost], [seq] = re.findall(r"# Cost: (.*)", text), re.findall(r"^--seq=(.*)", text, re.MULTILINE)
    return Experiment(path, text.splitlines()[0].removeprefix("# "), cost, seq.split(","), published)


def read_flagfile(path: Path, parents: tuple[Path, ...] = ()) -> list[str]:
    """One flag a line, as absl has it; also with a byte-order mark, quotes, or a space for the `=`."""
    if path.resolve() in parents:
        raise UserError(f"The flagfile {path} includes itself.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise UserError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
    flags = []
    for number, line in enumerate(lines, 1):
        line = re.sub(r"(^|\s)#\s.*|^\s*(#|//).*", "", line).strip()
        if not line:
            continue
        found = re.fullmatch(r"""--?(\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*)\2)?""", line)
        if not found or re.search(r"\s--\w", line):
            raise UserError(f"{path}, line {number}: expected one --flag=value, not {line[:60]!r}.")
        name, _, value = found.groups()
        if name == "flagfile":
            flags += read_flagfile(Path(value or "").expanduser(), (*parents, path.resolve()))
        else:
            flags.append(f"--{name}" if value is None else f"--{name}={value}")
    if not flags:
        raise UserError(f"The flagfile {path} holds no flags.")
    return flags

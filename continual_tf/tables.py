"""The table of results by task, ours beside the published, as text, CSV and LaTeX."""

import csv
import io
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from continual_tf import experiments
from continual_tf.results import Results, mean
from continual_tf.run_folder import RunFolder, Stored

_SUMMARIES = ("mean", "forgetting", "backward_transfer")
_FRACTIONS = ("accuracy", "precision", "recall", "risk_", "discrepancy")
_NOT_TELLING = (
    "seed",
    "seq",
    "workdir",
    "data_dir",
    "cache_dir",
    "experiment",
    "checkpoint_seconds",
    "profile",
)


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone."""

    label: str
    stored: Stored
    folders: list[RunFolder]
    results: list[Results]


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[list[float]]  # For each column, the value of each seed.


@dataclass(frozen=True)
class Table:
    metric: str
    columns: list[str]
    lines: list[Line]

    @property
    def title(self) -> str:
        return self.metric + (" (%)" if is_fraction(self.metric) else "")

    def rows(self) -> list[list[str]]:
        """The header and the lines, as they are shown."""
        body = [[line.label, *(shown(self.metric, cell) for cell in line.cells)] for line in self.lines]
        return [[self.title, *self.columns], *body]


def is_fraction(metric: str) -> bool:
    return any(part in metric for part in _FRACTIONS)


def shown(metric: str, values: Sequence[float]) -> str:
    scale = 100 if is_fraction(metric) else 1
    if not values:
        return "–"
    spread = f" ± {scale * statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{scale * statistics.fmean(values):z.2f}{spread}"


def groups(folders: Sequence[RunFolder]) -> list[Group]:
    found: dict[str, list[tuple[RunFolder, Stored, Results]]] = {}
    for folder in folders:
        stored, results = folder.read(), folder.read_results()
        settings = {name: value for name, value in stored.settings.items() if name not in _NOT_TELLING}
        found.setdefault(repr((stored.program, settings, stored.layout.tasks, results.tasks)), []).append(
            (folder, stored, results)
        )
    labels = [f"{runs[0][1].settings['method']}, {runs[0][1].settings['recipe']}" for runs in found.values()]
    return [
        Group(
            label
            + (f", {runs[0][0].path.resolve().name}" * (labels.count(label) > 1))
            + (f", {len(runs)} seeds" * (len(runs) > 1)),
            runs[0][1],
            [folder for folder, _, _ in runs],
            [results for _, _, results in runs],
        )
        for label, runs in zip(labels, found.values(), strict=True)
    ]


def collect(folders: Sequence[RunFolder]) -> list[Table]:
    """A table for each metric and sequence, the headline metric first."""
    tables: dict[tuple[str, tuple[str, ...]], Table] = {}
    published: dict[tuple[str, tuple[str, ...]], list[experiments.Published]] = {}
    for group in groups(folders):
        first, summaries = group.results[0], [results.summary() for results in group.results]
        experiment = experiments.catalogue(group.stored.program).get(group.stored.settings["experiment"])
        for metric in sorted(
            {name for summary in summaries for name in summary}, key=lambda name: (name != first.metric, name)
        ):
            key = metric, tuple(first.tasks)
            table = tables.setdefault(
                key, Table(metric, [*first.tasks, *(name.replace("_", " ") for name in _SUMMARIES)], [])
            )
            seeds = [[*s[metric]["final"], *(s[metric][name] for name in _SUMMARIES)] for s in summaries if metric in s]
            table.lines.append(
                Line(group.label, [[v for v in column if v is not None] for column in zip(*seeds, strict=True)])
            )
            if experiment:
                published[key] = [
                    row for row in experiment.published if row.metric == metric and len(row.values) == len(first.tasks)
                ]
    for key, rows in published.items():
        for row in rows:
            values = [*row.values, None if None in row.values else mean(row.values), None, None]
            tables[key].lines.append(Line(f"published: {row.label}", [[] if v is None else [v] for v in values]))
    return list(tables.values())


def as_text(tables: Sequence[Table]) -> str:
    """Tasks down, runs across: sequences are long, and terminals narrow."""
    blocks = []
    for table in tables:
        columns = table.rows()
        widths = [max(map(len, column)) for column in columns]
        lines = [
            "  ".join(
                [
                    first.ljust(widths[0]),
                    *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)),
                ]
            )
            for first, *rest in zip(*columns, strict=True)
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def as_csv(tables: Sequence[Table]) -> str:
    """One value a line, in the metric's own unit."""

    def text(name: str) -> str:  # A spreadsheet would run it as a formula.
        return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name[:1] in "\t\r" else name

    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["metric", "run", "task", "mean", "standard_deviation", "seeds"])
    for table in tables:
        for line in table.lines:
            for column, values in zip(table.columns, line.cells, strict=True):
                if values:
                    spread = statistics.stdev(values) if len(values) > 1 else ""
                    writer.writerow(
                        [
                            text(table.metric),
                            text(line.label),
                            text(column),
                            mean(values),
                            spread,
                            len(values),
                        ]
                    )
    return output.getvalue()


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "–": "--",
    }
    | {"\n": " ", "\r": " "}
)


def as_latex(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        head, *body = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in table.rows()]
        begin = rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}"
        blocks.append("\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]))
    return "\n".join(blocks)

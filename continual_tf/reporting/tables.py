"""The table of results by task, ours beside the published, as text, CSV and LaTeX."""

import csv
import io
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from continual_tf.reporting.groups import Group
from continual_tf.settings import experiments
from continual_tf.store.results import Row, mean

_SUMMARIES = ("mean", "forgetting", "backward_transfer")
_FRACTIONS = ("accuracy", "precision", "recall", "risk_", "discrepancy")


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

    def by_task(self) -> list[tuple[str, ...]]:
        """Tasks down and runs across, since sequences are long and screens narrow."""
        return list(zip(*self.rows(), strict=True))


def is_fraction(metric: str) -> bool:
    return any(part in metric for part in _FRACTIONS)


def shown(metric: str, values: Sequence[float]) -> str:
    scale = 100 if is_fraction(metric) else 1
    if not values:
        return "–"
    spread = f" ± {scale * statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{scale * statistics.fmean(values):z.2f}{spread}"


def collect(groups: Sequence[Group]) -> list[Table]:
    """A table for each metric and sequence, the headline metric first."""
    tables: dict[tuple[str, tuple[str, ...]], Table] = {}
    published: dict[tuple[str, tuple[str, ...]], list[Line]] = {}
    for group in groups:
        first, summaries = group.results[0], [results.summary() for results in group.results]
        columns = [*first.tasks, *(name.replace("_", " ") for name in _SUMMARIES)]
        for metric in dict.fromkeys([first.metric, *sorted(name for summary in summaries for name in summary)]):
            seeds = [[*s[metric]["final"], *(s[metric][name] for name in _SUMMARIES)] for s in summaries if metric in s]
            if seeds:
                key = metric, tuple(first.tasks)
                tables.setdefault(key, Table(metric, columns, [])).lines.append(_line(group.label, seeds))
                published[key] = published.get(key) or _published(group, metric)
    for key, lines in published.items():
        tables[key].lines.extend(lines)
    return list(tables.values())


def _line(label: str, rows: Sequence[Row]) -> Line:
    return Line(label, [[value for value in column if value is not None] for column in zip(*rows, strict=True)])


def _published(group: Group, metric: str) -> list[Line]:
    """The figures of the run's experiment, if it was run on the experiment's own sequence."""
    settings, tasks = group.stored.settings, len(group.results[0].tasks)
    experiment = experiments.catalogue(group.stored.program).get(settings["experiment"])
    if not experiment or experiment.seq != settings["seq"]:
        return []
    return [
        _line(f"published: {row.label}", [[*row.values, None if None in row.values else mean(row.values), None, None]])
        for row in experiment.published
        if row.metric == metric and len(row.values) == tasks
    ]


def as_text(tables: Sequence[Table]) -> str:
    def block(table: Table) -> str:
        first, *widths = [max(map(len, column)) for column in table.rows()]
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table.by_task()
        )

    headline = [line for line in tables[0].lines if not line.label.startswith("published")] if tables else []
    unscored = any(not cell for line in headline for cell in line.cells[: -len(_SUMMARIES)])
    return "\n\n".join([*map(block, tables), *["–: not scored; the summaries leave it out."] * unscored])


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
                        [text(table.metric), text(line.label), text(column), mean(values), spread, len(values)]
                    )
    return output.getvalue()


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "–": "--"}
    | {"\n": " ", "\r": " "}
)


def as_latex(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        head, *body = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in table.rows()]
        begin = rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}"
        blocks.append("\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]))
    return "\n".join(blocks)

"""The table of results by task, ours beside the published, as text, CSV and LaTeX."""

import csv
import io
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from continual_tf.reporting.groups import Group
from continual_tf.settings import experiments
from continual_tf.store.results import Row, mean

_SUMMARIES = ("mean", "forgetting", "backward_transfer", "average_incremental", "forward_transfer")
OLD = (
    "old: its test images are gone, so this is its last score, from after an earlier task; the summaries leave it out."
)
_FRACTIONS = ("accuracy", "precision", "recall", "risk_", "discrepancy")


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[list[float]]  # For each column, the value of each seed.
    old: dict[int, str] = field(default_factory=dict)  # Columns whose score is from before the last task: after which.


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
        body = [
            [
                line.label,
                *(shown(self.metric, cell) + " (old)" * (at in line.old) for at, cell in enumerate(line.cells)),
            ]
            for line in self.lines
        ]
        return [[self.title, *self.columns], *body]

    def by_task(self) -> list[tuple[str, ...]]:
        """Tasks down and runs across, since sequences are long and screens narrow."""
        rows = list(zip(*self.rows(), strict=True))
        return rows[:-1] if set(rows[-1][1:]) == {"–"} else rows  # Forward transfer often has no meaning.


def is_fraction(metric: str) -> bool:
    return any(part in metric for part in _FRACTIONS)


def shown(metric: str, values: Sequence[float]) -> str:
    scale = 100 if is_fraction(metric) else 1
    if not values:
        return "–"
    places = 4 if metric.endswith("kid") else 2
    spread = f" ± {scale * statistics.stdev(values):.{places}f}" if len(values) > 1 else ""
    return f"{scale * statistics.fmean(values):z.{places}f}{spread}"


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
                key, line = (metric, tuple(first.tasks)), _line(group.label, seeds)
                for task in [task for task in range(len(first.tasks)) if not line.cells[task]]:
                    last = [
                        found for r in group.results if metric in r.matrices and (found := r.last_scored(metric, task))
                    ]
                    if last:
                        line.cells[task], line.old[task] = [value for _, value in last], first.tasks[last[0][0]]
                tables.setdefault(key, Table(metric, columns, [])).lines.append(line)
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
    if not experiment or experiment.seq != list(settings["seq"]):
        return []
    return [
        _line(f"published: {row.label}", [[*(row.values or [None] * tasks), row.mean, *[None] * (len(_SUMMARIES) - 1)]])
        for row in experiment.published
        if row.metric == metric and len(row.values) in (0, tasks)
    ]


def distinct(tables: Sequence[Table]) -> list[Table]:
    """Where every task has every class, being told the task changes nothing."""

    def finals(table: Table) -> list[object]:
        return [line.cells[: -len(_SUMMARIES)] for line in table.lines if not line.label.startswith("published")]

    plain = [finals(table) for table in tables if table.metric == "accuracy"]
    return [table for table in tables if table.metric != "task_incremental_accuracy" or finals(table) not in plain]


def costs(groups: Sequence[Group]) -> list[list[str]]:
    """A header, and each run's mean score against its time and against what it has to keep."""
    rows = [["run", "metric", "mean", "seconds of training", "stored MB"]]
    for group in groups:
        first = group.results[0]
        means = [r.summary()[first.metric]["mean"] for r in group.results if first.metric in r.matrices]
        rows.append(
            [
                group.label,
                Table(first.metric, [], []).title,
                shown(first.metric, [value for value in means if value is not None]),
                f"{statistics.fmean(sum(r.task_seconds) for r in group.results):,.0f}",
                f"{first.stored_bytes / 1e6:,.2f}" if first.stored_bytes else "–",
            ]
        )
    return rows


def as_text(tables: Sequence[Table]) -> str:
    def block(table: Table) -> str:
        first, *widths = [max(map(len, column)) for column in table.rows()]
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table.by_task()
        )

    headline = [line for line in tables[0].lines if not line.label.startswith("published")] if tables else []
    unscored = any(not cell for line in headline for cell in line.cells[: -len(_SUMMARIES)])
    remarks = ["–: not scored; the summaries leave it out."] * unscored + [OLD] * any(line.old for line in headline)
    return "\n\n".join([*map(block, distinct(tables)), *remarks])


def as_cell(name: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r")) else name


def as_csv(tables: Sequence[Table]) -> str:
    """One value a line, in the metric's own unit."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["metric", "run", "task", "mean", "standard_deviation", "seeds", "old_from"])
    for table in tables:
        for line in table.lines:
            for at, (column, values) in enumerate(zip(table.columns, line.cells, strict=True)):
                if values:
                    spread = statistics.stdev(values) if len(values) > 1 else ""
                    writer.writerow(
                        [
                            *map(as_cell, (table.metric, line.label, column)),
                            mean(values),
                            spread,
                            len(values),
                            as_cell(line.old.get(at, "")),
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
        "°": r"$^\circ$",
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

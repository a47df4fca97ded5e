"""Charts of one or more runs, as PNG and as vector PDF."""

import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from continual_tf.reporting.groups import Group
from continual_tf.reporting.tables import is_fraction
from continual_tf.store.results import mean_so_far, sign

MOST_PANELS = 20

# Names are text, whatever dollar signs they hold.
_plain_text = rc_context({"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42})


class Chart(NamedTuple):
    png: bytes
    pdf: bytes


def _chart(figure: Figure) -> Chart:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    figure.set_layout_engine("none")  # It is laid out already, which is the slow part.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Chart(png.getvalue(), pdf.getvalue())


def _whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)


def _columns(labels: Sequence[str], width: float) -> int:
    """As many as fit a legend that is `width` inches wide."""
    return max(1, int(width / (0.7 + 0.07 * max(map(len, labels), default=0))))


def _unit(metric: str) -> tuple[int, str]:
    return (100, f"{metric} (%)") if is_fraction(metric) else (1, metric)


@_plain_text
def heat_map(group: Group) -> Chart:
    """The headline matrix, averaged over seeds."""
    first = group.results[0]
    scale, unit = _unit(first.metric)
    matrix = scale * np.mean([np.array(results.matrices[first.metric], float) for results in group.results], axis=0)
    count = len(matrix)
    side = min(10, 2.6 + 0.45 * count)
    figure = Figure((side + 1.2, side), layout="constrained")
    axes = figure.subplots()
    limits = (0, 100) if scale == 100 else (None, None)
    places, colours = np.arange(count), "Blues" if sign(first.metric) > 0 else "Blues_r"
    image = axes.pcolormesh(
        places, places, matrix, cmap=colours, vmin=limits[0], vmax=limits[1], rasterized=count > 100
    )
    figure.colorbar(image, label=unit, shrink=0.8).solids.set_rasterized(False)  # type: ignore[union-attr]
    axes.set(xlabel="tested on", ylabel="after learning", xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    if count <= MOST_PANELS:
        names = [name[:24] for name in first.tasks]
        axes.set_xticks(range(count), names, rotation=45, ha="right")
        axes.set_yticks(range(count), names)
        for row, column in np.argwhere(np.isfinite(matrix)):
            dark = sum(image.to_rgba(matrix[row, column])[:3]) < 1.6
            axes.text(
                column, row, f"{matrix[row, column]:.1f}", ha="center", va="center", size=8, color="w" if dark else "k"
            )
    return _chart(figure)


@_plain_text
def mean_curves(groups: Sequence[Group]) -> Chart:
    """After each task, the mean over the tasks so far. The band is one standard deviation over seeds."""
    metrics = list(dict.fromkeys(group.results[0].metric for group in groups))
    figure = Figure((6.5 * len(metrics), 3.8), layout="constrained")
    panels = dict(zip(metrics, figure.subplots(1, len(metrics), squeeze=False)[0], strict=True))
    for colour, group in enumerate(groups):
        metric = group.results[0].metric
        (scale, unit), axes = _unit(metric), panels[metric]
        if seeds := [mean_so_far(results.matrices[metric]) for results in group.results if metric in results.matrices]:
            curves = scale * np.array(seeds, float)
            tasks, mean = np.arange(1, curves.shape[1] + 1), curves.mean(0)
            axes.plot(tasks, mean, ".-", color=f"C{colour % 10}", label=group.label)
            if len(curves) > 1:
                spread = curves.std(0, ddof=1)
                axes.fill_between(tasks, mean - spread, mean + spread, color=f"C{colour % 10}", alpha=0.2, linewidth=0)
        axes.set(xlabel="tasks learnt", ylabel=f"mean {unit} so far")
        _whole_ticks(axes)
    if any(axes.lines for axes in panels.values()):
        figure.legend(loc="outside upper center", ncols=_columns([group.label for group in groups], 6.5), frameon=False)
    return _chart(figure)


@_plain_text
def forgetting_curves(groups: Sequence[Group]) -> Chart:
    """A panel for each task and a line for each run (LTS's Figures 2, 4, 6, 16 to 18; VCAE's Figure 2).

    The x axis counts tasks learnt, so that runs with different numbers of steps line up.
    """
    panels = list(dict.fromkeys((group.results[0].metric, name) for group in groups for name in group.results[0].tasks))
    panels = panels[:MOST_PANELS]
    columns = min(5, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(6, min(12, 3.6 * columns)), 2.4 * rows + 0.7), layout="constrained")
    handles = {}
    first: dict[str, Axes] = {}  # Panels of one metric share its axis, so that equal falls look equal.
    for index, (metric, name) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1, sharey=first.get(metric))
        first.setdefault(metric, axes)
        scale, unit = _unit(metric)
        for colour, group in enumerate(groups):
            for results in group.results:
                if results.metric == metric and name in results.tasks:
                    points = np.array(results.curve(results.tasks.index(name))).reshape(-1, 2)
                    x = np.interp(points[:, 0], [0, *results.task_ends], range(len(results.tasks) + 1))
                    [handles[group.label]] = axes.plot(x, scale * points[:, 1], ".-", color=f"C{colour % 10}", ms=4)
        needs_unit = index % columns == 0 or metric != panels[index - 1][0]
        axes.set(title=name[:30], xlabel="tasks learnt", ylabel=unit if needs_unit else "")
        axes.set_xlim(0, 1.03 * max(len(group.results[0].tasks) for group in groups))
        _whole_ticks(axes)
    for metric, axes in first.items():
        if is_fraction(metric):
            axes.set_ylim(max(axes.get_ylim()[0], -0.5), min(axes.get_ylim()[1], 100.5))
    ncols = _columns(list(handles), figure.get_figwidth())
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=ncols, frameon=False)
    return _chart(figure)


@_plain_text
def costs(groups: Sequence[Group]) -> Chart:
    """Training time (VCAE's Figure 4) and parameters, task by task."""
    figure = Figure((8, 3), layout="constrained")
    time_axes, size_axes = figure.subplots(1, 2)
    for group in groups:
        tasks = range(1, len(group.results[0].tasks) + 1)
        time_axes.plot(tasks, np.mean([r.task_seconds[: len(tasks)] for r in group.results], axis=0), ".-")
        size_axes.plot(tasks, np.array(group.results[0].parameters) / 1e6, ".-", label=group.label)
    for axes, unit in ((time_axes, "seconds of training"), (size_axes, "million parameters")):
        axes.set(xlabel="task", ylabel=unit, ylim=(0, 1.1 * axes.get_ylim()[1]))
        _whole_ticks(axes)
    figure.legend(loc="outside upper center", ncols=_columns([group.label for group in groups], 8), frameon=False)
    return _chart(figure)

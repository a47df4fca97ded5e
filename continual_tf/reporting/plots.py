"""Charts of one or more runs, as PNG bytes."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from continual_tf.reporting.groups import Group
from continual_tf.reporting.tables import is_fraction
from continual_tf.store.results import sign

MOST_PANELS = 20

# Names are text, whatever dollar signs they hold.
_plain_text = rc_context({"text.parse_math": False, "font.size": 9})


def _png(figure: Figure) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format="png", dpi=110, bbox_inches="tight")
    return output.getvalue()


def _unit(metric: str) -> tuple[int, str]:
    return (100, f"{metric} (%)") if is_fraction(metric) else (1, metric)


@_plain_text
def heat_map(group: Group) -> bytes:
    """The headline matrix, averaged over seeds."""
    first = group.results[0]
    scale, unit = _unit(first.metric)
    matrix = scale * np.mean([np.array(results.matrices[first.metric], float) for results in group.results], axis=0)
    count = len(matrix)
    side = min(10, 2.6 + 0.45 * count)
    figure = Figure((side + 1.2, side), layout="constrained")
    axes = figure.subplots()
    limits = (0, 100) if scale == 100 else (None, None)
    image = axes.imshow(matrix, cmap="Blues" if sign(first.metric) > 0 else "Blues_r", vmin=limits[0], vmax=limits[1])
    figure.colorbar(image, label=unit, shrink=0.8)
    axes.set(xlabel="tested on", ylabel="after learning")
    if count <= MOST_PANELS:
        names = [name[:24] for name in first.tasks]
        axes.set_xticks(range(count), names, rotation=45, ha="right")
        axes.set_yticks(range(count), names)
        for row, column in np.argwhere(np.isfinite(matrix)):
            dark = sum(image.to_rgba(matrix[row, column])[:3]) < 1.6
            axes.text(
                column, row, f"{matrix[row, column]:.1f}", ha="center", va="center", size=8, color="w" if dark else "k"
            )
    return _png(figure)


@_plain_text
def forgetting_curves(groups: Sequence[Group]) -> bytes:
    """A panel for each task and a line for each run (LTS's Figures 2, 4, 6, 16 to 18; VCAE's Figure 2).

    The x axis counts tasks learnt, so that runs with different numbers of steps line up.
    """
    panels = list(dict.fromkeys((group.results[0].metric, name) for group in groups for name in group.results[0].tasks))
    panels = panels[:MOST_PANELS]
    columns = min(5, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(6, min(12, 3.6 * columns)), 2.4 * rows + 0.7), layout="constrained")
    handles = {}
    for index, (metric, name) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        scale, unit = _unit(metric)
        for colour, group in enumerate(groups):
            for results in group.results:
                if results.metric == metric and name in results.tasks:
                    points = np.array(results.curve(results.tasks.index(name))).reshape(-1, 2)
                    x = np.interp(points[:, 0], [0, *results.task_ends], range(len(results.tasks) + 1))
                    [handles[group.label]] = axes.plot(x, scale * points[:, 1], ".-", color=f"C{colour % 10}", ms=4)
        needs_unit = index % columns == 0 or metric != panels[index - 1][0]
        axes.set(title=name[:30], xlabel="tasks learnt", ylabel=unit if needs_unit else "")
        if scale == 100:
            axes.set_ylim(top=min(axes.get_ylim()[1], 100.5))
        axes.set_xlim(0, 1.03 * max(len(group.results[0].tasks) for group in groups))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.grid(alpha=0.3)
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=3, frameon=False)
    return _png(figure)


@_plain_text
def costs(groups: Sequence[Group]) -> bytes:
    """Training time (VCAE's Figure 4) and parameters, task by task."""
    figure = Figure((8, 3), layout="constrained")
    time_axes, size_axes = figure.subplots(1, 2)
    for group in groups:
        tasks = range(1, len(group.results[0].tasks) + 1)
        time_axes.plot(tasks, np.mean([r.task_seconds[: len(tasks)] for r in group.results], axis=0), ".-")
        size_axes.plot(tasks, np.array(group.results[0].parameters) / 1e6, ".-", label=group.label)
    for axes, unit in ((time_axes, "seconds of training"), (size_axes, "million parameters")):
        axes.set(xlabel="task", ylabel=unit, ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _png(figure)

"""One self-contained HTML page for one or more runs, with the table as CSV and LaTeX beside it."""

import base64
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2

from continual_tf import groups as grouping
from continual_tf.atomic import replacing, write_text
from continual_tf.errors import UserError
from continual_tf.program import Program
from continual_tf.reporting import tables
from continual_tf.settings.config import spelt
from continual_tf.store.run_folder import RunFolder

MOST_STAGES = 10  # Tasks whose pictures are shown: the first, and the newest.


def find_runs(paths: Sequence[Path], below: bool) -> list[RunFolder]:
    """Each folder's own run, and those of its seeds and baselines or any others below it."""
    found = {}
    for path in map(Path.expanduser, paths):
        inside = (
            [file.parent for file in sorted(path.rglob("results.json"), key=lambda p: ("baselines" in p.parts, p))]
            if below
            else []
        )
        for place in [place for place in inside if (place / "config.json").exists()] or [path]:
            found[place.resolve()] = RunFolder(place)
    return list(found.values())


def write(
    program: Program, paths: Sequence[Path], output: str | Path | None = None, *, below: bool = True
) -> list[Path]:
    """`output` is a folder or an .html file; by default the first of `paths`."""
    from continual_tf.reporting import plots

    groups = grouping.group(program, find_runs(paths, below))
    collected = tables.collect(groups)
    page = Path(output or paths[0]).expanduser()
    page = page if page.suffix == ".html" else page / "report.html"
    if page.parent.is_file():
        raise UserError(f"--output must be a folder or end in .html; {page.parent} is a file.")
    figures = page.parent / "figures"
    figures.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        charts = {"forgetting": plots.forgetting_curves(groups), "costs": plots.costs(groups)}
        heat_maps = [plots.heat_map(group) if group.results[0].matrices else b"" for group in groups]
    chart_files = {figures / f"{page.stem}_{name}.png": png for name, png in charts.items()}
    for path, png in chart_files.items():
        with replacing(path) as partial:
            partial.write_bytes(png)

    environment = jinja2.Environment(loader=jinja2.PackageLoader("continual_tf.reporting", "."), autoescape=True)
    environment.filters["inline"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    environment.filters["spelt"] = spelt
    runs = [{"group": group, "heat_map": png, **_pictures(group)} for group, png in zip(groups, heat_maps, strict=True)]
    title = "; ".join(dict.fromkeys(" → ".join(group.results[0].tasks) for group in groups))
    written = {
        page: environment.get_template("report.html").render(title=title, tables=collected, charts=charts, runs=runs),
        page.with_suffix(".csv"): tables.as_csv(collected),
        page.with_suffix(".tex"): tables.as_latex(collected),
    }
    for path, text in written.items():
        write_text(path, text)
    return [*written, *chart_files]


def _pictures(group: grouping.Group) -> dict[str, list[tuple[str, bytes]]]:
    """Captioned pictures of the group's first run."""
    figures, tasks = group.folders[0].figures, list(enumerate(group.results[0].tasks))
    tasks = tasks[:1] + tasks[1:][1 - MOST_STAGES :]
    wanted = {
        "samples": [(f"After {name}", f"samples_after_task_{task}") for task, name in tasks],
        "reconstructions": [(f"After {name}", f"reconstructions_after_task_{task}") for task, name in tasks],
        "latents": [("Interpolations", "interpolations")]
        + [(f"Traversals: {name}", f"traversals_task_{task}") for task, name in tasks],
    }
    return {
        kind: [(caption, path.read_bytes()) for caption, stem in files if (path := figures / f"{stem}.png").exists()]
        for kind, files in wanted.items()
    }

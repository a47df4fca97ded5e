"""One self-contained HTML page for one or more runs, with its table as CSV and LaTeX and its charts as PNG and PDF."""

import base64
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2

from continual_tf.errors import UserError, listed, note
from continual_tf.evaluation import classification
from continual_tf.owned import OwnedFiles
from continual_tf.program import Program
from continual_tf.reporting import groups as grouping
from continual_tf.reporting import tables
from continual_tf.settings.declare import spelt
from continual_tf.store.run_folder import RunFolder
from continual_tf.store.upgrade import pictures_show_originals

MOST_STAGES = 10  # Tasks whose pictures are shown: the first, and the newest.
MOST_CLASSES, MOST_CONFUSIONS = 200, 15

# How each file begins, or what the page holds, when it is ours.
_MARKS = {".html": b"<h2>Results after the last task</h2>", ".csv": b"metric,run,task,", ".tex": b"\\begin{tabular}"}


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


def check_free(folder: Path) -> None:
    """Refuses, before any training, a folder where the report would replace the user's files."""
    _beside(folder / "report.html").check([f"report{suffix}" for suffix in _MARKS], "Choose another --workdir.")


def _beside(page: Path) -> OwnedFiles:
    """A report that no manifest lists, as in format 1, is known by its content and by being written at once."""
    owned = OwnedFiles(page.parent)
    if page.is_file() and _MARKS[".html"] in page.read_bytes() and not owned.lists(page.name):
        tables = [page.with_suffix(suffix) for suffix in (".csv", ".tex")]
        ours = [path for path in tables if path.is_file() and path.read_bytes().startswith(_MARKS[path.suffix])]
        ours = [path for path in ours if path.stat().st_mtime < page.stat().st_mtime + 60]
        charts = [
            f"figures/{path.name}" for path in page.parent.glob("figures/*") if path.name.startswith(f"{page.stem}_")
        ]
        owned.adopt([page.name, *(path.name for path in ours), *charts])
    return owned


def write(
    program: Program,
    paths: Sequence[Path],
    output: str | Path | None = None,
    *,
    below: bool = True,
    is_by_product: bool = False,
) -> list[Path]:
    """`output` is a folder or an .html file; by default the first of `paths`.

    A file in the way that is not ours is an error, unless the report `is_by_product` of another command.
    """
    groups = grouping.group(program, find_runs(paths, below))
    page = Path(output or paths[0]).expanduser()
    page = page if page.suffix == ".html" else page / "report.html"
    if page.parent.is_file():
        raise UserError(f"--output must be a folder or end in .html; {page.parent} is a file.")
    files, owned = _files(groups, page.stem), _beside(page)
    if not is_by_product:
        owned.check(files, "Choose another --output.")
    if kept := owned.foreign(files):
        note(f"Not written by this program, or edited since, and so left as it is: {listed(kept)} in {page.parent}.")
    return owned.write({name: content for name, content in files.items() if name not in kept})


def _files(groups: Sequence[grouping.Group], stem: str) -> dict[str, bytes]:
    from continual_tf.reporting import plots

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        charts = {
            "mean": plots.mean_curves(groups),
            "forgetting": plots.forgetting_curves(groups),
            "costs": plots.costs(groups),
        }
        charts |= {f"matrix_{i}": plots.heat_map(group) for i, group in enumerate(groups) if group.results[0].matrices}
    environment = jinja2.Environment(loader=jinja2.PackageLoader("continual_tf.reporting", "."), autoescape=True)
    environment.filters["inline"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    environment.filters["spelt"] = spelt
    collected = tables.collect(groups)
    runs = [
        {
            "group": group,
            "heat_map": charts.get(f"matrix_{index}"),
            "classes": classification.by_class(group.results[0].confusion)[:MOST_CLASSES],
            "confusions": classification.confusions(group.results[0].confusion)[:MOST_CONFUSIONS],
            **_pictures(group),
        }
        for index, group in enumerate(groups)
    ]
    page = environment.get_template("report.html").render(
        title="; ".join(dict.fromkeys(" → ".join(group.results[0].tasks) for group in groups)),
        tables=tables.distinct(collected),
        costs=tables.costs(groups),
        charts=charts,
        runs=runs,
    )
    texts = {".html": page, ".csv": tables.as_csv(collected), ".tex": tables.as_latex(collected)}
    files = {stem + suffix: text.encode(errors="replace") for suffix, text in texts.items()}
    for name, chart in charts.items():
        files |= {f"figures/{stem}_{name}.png": chart.png, f"figures/{stem}_{name}.pdf": chart.pdf}
    return files


def _pictures(group: grouping.Group) -> dict[str, list[tuple[str, bytes]]]:
    """Captioned pictures of the group's first run."""
    figures, tasks = group.folders[0].figures, list(enumerate(group.results[0].tasks))
    tasks = tasks[:1] + tasks[1:][1 - MOST_STAGES :]
    wanted = {"samples": [(f"After {name}", f"samples_after_task_{task}") for task, name in tasks]}
    if not pictures_show_originals(group.stored):
        wanted |= {
            "reconstructions": [(f"After {name}", f"reconstructions_after_task_{task}") for task, name in tasks],
            "latents": [("Interpolations", "interpolations")]
            + [(f"Traversals: {name}", f"traversals_task_{task}") for task, name in tasks],
        }
    return {
        kind: [(caption, path.read_bytes()) for caption, stem in files if (path := figures / f"{stem}.png").exists()]
        for kind, files in wanted.items()
    }

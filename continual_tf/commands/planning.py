"""From what the user typed to the runs that it asks for, each with its settings and its folder."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from continual_tf.commands.flag_parsing import CommandFlags, with_experiment
from continual_tf.data import memory, sources
from continual_tf.data.cache import cache_folder
from continual_tf.data.layout import Layout
from continual_tf.errors import UserError, note
from continual_tf.program import Program
from continual_tf.settings.config import RunConfig, derive_seed
from continual_tf.settings.declare import check_choice, fields_of, spelt
from continual_tf.store.run_folder import RunFolder, Stored

_ADVICE = "Repeat its settings to continue it, or choose another --workdir."


@dataclass(frozen=True)
class Planned:
    config: RunConfig
    folder: RunFolder
    stored: Stored | None  # What the folder holds already.
    changed: dict[str, Any]  # The stored values of the settings that are to differ from the next task on.


@dataclass(frozen=True)
class Plan:
    root: Path
    runs: list[Planned]  # The first seed of the main method comes first.
    typed: dict[str, Any]  # The settings that are not what the recipe, the method and the experiment give.

    def check_effect(self, program: Program, layout: Layout) -> None:
        """Refuses a typed setting that no run of the command can use. A run that has begun may go on, with a note."""
        configs = [program.config_of(vars(run.config) | run.config.fitted(layout)) for run in self.runs]
        for name in self.typed:
            lacks = [program.why_idle(name, config, layout) for config in configs]
            if all(lacks):
                message = f"--{name} can do nothing in this run: it needs {lacks[0]}."
                if not (self.runs[0].stored or program.fields()[name].metadata["is_size"]):
                    raise UserError(message)
                note(message)


def plan(program: Program, typed: Mapping[str, Any]) -> Plan:
    typed = dict(typed)
    for name in typed.keys() & {"dry_run", "output", "images"}:
        raise UserError(f"{name} is a flag of the command line, and not a setting of a run.")
    if "seq" in typed:
        typed["seq"] = as_specs(typed["seq"])
    folder, before = RunFolder(typed.get("workdir") or "."), dict[str, Any]()
    if typed.get("workdir") and folder.config.is_file():
        before = folder.read(program.name).settings
        typed = typed if "experiment" in typed else {"seq": before["seq"]} | typed
    given = {name: before[name] for name in ("recipe", "method") if before} | with_experiment(program, typed)
    several = CommandFlags(seeds=given.pop("seeds", None) or (), baselines=given.pop("baselines", None) or ())
    seeds, baselines = several.seeds, several.baselines
    if not all(seed.isdecimal() for seed in seeds) or len(set(map(int, seeds))) < len(seeds):
        raise UserError(f"--seeds takes different whole numbers, such as 0,1,2; not {','.join(seeds)}.")
    if seeds and "seed" in given:
        raise UserError("Give --seed or --seeds, not both.")
    main = program.resolve(given)
    for method in baselines:
        check_choice("baselines", method, list(program.methods))
    root = Path(main.workdir or _default_workdir(program, main, bool(seeds))).expanduser()

    runs = []
    for method in dict.fromkeys([main.method, *baselines]):
        place, asked, checked = root, given, typed
        if method != main.method:  # Flags meant for the main method must not turn a baseline into something else.
            place, fixed = root / "baselines" / method, program.methods[method].settings
            asked, checked = (
                {n: v for n, v in each.items() if n not in fixed} | {"method": method} for each in (given, typed)
            )
        for seed in seeds or [None]:
            own = {"workdir": place} if seed is None else {"workdir": place / f"seed_{seed}", "seed": int(seed)}
            runs.append(_planned(program, asked | own, {*checked, *own}))
    known = len(runs[0].stored.layout.locations) if runs[0].stored else 0
    for spec in main.seq[known:]:
        if "seq" in typed:
            sources.check_unambiguous(spec, sources.data_folder(main.data_dir))
        _check_outside(spec, main, root)
    return Plan(root, runs, _unusual(program, given, typed))


def as_specs(seq: Any) -> Any:
    """`seq` with its tasks from memory under the names that a run stores."""
    if isinstance(seq, str | os.PathLike):
        return seq
    items = seq if isinstance(seq, list | tuple) else [seq]
    return [
        each if isinstance(each, str | os.PathLike) else memory.InMemory.of(each, i) for i, each in enumerate(items)
    ]


def _unusual(program: Program, given: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    fields, recipe = program.fields(), program.recipes[given.get("recipe", "original")]
    usual = {**recipe, **program.methods[program.resolve(given).method].settings}
    return {
        name: value
        for name, value in typed.items()
        if name in fields and value != usual.get(name, fields[name].default)
    }


def _planned(program: Program, asked: Mapping[str, Any], typed: set[str]) -> Planned:
    """A new run resolves its recipe. A stored one keeps its settings, and only those that were typed must agree."""
    config, folder = program.resolve(asked), RunFolder(asked["workdir"])
    stored = folder.stored_run(program.name)
    if stored is None:
        return Planned(config, folder, None, {})
    before, fields = program.config_of(stored.settings), program.fields()
    if "experiment" in typed and asked["experiment"] != before.experiment:
        typed = set(asked)
    free = {name for name, field in fields.items() if field.metadata["changes"] == "freely"}
    kept = {name: v for name, v in vars(before).items() if name not in free - {"data_dir", "cache_dir", "experiment"}}
    restated = {name: asked[name] for name in asked if name in typed | free | {"seq"}}
    # What the run chose from its data may be asked for by its value, or left to the data again.
    if restated.get("image_size") in (None, stored.layout.size):
        restated.pop("image_size", None)
    fitted = program.config_of(kept | restated).fitted(stored.layout)
    restated |= {name: kept[name] for name in fitted.keys() & kept.keys()}
    config = program.config_of(kept | restated)

    old, new = before.identity(), config.identity()
    different = [name for name in old if name in new and old[name] != new[name]]
    changed = {name: old[name] for name in different if fields[name].metadata["changes"] == "between tasks"}
    conflicts = [f"--{n} was {spelt(old[n])} and is now {spelt(new[n])}" for n in different if n not in changed]
    advice = _ADVICE
    if not _only_grows(before.seq, stored.layout.locations, config.seq):
        advice += " `rewind` drops unfinished tasks."
        conflicts.insert(0, f"--seq was {','.join(before.seq)} and is now {','.join(config.seq)} (it may only grow)")
    if conflicts:
        raise UserError(f"{folder.path} holds a run with other settings: {'; '.join(conflicts)}. {advice}")
    return Planned(config, folder, stored, changed)


def check_changes(run: Planned, finished: int, is_within_task: bool) -> None:
    """Budgets may change for a task that is not begun, and the reading of classes for a set that is new."""
    if not run.stored:
        return
    adds_sets = len(run.config.seq) > len(run.stored.layout.locations)
    for name, old in run.changed.items():
        is_reading = name in ("class_level", "label_column")
        has_effect = adds_sets if is_reading else adds_sets or finished < len(run.stored.layout.tasks)
        if not has_effect or (is_within_task and not is_reading):
            raise UserError(
                f"{run.folder.path} holds a run with other settings: --{name} was {spelt(old)} and is now "
                f"{spelt(getattr(run.config, name))}, and may differ only for a task not yet begun. {_ADVICE}"
            )


def _only_grows(before: Sequence[str], locations: Sequence[str], now: Sequence[str]) -> bool:
    def plain(spec: str) -> str:
        return spec.removeprefix(sources.BUILT_IN_PREFIX)

    pairs = zip(before, locations, now, strict=False)
    same = all(plain(spec) in (plain(typed), place) or sources.absolute(spec) == place for typed, place, spec in pairs)
    return same and len(now) >= len(before)


def _check_outside(spec: str, config: RunConfig, root: Path) -> None:
    """What a run writes must not become part of its data."""
    if spec.startswith(memory.PREFIX):
        return
    data = Path(sources.absolute(spec))
    data = (data if data.exists() else sources.data_folder(config.data_dir) / spec).resolve()
    if spec in sources.BUILT_IN or not data.is_dir():
        return
    for flag, place in (("workdir", root.resolve()), ("cache_dir", cache_folder(config.cache_dir).resolve())):
        if place.is_relative_to(data) and not any(part.startswith(".") for part in place.relative_to(data).parts):
            raise UserError(f"{place} would be written inside the data, {data}. Give a --{flag} outside it.")


def _default_workdir(program: Program, config: RunConfig, several_seeds: bool) -> Path:
    """A name from the settings. It spells out what differs from the recipe, and paths add a hash."""
    plain = program.resolve({name: getattr(config, name) for name in ("seq", "recipe", "method", "seed")}).identity()
    usual = {
        **{name: field.default for name, field in fields_of(type(config)).items()},
        **program.recipes[config.recipe],
    }
    tasks = re.sub(r"[^\w.+]+", "_", "+".join(map(sources.short_name, config.seq)))[:80]
    unusual = sorted((name, v) for name, v in config.identity().items() if v != plain.get(name, usual[name]))
    paths = [
        str(spec) if spec.startswith(memory.PREFIX) else sources.absolute(spec)
        for spec in config.seq
        if spec.removeprefix(sources.BUILT_IN_PREFIX) not in sources.BUILT_IN
    ]
    seed = "seeds" if several_seeds else f"seed{config.seed}"
    stem = f"{program.name}-{tasks}-{config.method}-{config.recipe}-{seed}"
    hashed = Path("runs", f"{stem}-{derive_seed(unusual, paths):08x}")
    words = ",".join(f"{name}={spelt(value).replace(',', '+')}" for name, value in unusual)
    if hashed.exists() or not re.fullmatch(r"[\w=,.+-]{0,120}", words):  # Runs of format 1 have only the hash.
        return hashed
    return Path("runs", "-".join(filter(None, [stem, words, f"{derive_seed(paths):08x}" * bool(paths)])))

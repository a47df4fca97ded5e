"""The command line of both programs."""

import dataclasses
import io
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from continual_tf.errors import Interrupted, UserError, suggestion
from continual_tf.program import Program
from continual_tf.settings import experiments, flag_parsing
from continual_tf.settings.config import check_choice

# What each command takes besides --workdir; `train` takes every setting too.
_COMMANDS: Mapping[str, Sequence[str]] = {
    "train": ("seeds", "baselines", "dry_run"),
    "eval": (),
    "export": ("output",),
    "sample": ("output", "images", "task", "count", "seed"),
    "report": ("output",),
    "rewind": (),
}


def main(program: Program, arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows, or the C locale, has no β or ×.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(program, sys.argv[1:] if arguments is None else arguments)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:  # As in `--help | head`.
        sys.exit(128 + 13)
    except OSError as error:
        sys.exit(f"Error: {error}. What was already saved is intact.")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run(program: Program, arguments: Sequence[str]) -> None:
    words, given = flag_parsing.parse(program, arguments)
    if given.pop("help", False):
        print(flag_parsing.help_text(program))
        return
    if given.get("experiment") == "list":
        print(experiments.listing(program.name))
        return
    command, *folders = words or ["train"]
    commas = " Tasks are separated by commas alone: --seq=a,b." * ("seq" in given)
    if command not in _COMMANDS:
        raise UserError(f"'{command}' is not one of {', '.join(_COMMANDS)}.{suggestion(command, _COMMANDS) or commas}")
    if folders and command != "report":
        raise UserError(f"Unexpected argument '{folders[0]}'. Flags are written as in --workdir=DIR.{commas}")
    settings = [f.name for f in dataclasses.fields(program.config) if command == "train" or f.metadata["may_change"]]
    for name in given.keys() - {*_COMMANDS[command], *settings}:
        raise UserError(f"--{name} does not apply to `{command}`.")
    if command == "train":
        _train(program, with_experiment(program, given))
        return
    workdir = given.pop("workdir", "")
    if not workdir and not folders:
        raise UserError(f"`{command}` needs --workdir=DIR.")

    from continual_tf.commands.run import Run
    from continual_tf.reporting import groups, report, tables

    if command == "report":
        listed = [workdir] if Path(workdir).is_dir() else workdir.split(",")
        written = report.write(program, [Path(path) for path in [*listed, *folders] if path], given.get("output"))
    else:
        options = {name: given.pop(name) for name in _COMMANDS[command] if name in given}
        run = Run(program, workdir, **given)
        if command == "eval":
            run.evaluate()
            print(tables.as_text(tables.collect(groups.group(program, [run.folder]))))
            written = [run.folder.results, run.folder.report]
        elif command == "rewind":
            print(f"The run is back at the end of {run.rewind()}.")
            written = [run.folder.config]
        else:
            written = [run.export(**options)] if command == "export" else run.sample(**options)
    _print_written(written)


def with_experiment(program: Program, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over its experiment's flags. With neither an experiment nor a sequence, that is the demo."""
    name = given.get("experiment") or ("" if "seq" in given else "demo")
    if not name:
        return dict(given)
    _, preset = flag_parsing.parse(program, experiments.read_flagfile(experiments.find(program.name, name).path))
    if "method" in given:
        preset.pop("baselines", None)
    return {**preset, **given, "experiment": name}


def _train(program: Program, given: dict[str, Any]) -> None:
    seeds, baselines, is_dry = (given.pop("seeds", []), given.pop("baselines", []), given.pop("dry_run", False))
    if not all(seed.isdecimal() for seed in seeds) or len(set(map(int, seeds))) < len(seeds):
        raise UserError(f"--seeds takes different whole numbers, such as 0,1,2; not {','.join(seeds)}.")
    if seeds and "seed" in given:
        raise UserError("Give --seed or --seeds, not both.")
    main_config = program.resolve(given)
    for method in baselines:
        check_choice("baselines", method, list(program.methods))

    from continual_tf.commands import dry_run, training
    from continual_tf.reporting import groups, report, tables

    root = Path(training.workdir_of(program, main_config, several_seeds=bool(seeds))).expanduser()
    configs = []
    for method in dict.fromkeys([main_config.method, *baselines]):
        is_main = method == main_config.method
        place = root if is_main else root / "baselines" / method
        # Flags meant for the main method must not turn a baseline into something else.
        settings = {**given, **({} if is_main else program.methods[method].settings), "method": method}
        for seed in seeds or [main_config.seed]:
            workdir = place / f"seed_{seed}" if seeds else place
            configs.append(training.settle(program, {**settings, "seed": int(seed), "workdir": workdir}))
    if is_dry:
        for config in configs[:: len(seeds) or 1]:
            print(dry_run.describe(program, config))
        return
    folders = training.train_all(program, configs)
    if training.is_chief():
        written = folders[0].contents() if len(folders) == 1 else report.write(program, [f.path for f in folders], root)
        print(f"\n{tables.as_text(tables.collect(groups.group(program, folders)))}")
        _print_written(written)


def _print_written(paths: Sequence[Path]) -> None:
    print("\nWritten:", *paths, sep="\n  ")

"""The command line of both programs."""

import io
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from continual_tf.commands import flag_parsing
from continual_tf.errors import Interrupted, UserError, suggestion
from continual_tf.program import Program
from continual_tf.settings import experiments
from continual_tf.startup import load_tensorflow

# What each command takes besides --workdir; `train` takes every setting too.
_COMMANDS: Mapping[str, Sequence[str]] = {
    "train": ("seeds", "baselines", "dry_run"),
    "predict": ("images", "output"),
    "eval": ("images", "class_level", "label_column"),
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
    fields = program.fields()
    settings = [name for name, field in fields.items() if command == "train" or field.metadata["changes"] == "freely"]
    for name in given.keys() - {*_COMMANDS[command], *settings}:
        raise UserError(f"--{name} does not apply to `{command}`.")
    if command == "train":
        _train(program, given)
        return
    workdir = given.pop("workdir", "")
    if not workdir and not folders:
        raise UserError(f"`{command}` needs --workdir=DIR.")
    if command == "predict" and not given.get("images"):
        raise UserError("`predict` needs --images=PATH: a file, a folder or an archive.")
    if command == "report":
        from continual_tf.reporting import report

        listed = [workdir] if Path(workdir).is_dir() else workdir.split(",")
        _print_written(report.write(program, [Path(path) for path in [*listed, *folders] if path], given.get("output")))
    else:
        _use(program, command, workdir, given)


def _use(program: Program, command: str, workdir: str, given: dict[str, Any]) -> None:
    from continual_tf.commands import predicting
    from continual_tf.commands.run import Run
    from continual_tf.reporting import groups, tables

    options = {name: given.pop(name) for name in ("output", "images", "task", "count", "seed") if name in given}
    run = Run(program, workdir, **given)
    if command == "predict":
        rows = run.predict(**options)
        if options.get("output"):
            _print_written([options["output"]])
        else:
            print(predicting.as_csv(rows), end="")
        if not any(row.name for row in rows):
            raise UserError(f"No image of {options['images']} could be read.")
    elif command == "eval" and options:
        print(predicting.describe(run.evaluate(**options)))
    elif command == "eval":
        run.evaluate()
        print(tables.as_text(tables.collect(groups.group(program, [run.folder]))))
        _print_written([run.folder.results, run.folder.report])
    elif command == "rewind":
        print(f"The run is back at the end of {run.rewind()}.")
        _print_written([run.folder.config])
    else:
        _print_written([run.export(**options)] if command == "export" else run.sample(**options))


def _train(program: Program, given: dict[str, Any]) -> None:
    from continual_tf.commands import planning

    is_dry = given.pop("dry_run", False)
    plan = planning.plan(program, given)
    if is_dry:
        load_tensorflow()
        from continual_tf.commands import dry_run

        for run in [run for run in plan.runs if run.config.seed == plan.runs[0].config.seed]:
            print(dry_run.describe(program, plan, run))
        return

    from continual_tf.commands import training
    from continual_tf.reporting import groups, tables

    written = training.train_all(program, plan)
    if training.is_chief():
        print(f"\n{tables.as_text(tables.collect(groups.group(program, [run.folder for run in plan.runs])))}")
        _print_written(written)


def _print_written(paths: Sequence[Path]) -> None:
    print("\nWritten:", *paths, sep="\n  ")

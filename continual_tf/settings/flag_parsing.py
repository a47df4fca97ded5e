"""A command line to a dictionary of settings. The flags are made from the config's fields."""

import dataclasses
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from absl import flags

from continual_tf.errors import UserError, suggestion
from continual_tf.program import Program
from continual_tf.settings.config import setting, value_type
from continual_tf.settings.experiments import read_flagfile


@dataclass(frozen=True)
class CommandFlags:
    """Flags that steer a command and are not settings of a run."""

    help: bool = setting(False, "Shows this text.")
    seeds: tuple[str, ...] = setting((), "Runs each of these seeds, and gives the mean and standard deviation.")
    baselines: tuple[str, ...] = setting((), "Also runs these methods, and shows them in the same table.")
    dry_run: bool = setting(False, "Prints the settings, data, parameter counts and a time estimate; trains nothing.")
    output: str = setting("", "export, sample, report: where to write. Default: in the run folder.")
    images: str = setting("", "sample: your own images (a folder, archive or .npz) instead of the test sets.")
    task: int | None = setting(None, "sample: the task whose networks read --images in VCAE. Default: the last.")
    count: int = setting(48, "sample: images to generate for each task.")


def _fields(program: Program) -> list[dataclasses.Field[Any]]:
    return [*dataclasses.fields(CommandFlags), *dataclasses.fields(program.config)]


def parse(program: Program, arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The positional words, and the flags that were given."""
    values = flags.FlagValues()
    definers = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float, tuple: flags.DEFINE_list}
    for field in _fields(program):
        define: Any = definers.get(value_type(field), flags.DEFINE_string)
        define(field.name, None, field.metadata["help"], flag_values=values)
    try:
        words = values(["", *_expanded(arguments)])[1:]
    except flags.UnrecognizedFlagError as error:
        raise UserError(f"Unknown flag --{error.flagname}.{suggestion(error.flagname, values)}") from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    return words, {name: values[name].value for name in values if values[name].present}


def _expanded(arguments: Sequence[str]) -> list[str]:
    expanded, remaining = [], iter(arguments)
    for argument in remaining:
        name, _, value = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            path = Path(value or next(remaining, "")).expanduser()
            if not path.is_file():
                raise UserError(f"The flagfile '{path}' does not exist.")
            expanded += read_flagfile(path)
        else:
            expanded.append("--help" if argument in ("-h", "--helpfull", "--helpshort") else argument)
    return expanded


def help_text(program: Program) -> str:
    lines = [
        program.title,
        f"\nUsage: run_{program.name}.py [train] [--seq=a,b | --experiment=NAME] [flags]    (neither: the demo)",
        f"       run_{program.name}.py eval | export | sample | rewind --workdir=DIR [flags]",
        f"       run_{program.name}.py report DIR... [--output=PATH]",
        "\nRepeating a command continues it. --flagfile=FILE reads flags from a file, one a line.\n",
    ]
    for field in _fields(program):
        choices = program.methods if field.name == "method" else field.metadata["choices"]
        defaults = [f"default {field.default}"] if field.default not in (None, "", ()) else []
        defaults += [f"{name} {recipe[field.name]}" for name, recipe in program.recipes.items() if field.name in recipe]
        lines.append(f"--{field.name}" + (f"={'|'.join(choices)}" if choices else ""))
        text = field.metadata["help"] + (f" [{'; '.join(defaults)}]" if defaults else "")
        lines += textwrap.wrap(text, 100, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)

"""A command line to a dictionary of settings. The flags are made from the settings that methods and parts declare."""

import dataclasses
import inspect
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from continual_tf.errors import UserError, suggestion
from continual_tf.program import Program
from continual_tf.settings import experiments
from continual_tf.settings.declare import Maker, Settings, fields_of, setting, value_type
from continual_tf.settings.flagfiles import read_flagfile


class CommandFlags(Settings):
    """Commands"""

    help: bool = setting(False, "Shows this text.")
    seeds: tuple[str, ...] = setting((), "Runs each of these seeds, and gives the mean and standard deviation.")
    baselines: tuple[str, ...] = setting((), "Also runs these methods, and shows them in the same table.")
    dry_run: bool = setting(False, "Prints the settings, data, parameter counts and a time estimate; trains nothing.")
    output: str = setting("", "Where to write. Default: in the run folder, or for predict the standard output.")
    images: str = setting("", "predict, eval, sample: your own images, as a file, folder, archive or .npz.")
    task: int | None = setting(None, "sample: the task whose networks read --images in VCAE. Default: the last.")
    count: int = setting(48, "sample: images to generate for each task.")


def parse(program: Program, arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The positional words, and the flags that were given."""
    values = flags.FlagValues()
    definers = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float, tuple: flags.DEFINE_list}
    for name, field in (program.fields() | fields_of(CommandFlags)).items():
        if value_type(field) is not Maker:
            define: Any = definers.get(value_type(field), flags.DEFINE_string)
            define(name, None, field.metadata["help"], flag_values=values)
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
            expanded += read_flagfile(Path(value or next(remaining, "")).expanduser())
        else:
            expanded.append("--help" if argument in ("-h", "--helpfull", "--helpshort") else argument)
    return expanded


def with_experiment(program: Program, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over its experiment's flags. With neither an experiment nor a sequence, that is the demo."""
    name = given.get("experiment") or ("" if "seq" in given else "demo")
    if not name:
        return dict(given)
    _, preset = parse(program, experiments.find(program.name, name).flags)
    if "method" in given or "method" in program.recipes.get(given.get("recipe", ""), {}):
        preset.pop("baselines", None)
        preset.pop("method", None)
    return {**preset, **given, "experiment": name}


def help_text(program: Program) -> str:
    lines = [
        program.title,
        f"\nUsage: run_{program.name}.py [train] [--seq=a,b | --experiment=NAME] [flags]    (neither: the demo)",
        f"       run_{program.name}.py predict --workdir=DIR --images=PATH [--output=FILE.csv]",
        f"       run_{program.name}.py eval | export | sample | rewind --workdir=DIR [flags]",
        f"       run_{program.name}.py report DIR... [--output=PATH]",
        "\nRepeating a command continues it. --flagfile=FILE reads flags from a file, one a line.",
    ]
    for group in [CommandFlags, *program.groups()]:
        own = [field for name, field in fields_of(group).items() if name in inspect.get_annotations(group)]
        has_title = group.__doc__ and not group.__doc__.startswith(f"{group.__name__}(")
        lines.append(f"\n{(group.__doc__ or '').splitlines()[0].rstrip('.') if has_title else group.__name__}:")
        lines += [line for field in own for line in _described(program, field)]
    return "\n".join(lines)


def _described(program: Program, field: dataclasses.Field[Any]) -> list[str]:
    name, rule = field.name, field.metadata
    choices = {"method": program.methods, "recipe": program.recipes}.get(name) or rule["parts"] or rule["choices"]
    defaults = [f"default {field.default}"] if field.default not in (None, "", ()) else []
    defaults += [f"{recipe} {values[name]}" for recipe, values in program.recipes.items() if name in values]
    text = rule["help"] + "".join(f" Needs {need.what}." for need in rule["needs"])
    text += f" [{'; '.join(defaults)}]" if defaults else ""
    flag = f"{name}=make" if value_type(field) is Maker else f"--{name}"
    options = f"={'|'.join(choices).replace('*', 'PATH')}" if choices else ""
    return [f"  {flag}{options}", *textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)]

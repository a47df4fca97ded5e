"""How a method or a part declares its settings. Each becomes a flag, and is stored with the run."""

import dataclasses
import functools
import math
import os
import pkgutil
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, dataclass_transform

from continual_tf.errors import UserError, suggestion

# When a setting may differ from the one that its run has stored.
Changes = Literal["never", "between tasks", "freely"]


class Maker(Protocol):
    """Makes one of the user's own networks, from the shapes of one input and of one output."""

    def __call__(self, shape: Any, outputs: Any, /) -> Any: ...


def not_given(shape: Any, outputs: Any) -> None:
    """Stands for the function that made one of a stored run's networks, until the user gives it again."""


@dataclass(frozen=True)
class Need:
    """What a setting needs in order to do anything. `holds` takes the run's config and its layout."""

    what: str
    holds: Callable[[Any, Any], object]


@dataclass(frozen=True)
class Part:
    """One implementation that a setting can choose, as a class or as "module:Class", and the settings it brings."""

    implementation: type | str
    settings: "type[Settings] | None" = None

    def load(self) -> Any:
        named = self.implementation
        return pkgutil.resolve_name(named) if isinstance(named, str) else named


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    parts: Mapping[str, Part] | None = None,
    low: float = 0,
    high: float = math.inf,
    changes: Changes = "never",
    needs: Need | Sequence[Need] = (),
    is_size: bool = False,
) -> Any:
    """Declares a field of a `Settings` class.

    Args:
        choices: The values that a string, or each item of a tuple, may have.
        parts: The implementations that it chooses among, by name. The name "*" stands for any other value.
        low, high: The bounds of a number.
        changes: When it may differ on a continued run.
        needs: A new run that is given this setting without these is refused.
        is_size: It is a width or a length, which the methods of a comparison share. A run that has no use for
            it says so and goes on.
    """
    rule = {"help": help, "choices": choices, "parts": parts, "low": low, "high": high, "changes": changes}
    effect = {"needs": [needs] if isinstance(needs, Need) else needs, "is_size": is_size}
    return dataclasses.field(default=default, metadata={**rule, **effect})


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """A group of settings. The first line of its docstring is its title in `--help`.

    A run's config inherits from the groups of its method and of the parts that it has chosen.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            object.__setattr__(self, name, checked(field, getattr(self, name)))
        for group in reversed(type(self).__mro__):
            if "check" in vars(group):
                vars(group)["check"](self)

    def check(self) -> None:
        """Raises UserError if this group's settings do not go together. Every group's `check` is called."""

    def part(self, name: str) -> Any:
        """The implementation that the setting `name` chooses."""
        return chosen_part(fields_of(type(self))[name], getattr(self, name)).load()


def fields_of(group: type) -> dict[str, dataclasses.Field[Any]]:
    return _fields_of(group)


@functools.cache
def _fields_of(group: type) -> dict[str, dataclasses.Field[Any]]:
    fields, hints = {field.name: field for field in dataclasses.fields(group)}, typing.get_type_hints(group)
    for name, field in fields.items():
        field.type = hints[name]  # It is a string under `from __future__ import annotations`.
        if "help" not in field.metadata:
            raise UserError(f"{group.__name__}.{name} must be declared as in `{name}: float = setting(1.0, 'Help.')`.")
    return fields


@functools.cache
def composed(base: type, groups: tuple[type, ...]) -> Any:
    """The class of a config that has `groups` besides those of `base`."""
    more = [group for group in dict.fromkeys(groups) if not issubclass(base, group)]
    return types.new_class(base.__name__, (base, *more)) if more else base


def chosen_part(field: dataclasses.Field[Any], value: str) -> Part:
    parts = field.metadata["parts"]
    if "*" not in parts:
        check_choice(field.name, value, list(parts))
    return typing.cast(Part, parts.get(value) or parts["*"])


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The type of a field without `| None`: bool, int, float, str, tuple or `Maker`."""
    kind = typing.get_args(field.type)[0] if _is_optional(field) else field.type
    return typing.get_origin(kind) or kind


def _is_optional(field: dataclasses.Field[Any]) -> bool:
    return type(None) in typing.get_args(field.type)


def spelt(value: Any) -> str:
    """A setting's value as messages and labels show it."""
    if isinstance(value, list | tuple):
        value = ",".join(value)
    return "unset" if value in (None, "") else str(value)


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """`value` in the field's own type, within its bounds."""
    kind, rule, name = value_type(field), field.metadata, field.name
    if value is None and _is_optional(field):
        return None
    if kind is Maker:
        if not callable(value) or hasattr(value, "weights"):
            raise UserError(f"{name} must be a function, make(shape, outputs), that returns a new keras.Model.")
        return value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if kind in (int, float, bool) and getattr(value, "shape", None) == ():  # One of NumPy's numbers.
        value = value.item()
    if kind in (tuple, str) and type(value) is int:
        value = str(value)
    if kind is tuple and isinstance(value, str | list | tuple | range):
        items = value.split(",") if isinstance(value, str) and value else value
        value = tuple(item if hasattr(item, "records") else str(item).strip() for item in items)
    if kind is float and isinstance(value, int):
        value = float(value)
    if not isinstance(value, kind):
        raise UserError(f"--{name} must be of type {kind.__name__}, not {value!r}.")
    if kind in (int, float) and not (math.isfinite(value) and rule["low"] <= value <= rule["high"]):
        top = f" and at most {rule['high']}" if math.isfinite(rule["high"]) else ""
        raise UserError(f"--{name} must be at least {rule['low']}{top}, not {value}.")
    if rule["choices"]:
        for item in value if kind is tuple else [value]:
            check_choice(name, item, rule["choices"])
    return value


def check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise UserError(f"--{name} is one of {', '.join(choices)}; not '{value}'.{suggestion(str(value), choices)}")

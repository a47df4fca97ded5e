"""A program is a paper's settings, recipes and methods. Both commands and the Python API run one."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from continual_tf.data.layout import Layout
from continual_tf.errors import UserError, suggestion
from continual_tf.settings.config import OWN_NETWORK, RunConfig
from continual_tf.settings.declare import (
    Maker,
    Part,
    check_choice,
    chosen_part,
    composed,
    fields_of,
    not_given,
    value_type,
)
from continual_tf.startup import load_tensorflow

if TYPE_CHECKING:
    from continual_tf.learner import Learner


@dataclass(frozen=True)
class Method:
    """A learner, as a class or as "module:Class"; the settings that it changes; and its own config, if it has one."""

    learner: type | str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    config: type[RunConfig] | None = None


@dataclass(frozen=True)
class Program:
    name: str
    title: str
    config: type[RunConfig]  # Of the methods that have none of their own.
    recipes: Mapping[str, Mapping[str, Any]]
    methods: dict[str, Method]  # The first is the default.

    def groups(self) -> list[type]:
        """Every group of settings that some method or part declares."""

        def declared(config: type) -> Iterator[type]:
            yield from (group for group in reversed(config.__mro__) if inspect.get_annotations(group))
            for field in fields_of(config).values():
                for part in (field.metadata["parts"] or {}).values():
                    yield from declared(part.settings) if part.settings else ()

        configs = [method.config or self.config for method in self.methods.values()]
        return list(dict.fromkeys(group for config in configs for group in declared(config)))

    def fields(self) -> dict[str, dataclasses.Field[Any]]:
        found: dict[str, dataclasses.Field[Any]] = {}
        for group in self.groups():
            for name, field in fields_of(group).items():
                if value_type(found.setdefault(name, field)) is not value_type(field):
                    raise UserError(f"{group.__name__} declares --{name}, which is a setting of another type already.")
        return found

    def resolve(self, settings: Mapping[str, Any]) -> RunConfig:
        """The defaults, overridden by the recipe, then by the method, then by `settings`."""
        recipe = settings.get("recipe", "original")
        check_choice("recipe", recipe, list(self.recipes))
        method = settings.get("method", self.recipes[recipe].get("method", next(iter(self.methods))))
        check_choice("method", method, list(self.methods))
        return self.config_of({**self.recipes[recipe], **self.methods[method].settings, **settings, "method": method})

    def config_of(self, values: Mapping[str, Any]) -> RunConfig:
        """From `values` alone, as a run stores them. Those of parts that they do not choose are left out."""
        if values["method"] not in self.methods:
            raise UserError(f"The method '{values['method']}' is unknown here. Use the script that defines it.")
        base: type = self.methods[values["method"]].config or self.config
        kind: Any = base
        known, groups = self.fields(), list[type]()
        while waiting := [
            part.settings
            for name, field in fields_of(kind).items()
            if field.metadata["parts"]
            and (part := chosen_part(field, str(values.get(name, field.default)))).settings
            and part.settings not in groups
        ]:
            groups += waiting
            kind = composed(base, tuple(groups))
        for name in values.keys() - known.keys():
            hint = suggestion(name, known) or " If it belongs to a part of your own, use the script that registers it."
            raise UserError(f"Unknown setting '{name}'.{hint}")
        own = {name: value for name, value in values.items() if name in fields_of(kind)}
        absent = [name for name in own if value_type(known[name]) is Maker and own[name] == OWN_NETWORK]
        config: RunConfig = kind(**own | dict.fromkeys(absent, not_given))
        return config

    def why_idle(self, name: str, config: RunConfig, layout: Layout) -> str:
        """What the setting `name` lacks in this run in order to do anything, or "" if it lacks nothing."""
        if name in (fields := fields_of(type(config))):
            return next((need.what for need in fields[name].metadata["needs"] if not need.holds(config, layout)), "")
        parts = [
            f"--{chooser}={choice}"
            for chooser, field in self.fields().items()
            for choice, part in (field.metadata["parts"] or {}).items()
            if chooser in fields and part.settings and name in fields_of(part.settings) and choice != "*"
        ]
        return " or ".join(parts) or f"another method than {config.method}"

    def learner(self, config: RunConfig, layout: Layout) -> "Learner":
        load_tensorflow()
        learner: Learner = Part(self.methods[config.method].learner).load()(config, layout)
        return learner

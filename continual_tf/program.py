"""A program is a paper's settings, recipes and methods. Both commands and the Python API run one."""

import dataclasses
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from continual_tf.data.layout import Layout
from continual_tf.settings.config import RECIPE_NAMES, RunConfig, check_choice
from continual_tf.startup import load_tensorflow

if TYPE_CHECKING:
    from continual_tf.learner import Learner


@dataclass(frozen=True)
class Method:
    """A learner, as a class or as "module:Class", and the settings that it changes."""

    learner: type | str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    name: str
    title: str
    config: type[RunConfig]
    recipes: Mapping[str, Mapping[str, Any]]
    methods: dict[str, Method]  # The first is the default.
    # For each retuned recipe, the values in which each earlier release differed. Stored runs continue with them.
    earlier_recipes: Mapping[str, Sequence[Mapping[str, Any]]] = dataclasses.field(default_factory=dict)

    def resolve(self, settings: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> RunConfig:
        """The defaults, overridden by the recipe (or its `earlier` values), then the method, then `settings`."""
        recipe, method = settings.get("recipe", "original"), settings.get("method", next(iter(self.methods)))
        check_choice("recipe", recipe, RECIPE_NAMES)
        check_choice("method", method, list(self.methods))
        return self.config.from_settings(
            {**self.recipes[recipe], **(earlier or {}), **self.methods[method].settings, **settings, "method": method}
        )

    def learner(self, config: RunConfig, layout: Layout) -> "Learner":
        check_choice("method", config.method, list(self.methods))
        load_tensorflow()
        learner = self.methods[config.method].learner
        return (pkgutil.resolve_name(learner) if isinstance(learner, str) else learner)(config, layout)

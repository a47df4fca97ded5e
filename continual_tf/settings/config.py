"""Settings that both programs have. Each field of a config is also a flag."""

import dataclasses
import hashlib
import math
import os
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from continual_tf.errors import UserError, suggestion

RECIPE_NAMES = ("original", "fast", "best")
SCHEDULES = ("constant", "late_decay", "triangle", "cosine")


def setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    low: float = 0,
    high: float = math.inf,
    may_change: bool = False,
) -> Any:
    """Declares a field. `may_change` marks one that may differ when a run is continued."""
    metadata = {"help": help, "choices": choices, "low": low, "high": high, "may_change": may_change}
    return dataclasses.field(default=default, metadata=metadata)


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The type of a field without `| None`: bool, int, float, str or tuple."""
    kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    return typing.get_origin(kind) or kind


def spelt(value: Any) -> str:
    """A setting's value as messages and labels show it."""
    if isinstance(value, list | tuple):
        value = ",".join(value)
    return "unset" if value in (None, "") else str(value)


def derive_seed(*parts: object) -> int:
    """A 31-bit seed for one purpose, such as (seed, task, "shuffle")."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    seq: tuple[str, ...] = setting(
        (), "Tasks in order: built-in names, TFDS image data sets, folders, archives or .npz files."
    )
    recipe: str = setting(
        "original", "original: as the authors. fast: for a CPU. best: for a GPU.", choices=RECIPE_NAMES
    )
    method: str = setting("", "The learner.")
    experiment: str = setting("", "A packaged flagfile by name; `list` shows them.", may_change=True)
    workdir: str = setting("", "The run folder. Default: under runs/, named after the settings.", may_change=True)
    data_dir: str = setting("", "TFDS data and official downloads. Default: TFDS's own.", may_change=True)
    cache_dir: str = setting(
        "", "Decoded images. Default: continual_tf in XDG_CACHE_HOME or ~/.cache.", may_change=True
    )
    seed: int = setting(0, "Seeds weights, batches and noise.", high=2**31 - 1)
    epochs: int | None = setting(None, "Passes over each task.", low=1)
    max_steps: int | None = setting(None, "Caps each phase of each task; schedules shrink to fit.", low=1)
    batch_size: int = setting(64, "Images in a step, over all devices.", low=2, high=8192)

    classes_per_task: int = setting(0, "Cuts each labelled set into tasks of this many classes; 0: no cut.")
    separate_classes: bool = setting(False, "Gives every task class outputs of its own.")
    image_size: int | None = setting(None, "Side in pixels. Default: 28, 32 or 64, from the data.", low=16, high=128)
    eval_split: str = setting(
        "test", "validation: a seeded 10% of the training data, for tuning.", choices=("test", "validation")
    )
    data_seed: int = setting(0, "Seeds held-out splits and subsets.", high=2**31 - 1)
    train_fraction: float = setting(1.0, "Share of each training set to use.", low=0.0001, high=1)
    train_limit: int | None = setting(None, "Uses about this many training images of a larger set.", low=1)
    resplit: bool = setting(False, "Pools MNIST's and Fashion's splits and cuts them anew, as LTS's code does.")
    shift_svhn: bool = setting(False, "Gives SVHN's digit d the class d - 1, as LTS's code does.")
    mixed_ranges: bool = setting(
        False, "Fits grey sets and SVHN into the brighter half of the pixel range, as LTS's Tables 4 and 7 do."
    )

    checkpoint_seconds: float = setting(60.0, "Time between checkpoints within a task.", may_change=True)
    precision: str = setting(
        "float32",
        "Of training's activations. auto: bfloat16 where the device has it.",
        choices=("float32", "bfloat16", "auto"),
    )
    xla: bool | None = setting(None, "Compiles steps with XLA. Default: on one GPU only.", may_change=True)
    steps_per_call: int | None = setting(
        None,
        "Steps in one compiled call. Default: 50 on one GPU, 10 for small networks on a CPU, else 1.",
        low=1,
        high=1000,
        may_change=True,
    )
    distribute: str = setting(
        "auto",
        "auto: workers if TF_CONFIG is set, else mirrored if there are several GPUs.",
        choices=("auto", "off", "mirrored", "workers"),
        may_change=True,
    )
    profile: bool = setting(False, "Traces a few calls for tensorboard-plugin-profile.", may_change=True)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field, getattr(self, field.name)))
        if not self.seq or not all(self.seq):
            raise UserError("--seq needs one or more tasks, separated by single commas.")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in settings.keys() - set(names):
            raise UserError(f"Unknown setting '{name}'.{suggestion(name, names)}")
        return cls(**settings)

    def identity(self) -> dict[str, Any]:
        """The settings that a continued run must repeat. The sequence is compared apart: it may grow."""
        fields = [f.name for f in dataclasses.fields(self) if not f.metadata["may_change"]]
        return {name: getattr(self, name) for name in fields if name != "seq"}

    @property
    def has_workers(self) -> bool:
        return self.distribute == "workers" or (self.distribute == "auto" and bool(os.environ.get("TF_CONFIG")))

    @property
    def has_short_steps(self) -> bool:
        """Whether a step on a CPU takes milliseconds, so that the cost of a call matters."""
        return True

    def wants_labels(self) -> bool | None:
        """Whether the run must (True), may (None) or does not (False) learn classes."""
        return False

    def capped(self, steps: float) -> int:
        """`steps` as a whole number from 1 to `max_steps`."""
        return max(1, int(min(steps, self.max_steps or steps)))


def _checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """`value` in the field's own type, within its bounds."""
    kind, rule, name = value_type(field), field.metadata, field.name
    if value is None and isinstance(field.type, types.UnionType):
        return None
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if kind is tuple and isinstance(value, int):
        value = (value,)
    if kind is tuple and isinstance(value, str | list | tuple):
        items = value.split(",") if isinstance(value, str) and value else value
        value = tuple(str(item).strip() for item in items)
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


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UserError(f"--{name} is one of {', '.join(choices)}; not '{value}'.{suggestion(value, choices)}")

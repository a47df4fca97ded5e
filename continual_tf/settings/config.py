"""The settings that every run has."""

import hashlib
import os
from typing import Any

from continual_tf.errors import UserError
from continual_tf.settings.declare import Maker, Need, Settings, fields_of, setting, value_type

SCHEDULES = ("constant", "late_decay", "triangle", "cosine")
LARGEST_DRAWN = 128  # The side of the largest images that a generator or a decoder is built for.
OWN_NETWORK = "own"  # What `config.json` stores in place of a function.

LABELS = Need("a run with labels", lambda _, layout: layout.labelled)
GRADIENTS = Need("a method that takes gradient steps", lambda config, _: config.has_gradient_steps)
CUT = Need("--classes_per_task", lambda config, _: config.classes_per_task)


def derive_seed(*parts: object) -> int:
    """A 31-bit seed for one purpose, such as (seed, task, "shuffle")."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


class RunSettings(Settings):
    """The run"""

    seq: tuple[str, ...] = setting(
        (), "Tasks in order: built-in names, TFDS image data sets, folders, archives or .npz files."
    )
    recipe: str = setting("original", "original: as the authors. The others are ours, and only set other flags.")
    method: str = setting("", "The learner.")
    experiment: str = setting("", "A packaged flagfile by name; `list` shows them.", changes="freely")
    workdir: str = setting("", "The run folder. Default: under runs/, named after the settings.", changes="freely")
    seed: int = setting(0, "Seeds weights, batches and noise.", high=2**31 - 1)
    epochs: int | None = setting(
        None, "Passes over each task.", low=1, changes="between tasks", needs=GRADIENTS, is_size=True
    )
    max_steps: int | None = setting(
        None, "Caps each phase of each task; schedules shrink to fit.", low=1, changes="between tasks"
    )
    batch_size: int = setting(
        64, "Images in a step, over all devices.", low=2, high=8192, needs=GRADIENTS, is_size=True
    )
    checkpoint_seconds: float = setting(60.0, "Time between checkpoints within a task.", changes="freely")

    def check(self) -> None:
        if not self.seq or not all(self.seq):
            raise UserError("--seq needs one or more tasks, separated by single commas.")

    def batch_size_of(self, phase: str) -> int:
        return self.batch_size

    def capped(self, steps: float) -> int:
        """`steps` as a whole number from 1 to `max_steps`."""
        return max(1, int(min(steps, self.max_steps or steps)))


class DataSettings(Settings):
    """Reading the data"""

    data_dir: str = setting("", "TFDS data and official downloads. Default: TFDS's own.", changes="freely")
    cache_dir: str = setting(
        "", "Decoded images. Default: continual_tf in XDG_CACHE_HOME or ~/.cache.", changes="freely"
    )
    class_level: str = setting(
        "",
        "Which folders are the classes, below splits and wrappers: 1, 2, ... or leaf. Needed where several could be.",
        changes="between tasks",
    )
    label_column: str = setting(
        "",
        "The column of a table of labels, by name or number, where several could be. none: ignores tables.",
        changes="between tasks",
    )
    image_size: int | None = setting(
        None, "Side in pixels; above 128 for classifiers only. Default: 28, 32 or 64, from the data.", low=16, high=224
    )
    eval_split: str = setting(
        "test",
        "validation, for tuning: the set's own if it has one beside its test split, else 10% of the training data.",
        choices=("test", "validation"),
    )
    data_seed: int = setting(0, "Seeds held-out splits, subsets, class order and transforms.", high=2**31 - 1)
    train_fraction: float = setting(1.0, "Share of each training set to use.", low=0.0001, high=1)
    train_limit: int | None = setting(None, "Uses about this many training images of a larger set.", low=1)
    resplit: bool = setting(False, "Pools MNIST's and Fashion's splits and cuts them anew, as LTS's code does.")
    shift_svhn: bool = setting(False, "Gives SVHN's digit d the class d - 1, as LTS's code does.")
    mixed_ranges: bool = setting(
        False, "Fits grey sets and SVHN into the brighter half of the pixel range, as LTS's Tables 4 and 7 do."
    )

    def check(self) -> None:
        if self.class_level not in ("", "leaf") and not (self.class_level.isdecimal() and int(self.class_level)):
            raise UserError(f"--class_level is 1, 2, ... or leaf; not '{self.class_level}'.")


class ScenarioSettings(Settings):
    """From sets to tasks"""

    classes_per_task: int = setting(0, "Cuts each labelled set into tasks of this many classes; 0: no cut.")
    class_order: tuple[str, ...] = setting(
        (), "The classes that come first when a set is cut, or random. Default: by name.", needs=CUT
    )
    separate_classes: bool = setting(False, "Gives every task class outputs of its own.")
    shared_outputs: bool = setting(
        False, "Every task's first class has output 0, and so on: the domain-incremental scenario.", needs=LABELS
    )
    transform: str = setting(
        "none",
        "Permutes the pixels, or rotates by 0 to 180 degrees, anew for each set and repeat.",
        choices=("none", "permute", "rotate"),
    )
    repeats: int = setting(1, "Learns each set this many times; goes with --transform.", low=1)

    def check(self) -> None:
        if self.separate_classes and self.shared_outputs:
            raise UserError("Give --separate_classes or --shared_outputs, not both.")


class DeviceSettings(Settings):
    """Devices"""

    precision: str = setting(
        "float32",
        "Of training's activations. auto: bfloat16 where the device has it.",
        choices=("float32", "bfloat16", "auto"),
    )
    xla: bool | None = setting(None, "Compiles steps with XLA. Default: on one GPU only.", changes="freely")
    steps_per_call: int | None = setting(
        None,
        "Steps in one compiled call. Default: 50 on one GPU, 10 for small networks on a CPU, else 1.",
        low=1,
        high=1000,
        changes="freely",
    )
    distribute: str = setting(
        "auto",
        "auto: workers if TF_CONFIG is set, else one device. mirrored: every GPU of this machine.",
        choices=("auto", "off", "mirrored", "workers"),
        changes="freely",
    )
    profile: bool = setting(False, "Traces a few calls for tensorboard-plugin-profile.", changes="freely")

    @property
    def has_workers(self) -> bool:
        return self.distribute == "workers" or (self.distribute == "auto" and bool(os.environ.get("TF_CONFIG")))


class RunConfig(DeviceSettings, ScenarioSettings, DataSettings, RunSettings):
    """Every config inherits from this one."""

    has_gradient_steps = True

    def stored(self) -> dict[str, Any]:
        """As `config.json` has it."""
        return {
            name: OWN_NETWORK if value_type(field) is Maker and getattr(self, name) else getattr(self, name)
            for name, field in fields_of(type(self)).items()
        }

    def identity(self) -> dict[str, Any]:
        """The settings that tell one run from another. The sequence is apart from them, since it may grow."""
        fields = fields_of(type(self))
        return {n: v for n, v in self.stored().items() if n != "seq" and fields[n].metadata["changes"] != "freely"}

    def fitted(self, layout: Any) -> dict[str, Any]:
        """Values for the settings that a new run chooses from its data."""
        return {}

    @property
    def has_short_steps(self) -> bool:
        """Whether a step on a CPU takes milliseconds, so that the cost of a call matters."""
        return True

    def wants_labels(self) -> bool | None:
        """Whether the run must (True), may (None) or does not (False) learn classes."""
        return False


def check_drawable(config: RunConfig) -> None:
    if (config.image_size or 0) > LARGEST_DRAWN:
        raise UserError(f"--image_size must be at most {LARGEST_DRAWN} for a method that draws images.")

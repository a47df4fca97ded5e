"""Lifelong Teacher-Student learning (Ye and Bors, 2021) and its replay baselines."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lts_tf.config import CLASS_ENCODERS, PROGRAM, REPLAYS, TEACHERS, LtsConfig

if TYPE_CHECKING:
    from continual_tf.commands.run import Run

__all__ = ["CLASS_ENCODERS", "PROGRAM", "REPLAYS", "TEACHERS", "LtsConfig", "load", "train"]


def train(**settings: Any) -> "Run":
    """Trains or continues a run. Each keyword is the flag of the same name."""
    from continual_tf.commands import run

    return run.train(PROGRAM, **settings)


def load(workdir: str | Path, **settings: Any) -> "Run":
    """Opens a run folder."""
    from continual_tf.commands import run

    return run.Run(PROGRAM, workdir, **settings)

"""Variational Continual Auto-Encoder (Jeon and Shin, 2019), generative VCL and their baselines.

The Bayesian Keras layers are in `vcae_tf.layers`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from vcae_tf.config import PROGRAM

if TYPE_CHECKING:
    from continual_tf.commands.run import Run


def train(**settings: Any) -> "Run":
    """Trains or continues a run. Each keyword is the flag of the same name."""
    from continual_tf.commands import run

    return run.train(PROGRAM, **settings)


def load(workdir: str | Path, **settings: Any) -> "Run":
    """Opens a run folder."""
    from continual_tf.commands import run

    return run.Run(PROGRAM, workdir, **settings)

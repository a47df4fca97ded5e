"""The `run-vcae` command."""

from collections.abc import Sequence

from continual_tf.commands import cli
from vcae_tf.config import PROGRAM


def main(arguments: Sequence[str] | None = None) -> None:
    cli.main(PROGRAM, arguments)

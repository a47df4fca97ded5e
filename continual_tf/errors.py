"""Failures that the user can mend, and how they are worded."""

import difflib
import sys
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the command, the data or the run folder. Commands print it without a traceback."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("Stopped and saved. Repeat the command to continue.")
        self.signal_number = signal_number


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the known word nearest to `word`, or nothing."""
    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def listed(names: Iterable[str], most: int = 20) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def note(message: str) -> None:
    """Tells the user something that does not stop the run."""
    print(f"Note: {message}", file=sys.stderr)

"""What every kind of source gives the decoder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from continual_tf.data.decode import Encoded

# The parts of a path, such as ("train", "cat", "1.png"). Sources that have no files make up such
# paths, so that one piece of code finds splits and classes in all of them.
Parts = tuple[str, ...]
Record = tuple[Parts, Encoded]


@dataclass
class Extras:
    """What a reader meets besides images."""

    tables: dict[Parts, bytes] = field(default_factory=dict)  # Files that may hold labels.
    unread: list[Parts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Reader(Protocol):
    def stamp(self) -> str:
        """Changes whenever the images or their labels may have."""

    def records(self, extras: Extras) -> Iterator[Record]: ...


def file_stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except OSError:  # A link to nothing.
        status = os.lstat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def record_name(split: str, label: object, index: int) -> Parts:
    return (split, f"{index:09d}") if label is None else (split, str(label), f"{index:09d}")


def array_records(
    split: str, images: np.ndarray | Sequence[np.ndarray], labels: Sequence[object] | None
) -> Iterator[Record]:
    for index, image in enumerate(images):
        yield record_name(split, None if labels is None else labels[index], index), image

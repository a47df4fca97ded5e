"""What every kind of source gives the cache."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from continual_tf.data.decode import Encoded

# The parts of a path, such as ("train", "cat", "1.png"), and the image. Sources that have no files
# make up such paths, so that one piece of code finds splits and classes in all of them.
Record = tuple[tuple[str, ...], Encoded]


class Reader(Protocol):
    def stamp(self) -> str:
        """Changes whenever the images may have."""

    def records(self) -> Iterator[Record]: ...


def file_stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def record_name(split: str, label: object, index: int) -> tuple[str, ...]:
    return (split, f"{index:09d}") if label is None else (split, str(label), f"{index:09d}")


def array_records(split: str, images: np.ndarray, labels: Sequence[object] | None) -> Iterator[Record]:
    for index, image in enumerate(images):
        yield record_name(split, None if labels is None else labels[index], index), image

"""CelebA's official partition into training, validation and test images."""

import re
from pathlib import Path

import numpy as np

from continual_tf.data.names import TEST, TRAIN
from continual_tf.errors import UserError

# An optional row number, as pandas writes it; the file; its partition.
_ROW = re.compile(
    r"""(?:\d+[,;\t])?["']?(\d+)\.(?:jpg|png)["']?[\s,;|]+["']?([012])(?:\.0)?["']?[\s,;|]*""", re.IGNORECASE
)


def partition_splits(files: np.ndarray, data_dir: Path) -> np.ndarray:
    """The split of each numbered file. Partition 2 is the test set; without the list, all train."""
    folders = (data_dir, data_dir / "img_align_celeba", data_dir / "Eval")
    lists = [folder / f"list_eval_partition.{end}" for folder in folders for end in ("txt", "csv")]
    path = next((path for path in lists if path.is_file()), None)
    if path is None:
        return np.full(len(files), TRAIN)
    partition = read_partition(path)
    for number in files.tolist():
        if number not in partition:
            raise UserError(f"{path} does not list the image {number:06d}.jpg.")
    return np.array([TEST if partition[number] == 2 else TRAIN for number in files.tolist()])


def read_partition(path: Path) -> dict[int, int]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    partition: dict[int, int] = {}
    for number, line in enumerate(lines, 1):
        if row := _ROW.fullmatch(line.strip()):
            if partition.setdefault(int(row[1]), int(row[2])) != int(row[2]):
                raise UserError(f"{path}, line {number}: {row[1]}.jpg is in two partitions.")
        elif re.search(r"\.(jpg|png)", line, re.IGNORECASE):  # Other lines are headers or blank.
            raise UserError(f"{path}, line {number}: expected '<file> <0, 1 or 2>', not {line[:60]!r}.")
    return partition

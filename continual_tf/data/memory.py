"""Tasks that Python gives as arrays or as a `tf.data.Dataset`. They are known by their content, and never cached."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from continual_tf.data.arrays import channels_last, check_ranges, class_names
from continual_tf.data.limits import MAX_ARRAY_BYTES
from continual_tf.data.reader import Extras, Record, array_records
from continual_tf.errors import UserError

PREFIX = "memory:"

_Examples = tuple[np.ndarray | Sequence[np.ndarray], list[str] | None]


@dataclass(frozen=True)
class Task:
    """A task from memory. `train` and `test` are each `(images, labels)`, images alone, or a `tf.data.Dataset`."""

    train: Any
    _: KW_ONLY
    test: Any = None
    name: str = ""


class InMemory(str):
    """The name that `--seq` stores for such a task, `memory:<digest>:<name>`, which also reads its images."""

    _splits: dict[str, _Examples]

    @classmethod
    def of(cls, item: Any, position: int) -> Self:
        task = item if isinstance(item, Task) else Task(item)
        name = task.name or f"task{position}"
        try:
            given = {"train": task.train} | ({} if task.test is None else {"test": task.test})
            splits = {split: _examples(data) for split, data in given.items()}
            check_ranges([images] if isinstance(images, np.ndarray) else images for images, _ in splits.values())
            if len({labels is None for _, labels in splits.values()}) > 1:
                raise ValueError("only one of its training and test sets has labels")
        except (ValueError, TypeError) as error:
            raise UserError(f"{name} in seq cannot be used: {error}. A task is (images, labels), or images.") from None
        digest = hashlib.sha256()
        for split, (images, labels) in splits.items():
            digest.update(repr((split, labels, images[0].shape, images[0].dtype.str)).encode())
            for image in images:
                digest.update(image.tobytes())
        made = cls(f"{PREFIX}{digest.hexdigest()[:16]}:{name}")
        made._splits = splits
        return made

    def stamp(self) -> str:
        return str(self)

    def records(self, extras: Extras) -> Iterator[Record]:
        for split, (images, labels) in self._splits.items():
            yield from array_records(split, images, labels)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _examples(data: Any) -> _Examples:
    tf = sys.modules.get("tensorflow")
    if tf and isinstance(data, tf.data.Dataset):
        if data.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("the Dataset repeats for ever")
        return _from_dataset(data)
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and np.ndim(data[0]) > np.ndim(data[1])
    images, labels = data if is_pair else (data, None)
    images = channels_last("images", np.asarray(images))
    return images, None if labels is None else class_names("labels", np.asarray(labels), len(images))


def _from_dataset(dataset: Any) -> _Examples:
    """Batched or not. The examples are sorted by their content, so that shuffling does not make another task."""
    images: list[np.ndarray] = []
    labels, held = [], 0
    for element in dataset.as_numpy_iterator():
        if isinstance(element, Mapping):
            if "image" not in element:
                raise ValueError(f"its elements have {', '.join(element)}; expected image and label")
            element = [element[key] for key in ("image", "label") if key in element]
        x, *rest = element if isinstance(element, tuple | list) else [element]
        x = np.asarray(x)
        is_single = x.ndim == 2 or (x.ndim == 3 and x.shape[2] <= 4)
        images += list(channels_last("images", x[None] if is_single else x))
        labels += [np.asarray(y)[None] if is_single else y for y in rest[:1]]
        if (held := held + x.nbytes) > MAX_ARRAY_BYTES:
            raise ValueError(f"it holds more than the limit of {MAX_ARRAY_BYTES >> 30} GiB; save it as a folder")
    if not images:
        raise ValueError("the Dataset is empty")
    names = class_names("labels", np.concatenate(labels), len(images)) if labels else None
    order = sorted(range(len(images)), key=lambda i: (hashlib.sha256(images[i].tobytes()).digest(), names and names[i]))
    return [images[i] for i in order], names and [names[i] for i in order]

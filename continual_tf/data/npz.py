"""Reader of NumPy `.npz` files. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual_tf.data.arrays import channels_last, check_ranges, class_names
from continual_tf.data.files import DAMAGE
from continual_tf.data.limits import MAX_ARRAY_BYTES
from continual_tf.data.reader import Extras, Record, array_records, file_stamp
from continual_tf.errors import UserError, listed

_IMAGES = ("x", "images", "image", "imgs", "data", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "arr_1")
_SPLITS = {"train": ("{}_train", "train_{}", "{}"), "val": ("{}_val", "val_{}"), "test": ("{}_test", "test_{}")}
_UNNAMED = ["arr_0", "arr_1", "arr_2", "arr_3"]


@dataclass
class Npz:
    path: Path
    version: int = 2  # Version 1 does not read arr_2 and arr_3.

    def stamp(self) -> str:
        return file_stamp(self.path)

    def records(self, extras: Extras) -> Iterator[Record]:
        try:
            splits = self._read(extras)
        except (*DAMAGE, ValueError, MemoryError) as error:
            reason = "it holds pickled objects; save plain arrays" if "pickle" in str(error) else error
            raise UserError(f"{self.path} cannot be used: {reason}.") from None
        for split, (images, labels) in splits.items():
            yield from array_records(split, images, labels)

    def _read(self, extras: Extras) -> dict[str, tuple[np.ndarray, list[str] | None]]:
        with zipfile.ZipFile(self.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        images, labels = {}, {}
        with np.load(self.path, allow_pickle=False) as arrays:
            unread = {key.lower(): key for key in arrays.files}
            if sorted(unread) == _UNNAMED and self.version > 1:
                # Keras lists x, y, x_test, y_test, and scikit-learn x, x_test, y, y_test.
                order = _UNNAMED if arrays["arr_1"].ndim < 3 else [_UNNAMED[index] for index in (0, 2, 1, 3)]
                unread = dict(zip(("x_train", "y_train", "x_test", "y_test"), order, strict=True))
            for split, forms in _SPLITS.items():
                if image_key := _take(unread, forms, _IMAGES):
                    images[split] = channels_last(image_key, np.asarray(arrays[image_key]))
                    if label_key := _take(unread, forms, _LABELS):
                        labels[split] = class_names(label_key, np.asarray(arrays[label_key]), len(images[split]))
        if not images:
            raise ValueError(
                f"it has the arrays {', '.join(unread.values()) or '(none)'}; "
                "expected x_train, y_train, x_test and y_test, or images and labels"
            )
        if unread:
            extras.notes.append(f"these arrays are not read: {listed(unread.values())}. Test images are x_test")
        for split in images.keys() - labels.keys() if labels else ():
            raise ValueError(f"only some of its images have labels; y_{split} is missing")
        if None in labels.values():
            extras.notes.append("its images have several labels each, or none, so the labels are not used")
            labels = {}
        check_ranges([array] for array in images.values())
        return {split: (array, labels.get(split)) for split, array in images.items()}


def _take(keys: dict[str, str], forms: tuple[str, ...], words: tuple[str, ...]) -> str | None:
    return next((keys.pop(name) for form in forms for word in words if (name := form.format(word)) in keys), None)

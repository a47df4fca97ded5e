"""Reader of NumPy `.npz` files. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual_tf.data.files import DAMAGE
from continual_tf.data.limits import MAX_NPZ_BYTES
from continual_tf.data.reader import Record, array_records, file_stamp
from continual_tf.errors import UserError

_IMAGES = ("x", "images", "image", "imgs", "data", "arr_0")
_LABELS = ("y", "labels", "label", "targets", "target", "arr_1")
_SPLITS = {"train": ("{}_train", "train_{}", "{}"), "val": ("{}_val", "val_{}"), "test": ("{}_test", "test_{}")}


@dataclass
class Npz:
    path: Path

    def stamp(self) -> str:
        return file_stamp(self.path)

    def records(self) -> Iterator[Record]:
        try:
            splits = self._read()
        except (*DAMAGE, ValueError, MemoryError) as error:
            reason = "it holds pickled objects; save plain arrays" if "pickle" in str(error) else error
            raise UserError(f"{self.path} cannot be used: {reason}.") from None
        for split, (images, labels) in splits.items():
            yield from array_records(split, images, labels)

    def _read(self) -> dict[str, tuple[np.ndarray, list[str] | None]]:
        with zipfile.ZipFile(self.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_NPZ_BYTES >> 30} GiB")
        images, labels = {}, {}
        with np.load(self.path, allow_pickle=False) as arrays:
            keys = {key.lower(): key for key in arrays.files}
            for split, forms in _SPLITS.items():
                if image_key := _find(keys, forms, _IMAGES):
                    images[split] = _channels_last(image_key, np.asarray(arrays[image_key]))
                    if label_key := _find(keys, forms, _LABELS):
                        labels[split] = _class_names(label_key, np.asarray(arrays[label_key]), len(images[split]))
        if not images:
            raise ValueError(
                f"it has the arrays {', '.join(keys.values()) or '(none)'}; "
                "expected x_train, y_train, x_test and y_test, or images and labels"
            )
        for split in images.keys() - labels.keys() if labels else ():
            raise ValueError(f"only some of its images have labels; y_{split} is missing")
        low, high = _pixel_range(list(images.values()))
        return {split: (_to_uint8(array, low, high), labels.get(split)) for split, array in images.items()}


def _find(keys: Mapping[str, str], forms: tuple[str, ...], words: tuple[str, ...]) -> str | None:
    return next((keys[name] for form in forms for word in words if (name := form.format(word)) in keys), None)


def _channels_last(key: str, images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "buif" or images.size == 0:
        raise ValueError(f"{key} holds no pixel values")
    if images.ndim == 3 and min(images.shape[1:]) > 4:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] <= 4 < min(images.shape[1:3]):
        return images
    if images.ndim == 4 and images.shape[1] <= 4 < min(images.shape[2:]):
        return images.transpose(0, 2, 3, 1)
    raise ValueError(f"{key} has shape {images.shape}; expected (N, H, W), (N, H, W, C) or (N, C, H, W)")


def _pixel_range(arrays: list[np.ndarray]) -> tuple[float, float]:
    """The values that stand for black and white."""
    ranges = {_own_range(array) for array in arrays}
    if ranges == {(0, 1), (-1, 1)}:
        return -1, 1
    if len(ranges) > 1:
        raise ValueError(f"its splits use different pixel ranges: {sorted(ranges)}")
    return ranges.pop()


def _own_range(array: np.ndarray) -> tuple[float, float]:
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(low + high):
        raise ValueError("its images have NaN or infinite values")
    if low >= -0.001 and high <= 1.001:
        return 0, 1
    if array.dtype.kind == "f" and low >= -1.001 and high <= 1.001:
        return -1, 1
    if low >= 0 and high <= 255 and (array.dtype.kind != "f" or high > 32):
        return 0, 255
    if array.dtype == np.uint16:
        return 0, 65535
    raise ValueError(f"its pixels run from {low:g} to {high:g}; expected [0, 1], [-1, 1] or [0, 255]")


def _to_uint8(images: np.ndarray, low: float, high: float) -> np.ndarray:
    if images.dtype == np.uint8 and high == 255:
        return images
    result = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), 1024):
        chunk = images[start : start + 1024].astype(np.float32)
        result[start : start + 1024] = np.rint((chunk - low) * (255 / (high - low))).clip(0, 255)
    return result


def _class_names(key: str, labels: np.ndarray, count: int) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise ValueError(f"{key} has shape {labels.shape}, but its {count} images need one label each")
    if labels.dtype.kind in "SU":
        return [label.decode() if isinstance(label, bytes) else label for label in labels.tolist()]
    if labels.dtype.kind not in "buif" or not np.isfinite(labels).all() or (labels % 1 != 0).any():
        raise ValueError(f"{key} must hold whole numbers or strings")
    if labels.min() < 0:
        raise ValueError(f"{key} has negative labels, which could mean either a class or no label")
    return [str(int(label)) for label in labels]

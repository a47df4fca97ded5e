"""Checks of images and labels that come as arrays. Each raises ValueError with the cause."""

import math
from collections.abc import Iterable

import numpy as np

from continual_tf.data import scales


def channels_last(key: str, images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "buif" or images.size == 0:
        raise ValueError(f"{key} holds no pixel values")
    if images.ndim == 3 and min(images.shape[1:]) > 4:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] <= 4 < min(images.shape[1:3]):
        return images
    if images.ndim == 4 and images.shape[1] <= 4 < min(images.shape[2:]):
        return images.transpose(0, 2, 3, 1)
    raise ValueError(f"{key} has shape {images.shape}; expected (N, H, W), (N, H, W, C) or (N, C, H, W)")


def check_ranges(splits: Iterable[Iterable[np.ndarray]]) -> None:
    """Standardised pixels cannot be undone, and splits in different units would not share a scale."""
    whites = set()
    for arrays in splits:
        spans: dict[str, scales.Span] = {}
        for array in arrays:
            span = [float(array.min()), float(array.max())]
            if not math.isfinite(sum(span)):
                raise ValueError("its images have NaN or infinite values")
            scales.widen(spans, {scales.kind_of(array): span})
        for kind, (low, high) in spans.items():
            if not (usual := scales.conventional(kind, [low, high])):
                raise ValueError(f"its pixels run from {low:g} to {high:g}; expected [0, 1], [-1, 1] or [0, 255]")
            whites.add(min(usual[1], 255))
    if len(whites) > 1:
        raise ValueError("its splits use different pixel ranges, one up to 1 and one up to 255 or more")


def class_names(key: str, labels: np.ndarray, count: int) -> list[str] | None:
    """None if each image has several labels, or none."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and len(labels) == count and np.isin(labels, (0, 1)).all():
        if (labels.sum(axis=1) != 1).any():
            return None
        labels = labels.argmax(axis=1)
    if labels.shape != (count,):
        raise ValueError(f"{key} has shape {labels.shape}, but its {count} images need one label each")
    if labels.dtype.kind in "SU" or (labels.dtype == object and all(isinstance(x, str | bytes) for x in labels)):
        return [label.decode() if isinstance(label, bytes) else label for label in labels.tolist()]
    if labels.dtype.kind not in "buif" or not np.isfinite(labels).all() or (labels % 1 != 0).any():
        raise ValueError(f"{key} must hold whole numbers or strings")
    if labels.min() < 0:
        raise ValueError(f"{key} has negative labels, which could mean either a class or no label")
    return [str(int(label)) for label in labels]

"""Which pixel values are black and white. One scale serves a whole set, so its images keep their brightness."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

# Kinds of pixel. Pillow keeps only the top byte of a colour image that has 16 bits a channel.
BYTE, TOP_BYTE, INTEGER, FLOAT = "byte", "top byte", "integer", "float"

Span = Sequence[float]  # The lowest value and the highest.
Scales = Mapping[str, Span]  # By kind of pixel.
FULL_BYTE: Span = [0, 255]

_WHITES = {BYTE: (1, 255), TOP_BYTE: (3, 15, 63, 255), INTEGER: (1, 255, 1023, 4095, 16383, 65535)}


def kind_of(pixels: np.ndarray) -> str:
    return BYTE if pixels.dtype in (np.uint8, np.bool_) else FLOAT if pixels.dtype.kind == "f" else INTEGER


def widen(spans: dict[str, Span], more: Scales) -> None:
    for kind, (low, high) in more.items():
        old_low, old_high = spans.get(kind, (low, high))
        spans[kind] = [min(low, old_low), max(high, old_high)]


def conventional(kind: str, span: Span) -> Span | None:
    """The narrowest of the usual ranges that holds `span`, if any does."""
    low, high = span
    if kind != FLOAT:
        return next(([0, white] for white in _WHITES[kind] if low >= 0 and high <= white), None)
    if low >= -1.001 and high <= 1.001:
        return [0, 1] if low >= -0.001 else [-1, 1]
    return FULL_BYTE if low >= 0 and 32 < high <= 255 else None


def for_learning(spans: Scales, earlier: Scales) -> Scales:
    """A new set shows its own range. A somewhat darker one from the same camera takes the `earlier` sets' scale."""
    scales = {}
    for kind, span in spans.items():
        usual, known = conventional(kind, span), earlier.get(kind)
        if known and kind != BYTE and _holds(known, span) and 16 * span[1] > known[1] and (kind != FLOAT or not usual):
            scales[kind] = known
        else:
            scales[kind] = usual or [span[0], max(span[1], math.nextafter(span[0], math.inf))]
    return scales


def for_use(spans: Scales, learnt: Scales) -> Scales:
    """A few images say little of their range, so they take the run's unless they plainly follow another convention."""
    scales = dict(for_learning(spans, {}))
    for kind in spans.keys() & learnt.keys():
        usual, known = conventional(kind, spans[kind]), learnt[kind]
        unit_floats = kind == FLOAT and usual is not None and usual[1] == 1 and known == FULL_BYTE
        if not usual or (_holds(known, spans[kind]) and not unit_floats):
            scales[kind] = known
    return scales


def to_bytes(pixels: np.ndarray, scale: Span) -> np.ndarray:
    low, high = scale
    if pixels.dtype == np.uint8 and (low, high) == (0, 255):
        return pixels
    return np.rint((pixels.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)


def _holds(scale: Span, span: Span) -> bool:
    return scale[0] - 0.001 <= span[0] and span[1] <= scale[1] + 0.001

"""Lays rows of images out as one picture, enlarged and labelled."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SMALLEST_CELL = 56  # Smaller images are enlarged by a whole factor.
_GAP, _TITLE, _CAPTION = 2, 24, 16  # In pixels.


class Row(NamedTuple):
    images: np.ndarray  # uint8
    title: str = ""  # Above the row.
    captions: Sequence[str] = ()  # Below each image.


def sheet(rows: Sequence[Row]) -> np.ndarray:
    _, side, _, channels = rows[0].images.shape
    cell = side * math.ceil(SMALLEST_CELL / side)
    heights = [_TITLE * bool(row.title) + cell + _GAP + _CAPTION * bool(row.captions) for row in rows]
    width = (cell + _GAP) * max(len(row.images) for row in rows)
    page = Image.new("L" if channels == 1 else "RGB", (width, sum(heights)), "white")
    pen, top = ImageDraw.Draw(page), 0
    for row, height in zip(rows, heights, strict=True):
        below_title = top + _TITLE * bool(row.title)
        pen.text((_GAP, top + 4), _fitted(row.title, width, 15), "black", _font(15))
        for column, image in enumerate(row.images):
            enlarged = Image.fromarray(image.squeeze()).resize((cell, cell), Image.Resampling.NEAREST)
            page.paste(enlarged, (column * (cell + _GAP), below_title))
        for column, caption in enumerate(row.captions):
            middle = (column * (cell + _GAP) + cell / 2, below_title + cell + 1)
            pen.text(middle, _fitted(caption, cell, 12), "black", _font(12), "ma")
        top += height
    return np.asarray(page).reshape(page.height, page.width, channels)


def _fitted(text: str, width: int, size: int) -> str:
    text = " ".join(text[:200].split())
    while _font(size).getlength(text) > width:
        text = text[:-2] + "…"
    return text


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)

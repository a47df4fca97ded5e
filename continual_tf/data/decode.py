"""One image, as it was saved, to square RGB pixels."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from continual_tf.data.limits import MAX_PIXELS
from continual_tf.errors import UserError

Encoded = bytes | Path | np.ndarray

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".ppm")
)

# Pillow warns above its limit and refuses above twice that; `open_image` checks ours.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Malformed EXIF tags.


class Unreadable(Exception):
    """The file is not an image that can be decoded."""


def open_image(name: str, data: Encoded) -> Image.Image:
    """Reads the header only."""
    if isinstance(data, np.ndarray):
        return Image.fromarray(data[..., 0] if data.shape[-1] == 1 else data)
    too_large = f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Shrink or remove it."
    try:
        image = Image.open(io.BytesIO(data) if isinstance(data, bytes) else data, formats=FORMATS)
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except (OSError, ValueError) as error:
        raise Unreadable from error
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UserError(too_large)
    return image


def decode(name: str, data: Encoded, size: int, crop: float = 1.0) -> np.ndarray:
    """The upright image's central square, `crop` of its shorter side wide, as [size, size, 3] uint8."""
    if isinstance(data, np.ndarray) and data.shape[:2] == (size, size) and data.shape[2] in (1, 3):
        return np.broadcast_to(data, (size, size, 3))
    with open_image(name, data) as opened:
        try:
            # A JPEG far larger than the result decodes faster at a reduced scale.
            opened.draft(None, (round(4 * size / crop),) * 2)
            ImageOps.exif_transpose(opened, in_place=True)
            image = _eight_bit(opened)
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise Unreadable from error
        side = round(min(image.size) * crop)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        square = image.crop((left, top, left + side, top + side))
        return np.asarray(square.resize((size, size), Image.Resampling.BILINEAR).convert("RGB"))


def _eight_bit(image: Image.Image) -> Image.Image:
    """Grey or RGB, with transparent parts on white."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range")
    if image.mode.startswith("I"):
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")

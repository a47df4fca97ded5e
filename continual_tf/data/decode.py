"""One image, as it was saved, to square RGB pixels."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from continual_tf.data import scales as scaling
from continual_tf.data.limits import MAX_PIXELS
from continual_tf.data.scales import BYTE, FULL_BYTE, TOP_BYTE, Scales
from continual_tf.errors import UserError

Encoded = bytes | str | Path | np.ndarray  # A file's content, its path, or its pixels.

FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, HEIC, JPEG 2000, BMP, TIFF, GIF and PPM"
FIRST_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")  # Those that version 1 reads.
FIRST_SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".pgm", ".ppm"]
)
SUFFIXES = FIRST_SUFFIXES | {".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx", ".pbm", ".pnm"}
_SMALL_FILE = 2**17
LARGEST_BILINEAR = 128  # Larger sides are for pretrained networks, which were trained on bicubic pixels.


class Unreadable(Exception):
    """The file is not an image that can be decoded."""


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, 3]
    spans: Scales  # Of the values as they were saved.
    has_more_pages: bool = False


@contextlib.contextmanager
def pillow_prepared() -> Iterator[None]:
    """Pillow's limit is the whole process's, so ours stands in for it only while we decode."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
            warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Malformed EXIF tags.
            yield
    finally:
        Image.MAX_IMAGE_PIXELS = theirs


def resampling(size: int) -> Image.Resampling:
    return Image.Resampling.BILINEAR if size <= LARGEST_BILINEAR else Image.Resampling.BICUBIC


@dataclass(frozen=True)
class Decoder:
    """Gives the upright image's central square, `crop` of its shorter side wide, at `size` pixels."""

    size: int
    crop: float = 1.0
    version: int = 2  # A stored run knows its data by the pixels, so each version's must stay as they are.
    scales: Scales = field(default_factory=dict)
    transposed: bool = False

    def open(self, name: str, data: Encoded) -> Image.Image:
        """Reads the header only."""
        formats = FIRST_FORMATS + ("AVIF", "HEIF", "JPEG2000") * (self.version > 1)
        too_large = f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Shrink or remove it."
        try:
            image = Image.open(io.BytesIO(data) if isinstance(data, bytes) else data, formats=formats)  # type: ignore[arg-type]
        except Image.DecompressionBombError:
            raise UserError(too_large) from None
        except (OSError, ValueError, EOFError, RuntimeError) as error:
            raise Unreadable from error
        if image.width * image.height > MAX_PIXELS:
            image.close()
            raise UserError(too_large)
        return image

    def __call__(self, name: str, data: Encoded) -> Picture:
        if isinstance(data, np.ndarray):
            pixels, spans = self._scaled(data, scaling.kind_of(data))
            if pixels.shape[:2] == (self.size, self.size) and pixels.shape[2] in (1, 3):
                return Picture(np.broadcast_to(pixels, (self.size, self.size, 3)), spans)
            return Picture(
                self._square(_opaque(Image.fromarray(pixels.squeeze(2) if data.shape[2] == 1 else pixels))), spans
            )
        if self.version > 1 and name.lower().endswith((".jpg", ".jpeg")):
            with contextlib.suppress(OSError, ValueError):  # Pillow has the last word on what is unreadable.
                return Picture(self._square(self._plain_jpeg(data)), {BYTE: FULL_BYTE})
        with self.open(name, data) as opened:
            try:
                paged = opened.format not in ("JPEG", "MPO") and getattr(opened, "is_animated", False)
                image, spans = self._eight_bit(opened)
                return Picture(self._square(image), spans, paged)
            except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
                raise Unreadable from error

    def _plain_jpeg(self, data: bytes | str | Path) -> np.ndarray:
        """The pixels that Pillow gives, in one call. Its many short calls make threads wait for each other."""
        if not isinstance(data, bytes):
            with open(data, "rb", buffering=0) as file:
                data = file.read(_SMALL_FILE + 1)
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        has_tags = b"Exif\0" in data or b"ns.adobe.com/xap" in data
        if len(data) > _SMALL_FILE or has_tags or colours not in ("YCbCr", "Gray") or height * width > MAX_PIXELS:
            raise ValueError("not a small, plain JPEG")
        scale = next((each for each in (8, 4, 2) if min(height, width) // round(self.size / self.crop) >= each), 1)
        return simplejpeg.decode_jpeg(data, min_height=-(-height // scale), min_width=-(-width // scale))

    def _eight_bit(self, image: Image.Image) -> tuple[Image.Image, Scales]:
        """Upright, and grey or RGB."""
        is_jpeg = image.format in ("JPEG", "MPO")
        if is_jpeg:  # It decodes faster at a half, a quarter or an eighth of its size.
            image.draft(None, (round((4 if self.version == 1 else 1) * self.size / self.crop),) * 2)
        if image.mode == "F" and self.version == 1:
            raise ValueError("version 1 reads no floats")
        kind = TOP_BYTE if not is_jpeg and any(";16" in str(tile.args) for tile in getattr(image, "tile", ())) else BYTE
        if not is_jpeg or image.info.keys() & {"exif", "xmp"}:
            ImageOps.exif_transpose(image, in_place=True)
        if is_jpeg:
            return _opaque(image), {BYTE: FULL_BYTE}
        is_deep = image.mode.startswith(("I", "F"))
        pixels = np.asarray(image if is_deep else _opaque(image))
        pixels, spans = self._scaled(pixels, scaling.kind_of(pixels) if is_deep else kind)
        return Image.fromarray(pixels), spans

    def _scaled(self, pixels: np.ndarray, kind: str) -> tuple[np.ndarray, Scales]:
        span = [float(pixels.min()), float(pixels.max())]
        if not math.isfinite(sum(span)):
            raise Unreadable
        return scaling.to_bytes(pixels, self.scales.get(kind, FULL_BYTE)), {kind: span}

    def _square(self, image: Image.Image | np.ndarray) -> np.ndarray:
        pixels = np.asarray(image).swapaxes(0, 1) if self.transposed else np.asarray(image)
        height, width = pixels.shape[:2]
        side = round(min(height, width) * self.crop)
        top, left = (height - side) // 2, (width - side) // 2
        pixels = pixels[top : top + side, left : left + side]
        if side != self.size:
            pixels = np.asarray(Image.fromarray(pixels).resize((self.size, self.size), resampling(self.size)))
        return pixels if pixels.ndim == 3 else np.broadcast_to(pixels[..., None], (*pixels.shape, 3))


def _opaque(image: Image.Image) -> Image.Image:
    """Grey or RGB, with transparent parts on white."""
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")

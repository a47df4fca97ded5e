"""Decodes a source once into a file of uint8 pixels, and again only when the source changes."""

import functools
import hashlib
import itertools
import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock
import numpy as np
from tqdm import tqdm

from continual_tf.atomic import replacing, write_json
from continual_tf.data.decode import Unreadable, decode
from continual_tf.data.limits import unreadable_allowed
from continual_tf.data.reader import Record
from continual_tf.data.sources import Source
from continual_tf.data.split import CachedPixels
from continual_tf.data.structure import Structure, structure_of
from continual_tf.errors import UserError, note
from continual_tf.threads import in_threads

_VERSION = 1  # Raise it when decoding or the entry's format changes.
_INDEX = np.dtype([("row", "i8"), ("split", "i1"), ("label", "i4"), ("file", "i8"), ("checksum", "u4")])
_CHUNK_IMAGES, _CHUNK_BYTES = 256, 2**25


@dataclass(frozen=True)
class Entry:
    """What is known of a decoded source besides its pixels."""

    stamp: str
    shape: list[int]
    skipped: list[str]
    classes: list[str]
    only_folder: str


@dataclass(frozen=True)
class Decoded:
    pixels: CachedPixels
    structure: Structure
    checksums: np.ndarray  # Of each row's pixels.


def cache_folder(cache_dir: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "continual_tf"
    return Path(cache_dir or default).expanduser()


def load(source: Source, size: int, folder: Path) -> Decoded:
    key = repr((_VERSION, source.location, source.reader, size, source.crop))
    entry_folder = folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:24]
    entry_folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(entry_folder / "lock"):
        stamp = source.reader.stamp()
        try:
            entry, decoded = _open(entry_folder, stamp)
        except (OSError, ValueError, EOFError):  # Absent, stale or cut short.
            _fill(entry_folder, source, size, stamp)
            entry, decoded = _open(entry_folder, stamp)
    if entry.skipped:
        note(f"{source.name}: skipped {len(entry.skipped)} unreadable file(s): {_listed(entry.skipped)}")
    return decoded


def _open(folder: Path, stamp: str) -> tuple[Entry, Decoded]:
    entry = Entry(**json.loads((folder / "entry.json").read_bytes()))
    if entry.stamp != stamp or (folder / "pixels").stat().st_size != np.prod(entry.shape):
        raise ValueError("stale")
    index = np.load(folder / "index.npy")
    structure = Structure(index["row"], index["split"], index["label"], index["file"], entry.classes, entry.only_folder)
    return entry, Decoded(CachedPixels(folder / "pixels", tuple(entry.shape)), structure, index["checksum"])


def _fill(folder: Path, source: Source, size: int, stamp: str) -> None:
    import joblib

    (folder / "entry.json").unlink(missing_ok=True)
    names: list[tuple[str, ...]] = []
    skipped: list[str] = []
    checksums: list[int] = []
    channels = 1
    decode_chunk = functools.partial(_decode_chunk, size=size, crop=source.crop)
    decoded = in_threads(decode_chunk, _chunks(source.reader.records()), joblib.cpu_count())
    bar = tqdm(desc=f"Decoding {source.name}", unit=" images", delay=2, leave=False, disable=None)
    with replacing(folder / "pixels") as partial, bar:
        with partial.open("wb") as file:
            for good, bad, images, colour in decoded:
                names += good
                skipped += bad
                checksums += map(zlib.crc32, images)
                channels = 3 if colour else channels
                file.write(images.data)
                bar.update(len(images))
        _check_readable(source, len(names), skipped)
        structure = structure_of(names, source)
        if channels == 1:
            _keep_first_channel(partial)
    columns = [structure.rows, structure.splits, structure.labels, structure.files, np.array(checksums, np.uint32)]
    np.save(folder / "index.npy", np.rec.fromarrays(columns, _INDEX))
    entry = Entry(stamp, [len(names), size, size, channels], skipped, structure.classes, structure.only_folder)
    write_json(folder / "entry.json", asdict(entry))


def _chunks(records: Iterator[Record]) -> Iterator[list[Record]]:
    while True:
        chunk, held = [], 0
        for record in itertools.islice(records, _CHUNK_IMAGES):
            chunk.append(record)
            held += len(record[1]) if isinstance(record[1], bytes) else 0
            if held > _CHUNK_BYTES:
                break
        if not chunk:
            return
        yield chunk


def _decode_chunk(
    chunk: list[Record], size: int, crop: float
) -> tuple[list[tuple[str, ...]], list[str], np.ndarray, bool]:
    """The readable records' names, the others', the pixels, and whether any has colour."""
    good: list[tuple[str, ...]] = []
    bad = []
    images = np.empty((len(chunk), size, size, 3), np.uint8)
    for parts, data in chunk:
        try:
            images[len(good)] = decode("/".join(parts), data, size, crop)
            good.append(parts)
        except Unreadable:
            bad.append("/".join(parts))
    images = images[: len(good)]
    # Lossy formats leave the channels of a grey picture up to 2 apart.
    colour = any(np.abs(images[..., c].astype(np.int16) - images[..., 0]).max(initial=0) > 2 for c in (1, 2))
    return good, bad, images, colour


def _keep_first_channel(path: Path) -> None:
    with path.open("rb") as colour, path.open("r+b") as grey:
        while block := colour.read(3 << 22):
            grey.write(block[::3])
        grey.truncate()


def _check_readable(source: Source, readable: int, skipped: list[str]) -> None:
    if len(skipped) > min(unreadable_allowed(readable + len(skipped)), readable):
        raise UserError(
            f"{source.location}: {len(skipped)} of {readable + len(skipped)} image files are unreadable, "
            f"too many to skip: {_listed(skipped)}. JPEG, PNG, WebP, BMP, TIFF, GIF and PPM can be read."
        )
    if not readable:
        raise UserError(f"{source.location} holds no images (JPEG, PNG, WebP, BMP, TIFF, GIF or PPM).")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")

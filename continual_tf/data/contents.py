"""Decodes every image of a source, in threads, and keeps what is known of them besides their pixels."""

import functools
import itertools
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np
from tqdm import tqdm

from continual_tf.data.decode import FIRST_SUFFIXES, FORMAT_NAMES, Decoder, Unreadable, pillow_prepared
from continual_tf.data.limits import unreadable_allowed
from continual_tf.data.names import text
from continual_tf.data.reader import Extras, Parts, Record
from continual_tf.data.scales import FULL_BYTE, Scales, Span, widen
from continual_tf.data.sources import Source
from continual_tf.errors import UserError, listed
from continual_tf.threads import in_threads

_CHUNK_IMAGES, _CHUNK_BYTES = 64, 2**24


@dataclass
class Contents:
    """The readable images in order of file name, which does not depend on how they were packed."""

    rows: np.ndarray  # Where each one's pixels are.
    folder_of: np.ndarray  # Into `folders`.
    checksums: np.ndarray  # Of the pixels, by row.
    folders: list[Parts]
    files: list[str]
    channels: int
    scales: Scales
    unreadable: list[str]
    tables: dict[Parts, bytes]
    notes: list[str]

    def __len__(self) -> int:
        return len(self.rows)

    def paths(self) -> list[Parts]:
        return [(*self.folders[folder], file) for folder, file in zip(self.folder_of.tolist(), self.files, strict=True)]

    def check_readable(self, source: Source) -> None:
        bad, good = len(self.unreadable), len(self)
        if bad > min(unreadable_allowed(good + bad), good):
            raise UserError(
                f"{source.location}: {bad} of {good + bad} image files are unreadable, "
                f"too many to skip: {listed(self.unreadable)}. {FORMAT_NAMES} can be read."
            )
        if not good:
            raise UserError(" ".join([f"{source.location} holds no images ({FORMAT_NAMES}).", *self.notes[:3]]))


@dataclass
class _Chunk:
    good: list[Parts] = field(default_factory=list)
    bad: list[str] = field(default_factory=list)
    paged: list[str] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    spans: dict[str, Span] = field(default_factory=dict)
    has_colour: bool = False


def decode_all(
    source: Source, decoder: Decoder, choose_scales: Callable[[Scales], Scales], file: IO[bytes]
) -> Contents:
    """Writes the pixels to `file`. A set whose pixels turn out not to fill 8 bits is decoded a second time."""
    found, extras = _decode_into(file, source, decoder)
    scales = choose_scales(found.spans)
    if any(list(scale) != decoder.scales.get(kind, FULL_BYTE) for kind, scale in scales.items()):
        found, extras = _decode_into(file, source, replace(decoder, scales=scales))
    if not found.has_colour:
        _keep_first_channel(file)
    file.flush()

    names = [tuple(map(text, parts)) for parts in found.good]
    rows = sorted(range(len(names)), key=lambda row: (names[row][-1], names[row]))
    folders = sorted({parts[:-1] for parts in names})
    position = {folder: index for index, folder in enumerate(folders)}
    notes = extras.notes[:20]
    if extras.unread:
        kinds = defaultdict(list)
        for parts in extras.unread:
            kinds["/".join([*parts[:-1], "*" + os.path.splitext(parts[-1])[1]])].append("/".join(parts))
        commonest = sorted(kinds.items(), key=lambda item: -len(item[1]))
        unread = [f"{kind} ({len(files):,} files)" if len(files) > 1 else files[0] for kind, files in commonest]
        notes.append(f"not in a format that is read: {listed(unread)}")
    if found.paged:
        notes.append(f"only the first page or frame is read of {listed(found.paged)}")
    notes += [f"{low:g} is black and {high:g} is white" for low, high in scales.values() if [low, high] != FULL_BYTE]
    return Contents(
        rows=np.array(rows, np.int64),
        folder_of=np.array([position[names[row][:-1]] for row in rows], np.int32),
        checksums=np.array(found.checksums, np.uint32),
        folders=folders,
        files=[names[row][-1] for row in rows],
        channels=3 if found.has_colour else 1,
        scales=scales,
        unreadable=list(map(text, found.bad)),
        tables={tuple(map(text, parts)): content for parts, content in extras.tables.items()},
        notes=list(map(text, notes)),
    )


def _decode_into(file: IO[bytes], source: Source, decoder: Decoder) -> tuple[_Chunk, Extras]:
    import joblib

    whole, extras = _Chunk(), Extras()
    records = source.reader.records(extras)
    if decoder.version == 1 and source.has_files:
        records = (record for record in records if os.path.splitext(record[0][-1])[1].lower() in FIRST_SUFFIXES)
    file.seek(0)
    file.truncate()
    with (
        pillow_prepared(),
        tqdm(desc=f"Decoding {source.name}", unit=" images", delay=2, leave=False, disable=None) as bar,
    ):
        for chunk, images in in_threads(
            functools.partial(_decode_chunk, decoder), _chunks(records), joblib.cpu_count()
        ):
            whole.good += chunk.good
            whole.bad += chunk.bad
            whole.paged += chunk.paged
            whole.checksums += chunk.checksums
            whole.has_colour |= chunk.has_colour
            widen(whole.spans, chunk.spans)
            file.write(images.data)
            bar.update(len(images))
    return whole, extras


def _chunks(records: Iterator[Record]) -> Iterator[list[Record]]:
    """They start short, so that a few large photographs are shared among the threads too."""
    for length in itertools.count(1):
        chunk, held = [], 0
        for record in itertools.islice(records, min(length, _CHUNK_IMAGES)):
            chunk.append(record)
            held += len(record[1]) if isinstance(record[1], bytes) else 0
            if held > _CHUNK_BYTES:
                break
        if not chunk:
            return
        yield chunk


def _decode_chunk(decoder: Decoder, records: list[Record]) -> tuple[_Chunk, np.ndarray]:
    chunk, images = _Chunk(), np.empty((len(records), decoder.size, decoder.size, 3), np.uint8)
    for parts, data in records:
        name = "/".join(parts)
        try:
            images[len(chunk.good)], spans, has_more_pages = decoder(name, data)
        except Unreadable:
            chunk.bad.append(name)
            continue
        chunk.good.append(parts)
        chunk.paged += [name] * has_more_pages
        widen(chunk.spans, spans)
    images = images[: len(chunk.good)]
    chunk.checksums = [zlib.crc32(image.data) for image in images]
    # Lossy formats leave the channels of a grey picture up to 2 apart. The first image mostly settles it.
    chunk.has_colour = any(
        np.abs(some[..., 1:].astype(np.int16) - some[..., :1]).max(initial=0) > 2 for some in (images[:1], images[1:])
    )
    return chunk, images


def _keep_first_channel(file: IO[bytes]) -> None:
    done = 0
    while file.seek(3 * done) >= 0 and (block := file.read(3 << 22)):
        file.seek(done)
        done += file.write(block[::3])
    file.truncate(done)

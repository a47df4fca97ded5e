"""Decodes a source once into a file of uint8 pixels, and again only when the source changes.

An entry holds small copies of the user's images, so only its owner may read it, and it goes when its source does.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from continual_tf.atomic import replacing
from continual_tf.data.contents import Contents, decode_all
from continual_tf.data.decode import Decoder
from continual_tf.data.scales import Scales
from continual_tf.data.sources import Source
from continual_tf.data.split import CachedPixels
from continual_tf.errors import UserError

_VERSION = 2  # Raise it when an entry's format changes.
FEATURES_SUFFIX = ".features.npy"  # Of what scoring derives from an entry's pixels, and keeps beside them.
_ARRAYS = ("rows", "folder_of", "checksums")


def cache_folder(cache_dir: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "continual_tf"
    return Path(cache_dir or default).expanduser()


def uncached(
    source: Source, decoder: Decoder, choose_scales: Callable[[Scales], Scales]
) -> tuple[CachedPixels, Contents]:
    """The pixels lie in a file without a name, which is gone when they are."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    contents = decode_all(source, decoder, choose_scales, file)
    return CachedPixels(file, (len(contents), decoder.size, decoder.size, contents.channels)), contents


def load(
    source: Source, decoder: Decoder, choose_scales: Callable[[Scales], Scales], folder: Path
) -> tuple[CachedPixels, Contents]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder == cache_folder(""):  # It may hold entries of format 1, which anyone could read.
        folder.chmod(0o700)
    variant = (_VERSION, source.reader, decoder.size, decoder.crop, decoder.version)
    entry = folder / f"{_digest(source.location)}-{_digest(repr(variant))}"
    entry.mkdir(0o700, exist_ok=True)
    with filelock.FileLock(entry / "lock", mode=0o600):
        stamp = source.reader.stamp()
        with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):  # Absent or cut short.
            if _origin(entry) == [source.location, stamp]:
                pixels, contents, spans = _open(entry, decoder.size)
                if choose_scales(spans) == contents.scales:
                    return pixels, contents
        if source.is_own:  # Its entries of other sizes may hold images that have been deleted since.
            for other in folder.glob(f"{_digest(source.location)}-*"):
                if other != entry and _origin(other)[1:] != [stamp]:
                    shutil.rmtree(other, ignore_errors=True)
        _fill(entry, source, decoder, choose_scales, stamp)
        return _open(entry, decoder.size)[:2]


def forget_gone(folder: Path) -> None:
    """Removes the entries of every folder and file that no longer exists."""
    for entry in folder.glob(f"{'[0-9a-f]' * 16}-{'[0-9a-f]' * 16}"):
        if (origin := _origin(entry)) and os.path.isabs(origin[0]) and not os.path.exists(origin[0]):
            shutil.rmtree(entry, ignore_errors=True)


def _digest(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:16]


def _origin(entry: Path) -> list[str]:
    """The source's location and stamp, or nothing."""
    try:
        return list(json.loads((entry / "source.json").read_bytes()))
    except (OSError, ValueError):
        return []


def _open(entry: Path, size: int) -> tuple[CachedPixels, Contents, Scales]:
    with np.load(entry / "contents.npz") as stored:
        about = json.loads(stored["about"].tobytes())
        about["folders"] = list(map(tuple, about["folders"]))
        about["tables"] = {tuple(parts): stored[f"table{i}"].tobytes() for i, parts in enumerate(about["tables"])}
        spans = about.pop("spans")
        contents = Contents(**about, **{name: stored[name] for name in _ARRAYS})
    shape = (len(contents), size, size, contents.channels)
    if (entry / "pixels").stat().st_size != np.prod(shape):
        raise ValueError("cut short")
    return CachedPixels((entry / "pixels").open("rb"), shape, entry), contents, spans


def _fill(entry: Path, source: Source, decoder: Decoder, choose_scales: Callable[[Scales], Scales], stamp: str) -> None:
    def private(path: str, flags: int) -> int:
        return os.open(path, flags, 0o600)

    for path in (entry / "contents.npz", entry / "pixels", *entry.glob(f"*{FEATURES_SUFFIX}")):
        path.unlink(missing_ok=True)
    with open(entry / "source.json", "w", opener=private) as origin:
        json.dump([source.location, stamp], origin)
    spans: dict[str, object] = {}

    def noting(found: Scales) -> Scales:
        spans.update(found)
        return choose_scales(found)

    try:
        with replacing(entry / "pixels") as partial, open(partial, "w+b", opener=private) as file:
            contents = decode_all(source, decoder, noting, file)
            contents.check_readable(source)
    except UserError:
        shutil.rmtree(entry, ignore_errors=True)
        raise
    about = {name: value for name, value in vars(contents).items() if name not in _ARRAYS}
    about |= {"tables": list(contents.tables), "spans": spans}
    blobs = {"about": json.dumps(about).encode()} | {
        f"table{i}": each for i, each in enumerate(contents.tables.values())
    }
    arrays: dict[str, Any] = {name: getattr(contents, name) for name in _ARRAYS}
    arrays |= {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    with replacing(entry / "contents.npz") as partial, open(partial, "w+b", opener=private) as file:
        np.savez(file, **arrays)

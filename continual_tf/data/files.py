"""Readers of image files: one, a folder, or an archive. Archives are read in place, never unpacked."""

import functools
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from continual_tf.data.decode import SUFFIXES
from continual_tf.data.limits import MAX_ARCHIVE_BYTES, MAX_FILE_BYTES, MAX_TABLE_BYTES
from continual_tf.data.reader import Extras, Parts, Record, file_stamp
from continual_tf.errors import UserError, listed
from continual_tf.owned import MANIFEST

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError, RuntimeError)


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_picture(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def _set_aside(parts: Parts, size: int, read: Callable[[], bytes], extras: Extras) -> None:
    """Keeps a file that is not a picture if it may hold labels, and otherwise its name."""
    if parts[-1].lower().endswith(TABLE_SUFFIXES) and size <= MAX_TABLE_BYTES:
        extras.tables[parts] = read()
    else:
        extras.unread.append(parts)


@dataclass
class File:
    path: Path

    def stamp(self) -> str:
        return file_stamp(self.path)

    def records(self, extras: Extras) -> Iterator[Record]:
        yield (self.path.name,), self.path


@dataclass
class Folder:
    path: Path
    version: int = 2  # Version 1 follows every link that does not point upwards, and enters run folders.

    @functools.cached_property
    def _listing(self) -> tuple[list[tuple[Parts, str]], list[str]]:
        """The files with their paths, and the folders that are passed over."""
        files, passed, seen = [], [], set()
        # Links come last, so that a folder is found under its own name.
        waiting: list[tuple[Parts, tuple[Path, ...]]] = [((), ())]
        linked: list[tuple[Parts, tuple[Path, ...]]] = []
        while waiting or linked:
            parents, above = waiting.pop() if waiting else linked.pop(0)
            folder = self.path.joinpath(*parents)
            real = folder.resolve()
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
            is_run = ("config.json" in entries and ".lock" in entries) or (MANIFEST in entries and "figures" in entries)
            is_above = any(each.is_relative_to(real) for each in (above if self.version > 1 else above[-1:]))
            if parents and (is_above or (self.version > 1 and (real in seen or is_run))):
                passed.append("/".join(parents))
                continue
            seen.add(real)
            for name in sorted(name for name in entries if not _is_clutter(name)):
                entry = entries[name]
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    (linked if entry.is_symlink() else waiting).append(((*parents, name), (*above, real)))
                else:
                    files.append(((*parents, name), entry.path))
        return sorted(files), passed

    def stamp(self) -> str:
        lines = (f"{path} {file_stamp(path)}" for _, path in self._listing[0])
        return f"{len(self._listing[0])} {zlib.crc32(os.fsencode(' '.join(lines)))}"

    def records(self, extras: Extras) -> Iterator[Record]:
        files, passed = self._listing
        if passed:
            extras.notes.append(f"passed over run folders, or links to what is read already: {listed(passed)}")
        for parts, path in files:
            if is_picture(parts[-1]):
                yield parts, path
            elif os.path.isfile(path):
                _set_aside(parts, os.path.getsize(path), Path(path).read_bytes, extras)
            else:
                extras.notes.append(f"{'/'.join(parts)} is a link to nothing, or is not a file")


@dataclass
class Archive:
    path: Path

    def stamp(self) -> str:
        return file_stamp(self.path)

    def records(self, extras: Extras) -> Iterator[Record]:
        try:
            for name, size, read in self._zip() if self.path.suffix.lower() == ".zip" else self._tar():
                parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
                if ".." in parts:
                    raise UserError(f"{self.path} has a member that points outside the archive: {name}")
                if not parts or any(map(_is_clutter, parts)):
                    continue
                if read is None:
                    extras.notes.append(f"{name} is a link, which is not followed inside an archive")
                elif not is_picture(parts[-1]):
                    _set_aside(parts, size, read, extras)
                elif size > MAX_FILE_BYTES:
                    raise UserError(f"{name} in {self.path} is above the limit of {MAX_FILE_BYTES >> 30} GiB an image.")
                else:
                    yield parts, read()
        except DAMAGE as error:
            reason = str(error).partition("\n")[0]
            raise UserError(f"{self.path} cannot be read; is it complete? ({reason})") from None

    def _zip(self) -> Iterator[tuple[str, int, Callable[[], bytes] | None]]:
        def read(member: zipfile.ZipInfo) -> bytes:
            with archive.open(member) as file:
                return file.read(member.file_size)

        with zipfile.ZipFile(self.path) as archive:
            self._check_total(sum(member.file_size for member in archive.infolist()))
            for member in archive.infolist():
                if not member.is_dir():
                    yield _zip_name(member), member.file_size, functools.partial(read, member)

    def _tar(self) -> Iterator[tuple[str, int, Callable[[], bytes] | None]]:
        def read(member: tarfile.TarInfo) -> bytes:
            try:
                file = archive.extractfile(member)
            except KeyError:  # A hard link to something outside the archive.
                file = None
            return file.read() if file else b""

        total = 0
        with tarfile.open(self.path) as archive:
            for member in archive:
                total += member.size
                self._check_total(total)
                if not member.isdir():
                    is_file = member.isfile() or member.islnk()
                    yield member.name, member.size, functools.partial(read, member) if is_file else None

    def _check_total(self, total: int) -> None:
        if total > MAX_ARCHIVE_BYTES:
            raise UserError(
                f"{self.path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB. "
                "Unpack it yourself and give the folder."
            )


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without setting the flag that says so."""
    if member.flag_bits & 0x800:
        return member.filename
    try:
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename

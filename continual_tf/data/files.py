"""Readers of image files in a folder or an archive. Archives are read in place, never unpacked."""

import functools
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from continual_tf.data.decode import SUFFIXES
from continual_tf.data.limits import MAX_ARCHIVE_BYTES, MAX_FILE_BYTES
from continual_tf.data.reader import Record, file_stamp
from continual_tf.errors import UserError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError, RuntimeError)

# Pictures that cannot be decoded are listed too, so that they are named and not silently left out.
_PICTURES = SUFFIXES | {".heic", ".heif", ".avif"}


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir")


def _is_picture(parts: tuple[str, ...]) -> bool:
    return bool(parts) and os.path.splitext(parts[-1])[1].lower() in _PICTURES and not any(map(_is_clutter, parts))


def _raise(error: OSError) -> None:
    raise error


@dataclass
class Folder:
    path: Path

    @functools.cached_property
    def _files(self) -> list[tuple[tuple[str, ...], str]]:
        files = []
        for folder, subfolders, names in os.walk(self.path, onerror=_raise, followlinks=True):
            here = Path(folder).resolve()
            # A link to a folder above would never end.
            subfolders[:] = [
                name
                for name in subfolders
                if not _is_clutter(name) and not here.is_relative_to((here / name).resolve())
            ]
            parents = Path(folder).relative_to(self.path).parts
            files += [((*parents, name), os.path.join(folder, name)) for name in names if _is_picture((name,))]
        return sorted(files)

    def stamp(self) -> str:
        checksum = 0
        for _, path in self._files:
            status = os.stat(path) if os.path.exists(path) else os.lstat(path)
            line = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            checksum = zlib.crc32(os.fsencode(line), checksum)
        return f"{len(self._files)} {checksum}"

    def records(self) -> Iterator[Record]:
        return ((parts, Path(path)) for parts, path in self._files)


@dataclass
class Archive:
    path: Path

    def stamp(self) -> str:
        return file_stamp(self.path)

    def records(self) -> Iterator[Record]:
        try:
            yield from self._zip() if self.path.suffix.lower() == ".zip" else self._tar()
        except DAMAGE as error:
            reason = str(error).partition("\n")[0]
            raise UserError(f"{self.path} cannot be read; is it complete? ({reason})") from None

    def _zip(self) -> Iterator[Record]:
        with zipfile.ZipFile(self.path) as archive:
            self._check_total(sum(member.file_size for member in archive.infolist()))
            wanted = [(self._picture(_zip_name(m), m.file_size), m) for m in archive.infolist() if not m.is_dir()]
            for parts, member in wanted:
                if parts:
                    with archive.open(member) as file:
                        yield parts, file.read(member.file_size)

    def _tar(self) -> Iterator[Record]:
        total = 0
        with tarfile.open(self.path) as archive:
            for member in archive:
                total += member.size
                self._check_total(total)
                is_file = member.isfile() or member.islnk()
                if is_file and (parts := self._picture(member.name, member.size)):
                    try:
                        file = archive.extractfile(member)
                    except KeyError:  # A hard link to something outside the archive.
                        file = None
                    yield parts, file.read() if file else b""

    def _check_total(self, total: int) -> None:
        if total > MAX_ARCHIVE_BYTES:
            raise UserError(
                f"{self.path} unpacks to more than the limit of {MAX_ARCHIVE_BYTES >> 30} GiB. "
                "Unpack it yourself and give the folder."
            )

    def _picture(self, name: str, size: int) -> tuple[str, ...]:
        """The parts of a member's path if it is a picture, else ()."""
        parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
        if ".." in parts:
            raise UserError(f"{self.path} has a member that points outside the archive: {name}")
        if not _is_picture(parts):
            return ()
        if size > MAX_FILE_BYTES:
            raise UserError(f"{name} in {self.path} is above the limit of {MAX_FILE_BYTES >> 30} GiB for an image.")
        return parts


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without setting the flag that says so."""
    if member.flag_bits & 0x800:
        return member.filename
    try:
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename

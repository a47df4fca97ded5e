"""Writes among a user's files without replacing any of theirs.

A hidden manifest in the folder has the checksum of each file that we wrote there. A file is ours while it matches.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from continual_tf.atomic import replacing, write_json
from continual_tf.errors import UserError, listed

MANIFEST = ".lifelong-tf.json"


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            value = zlib.crc32(block, value)
    return value


class OwnedFiles:
    """Names are relative to `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._checksums: dict[str, list[int]] = dict(json.loads((folder / MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            self._checksums = {}

    def lists(self, name: str) -> bool:
        return name in self._checksums

    def adopt(self, names: Iterable[str]) -> None:
        """Counts files as ours that an earlier release wrote, before there were manifests."""
        for name in names:
            if name not in self._checksums and (self.folder / name).is_file():
                self._checksums[name] = [checksum(self.folder / name)]

    def foreign(self, names: Iterable[str]) -> list[str]:
        return [
            name
            for name in names
            if (path := self.folder / name).exists()
            and not (path.is_file() and checksum(path) in self._checksums.get(name, []))
        ]

    def check(self, names: Iterable[str], advice: str) -> None:
        if foreign := self.foreign(names):
            raise UserError(
                f"{listed(foreign)} in {self.folder} would be overwritten, and was not written by this program, "
                f"or was edited since. {advice}"
            )

    def write(self, files: Mapping[str, bytes]) -> list[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        new = {name: [zlib.crc32(content)] for name, content in files.items()}
        # Both versions are ours meanwhile, in case the process dies.
        both = {name: self._checksums.get(name, []) + value for name, value in new.items()}
        write_json(self.folder / MANIFEST, self._checksums | both)
        for name, content in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            with replacing(self.folder / name) as partial:
                partial.write_bytes(content)
        self._checksums |= new
        write_json(self.folder / MANIFEST, self._checksums)
        return [self.folder / name for name in files]

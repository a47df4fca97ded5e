"""Finds the data that a name in `--seq` stands for."""

import contextlib
import itertools
import os
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from continual_tf.data import memory, tfds
from continual_tf.data.decode import Decoder, Unreadable, pillow_prepared
from continual_tf.data.embedded import Digits, Glyphs
from continual_tf.data.files import ARCHIVE_SUFFIXES, Archive, File, Folder, is_picture
from continual_tf.data.npz import Npz
from continual_tf.data.reader import Extras, Reader
from continual_tf.errors import UserError, suggestion

BUILT_IN_PREFIX = "builtin:"


def is_own(location: str) -> bool:
    """Whether the images are the user's, and not a public set's."""
    return os.path.isabs(location) or location.startswith(memory.PREFIX)


@dataclass(frozen=True)
class Source:
    name: str
    location: str  # Finds the source again from any directory: a known name or an absolute path.
    reader: Reader
    size: int | None = None  # The side that it is usually learnt at, where that is known.
    crop: float = 1.0  # Of the shorter side.
    ignore_folders: bool = False  # Its subfolders are not classes.
    numbered: bool = False  # Its classes are called 0, 1, ... in the order of their names.

    @property
    def is_own(self) -> bool:
        return is_own(self.location)

    @property
    def has_files(self) -> bool:
        return isinstance(self.reader, File | Folder | Archive)

    def decoder(self, size: int, version: int) -> Decoder:
        on_its_side = version > 1 and isinstance(self.reader, tfds.Tfds) and self.location.startswith("emnist")
        return Decoder(size, self.crop, version, transposed=on_its_side)

    def first_sides(self) -> list[int]:
        """The shorter sides of the first images."""
        if self.size:
            return [self.size]
        sides = []
        with pillow_prepared():
            for parts, data in itertools.islice(self.reader.records(Extras()), 64):
                if isinstance(data, np.ndarray):
                    sides.append(min(data.shape[:2]))
                    continue
                with contextlib.suppress(Unreadable), Decoder(0).open("/".join(parts), data) as image:
                    sides.append(min(image.size))
        return sides

    def usual_size(self) -> int:
        """28, 32 or 64: the nearest to the shorter side of the first images."""
        side = statistics.median(self.first_sides() or [28])
        return 28 if side < 30 else 32 if side < 48 else 64


@dataclass(frozen=True)
class _Download:
    folder: str
    archive: str
    page: str
    size: int
    crop: float = 1.0
    labelled: bool = False


_DOWNLOADS = {
    "celeba": _Download(
        "img_align_celeba", "img_align_celeba.zip", "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html", 64, 128 / 178
    ),
    "cacd": _Download("CACD2000", "CACD2000.tar.gz", "https://bcsiriuschen.github.io/CARC/", 64),
    "chairs": _Download(
        "rendered_chairs", "rendered_chairs.tar", "https://www.di.ens.fr/willow/research/seeing3Dchairs/", 64, 300 / 600
    ),
    "notmnist": _Download(
        "notMNIST_small", "notMNIST_small.tar.gz", "https://yaroslavvb.com/upload/notMNIST/", 28, labelled=True
    ),
}
_FROM_TFDS: Mapping[str, tuple[str, int, Mapping[str, str] | None]] = {
    "mnist": ("mnist", 28, None),
    "fashion_mnist": ("fashion_mnist", 28, None),
    "svhn": ("svhn_cropped", 32, None),
    "cifar10": ("cifar10", 32, None),
    "sub_imagenet": ("imagenet_resized/32x32", 32, {"train": "train[60000:110000]", "test": "train[110000:120000]"}),
}
_EMBEDDED: Mapping[str, Reader] = {"digits": Digits(), "glyphs": Glyphs()}
BUILT_IN = (*_DOWNLOADS, *_FROM_TFDS, *_EMBEDDED)


def data_folder(data_dir: str) -> Path:
    return Path(data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser().absolute()


def short_name(spec: str) -> str:
    """What a source is called in results: a path's last part without its extension."""
    if spec.startswith(memory.PREFIX):
        return spec.split(":", 2)[-1]
    name = os.path.basename(os.path.abspath(spec.removeprefix(BUILT_IN_PREFIX)))
    return next((name[: -len(end)] for end in (".npz", *ARCHIVE_SUFFIXES) if name.lower().endswith(end)), name)


def absolute(spec: str) -> str:
    return os.path.abspath(os.path.expanduser(spec))


def check_unambiguous(spec: str, data_dir: Path) -> None:
    """Refuses a built-in name that is also a folder of the user's images."""
    if spec not in BUILT_IN:
        return
    for folder in [Path(spec).absolute(), *[data_dir / spec] * (spec in _EMBEDDED)]:
        if folder.is_dir() and next(Folder(folder).records(Extras()), None) and not (folder / "config.json").exists():
            path = f"./{spec}" if folder.parent == Path.cwd() else folder
            raise UserError(
                f"'{spec}' is both a built-in set and a folder of images. "
                f"Write {path} for the folder, or {BUILT_IN_PREFIX}{spec} for the built-in set."
            )


def find(spec: str, data_dir: Path, *, download: bool = True, version: int = 2) -> Source:
    """Tries built-in names, paths, prepared TFDS data, paths under `data_dir`, then TFDS's catalogue."""
    if isinstance(spec, memory.InMemory):
        return Source(short_name(spec), str(spec), spec)
    if spec.startswith(memory.PREFIX):
        raise UserError(f"{short_name(spec)} came from Python's memory; give its arrays again in seq.")
    spec = spec.removeprefix(BUILT_IN_PREFIX)
    if spec in _EMBEDDED:
        return Source(spec, spec, _EMBEDDED[spec], 28)
    if spec in _DOWNLOADS:
        return _official_download(spec, data_dir)
    name, size, splits = _FROM_TFDS.get(spec, (spec, None, None))
    if spec not in _FROM_TFDS and os.path.exists(absolute(spec)):
        return _from_path(Path(absolute(spec)), version)
    reader = tfds.Tfds(name, data_dir, splits)
    if not reader.prepared():
        if spec not in _FROM_TFDS and os.path.exists(data_dir / spec):
            return _from_path(data_dir / spec, version)
        if not download:
            raise UserError(f"{spec} is not on disk.")
        if spec not in _FROM_TFDS:
            _check_in_catalogue(spec, data_dir)
    return Source(spec, spec, reader, size)


def _check_in_catalogue(spec: str, data_dir: Path) -> None:
    name = spec.partition(":")[0].partition("/")[0]
    known = tfds.catalogue() if name.isidentifier() else []
    if name not in known:
        parent = Path(absolute(spec)).parent
        beside = [os.path.join(os.path.dirname(spec), path.name) for path in parent.glob("*")]
        hint = suggestion(spec, BUILT_IN if "/" not in spec else []) or suggestion(spec, [*beside, *known])
        raise UserError(f"'{spec}' is not a known data set, nor a path here or in {data_dir}.{hint}")


def _from_path(path: Path, version: int = 2) -> Source:
    reader: Reader
    if path.is_dir():
        reader = Folder(path, version)
    elif path.name.lower().endswith(ARCHIVE_SUFFIXES):
        reader = Archive(path)
    elif path.suffix.lower() == ".npz":
        reader = Npz(path, version)
    elif is_picture(path.name):
        reader = File(path)
    else:
        raise UserError(f"{path} is not a folder, an image, an .npz or an archive ({', '.join(ARCHIVE_SUFFIXES)}).")
    return Source(short_name(str(path)), str(path), reader)


def _official_download(name: str, data_dir: Path) -> Source:
    known = _DOWNLOADS[name]
    for path in [data_dir / (known.folder + end) for end in ("", *ARCHIVE_SUFFIXES)]:
        if path.exists():
            reader = _from_path(path).reader
            return Source(name, name, reader, known.size, known.crop, not known.labelled, known.labelled)
    raise UserError(
        f"{name} is missing. Get {known.archive} from {known.page} and put it, or the unpacked folder "
        f"{known.folder}, in {data_dir} (or set --data_dir)."
    )

"""Labels and splits from the tables that lie beside a set's images."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from continual_tf.data.files import is_picture
from continual_tf.data.names import SPLIT_WORDS, class_key, text, words
from continual_tf.data.reader import Parts
from continual_tf.data.table_text import Rows, readings
from continual_tf.errors import listed

PREDICTION_HEADER = ["file", "class", "confidence"]
_LABEL_WORDS = {"label", "labels", "class", "classes", "classid", "category", "target", "breed", "species"}
_FILE_WORDS = {"file", "filename", "image", "img", "path", "id", "name"}
_SPLIT_TITLES = {"split", "set", "subset", "partition", "usage", "data set"}


@dataclass
class Findings:
    labels: dict[int, str] = field(default_factory=dict)  # By image.
    splits: dict[int, int] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)  # The tables that gave labels, with their column.
    unused: list[str] = field(default_factory=list)  # Those that gave nothing.
    doubts: list[str] = field(default_factory=list)  # Why a table that lists images could not be read one way.
    notes: list[str] = field(default_factory=list)
    has_several_splits: bool = False  # As the folds of a cross-validation are.


class Images:
    """Finds an image by the end of its path, with or without its suffix or the zeros that a spreadsheet drops."""

    def __init__(self, paths: Sequence[Parts], splits: Sequence[int | None], classes: Sequence[str]) -> None:
        """`splits` and `classes` are what each image's folders say."""
        self.paths, self._splits, self.classes = paths, splits, classes
        self._ends: dict[Parts, list[int]] = defaultdict(list)
        for image, parts in enumerate(paths):
            key = self._key(parts)
            for start in range(len(key)):
                self._ends[key[start:]].append(image)
        self.find = functools.cache(self._find)

    @staticmethod
    def _key(parts: Sequence[str]) -> Parts:
        stem = parts[-1].rpartition(".")[0] if is_picture(parts[-1]) else parts[-1]
        return tuple(class_key(text(part)) for part in (*parts[:-1], stem))

    def _find(self, cell: str, folder: Parts, split: int | None) -> list[int]:
        """What `cell` may mean in a table that lies in `folder` and is named after `split`."""
        parts = [part for part in re.split(r"[/\\]", cell) if part not in ("", ".")] or [""]
        key = self._key(parts)
        ends = [self._key([*folder, *parts]), *(key[start:] for start in range(len(key)))]
        found = next((self._ends[end] for end in ends if end in self._ends), [])
        if split in self._known_splits:
            found = [image for image in found if self._splits[image] in (None, split)]
        for fits in (
            lambda image: self.paths[image][-1] == parts[-1],
            lambda image: self.paths[image][: len(folder)] == folder,
        ):
            found = list(filter(fits, found)) or found if len(found) > 1 else found
        return found

    @functools.cached_property
    def _known_splits(self) -> set[int]:
        return {split for split in self._splits if split is not None}


def read(tables: dict[Parts, bytes], images: Images, column: str) -> Findings:
    """What `tables` say of `images`. `column` is `--label_column`."""
    findings = Findings()
    for path, content in sorted(tables.items()):
        name, stem = "/".join(path), path[-1].rpartition(".")[0]
        if len(content) < 4096 and content.count(b"\n") < 2 and images.find(stem, path[:-1], None):
            continue  # One image's caption or box.
        if {"submission", "sample"} & _words(stem):
            findings.notes.append(f"{name} is taken for a competition's dummy answers, and is not read")
            continue
        try:
            table = _Table.of(path, content, images)
        except ValueError as cause:
            findings.notes.append(f"{name} {cause}")
            continue
        try:
            if not (table and table.enter(findings, column)):
                findings.unused.append(name)
        except ValueError as doubt:
            findings.doubts.append(f"{name} {doubt}")
    if findings.has_several_splits:
        findings.splits = {}
        findings.notes.append("its tables put some images in more than one split, so their splits are not used")
    if lists := [
        name for name in findings.unused if ({"split", "splits"} | SPLIT_WORDS.keys()) & _words(name.rpartition("/")[2])
    ]:
        findings.notes.append(f"no splits or labels were found in {listed(lists, 5)}")
    return findings


def _words(name: str) -> set[str]:
    return {word.lower() for word in words(name)}


@dataclass
class _Table:
    """One that lists images."""

    path: Parts
    images: Images
    split: int | None  # That its name gives.
    rows: Rows
    file_column: int

    @classmethod
    def of(cls, path: Parts, content: bytes, images: Images) -> "_Table | None":
        """Under the separator and the column that fit best, if any fits half of the rows or of the images."""
        named = {SPLIT_WORDS[word] for word in _words(path[-1]) & SPLIT_WORDS.keys()}
        split = named.pop() if len(named) == 1 and "partition" not in _words(path[-1]) else None
        options = [
            cls(path, images, split, rows, at)
            for rows in readings(path[-1], content)
            for at in range(min(50, max(map(len, rows), default=0)))
        ]
        return max((option for option in options if option.fit), key=lambda option: option.fit, default=None)

    @functools.cached_property
    def cells(self) -> list[str]:
        return [row[self.file_column] if len(row) > self.file_column else "" for row in self.rows]

    @functools.cached_property
    def matches(self) -> list[list[int]]:
        return [self.images.find(cell, self.path[:-1], self.split) if cell else [] for cell in self.cells]

    @functools.cached_property
    def fit(self) -> tuple[int, ...]:
        """Row numbers, as pandas writes them, may name images too; but they have no suffix and no title."""
        at = [position for position, found in enumerate(self.matches) if found]
        count = len({self.cells[position] for position in at})
        if count < max(2, min(len(self.rows) - 1, len(self.images.paths)) / 2):
            return ()
        is_titled = any(_words(cell) & _FILE_WORDS for cell in self.cells[: at[0]])
        return is_picture(self.cells[at[0]]), is_titled, count, min(2, len(self.rows[at[0]]))

    @functools.cached_property
    def header(self) -> list[str]:
        """The topmost row that is about as full as the first image's, and is not that of an image that is absent."""
        first = next(position for position, found in enumerate(self.matches) if found)
        for row, cell in zip(self.rows[:first], self.cells, strict=False):
            is_full = len(row) > 1 and sum(map(bool, row)) >= sum(map(bool, self.rows[first])) - 1
            has_titles = not any(map(str.isdigit, cell)) or any(_words(title) & _LABEL_WORDS for title in row)
            if is_full and has_titles and not is_picture(cell):
                return [title.lower() for title in row]
        return []

    def title(self, at: int) -> str:
        return self.header[at] if at < len(self.header) and self.header[at] else str(at + 1)

    def enter(self, findings: Findings, wanted: str) -> bool:
        """Whether it had anything to say. Raises ValueError where it could be read in more than one way."""
        name = "/".join(self.path)
        if self.header == PREDICTION_HEADER:
            findings.notes.append(f"{name} holds predictions, so it is not read; without its last column it would be")
            return True
        for cell, found in zip(self.cells, self.matches, strict=True):
            if len(found) > 1:
                some = listed(["/".join(self.images.paths[image]) for image in found[:3]], 2)
                raise ValueError(f"lists {cell}, which could be any of {some}")
        body = [(row, found[0]) for row, found in zip(self.rows, self.matches, strict=True) if found]
        images, others = [image for _, image in body], set(range(max(len(row) for row, _ in body))) - {self.file_column}
        columns = {at: [row[at] if at < len(row) else "" for row, _ in body] for at in sorted(others)}
        splits = self._take_splits(columns, len(images), findings)
        for image, split in zip(images, splits, strict=False):
            findings.has_several_splits |= findings.splits.setdefault(image, split) != split
        chosen = self._label_column(columns, [self.images.classes[image] for image in images], wanted)
        if chosen is None:
            return bool(splits)
        labels: dict[int, str] = {}
        for image, label in zip(images, columns[chosen], strict=True):
            if label and class_key(labels.setdefault(image, findings.labels.get(image, label))) != class_key(label):
                raise ValueError(
                    f"gives {'/'.join(self.images.paths[image])} the class {label}, and it also has {labels[image]}"
                )
        findings.labels |= labels
        findings.used.append(f"{name} (column {self.title(chosen)})")
        below = list(zip(self.cells, self.matches, strict=True))[self.matches.index([images[0]]) :]
        if absent := [cell for cell, found in below if not found]:
            findings.notes.append(f"{len(absent)} row(s) of {name} name no image here: {listed(absent, 5)}")
        return True

    def _take_splits(self, columns: dict[int, list[str]], count: int, findings: Findings) -> list[int]:
        """Of each row, if a column or the table's name says. Columns of splits are removed from `columns`."""
        splits = [] if self.split is None else [self.split] * count
        is_all_splits = self.split is None and not self.header and {"partition", "split"} & _words(self.path[-1])
        for at, cells in list(columns.items()):
            is_titled = self.title(at) in _SPLIT_TITLES
            if {cell.lower() for cell in cells} <= SPLIT_WORDS.keys() and (is_titled or len(set(cells)) > 1):
                splits = [SPLIT_WORDS[cell.lower()] for cell in columns.pop(at)]
            elif is_titled or (is_all_splits and len(columns) == 1):
                findings.notes.append(
                    f"the splits in {'/'.join(self.path)} are not read: name them train, val and test"
                )
                del columns[at]
        return splits

    def _label_column(self, columns: dict[int, list[str]], by_folder: list[str], wanted: str) -> int | None:
        if wanted:
            return next((at for at in columns if wanted.lower() in (self.title(at), str(at + 1))), None)
        titled = [at for at in columns if self.title(at) in _LABEL_WORDS and any(columns[at])]
        # Captions, row numbers and measurements are not classes.
        possible = [
            at
            for at, cells in columns.items()
            if any(cells) and len(set(cells)) < len(cells) and not any(re.fullmatch(r"-?\d*[.,]\d+", c) for c in cells)
        ]
        like_folders = [
            at for at in possible if all(by_folder) and is_one_to_one(set(zip(by_folder, columns[at], strict=True)))
        ]
        named = [at for at in possible if _LABEL_WORDS & _words(self.title(at))]
        worded = [at for at in possible if not self.header and not all(re.fullmatch(r"-?\d*", c) for c in columns[at])]
        for candidates in (titled, named, like_folders[:1], possible, worded):
            if len(candidates) == 1:
                return candidates[0]
        if options := [self.title(at) for at in named or possible]:
            raise ValueError(
                f"has several columns that could be the class ({listed(options, 8)}); name one with --label_column"
            )
        return None


def is_one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})

"""Labels and splits from tables that lie beside the images: CSV or text as spreadsheets save it, or JSON."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from continual_tf.data.files import is_picture
from continual_tf.data.names import SPLIT_WORDS, class_key, split_named, text, words
from continual_tf.data.reader import Parts
from continual_tf.errors import listed

PREDICTION_HEADER = ["file", "class", "confidence"]
_LABEL_WORDS = {"label", "labels", "class", "classes", "classid", "category", "target", "breed", "species", "y"}
_FILE_WORDS = {"file", "filename", "image", "img", "path", "id", "name"}
_SPLIT_HEADERS = {"split", "set", "subset", "partition", "usage", "data set"}

Rows = list[list[str]]


@dataclass
class Findings:
    """By image."""

    labels: dict[int, str] = field(default_factory=dict)
    splits: dict[int, int] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)  # The tables that gave labels.
    doubts: list[str] = field(default_factory=list)  # Why a table that lists images gave none.
    notes: list[str] = field(default_factory=list)


class _Index:
    """Finds an image by the end of its path, with or without its suffix or the zeros that a spreadsheet drops."""

    def __init__(self, names: Sequence[Parts], splits: Sequence[int | None]) -> None:
        self.names, self._splits = names, splits
        self._ends: dict[Parts, list[int]] = defaultdict(list)
        for image, parts in enumerate(names):
            key = self._key(parts)
            for start in range(len(key)):
                self._ends[key[start:]].append(image)

    @staticmethod
    def _key(parts: Sequence[str]) -> Parts:
        stem = parts[-1].rpartition(".")[0] if is_picture(parts[-1]) else _whole(parts[-1])
        return tuple(class_key(text(part)) for part in (*parts[:-1], stem))

    def find(self, cell: str, table: Parts, split: int | None) -> list[int]:
        parts = [part for part in re.split(r"[/\\]", cell) if part not in ("", ".")] or [""]
        key = self._key(parts)
        ends = [self._key([*table[:-1], *parts]), *(key[start:] for start in range(len(key)))]
        found = next((self._ends[end] for end in ends if end in self._ends), [])
        if split is not None:
            found = [image for image in found if self._splits[image] in (None, split)]
        for fits in (
            lambda image: self.names[image][-1] == parts[-1],
            lambda image: self.names[image][: len(table) - 1] == table[:-1],
        ):
            found = list(filter(fits, found)) or found if len(found) > 1 else found
        return found


def read(tables: dict[Parts, bytes], names: Sequence[Parts], splits: Sequence[int | None], column: str) -> Findings:
    """What `tables` say of the images `names`, whose folders gave them `splits`. `column` is `--label_column`."""
    findings, index = Findings(), _Index(names, splits)
    for path, content in sorted(tables.items()):
        # A detector's boxes or a caption for one image; Kaggle's dummy answers.
        if index.find(path[-1].rpartition(".")[0], path, None) and len(content) < 4096 and content.count(b"\n") < 2:
            continue
        if "submission" in path[-1].lower():
            findings.notes.append(f"{'/'.join(path)} is not read")
            continue
        try:
            _read_table(path, content, index, column, findings)
        except ValueError as doubt:
            findings.doubts.append(f"{'/'.join(path)} {doubt}")
    return findings


def _read_table(path: Parts, content: bytes, index: _Index, column: str, findings: Findings) -> None:
    name, named = "/".join(path), split_named(path[-1].rpartition(".")[0])
    split = named[0] if named else None
    options = [(_file_column(rows, index, path, split), rows) for rows in _readings(path[-1], content)]
    if not (options := [(found, rows) for found, rows in options if found]):
        return
    (_, file_column), rows = max(options, key=lambda option: option[0][0])
    matches = [index.find(row[file_column], path, split) if len(row) > file_column else [] for row in rows]
    first = next(position for position, found in enumerate(matches) if found)
    body = [(row, found) for row, found in zip(rows, matches, strict=True) if found]
    header = _header(rows[:first], body[0][0], file_column)
    if header == PREDICTION_HEADER:
        findings.notes.append(f"{name} holds predictions, so it is not read; without its last column it would be")
        return
    for row, found in body:
        if len(found) > 1:
            both = listed(["/".join(index.names[image]) for image in found], 2)
            raise ValueError(f"lists {row[file_column]}, which could be any of {both}")
    width = max(len(row) for row, _ in body)
    columns = {at: [_whole(row[at]) if at < len(row) else "" for row, _ in body] for at in range(width)}
    del columns[file_column]
    images = [found[0] for _, found in body]
    for at, cells in list(columns.items()):
        title = header[at] if at < len(header) else ""
        if {cell.lower() for cell in cells} <= SPLIT_WORDS.keys() and (title in _SPLIT_HEADERS or len(set(cells)) > 1):
            findings.splits |= {image: SPLIT_WORDS[cell.lower()] for image, cell in zip(images, cells, strict=True)}
            del columns[at]
        elif title in _SPLIT_HEADERS or {"partition", "split"} & {word.lower() for word in words(path[-1])}:
            findings.notes.append(f"the splits in {name} are not read, since they are not named train, val or test")
            del columns[at]
    if split is not None:
        findings.splits = dict.fromkeys(images, split) | findings.splits
    if (chosen := _label_column(columns, header, column)) is None:
        return
    labels: dict[int, str] = {}
    for image, label in zip(images, columns[chosen], strict=True):
        if label and class_key(labels.setdefault(image, findings.labels.get(image, label))) != class_key(label):
            raise ValueError(f"gives {'/'.join(index.names[image])} the class {label}, and it also has {labels[image]}")
    findings.labels |= labels
    findings.used.append(name)
    if absent := [
        row[0 if len(row) <= file_column else file_column]
        for row, found in zip(rows[first:], matches[first:], strict=True)
        if not found
    ]:
        findings.notes.append(f"{len(absent)} row(s) of {name} name no image here: {listed(absent, 5)}")


def _readings(name: str, content: bytes) -> Iterator[Rows]:
    """The rows that are not blank, under each separator that the file may have."""
    import charset_normalizer

    decoded = str(charset_normalizer.from_bytes(content, threshold=1, cp_isolation=_ENCODINGS).best() or "")
    if name.lower().endswith((".json", ".jsonl")):
        try:
            lines = name.lower().endswith("l")
            yield _json_rows(
                [json.loads(line) for line in decoded.splitlines() if line.strip()] if lines else json.loads(decoded)
            )
        except (ValueError, RecursionError):
            raise ValueError("is not valid JSON") from None
        return
    for separator in [each for each in "\t;,| " if each in decoded] or [","]:
        try:
            rows = csv.reader(io.StringIO(decoded, newline=None), delimiter=separator, skipinitialspace=True)
            yield [cells for row in rows if any(cells := [text(cell).strip() for cell in row])]
        except csv.Error:
            continue


_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def _json_rows(content: Any) -> Rows:
    """From pairs, records, {file: label} or {label: [files]}, which may stand under one key or under "labels"."""
    if isinstance(content, dict) and (len(content) == 1 or "labels" in content):
        inner = content.get("labels", next(iter(content.values())))
        content = inner if isinstance(inner, list | dict) else content
    if isinstance(content, dict):
        content = [
            row
            for key, value in content.items()
            for row in ([[item, key] for item in value] if isinstance(value, list) else [[key, value]])
        ]
    if not isinstance(content, list):
        return []
    if content and all(isinstance(row, dict) for row in content):
        keys = list(dict.fromkeys(key for row in content for key in row))
        content = [keys, *([row.get(key) for key in keys] for row in content)]
    rows = (row if isinstance(row, list) else [row] for row in content)
    return [
        ["" if cell is None or isinstance(cell, list | dict) else text(str(cell)).strip() for cell in row]
        for row in rows
        if row
    ]


def _file_column(rows: Rows, index: _Index, path: Parts, split: int | None) -> tuple[tuple[int, ...], int] | None:
    """The column that names most images, with its rank; None unless it fits half of the rows or of the images."""
    ranked = []
    for at in range(min(50, max(map(len, rows), default=0))):
        cells = [row[at] if at < len(row) else "" for row in rows]
        fitting = [cell for cell in cells if cell and index.find(cell, path, split)]
        if len(set(fitting)) >= max(2, min(len(rows) - 1, len(index.names)) / 2):
            # Row numbers, as pandas writes them, may fit too: they have no suffix and no title.
            titles = {word.lower() for cell in cells[: cells.index(fitting[0])] for word in words(cell)}
            widths = {
                len(row) for row, cell in zip(rows, cells, strict=True) if cell == fitting[0] or cell == fitting[-1]
            }
            rank = (
                is_picture(fitting[0]),
                bool(titles & _FILE_WORDS),
                len(set(fitting)),
                min(2, *widths),
                -len(widths),
            )
            ranked.append((rank, -at))
    return (max(ranked)[0], -max(ranked)[1]) if ranked else None


def _header(above: Rows, first: list[str], file_column: int) -> list[str]:
    """The topmost row that is as full as the first image's and is not itself the row of an image that is absent."""
    for row in above:
        cell = row[file_column] if len(row) > file_column else "0"
        is_full = len(row) >= len(first) and sum(map(bool, row)) >= sum(map(bool, first)) - 1 and any(row[1:])
        if is_full and not is_picture(cell) and not any(map(str.isdigit, cell)):
            return [title.lower() for title in row]
    return []


def _label_column(columns: dict[int, list[str]], header: list[str], wanted: str) -> int | None:
    titles = {at: header[at] if at < len(header) and header[at] else str(at + 1) for at in columns}
    if wanted:
        return next((at for at in columns if wanted.lower() in (titles[at], str(at + 1))), None)
    # Captions, row numbers and measurements are not classes.
    possible = [
        at
        for at, cells in columns.items()
        if any(cells)
        and (len(set(cells)) < len(cells) or titles[at] in _LABEL_WORDS)
        and not any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells)
    ]
    named = [at for at in possible if _LABEL_WORDS & set(words(titles[at]))]
    worded = [at for at in possible if not header and not all(re.fullmatch(r"-?\d*", cell) for cell in columns[at])]
    for candidates in ([at for at in named if titles[at] in _LABEL_WORDS], named, possible, worded):
        if len(candidates) == 1:
            return candidates[0]
    if possible:
        options = listed([titles[at] for at in named or possible], 8)
        raise ValueError(f"has several columns that could be the class ({options}); name one with --label_column")
    return None


def _whole(cell: str) -> str:
    """3.0 is 3, as pandas writes a column of whole numbers that has gaps."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)

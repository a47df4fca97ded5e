"""From a table's file to rows of text: CSV or text as spreadsheets save it, or JSON."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from continual_tf.data.names import text

Rows = list[list[str]]

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_BLANKS = {"#N/A", "#NV", "#REF!", "#VALUE!", "N/A", "NaN", "nan", "NULL"}


def readings(name: str, content: bytes) -> Iterator[Rows]:
    """The rows that are not blank, under each separator that the file may have. Raises ValueError with the cause."""
    import charset_normalizer

    found = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=_ENCODINGS).best()
    if found is None or "\0" in str(found):
        raise ValueError("is in an unknown encoding; save it as UTF-8")
    if name.lower().endswith((".json", ".jsonl")):
        try:
            is_lines = name.lower().endswith("l")
            parsed = (
                list(map(json.loads, filter(str.strip, str(found).splitlines())))
                if is_lines
                else json.loads(str(found))
            )
        except (ValueError, RecursionError):
            raise ValueError("is not valid JSON") from None
        yield _tidy(_json_rows(parsed))
        return
    for separator in [each for each in "\t;,| " if each in str(found)] or [","]:
        try:
            yield _tidy(csv.reader(io.StringIO(str(found), newline=None), delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue


def _tidy(rows: Any) -> Rows:
    """Without blank rows, and without blank cells at their ends."""
    tidied = []
    for row in rows:
        cells = [_cell(each) for each in row]
        while cells and not cells[-1]:
            cells.pop()
        tidied += [cells] * bool(cells)
    return tidied


def _cell(value: Any) -> str:
    """3.0 is 3, as pandas writes a column of whole numbers that has gaps."""
    cell = "" if value is None or isinstance(value, list | dict) else text(str(value)).strip()
    return "" if cell in _BLANKS else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _json_rows(content: Any) -> list[list[Any]]:
    """From a list of rows or records, or from a dictionary by file, class or split; also under the key "labels"."""
    if isinstance(content, dict) and isinstance(content.get("labels"), list | dict):
        content = content["labels"]
    elif (
        isinstance(content, dict)
        and len(content) == 1
        and isinstance(inner := next(iter(content.values())), list | dict)
    ):
        content = inner
    if isinstance(content, dict):
        content = [_with_key(key, item) for key, v in content.items() for item in (v if isinstance(v, list) else [v])]
    if not isinstance(content, list):
        return []
    if content and all(isinstance(row, dict) for row in content):
        keys = list(dict.fromkeys(key for row in content for key in row))
        return [keys, *([row.get(key) for key in keys] for row in content)]
    return [row if isinstance(row, list) else [row] for row in content]


def _with_key(key: str, item: Any) -> Any:
    return {"key": key} | item if isinstance(item, dict) else [*item, key] if isinstance(item, list) else [key, item]

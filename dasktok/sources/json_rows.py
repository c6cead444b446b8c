"""One line of JSON to the wanted columns: a fast decoder for ordinary lines, and the careful one that defines them.

Whatever the fast decoder accepts, the careful one reads the same way, so a line's fate never depends on its path.
"""

import codecs
import json
import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypedDict

import msgspec

from dasktok.sources.rows import Unreadable, as_cell, describe
from dasktok.tokens import Cell

Row = dict[str, Any]

ABSENT: Any = object()
FAST_DECODER_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_SURROGATE = re.compile("[\ud800-\udfff]")


@cache
def fast_decoder(columns: tuple[str, ...]) -> Callable[[bytes], Row]:
    """Decodes and type-checks the columns, and skips all else without building it."""
    paths = {(column,) for column in columns} | {tuple(column.split(".")) for column in columns}
    return msgspec.json.Decoder(_row_type(paths)).decode


def _row_type(paths: Collection[tuple[str, ...]]) -> Any:
    fields: dict[str, Any] = {}
    for key in {path[0] for path in paths}:
        below = [path[1:] for path in paths if path[0] == key]
        if all(below):
            fields[key] = _row_type(below) | None
        else:
            fields[key] = None if any(below) else Cell  # only null suits both a text and a parent
    return TypedDict("Row", fields, total=False)  # type: ignore[operator]


def lookup(row: Row, column: str) -> Any:
    """The key of that very name, else the path that its dots spell, else ABSENT."""
    if column in row:
        return row[column]
    value: Any = row
    for key in column.split("."):
        if value is None or value is ABSENT:
            return ABSENT
        if not isinstance(value, dict):
            raise Unreadable(f"{column!r} leads through {describe(value)}, not an object")
        value = value.get(key, ABSENT)
    return value


def is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n")


def decode_carefully(line: bytes, columns: tuple[str, ...]) -> tuple[Row, bool]:
    """The columns that the line has, and whether a lone surrogate in them was replaced."""
    try:
        row = _cells(line.decode(), columns)
    except UnicodeDecodeError:
        # Stray bytes matter only inside a wanted column, and only there do two ways of standing in for them differ.
        row = _cells(line.decode(errors="replace"), columns)
        for column, cell in _cells(line.decode(errors="surrogateescape"), columns).items():
            if cell != row[column]:
                raise Unreadable(f"{column!r} is not valid UTF-8") from None
    repaired = {column: _without_surrogates(cell) for column, cell in row.items()}
    return repaired, repaired != row


def parse(text: str) -> Row:
    try:
        # A mark can begin any line of files joined with cat. float() has no limit on digits, as int() has.
        row = json.loads(text.removeprefix("\ufeff").rstrip("\r\n"), parse_int=float)
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise Unreadable(f"the line is not one whole JSON value ({problem} at character {error.pos + 1})") from None
    except RecursionError:
        raise Unreadable("its JSON is nested too deeply") from None
    if not isinstance(row, dict):
        raise Unreadable(f"the line holds {describe(row)}, not a JSON object")
    return row


def _cells(text: str, columns: tuple[str, ...]) -> Row:
    row = parse(text)
    return {column: as_cell(value, column) for column in columns if (value := lookup(row, column)) is not ABSENT}


def _without_surrogates(cell: Cell) -> Cell:
    # No tokenizer takes a lone surrogate. Whole pairs became characters when the JSON was parsed.
    if isinstance(cell, list):
        return [_SURROGATE.sub("\ufffd", text) for text in cell]
    return cell and _SURROGATE.sub("\ufffd", cell)

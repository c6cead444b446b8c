"""The values in a row: finding one by a dotted name, and checking that it is a text or an id."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from dasktok.core.arrays import Cell

MOST_DOTS = 6  # in a name whose keys may hold dots themselves, as each doubles its readings
USUAL_ROWS, MOST_ROWS_SEARCHED = 1000, 10_000

Row = dict[str, Any]
ABSENT: Any = object()


class RowProblem(Exception):
    """The reason that a row is bad. The Batcher adds which row it is."""


class SpeltNumber(float):
    """A number of a JSON row that remembers how it was written, as an id must."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __str__(self) -> str:
        return self.spelling


@cache
def paths_of(column: str) -> tuple[tuple[str, ...], ...]:
    """The ways to read a dotted name, in order: as one key, as a path, and as a path with dots in some of its keys."""
    first, *rest = column.split(".")
    paths: list[tuple[str, ...]] = [(first,)]
    for key in rest:
        joined = [(*path[:-1], f"{path[-1]}.{key}") for path in paths] if len(rest) <= MOST_DOTS else []
        paths = [*((*path, key) for path in paths), *joined]
    return tuple(dict.fromkeys([(column,), *paths]))


def lookup(row: Row, column: str) -> Any:
    """The value at the first of the column's paths that the row has, else ABSENT."""
    if column in row:
        return row[column]
    for path in paths_of(column)[1:]:
        value: Any = row
        for key in path:
            if value is None or value is ABSENT:
                value = ABSENT
                break
            if not isinstance(value, dict):
                raise RowProblem(f"{column!r} leads through {describe(value)}, not an object")
            value = value.get(key, ABSENT)
        if value is not ABSENT:
            return value
    return ABSENT


def leaves(row: Row, parent: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not an object with keys, under its dotted name."""
    for key, value in row.items():
        if isinstance(value, dict) and value and parent.count(".") < 100:
            yield from leaves(value, f"{parent}{key}.")
        else:
            yield f"{parent}{key}", value


def holds_text(value: object) -> bool:
    """Whether it is a string that is not blank, or a list with such a string in it or in its objects."""
    items = value if isinstance(value, list) else [value]
    inner = (leaf for item in items for _, leaf in leaves(item if isinstance(item, dict) else {"": item}))
    return any(isinstance(leaf, str) and leaf.strip() for leaf in inner)


def usual_keys(rows: Iterable[Row], column: str) -> set[str] | None:
    """The keys of the first rows that have the column. None if the rows run out before one has it."""
    keys: set[str] = set()
    searched = 0
    for searched, row in enumerate(islice(rows, MOST_ROWS_SEARCHED), 1):
        if column in (own := dict(leaves(row))):
            keys.update(own)
        if keys and searched >= USUAL_ROWS:
            break
    return keys if keys or searched == MOST_ROWS_SEARCHED else None


def has_surrogate(text: str) -> bool:
    """Whether the text has a lone surrogate. Encoding it is far faster than searching it."""
    try:
        return not (text.isascii() or text.encode())
    except UnicodeEncodeError:
        return True


def as_id(value: object, column: str) -> str:
    if value is None or value is ABSENT:
        return ""
    if isinstance(value, dict | list):
        raise RowProblem(f"{column!r} holds {describe(value)}, not an id")
    if isinstance(value, bytes):
        return value.hex()
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_cell(value: object, column: str) -> Cell:
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise RowProblem(f"{column!r} holds {describe(value)}, not text")
    for item in value:
        if not isinstance(item, str):
            hint = " (for conversations, add --chat)" if isinstance(item, dict) and {"role", "from"} & set(item) else ""
            raise RowProblem(f"{column!r} holds a list with {describe(item)} in it, not only text{hint}")
    return value


def describe(value: object) -> str:
    return _DESCRIPTIONS.get(type(value), f"a value of type {type(value).__name__}")


_DESCRIPTIONS: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    SpeltNumber: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}

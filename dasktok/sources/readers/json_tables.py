"""A file that is one JSON object: whether that is a row or a whole table, and the rows of such a table."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from dasktok.errors import InputError
from dasktok.sources.files import named_as_json_lines
from dasktok.sources.readers.json_rows import decode_carefully
from dasktok.sources.readers.json_scanner import Broken, Scanner
from dasktok.sources.readers.rows import MAX_ROW_BYTES, Reading
from dasktok.sources.readers.values import ABSENT, RowProblem, lookup, paths_of

DEEPEST_TABLE = 4
# Keys under which exports and APIs put their rows. Beside any other list, an object's other keys make it a row.
WRAPPERS = {"data", "rows", "records", "items", "results", "documents", "examples", "entries", "train", "hits"}

Rows = Iterator[tuple[bytes, int]]  # each as a JSON object, with its line
Layout = Callable[[Scanner], Rows]


@dataclass(frozen=True)
class _Shape:
    opening: bytes
    length: int = 0
    keys: int = 0  # a hash of them
    is_numbered: bool = False


def table_layout(scanner: Scanner, name: str, reading: Reading, warn: Callable[..., None]) -> Layout | None:
    """None if the file holds plain rows. A transform, or --chat, is given the object as it is."""
    column = reading.columns[0]
    if reading.whole_rows or scanner.peek() != b"{":
        return None
    survey, members = _Survey(scanner, reading), {}
    for key in scanner.entries():
        if key == column and scanner.peek() not in b"[{":
            return None
        members[key] = survey.shape((key,))
    if scanner.peek() or survey.has_own_text:
        return None
    if len(survey.tables) > 1:
        keys = ", ".join(repr(".".join(path)) for path in survey.tables[:5])
        raise InputError(f"{name} has rows with {column!r} under several keys: {keys}. Save each as a file of its own.")
    if survey.tables:
        (top, *_), is_lines = survey.tables[0], (reading.input_format or named_as_json_lines(name)) in ("jsonl", True)
        if reading.input_format != "json" and (is_lines or (len(members) > 1 and top.lower() not in WRAPPERS)):
            raise InputError(
                f"{name} is one object with no {column!r}, but the items of its list {'.'.join(survey.tables[0])!r} "
                "have one. If those items are the rows, give --input-format json. If the object is a row, name its "
                "text with --columns, or make the text with --transform."
            )
        return partial(_under, survey.tables[0])
    own, is_even = members.get(column) or members.get(column.partition(".")[0]), len(set(members.values())) == 1
    if not own:
        is_indexed = members and all(_is_number(key) and each.opening == b"{" for key, each in members.items())
        return partial(_under, ()) if is_indexed else None
    if own.opening == b"{" and is_even and (own.is_numbered or (column in members and len(members) > 1)):
        return partial(_by_column, reading)
    if own.opening == b"[" and own.length > 1 and column in members and reading.input_format != "jsonl":
        if is_even and len(members) > 1 and not named_as_json_lines(name):
            raise InputError(
                f"{name} is one object of lists, so {column!r} may be {own.length:,} documents or the parts of one. "
                "For a table, write an object for each row. For one document, give --input-format jsonl."
            )
        warn("%s is one row, so the %d items of %r make one document.", name, own.length, column)
    return None


class _Survey:
    """Walks values without keeping them, and notes the lists whose objects have the column."""

    def __init__(self, scanner: Scanner, reading: Reading) -> None:
        self._scanner, self._reading = scanner, reading
        self.tables: list[tuple[str, ...]] = []
        self.has_own_text = False

    def shape(self, path: tuple[str, ...]) -> _Shape:
        scanner, opening = self._scanner, self._scanner.peek()
        if len(path) > 1 and ".".join(path) == self._reading.columns[0]:
            self.has_own_text = True
        if opening not in (b"[", b"{") or len(path) > DEEPEST_TABLE:
            scanner.value()
            return _Shape(b"")
        length, keys, is_numbered, is_table = 0, 0, True, False
        for key in scanner.entries():
            length, keys, is_numbered = length + 1, hash((keys, key)), is_numbered and _is_number(key)
            if opening == b"{":
                self.shape((*path, key))
            elif (item := scanner.value()).startswith(b"{") and not is_table:
                is_table = self._has_column(item)
        # A list under a row's number is a cell of that row.
        if is_table and not any(map(_is_number, path)):
            self.tables.append(path)
        return _Shape(opening, length, keys, is_numbered)

    def _has_column(self, item: bytes) -> bool:
        with suppress(RowProblem):
            return lookup(decode_carefully(item, Reading(())), self._reading.columns[0]) is not ABSENT
        return False


def _is_number(key: str) -> bool:
    return key.removeprefix("-").isdecimal()


def _under(path: tuple[str, ...], scanner: Scanner) -> Rows:
    for key in scanner.entries():
        if not path:
            line = scanner.line
            yield scanner.value(), line
        elif key == path[0] and scanner.peek() in b"[{":
            yield from _under(path[1:], scanner)
        else:
            _skip(scanner)


def _skip(scanner: Scanner) -> None:
    """An entry at a time, as the whole may be bigger than a row can be."""
    for _ in scanner.entries() if scanner.peek() in b"[{" else [""]:
        scanner.value()


def _by_column(reading: Reading, scanner: Scanner) -> Rows:
    """As pandas writes a frame by default: an object for each column, from a row's label to its cell."""
    wanted = {path[0] for column in (*reading.needed, *reading.fields) for path in paths_of(column)}
    lines: list[int] = []
    columns, size = [], 0
    for name in scanner.entries():
        if name not in wanted:
            _skip(scanner)
            continue
        cells, lines, key = [], [], json.dumps(name).encode()
        for _ in scanner.entries():
            lines.append(scanner.line)
            cells.append(b"%b:%b" % (key, scanner.value()))
            if (size := size + len(cells[-1])) > MAX_ROW_BYTES:
                raise Broken(f"a table by columns cannot pass {MAX_ROW_BYTES >> 20} MiB (write it as JSON Lines)")
        columns.append(cells)
    for line, *row in zip(lines, *columns, strict=True):
        yield b"{%b}" % b",".join(row), line

"""Decodes JSON objects into rows, with two fast paths for ordinary rows and a careful decoder that defines the result.

Whatever the fast decoder accepts, the careful one reads the same way, so a row's fate never depends on its path.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, TypedDict

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import SLACK, Cell, Texts
from dasktok.kernel import loading
from dasktok.kernel.frame import Entry, Frame
from dasktok.sources.batches import TOO_BIG, Batcher, ReadOptions, not_text
from dasktok.sources.content import OVERSIZED, Block
from dasktok.sources.values import (
    ABSENT,
    Row,
    RowProblem,
    SpeltNumber,
    as_id,
    describe,
    leaves,
    lookup,
    paths_of,
    usual_keys,
)

FAST_DECODER_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_ROWS_SEARCHED_FOR_NAMES = 1000
_BLANK = b" \t\r\n"
SMALLEST_BLOCK = 16 << 10  # a call of the loops costs as much as decoding this much
SHORTEST_LINE = len('{"":""}')


class Malformed(RowProblem):
    """The row is not JSON at all."""


@dataclass(frozen=True)
class Scanned:
    cells: list[Texts]  # for each column
    lines: NDArray[np.int64]  # of each row, from the block's first
    lines_read: int
    blank: int  # of those
    rest: memoryview  # a JSON array of the rows without the last column's texts. It has not been checked yet


def add_rows(
    batcher: Batcher, rows: list[bytes], lines: Sequence[int], reading: ReadOptions, *, are_lines: bool
) -> None:
    # One by one, because msgspec's decode_lines lets a value span lines and a line hold several.
    decoded = map(fast_decoder(reading.columns, reading.id_column, reading.fields), rows)
    done = 0
    while done < len(rows):
        if not reading.whole_rows:
            # The loop runs in C. After a failure `run` keeps what came before it, and `decoded` goes on behind it.
            run: list[Row] = []
            with suppress(*FAST_DECODER_ERRORS):
                run.extend(decoded)
            own = slice(done, done + len(run))
            _add_run(batcher, run, rows[own], lines[own], reading)
            done += len(run)
        if done < len(rows):
            try:
                if not are_lines or rows[done].removeprefix(b"\xef\xbb\xbf").strip(_BLANK):
                    batcher.add(decode_carefully(rows[done], reading), lines[done])
                else:
                    batcher.found -= 1  # a blank line is no row
            except RowProblem as reason:
                batcher.reject(lines[done], reason, can_skip=are_lines or not isinstance(reason, Malformed))
            done += 1


def add_scanned(batcher: Batcher, scanned: Scanned, first_line: int, reading: ReadOptions) -> bool:
    """Add a scanned block. Returns False, and adds nothing, if the rest of any row is invalid or of a wrong type."""
    name, rows = reading.id_column, list[Row]()
    try:
        if name or reading.where:
            rows = fast_decoder((), name, reading.fields, many=True)(scanned.rest)
        else:
            msgspec.json.decode(scanned.rest, type=msgspec.Raw)  # which checks it, and builds nothing
        matches = reading.where.matches([_values(rows, name) for name in reading.fields]) if reading.where else None
        ids = [as_id(value, name) for value in _values(rows, name)] if name else ()
    except (*FAST_DECODER_ERRORS, RowProblem):
        return False
    batcher.found += scanned.lines_read - scanned.blank
    batcher.saw_fields(field for field in reading.fields if any(lookup(row, field) is not ABSENT for row in rows))
    batcher.saw_columns(reading.columns if not matches or any(matches) else ())
    batcher.extend(scanned.cells, first_line + scanned.lines, ids, matches)
    return True


def _add_run(batcher: Batcher, rows: list[Row], data: list[bytes], lines: Sequence[int], reading: ReadOptions) -> None:
    cells = [_values(rows, column) for column in reading.columns]
    with_gaps = [column for column, own in zip(reading.columns, cells, strict=True) if not all(own)]
    if any(lookup(row, column) is ABSENT for column in with_gaps for row in rows):
        for row, whole, line in zip(rows, data, lines, strict=True):
            try:  # a row that lacks a column is judged by its other keys, which the fast decoder has skipped
                lacks = any(lookup(row, column) is ABSENT for column in with_gaps)
                batcher.add(decode_carefully(whole, reading) if lacks else row, line)
            except RowProblem as reason:
                batcher.reject(line, reason)
        return
    try:
        matches = reading.where.matches([_values(rows, name) for name in reading.fields]) if reading.where else None
    except RowProblem:
        for row, line in zip(rows, lines, strict=True):
            batcher.add(row, line)
        return
    batcher.saw_fields(name for name in reading.fields if any(lookup(row, name) is not ABSENT for row in rows))
    batcher.saw_columns(reading.columns if rows and (not matches or any(matches)) else ())
    name = reading.id_column
    ids = [as_id(value, name) for value in _values(rows, name)] if name else ()
    batcher.extend(cells, lines, ids, matches)


def _values(rows: list[Row], column: str) -> list[Any]:
    if "." not in column:
        return [row.get(column) for row in rows]
    return [None if (value := lookup(row, column)) is ABSENT else value for row in rows]


@cache
def fast_decoder(
    columns: tuple[str, ...], id_column: str | None = None, fields: tuple[str, ...] = (), many: bool = False
) -> Callable[[Any], Any]:
    """Decodes and type-checks the columns of a row, or of an array of `many`, and skips all else."""
    wanted: list[tuple[str, Any]] = [(column, Cell) for column in columns]
    if id_column:
        wanted.append((id_column, str | int | None))  # a fraction would lose its spelling
    wanted += [(name, Any) for name in fields if name not in (*columns, id_column)]
    leaves = [(path, type_) for name, type_ in wanted for path in paths_of(name)]
    return msgspec.json.Decoder(list[_row_type(leaves)] if many else _row_type(leaves)).decode  # type: ignore[misc]


def _row_type(leaves: Collection[tuple[tuple[str, ...], Any]]) -> Any:
    fields: dict[str, Any] = {}
    for key in {path[0] for path, _ in leaves}:
        below = [(path[1:], type_) for path, type_ in leaves if path[0] == key]
        if all(path for path, _ in below):
            fields[key] = _row_type(below) | None
        else:
            fields[key] = below[0][1] if len(below) == 1 else None  # only null suits several uses
    # msgspec matches a name by its UTF-8 form, which Python keeps only for ASCII or once something has asked for it.
    msgspec.json.encode(list(fields))
    return TypedDict("Row", fields, total=False)  # type: ignore[operator]


def decode_carefully(data: bytes, reading: ReadOptions) -> Row:
    if data is OVERSIZED:
        raise RowProblem(TOO_BIG)
    with suppress(UnicodeDecodeError):
        return _parse(data.decode())
    # Stray bytes matter only inside a wanted column, and only there do two ways of standing in for them differ.
    row, other = _parse(data.decode(errors="replace")), _parse(data.decode(errors="surrogateescape"))
    if reading.whole_rows:
        raise not_text("the row", reading)
    for column in (*reading.needed, *reading.fields):
        if isinstance(value := lookup(row, column), str | list) and value != lookup(other, column):
            raise not_text(repr(column), reading)
    return row


def _whole_number(spelling: str) -> int | float:
    return int(spelling) if len(spelling) < 4000 else SpeltNumber(spelling)  # int() has a limit on digits


_DECODER = json.JSONDecoder(parse_int=_whole_number, parse_float=SpeltNumber, parse_constant=SpeltNumber)


def _parse(text: str) -> Row:
    try:
        # A mark can begin any line of files joined with cat.
        row = _DECODER.decode(text.removeprefix("\ufeff").rstrip("\r\n"))
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise Malformed(f"the row is not one whole JSON value ({problem} at character {error.pos + 1})") from None
    except RecursionError:
        raise RowProblem("its JSON is nested too deeply (the limit is about 1,000 levels)") from None
    if not isinstance(row, dict):
        raise RowProblem(f"the row holds {describe(row)}, not a JSON object")
    return row


def _readable(rows: Iterable[bytes]) -> Iterator[Row]:
    for data in rows:
        with suppress(RowProblem):
            yield _parse(data.decode(errors="replace"))


def keys_by_column(rows: Callable[[], Iterable[bytes]]) -> Callable[[str], set[str] | None]:
    """Build a Batcher's `usual_keys`. `rows` reads from the file's start, so every span judges a row alike."""
    return cache(lambda column: usual_keys(_readable(rows()), column))


def keys_of(rows: Iterable[bytes]) -> list[str]:
    names: dict[str, None] = {}
    row: Row = {}
    count = 0
    for row in _readable(islice(rows, _ROWS_SEARCHED_FOR_NAMES)):
        names, count = names | dict.fromkeys(_leaves(row)), count + 1
    return list(dict.fromkeys(_names_in_table(row)) or names) if count == 1 else list(names)


def _names_in_table(table: Row) -> list[str]:
    """List the columns of a file's only object, which may hold rows under a key, by column or by number."""
    values = list(table.values())
    if all(isinstance(value, dict) and value for value in values):
        if all(map(str.isdecimal, table)):
            return [name for row in values[:1] for name in _leaves(row)]
        if all(key.isdecimal() for value in values for key in value):
            return list(table)
    firsts = [value[0] for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    return [name for row in (*firsts, table) for name in _leaves(row)]


def _leaves(row: Row) -> list[str]:
    return [name for name, _ in leaves(row)]


def scan(block: Block, reading: ReadOptions) -> Scanned | None:
    """Copy a block's texts into one buffer, with no Python object for a row. This is the fastest path.

    Returns None unless every line is blank, or is an object with a string for each column.
    """
    is_plain = not reading.whole_rows and not any("." in column for column in reading.columns)
    looks_at_text = not set(reading.columns).isdisjoint([*reading.fields, reading.id_column])
    if not (kernel := loading.if_loaded()) or not is_plain or looks_at_text or block.size < SMALLEST_BLOCK:
        return None
    most, cells = block.size // SHORTEST_LINE + 1, []
    frame = Frame(raw=np.frombuffer(block.padded, np.uint8), rest=np.empty(block.size + 2 * SLACK, np.uint8))
    frame.reserve(starts=most, stops=most, values=most)
    for column in reading.columns:
        name = np.frombuffer(column.encode(errors="surrogatepass"), np.uint8)
        frame.set(name=name, size=block.size, text=np.empty(block.size + SLACK, np.uint8))
        if (lines_read := kernel(Entry.SCAN_LINES, frame)) < 0 or not (count := frame["count"]):
            return None
        starts, stops = frame["starts"][:count].copy(), frame["stops"][:count].copy()
        cells.append(Texts(frame["text"][: stops[-1] + SLACK], starts, stops))
    return Scanned(
        cells, frame["values"][:count].copy(), lines_read, frame["blank"], frame["rest"][: frame["size"]].data
    )

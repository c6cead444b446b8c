"""JSON Lines: one object a line."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from dasktok.sources import json_rows
from dasktok.sources.content import Content
from dasktok.sources.json_rows import ABSENT, Row
from dasktok.sources.lines import owned_lines
from dasktok.sources.partitions import Span
from dasktok.sources.rows import BadRow, Batch, Reading, Unreadable
from dasktok.tokens import Cell

_LINES_SEARCHED_FOR_NAMES = 1000


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    first_row, first_line, position = 0, 0, span.start
    for lines in owned_lines(content, span):
        rows, blanks, repaired = _decode(lines, span, reading, first_row, first_line)
        cells, has_column = zip(*(_column(rows, column) for column in reading.columns), strict=True)
        yield Batch(
            cells=cells,
            rows=np.arange(first_row, first_row + len(rows), dtype=np.int64),
            lines=np.delete(np.arange(first_line, first_line + len(lines), dtype=np.int64), blanks),
            rows_read=len(rows),
            lines_read=len(lines),
            stored_bytes=content.position - position,
            repaired=repaired,
            has_column=has_column,
        )
        first_row, first_line, position = first_row + len(rows), first_line + len(lines), content.position


def column_names(content: Content) -> list[str]:
    lines = chain.from_iterable(owned_lines(content, Span(0, content.file, 0, content.file.size)))
    names: dict[str, None] = {}
    for line in islice(lines, _LINES_SEARCHED_FOR_NAMES):
        with suppress(Unreadable):
            names |= dict.fromkeys(_leaves(json_rows.parse(line.decode(errors="replace"))))
    return list(names)


def _decode(
    lines: list[bytes], span: Span, reading: Reading, first_row: int, first_line: int
) -> tuple[list[Row], list[int], int]:
    """The rows, the places of the blank lines, and the number of rows repaired."""
    rows: list[Row] = []
    blanks: list[int] = []
    repaired = 0
    # Line by line, because msgspec's decode_lines lets a value span lines and a line hold several.
    decoded = map(json_rows.fast_decoder(reading.columns), lines)
    while True:
        # The loop runs in C. After a failure `rows` keeps what came before it, and `decoded` goes on behind it.
        with suppress(*json_rows.FAST_DECODER_ERRORS):
            rows.extend(decoded)
            return rows, blanks, repaired
        failed = len(rows) + len(blanks)
        if json_rows.is_blank(lines[failed]):
            blanks.append(failed)
            continue
        try:
            row, was_repaired = json_rows.decode_carefully(lines[failed], reading.columns)
        except Unreadable as reason:
            raise BadRow(span, first_row + len(rows), first_line + failed, str(reason)) from None
        rows.append(row)
        repaired += was_repaired


def _column(rows: list[Row], column: str) -> tuple[list[Cell], bool]:
    if "." not in column:
        return [row.get(column) for row in rows], any(column in row for row in rows)
    values = [json_rows.lookup(row, column) for row in rows]
    return [None if value is ABSENT else value for value in values], any(value is not ABSENT for value in values)


def _leaves(row: Row, parent: str = "") -> Iterator[str]:
    for key, value in row.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{parent}{key}.")
        else:
            yield parent + key

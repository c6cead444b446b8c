"""What every kind of input is asked for and gives back: batches of rows, or a bad row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.errors import InputError
from dasktok.sources.partitions import Span
from dasktok.tokens import Cell

if TYPE_CHECKING:
    from dasktok.job import Job

BATCH_BYTES = 2_000_000


@dataclass(frozen=True)
class Reading:
    """The part of a Job that a worker needs in order to read."""

    columns: tuple[str, ...]

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls.of_options(vars(job))

    @classmethod
    def of_options(cls, options: Mapping[str, Any]) -> Self:
        """From a Job's fields, or from the options in a manifest."""
        return cls(tuple(options["columns"]))

    def reject(self, bad: BadRow) -> NoReturn:
        """Every bad row of every kind comes here."""
        raise bad from None


@dataclass(frozen=True)
class Batch:
    """Some rows of a span. Rows and lines count from 0 at the start of the span."""

    cells: tuple[list[Cell], ...]  # a list for each column
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]  # the same as `rows` where a kind has no lines
    rows_read: int
    lines_read: int  # blank ones too
    stored_bytes: int  # this batch's share of the span, for the progress bar
    repaired: int  # rows in which a lone surrogate became U+FFFD
    has_column: tuple[bool, ...]  # whether some row had the key, even as null

    @classmethod
    def empty(cls, reading: Reading, stored_bytes: int) -> Self:
        nowhere = np.empty(0, np.int64)
        cells: tuple[list[Cell], ...] = tuple([] for _ in reading.columns)
        return cls(cells, nowhere, nowhere, 0, 0, stored_bytes, 0, (False,) * len(cells))


class BadRow(InputError):
    """A row that cannot be read. A worker knows its place only within the span; the driver completes it."""

    def __init__(self, span: Span, row: int, line: int, reason: str, has_lines: bool = True) -> None:
        super().__init__(span, row, line, reason, has_lines)  # what pickle rebuilds it from
        self.span, self.row, self.line, self.reason, self.has_lines = span, row, line, reason, has_lines

    def __str__(self) -> str:
        return self._message(self.row, self.line, f" after byte {self.span.start}" if self.span.start else "")

    def located(self, rows_before: int, lines_before: int) -> InputError:
        """The error for the user, given what the file's earlier spans hold."""
        return InputError(self._message(rows_before + self.row, lines_before + self.line))

    def _message(self, row: int, line: int, origin: str = "") -> str:
        place = f"line {line + 1}" if self.has_lines else f"row {row} (from 0)"
        return f"{self.span.file.name}, {place}{origin}: {self.reason}. Mend or remove it, then run again."


class Unreadable(Exception):
    """Why a row is bad, said by code that does not know which row it is."""


def as_cell(value: object, column: str) -> Cell:
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, list):
        raise Unreadable(f"{column!r} holds {describe(value)}, not text")
    for item in value:
        if not isinstance(item, str):
            raise Unreadable(f"{column!r} holds a list with {describe(item)} in it, not only text")
    return value


def describe(value: object) -> str:
    return _DESCRIPTIONS.get(type(value), f"a value of type {type(value).__name__}")


_DESCRIPTIONS: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}

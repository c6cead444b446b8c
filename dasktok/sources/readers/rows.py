"""A reader's options, the batches of rows that it yields, and its errors for a bad row."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Cell, picked
from dasktok.core.ledger import Changes, Ledger
from dasktok.errors import InputError
from dasktok.formats import FORMATS
from dasktok.options import InputOptions
from dasktok.sources.partitions import Span
from dasktok.sources.readers import conversations
from dasktok.sources.readers.values import Row, RowProblem, paths_of
from dasktok.sources.readers.where import Where
from dasktok.stores import CHUNK

BATCH_BYTES = CHUNK  # so that what a store reads needs no cutting, which would copy it
MAX_ROW_BYTES = 256 << 20
TOO_BIG = f"the row is bigger than the limit of {MAX_ROW_BYTES >> 20} MiB"


@dataclass(frozen=True)
class Reading:
    """The part of the options that a worker needs in order to read."""

    columns: tuple[str, ...]
    id_column: str | None = None
    on_bad_row: str = "fail"
    input_format: str | None = None
    text_unit: str = "file"
    encoding: str | None = None
    where: Where | None = None
    transform: Callable[[Row], Any] | None = None  # gives the one column's cell, or None to drop the row
    chat: bool = False  # whether that cell is the JSON of a conversation
    takes_lists: bool = True
    id_is_optional: bool = False
    is_trial: bool = False  # a look ahead on the driver, which leaves it to the run to judge rows that lack a column

    @classmethod
    def of(cls, options: InputOptions, format: str = "megatron", chat: bool = False) -> Self:
        return cls.of_options(vars(options) | {"format": format, "chat": chat})

    @classmethod
    def of_options(cls, options: Mapping[str, Any]) -> Self:
        """From a job's options, or from the options in a manifest."""
        names = ("id_column", "on_bad_row", "input_format", "text_unit", "encoding", "chat")
        format = FORMATS[options.get("format", "megatron")]
        given = {name: options[name] for name in names if options.get(name)}
        if format.names_rows and "id_column" not in given:
            given |= {"id_column": "id", "id_is_optional": True}
        where = Where(options["where"]) if options.get("where") else None
        return cls(tuple(options["columns"]), where=where, takes_lists=format.keeps_sequences, **given)

    def among(self, columns: Collection[str]) -> Self:
        """For a table that has these columns."""
        return replace(self, id_column=None) if self.id_is_optional and self.id_column not in columns else self

    @property
    def whole_rows(self) -> bool:
        """Whether a cell is made from the row as a whole, and not just picked out of it."""
        return bool(self.transform) or self.chat

    @property
    def messages_column(self) -> str | None:
        """None where each row's keys tell the shape of its conversation."""
        return self.columns[0] if self.chat and self.columns != InputOptions.columns and not self.transform else None

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that `--where` looks at. A file need not have them."""
        return self.where.fields if self.where else ()

    @property
    def needed(self) -> tuple[str, ...]:
        """The columns that a file must have."""
        texts = () if self.whole_rows and not self.messages_column else self.columns
        return (*texts, self.id_column) if self.id_column and self.id_column not in texts else texts

    def used_among(self, names: Collection[str]) -> list[str]:
        """Of a table's columns, those that must be read."""
        wanted = {*self.needed, *self.fields, *(conversations.COLUMNS if self.chat else ())}
        tops = {path[0] for name in wanted for path in paths_of(name)}
        return [name for name in names if self.transform or name in tops]


@dataclass(frozen=True)
class Skipped:
    """A bad row that was passed over, placed within its span."""

    row: int
    line: int
    reason: str
    has_lines: bool = True


@dataclass(frozen=True)
class Batch:
    """Some rows of a span. Rows and lines count from 0 at the start of the span."""

    cells: tuple[Sequence[Cell], ...]  # for each column: a list, or `Texts`
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]  # the same as `rows` where a kind has no lines
    rows_read: int  # counted where the file is cut into rows, before any is looked at
    lines_read: int  # blank ones too
    stored_bytes: int  # this batch's share of the span, for the progress bar
    repaired: int  # rows in which a lone surrogate became U+FFFD
    has_column: tuple[bool, ...]  # whether some row had the key, even as null
    ids: list[str] | None = None  # with an id column, one for each of `rows`
    skipped: list[Skipped] = field(default_factory=list)  # counted in `rows_read`, but not in `rows`
    dropped: dict[str, list[int]] = field(default_factory=dict)  # the other rows that are not in `rows`, by reason
    notes: dict[str, int] = field(default_factory=dict)  # for the ledger
    warnings: list[str] = field(default_factory=list)
    has_field: tuple[bool, ...] = ()  # as `has_column`, for the fields of `--where`
    has_lines: bool = True

    @classmethod
    def empty(cls, reading: Reading, stored_bytes: int) -> Self:
        nowhere = np.empty(0, np.int64)
        cells: tuple[list[Cell], ...] = tuple([] for _ in reading.columns)
        ids: list[str] | None = [] if reading.id_column else None
        return cls(cells, nowhere, nowhere, 0, 0, stored_bytes, 0, (False,) * len(cells), ids)

    @property
    def unmatched(self) -> list[int]:
        """The rows that `--where` dropped."""
        return self.dropped.get("where", [])

    def ledger(self, place: str) -> Ledger:
        dropped = {"bad": len(self.skipped)} | {reason: len(rows) for reason, rows in self.dropped.items()}
        return Ledger.of("read", self.rows_read, len(self.rows), Changes(dropped, notes=self.notes), place)

    def keeping(self, places: NDArray[np.integer]) -> Self:
        """Only the rows at these places. The counts stay as they are."""
        cells = tuple(picked(own, places) for own in self.cells)
        ids = self.ids and [self.ids[at] for at in places.tolist()]
        return replace(self, cells=cells, rows=self.rows[places], lines=self.lines[places], ids=ids)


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


def not_text(what: str, reading: Reading) -> RowProblem:
    encoding = (reading.encoding or "utf-8").upper()
    return RowProblem(f"{what} is not valid {encoding} (if the file is in another encoding, name it with --encoding)")

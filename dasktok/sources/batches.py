"""A reader's options, and the Batcher, through which every row passes to be kept, filtered, skipped or refused."""

import itertools
import re
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Cell, Texts, picked
from dasktok.core.ledger import KEY, LACKING, Changes, Ledger
from dasktok.core.process import current_heartbeat
from dasktok.errors import InputError
from dasktok.formats import FORMATS
from dasktok.options import InputOptions
from dasktok.sources import conversations
from dasktok.sources.conversations import conversation, suggests_chat
from dasktok.sources.files import InputFile, Span
from dasktok.sources.transform import NotRunnable, failure_of
from dasktok.sources.values import (
    ABSENT,
    Row,
    RowProblem,
    as_cell,
    as_id,
    describe,
    has_surrogate,
    holds_text,
    leaves,
    lookup,
    paths_of,
)
from dasktok.sources.where import Where
from dasktok.stores import CHUNK

BATCH_BYTES = CHUNK  # so that what a store reads needs no cutting, which would copy it
MAX_ROW_BYTES = 256 << 20
TOO_BIG = f"the row is bigger than the limit of {MAX_ROW_BYTES >> 20} MiB"
MOST_KEYS = 20  # of a row that lacks a column, that are counted
_SURROGATE = re.compile("[\ud800-\udfff]")
_NAMES_SHOWN = 40


@dataclass(frozen=True)
class ReadOptions:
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
        """Build the read options from a job's options, or from those in a manifest."""
        names = ("id_column", "on_bad_row", "input_format", "text_unit", "encoding", "chat")
        format = FORMATS[options.get("format", "megatron")]
        given = {name: options[name] for name in names if options.get(name)}
        if format.names_rows and "id_column" not in given:
            given |= {"id_column": "id", "id_is_optional": True}
        where = Where(options["where"]) if options.get("where") else None
        return cls(tuple(options["columns"]), where=where, takes_lists=format.keeps_sequences, **given)

    def among(self, columns: Collection[str]) -> Self:
        """Adapt the options to a table with these columns: an optional id column that it lacks is not read."""
        return replace(self, id_column=None) if self.id_is_optional and self.id_column not in columns else self

    @property
    def whole_rows(self) -> bool:
        """Whether a cell is made from the row as a whole, and not just picked out of it."""
        return bool(self.transform) or self.chat

    @property
    def messages_column(self) -> str | None:
        """The column that holds the messages, or None if each row's keys tell the shape of its conversation."""
        return self.columns[0] if self.chat and self.columns != InputOptions.columns and not self.transform else None

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that `--where` looks at. A file need not have them."""
        return self.where.fields if self.where else ()

    @property
    def needed(self) -> tuple[str, ...]:
        """The columns that a file must have."""
        texts = () if self.whole_rows and not self.messages_column else self.columns
        return (*texts, self.id_column) if self.id_column and self.id_column not in texts else texts

    def used_among(self, names: Collection[str]) -> list[str]:
        """Pick, from a table's columns, those that must be read."""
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
class RowBatch:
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
    def empty(cls, reading: ReadOptions, stored_bytes: int) -> Self:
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
        """Keep only the rows at these positions. The counts stay as they are."""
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
        """Build the error for the user, given the rows and lines of the file's earlier spans."""
        return InputError(self._message(rows_before + self.row, lines_before + self.line))

    def _message(self, row: int, line: int, origin: str = "") -> str:
        place = f"line {line + 1}" if self.has_lines else f"row {row} (from 0)"
        if self.reason.startswith("the transform "):  # one row cannot show whether it or the code is at fault
            given = f"It was given {self.span.file.name}, {place}{origin}."
            return f"T{self.reason[1:]}. {given} Correct the transform, or have it return None for such a row."
        return f"{self.span.file.name}, {place}{origin}: {self.reason}. Mend or remove it, then run again."


def not_text(what: str, reading: ReadOptions) -> RowProblem:
    encoding = (reading.encoding or "utf-8").upper()
    return RowProblem(f"{what} is not valid {encoding} (if the file is in another encoding, name it with --encoding)")


class Batcher:
    """Numbers the rows of one span. `known` is the columns that the file has whatever its rows hold.

    A reader adds to `found` as it cuts the file into rows, and then hands each row over. The ledger compares the two.
    """

    def __init__(self, span: Span, reading: ReadOptions, *, known: Sequence[str] = (), has_lines: bool = True) -> None:
        self.found = self._found_before = 0
        # The keys of the file's rows that have a column, or None if no row has it. A reader of JSON replaces this.
        self.usual_keys: Callable[[str], Container[str] | None] = lambda column: None
        self._span, self._reading, self._known, self._has_lines = span, reading, known, has_lines
        self.row = 0  # the number of the next row
        self._lines_read, self._position = 0, span.start
        self._wanted = range(*span.file.rows or (sys.maxsize,))  # other rows are numbered, and nothing more
        self._warned: set[str] = set()
        self._seen_fields: set[str] = set()
        self._begin()

    def add(self, row: Row, line: int, matches: bool | None = None) -> None:
        """Check a row and add it. A reader that has already applied `--where` passes the result as `matches`."""
        if self.row not in self._wanted:
            self.row += 1
            return
        reading = self._reading
        try:
            if reading.where and matches is None:
                self.saw_fields(name for name in reading.fields if lookup(row, name) is not ABSENT)
                matches = reading.where.holds(row)
            if matches is False:
                self.pass_over(1)
                return
            own_id = as_id(lookup(row, reading.id_column), reading.id_column) if reading.id_column else ""
            cells = [self._made_of(row)] if reading.whole_rows else self._select(row)
        except RowProblem as reason:
            self.reject(line, reason)
            return
        if reading.transform and cells[0] is None:
            self._dropped["transform"].append(self.row)
            self.row += 1
            return
        repaired = list(map(_repaired, cells))
        self._repaired += repaired != cells
        self.append(repaired, line, _repaired_text(own_id))

    def append(self, cells: Sequence[Cell], line: int, own_id: str = "") -> None:
        """Add one row whose cells are known to be valid."""
        if not self._reading.takes_lists and _has_lists(cells):
            self.reject(line, "the text is a list, and only --format megatron has sequences within a document")
            return
        if self.row in self._wanted:
            for at, cell in enumerate(cells):
                self._list(at).append(cell)
            self._rows.append(self.row)
            self._lines.append(line)
            self._ids.append(own_id)
        self.row += 1

    def _list(self, column: int) -> list[Cell]:
        """Turn a column into a list. It can stay one buffer only if all its rows come at once."""
        if not isinstance(self._cells[column], list):
            self._cells[column] = list(self._cells[column])
        return self._cells[column]

    def pass_over(self, count: int) -> None:
        """Count this many rows as dropped by `--where`."""
        self._dropped["where"] += self._wanted_among(self.row, self.row + count)
        self.row += count

    def extend(
        self,
        cells: Sequence[Sequence[Cell]],
        lines: Sequence[int] | NDArray[np.int64],
        ids: Sequence[str] = (),
        matches: Sequence[bool] | None = None,
    ) -> None:
        """Add rows whose cells are known to be valid. A row that is False in `matches` is dropped by `--where`."""
        if not self._reading.takes_lists and any(map(_has_lists, cells)):
            for at, line in enumerate(map(int, lines)):
                if matches and not matches[at]:
                    self.pass_over(1)
                else:
                    self.append([column[at] for column in cells], line, ids[at] if ids else "")
            return
        rows, self.row = np.arange(self.row, self.row + len(lines)), self.row + len(lines)
        if matches or self._span.file.rows:
            is_wanted = (rows >= self._wanted.start) & (rows < self._wanted.stop)
            is_matching = np.array(matches, bool) if matches else is_wanted
            self._dropped["where"] += rows[is_wanted & ~is_matching].tolist()
            places = np.flatnonzero(is_wanted & is_matching)
            rows, lines, cells = (
                rows[places],
                np.asarray(lines, np.int64)[places],
                [picked(own, places) for own in cells],
            )
            ids = ids and [ids[at] for at in places.tolist()]
        for at, more in enumerate(cells):
            if not self._cells[at] and isinstance(more, Texts):
                self._cells[at] = more
            else:
                self._list(at).extend(more)
        self._rows.frombytes(rows.tobytes())
        self._lines.frombytes(np.asarray(lines, np.int64).tobytes())
        self._ids += ids

    def _wanted_among(self, start: int, stop: int) -> range:
        return range(max(start, self._wanted.start), min(stop, self._wanted.stop))

    def saw_columns(self, names: Iterable[str]) -> None:
        self._seen.update(names)

    def saw_fields(self, names: Iterable[str]) -> None:
        self._seen_fields.update(names)

    def warn(self, message: str, *values: object) -> None:
        """Add a warning about the file, once for each span."""
        if message not in self._warned:
            self._warned.add(message)
            self._warnings.append(message % values)

    def reject(self, line: int, reason: object, *, can_skip: bool = True) -> None:
        """Skip a bad row, or raise BadRow. A row cannot be skipped if the start of the next one is unknown."""
        if can_skip and self.row not in self._wanted:
            self.row += 1
            return
        if self._reading.on_bad_row != "skip":
            raise BadRow(self._span, self.row, line, str(reason), self._has_lines) from None
        if not can_skip:
            reason = f"{reason}, and it cannot be skipped because the next row's start is unknown"
            raise BadRow(self._span, self.row, line, reason, self._has_lines) from None
        self._skipped.append(Skipped(self.row, line, _repaired_text(str(reason)), self._has_lines))
        self.row += 1

    def take(self, lines_read: int, position: int) -> RowBatch:
        """Return the rows added since the last call. The arguments are the span's lines so far and the byte reached."""
        reading = self._reading
        batch = RowBatch(
            cells=tuple(self._cells),
            rows=np.array(self._rows, np.int64),
            lines=np.array(self._lines, np.int64),
            rows_read=len(self._wanted_among(self._found_before, self.found)),
            lines_read=lines_read - self._lines_read,
            stored_bytes=max(position - self._position, 0),
            repaired=self._repaired,
            has_column=tuple(reading.whole_rows or column in self._seen for column in reading.columns),
            ids=self._ids if reading.id_column else None,
            skipped=self._skipped,
            dropped=self._dropped,
            notes=dict(self._notes),
            warnings=self._warnings,
            has_lines=self._has_lines,
            has_field=tuple(name in self._seen_fields for name in reading.fields),
        )
        self._lines_read, self._position, self._found_before = lines_read, position, self.found
        self._begin()
        return batch

    def _begin(self) -> None:
        self._cells: list[Any] = [[] for _ in self._reading.columns]
        self._rows, self._lines = array("q"), array("q")
        self._ids: list[str] = []
        self._skipped: list[Skipped] = []
        self._dropped: dict[str, list[int]] = {"where": [], "transform": []}
        self._notes: Counter[str] = Counter()
        self._warnings: list[str] = []
        self._seen = set(self._known)
        self._repaired = 0

    def _made_of(self, row: Row) -> Cell:
        reading = self._reading
        if not reading.transform:
            return conversation(row, reading.messages_column)
        if (result := self._transform(row, reading.transform)) is None or not reading.chat:
            return _as_texts(result)
        if not isinstance(result, dict | list):
            raise RowProblem(f"the transform returned {describe(result)}, not a row, a list of messages or None")
        return conversation(result if isinstance(result, dict) else {"messages": result}, None)

    def _transform(self, row: Row, transform: Callable[[Row], Any]) -> object:
        heartbeat, size = current_heartbeat(), sum(len(value) for value in row.values() if isinstance(value, str))
        heartbeat.in_user_code = True
        heartbeat.begin(size, self._span.place, self.row, self.row)
        try:
            return transform(row)
        except (MemoryError, NotRunnable):
            raise
        except (Exception, SystemExit) as error:  # an exit would take the worker with it
            keys = f", and the row has the keys {listed(list(row))}" if isinstance(error, KeyError) else ""
            raise RowProblem(failure_of(error) + keys) from None
        finally:
            heartbeat.in_user_code = False

    def _select(self, row: Row) -> list[Cell]:
        values = {column: value for column in self._reading.columns if (value := lookup(row, column)) is not ABSENT}
        self.saw_columns(values)
        cells = [as_cell(values.get(column), column) for column in self._reading.columns]
        if lacking := [column for column in self._reading.columns if column not in values]:
            self._note_lacking(dict(leaves(row)), lacking)
        return cells

    def _note_lacking(self, row: Row, columns: Sequence[str]) -> None:
        """Count a row that lacks a column as empty. It is a bad row if it seems to have its text under another key."""
        texts = [key for key, value in row.items() if holds_text(value) and key not in self._reading.needed]
        for column in columns if texts and not self._reading.is_trial else ():
            if (usual := self.usual_keys(column)) is not None and (own := [key for key in texts if key not in usual]):
                raise RowProblem(f"it has no {column!r}, but a text under {own[0]!r}, which the other rows lack")
        self._notes.update(LACKING + column for column in columns)
        self._notes.update(KEY + _repaired_text(key[:80]) for key in itertools.islice(row, MOST_KEYS))


def _has_lists(cells: Sequence[Cell]) -> bool:
    return not isinstance(cells, Texts) and list in map(type, cells)


def _as_texts(result: object) -> Cell:
    if result is None or isinstance(result, str):
        return result and str.__str__(result)
    if not isinstance(result, list):
        raise RowProblem(f"the transform returned {describe(result)}, not text, a list of texts or None")
    for item in result:
        if not isinstance(item, str):
            raise RowProblem(f"the transform returned a list with {describe(item)} in it, not only text")
    return list(map(str.__str__, result))  # plain strings in a list that the transform cannot change later


def _repaired(cell: Cell) -> Cell:
    return list(map(_repaired_text, cell)) if isinstance(cell, list) else cell and _repaired_text(cell)


def _repaired_text(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text) if has_surrogate(text) else text  # no tokenizer takes one


class MissingColumn(InputError):
    """A column is missing from one of several files. `problem` is the message without the advice for several."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return (
            f"{self.problem} If the files keep their text in different columns, run one job for each kind, "
            "and blend the outputs: `dasktok info A B` gives the weights."
        )


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return (", ".join(map(repr, names[:_NAMES_SHOWN])) or "none") + more


def no_such_column(file: InputFile, column: str, names: Sequence[str], reading: ReadOptions) -> InputError:
    near = _nearest(column, names)
    is_id = column == reading.id_column and (reading.whole_rows or column not in reading.columns)
    flag, holds, error = ("--id-column", "ids", InputError) if is_id else ("--columns", "text", MissingColumn)
    advice = f"Did you mean {flag} {near}?" if near else f"Name the one with the {holds} in {flag}."
    if file.is_in_memory:  # it is the only file
        error = InputError
    if not is_id and not reading.chat and suggests_chat(names):
        advice = f"They look like conversations: add --chat to render them with a chat template. Otherwise: {advice}"
    return error(f"{file.name} has no column {column!r}. Its columns: {listed(names)}. {advice}")


def _nearest(column: str, names: Sequence[str]) -> str | None:
    wanted = column.lower()
    by_spelling = {name.lower(): name for name in names}
    nested = [spelling for spelling in by_spelling if wanted in spelling.split(".")]
    matches = get_close_matches(wanted, by_spelling, n=1, cutoff=0.7) or nested
    return by_spelling[matches[0]] if matches else None

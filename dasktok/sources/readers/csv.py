"""CSV and TSV. A quoted cell can span lines, so one task reads the whole file."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

from dasktok.errors import InputError
from dasktok.sources.batches import (
    BATCH_BYTES,
    MAX_ROW_BYTES,
    TOO_BIG,
    Batcher,
    ReadOptions,
    RowBatch,
    no_such_column,
    not_text,
)
from dasktok.sources.content import OVERSIZED, Content, split_lines
from dasktok.sources.files import Span
from dasktok.sources.values import Row, RowProblem, has_surrogate

# Decoding never gives these two, so they cannot be part of a text.
NO_SEPARATOR = "\ud800"  # for a file of one column, where commas and tabs are text
_HIDDEN_CR = "\ud801"  # `csv` would end a row at any CR
HEADER_LINES = 30  # how far down the header may be
SEPARATORS = ",;\t|"
_NO_NAME = re.compile(r"\s*(#|```|sep=|[-+]?\d)")  # a comment, a fence, Excel's hint, a number or a date
ENOUGH_VOTES = 100
_ADVICE = "Give --input-format csv if they quote a cell, or --input-format tsv if they are text."
SAMPLE_LINES = 1000  # the header and the padding are told from these


class UnskippableRow(RowProblem):
    """A bad row that cannot be skipped, because it is not known where it ends."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = True  # or else quotation marks are text
    spaced: bool = False  # spaces after a separator are padding

    def parser(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.separator, quoting=quoting, skipinitialspace=self.spaced, strict=strict)


class CsvRow(NamedTuple):
    """One row. Bytes that are not UTF-8 are surrogate escapes in its cells."""

    cells: list[str]
    lines: list[bytes]
    problem: RowProblem | None = None


def lines_of(content: Content) -> Iterator[bytes]:
    """Split a file into lines. A lone CR ends a line only if the first line ends that way."""
    first_end = re.search(rb"\r*\n|\r", content.head)
    return chain.from_iterable(split_lines(content.whole(), cr_ends_lines=bool(first_end and first_end[0] == b"\r")))


def records(lines: Iterable[bytes], dialect: Dialect) -> Iterator[CsvRow]:
    """Parse lines into rows. It stops after a row that is too big, or whose quote never closes."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))  # the module has one limit for the process
    taken: list[bytes] = []
    parser = dialect.parser(_texts(lines, taken))
    problem: RowProblem | None
    while True:
        try:
            cells, problem = next(parser), None
        except StopIteration:
            return
        except UnskippableRow as error:
            cells, problem = [], error
        except csv.Error:
            kind = RowProblem if len(taken) == 1 and _is_whole_row(_text(taken[0]), dialect) else UnskippableRow
            cells, problem = [], kind('text follows a closing quote (inside quotes, a quote is written "")')
        yield CsvRow([cell.replace(_HIDDEN_CR, "\r") for cell in cells], taken.copy(), problem)
        taken.clear()


def _texts(lines: Iterable[bytes], taken: list[bytes]) -> Iterator[str]:
    """Decode lines for the parser. `taken` collects the current row's lines, so it is not empty inside a quote."""
    size = given = 0
    for line in lines:
        if not taken:
            size = given = 0
        taken.append(line)
        if line is OVERSIZED or (size := size + len(line)) > MAX_ROW_BYTES:
            raise UnskippableRow(f"{TOO_BIG}, or a quote in it never closes" if given else TOO_BIG)
        # The parser takes four bytes a character, so it gets no more of an open cell until that may close.
        if not given or b'"' in line:
            yield _text(b"".join(taken[given:]) if given else line.lstrip(b"\r"))
            given = len(taken)
    if taken:
        raise UnskippableRow("a quote opens in this row and never closes")


def _text(line: bytes) -> str:
    text = line.decode(errors="surrogateescape")
    if "\r" not in text:
        return text
    body = text.rstrip("\r\n")
    return body.replace("\r", _HIDDEN_CR) + text[len(body) :]


def _is_whole_row(line: str, dialect: Dialect) -> bool:
    """Whether no later quote in a faulty line opens a cell that takes in the next line."""
    return len(list(dialect.parser([line, "next"], strict=False))) == 2


@dataclass(frozen=True)
class EarlyRow:
    """One of a file's first rows, as one separator cuts it."""

    cells: tuple[str, ...]
    dialect: Dialect
    start: int  # its lines
    stop: int

    @property
    def names(self) -> list[str]:
        return [cell.encode(errors="surrogateescape").decode(errors="replace").strip() for cell in self.cells]

    @property
    def width(self) -> int:
        """The number of filled cells. The first always counts, as an index column has no name."""
        return 1 + sum(map(bool, self.names[1:])) if any(self.names) else 0

    @property
    def could_be_names(self) -> bool:
        return not any(map(_NO_NAME.match, self.cells))

    @property
    def is_prose(self) -> bool:
        return all(cell.startswith(" ") for cell in self.cells[1:] if cell) and self.width > 1

    def places(self, column: str) -> list[int]:
        wanted = column.strip().casefold()
        return [place for place, name in enumerate(self.names) if name.casefold() == wanted]


def find_header(lines: Sequence[bytes], column: str | None) -> EarlyRow | None:
    """The row that names the column and has only titles above it. Failing that, the likeliest header.

    With no column to look for, it is the first row.
    """
    tables = {separator: list(_early_rows(lines, separator)) for separator in SEPARATORS}
    rows = [row for table in tables.values() for row in table]
    in_cells = {line for row in rows if len(row.cells) > 1 for line in range(row.start + 1, row.stop)}
    rows = [row for row in rows if row.start < HEADER_LINES and row.start not in in_cells]
    # A pipe is the separator only where no usual one cuts the row.
    rows.sort(key=lambda row: (row.start, len(row.cells) == 1, row.dialect.separator == "|", -len(row.cells)))
    if not rows or column is None:
        return _settled(rows[0]) if rows else None
    naming = [row for row in rows if row.places(column) and _is_first_of_table(row, tables[row.dialect.separator])]
    if not naming:
        others = [row for row in rows if not row.places(column)] or rows
        return _settled(next((row for row in others if row.width > 1), others[0]))
    # A title can be the column's name too. Then a wider header follows, with rows that fit it.
    wider = (row for row in naming if row.width > naming[0].width and row.start > naming[0].start)
    return _settled(next((row for row in wider if _has_rows(row, tables[row.dialect.separator])), naming[0]))


def _early_rows(lines: Sequence[bytes], separator: str) -> Iterator[EarlyRow]:
    """Yield the first rows that are not blank. After a broken row, such as a title with a quote, skip one line."""
    start, dialect = 0, Dialect(separator, spaced=_is_spaced(lines, separator))
    while start < min(len(lines), HEADER_LINES + 3):
        record = next(records(lines[start:], dialect))
        stop = start + (1 if record.problem else len(record.lines))
        if any(map(str.strip, record.cells)):
            yield EarlyRow(tuple(record.cells), dialect, start, stop)
        start = stop


def _is_spaced(lines: Sequence[bytes], separator: str) -> bool:
    """Whether a space after the separator is padding: it is in every row, or it stands before cells' quotes."""

    def faults(dialect: Dialect) -> int:
        rows = records(lines, dialect)
        return sum(bool(row.problem) or any(re.match(' +"', cell) for cell in row.cells) for row in rows)

    text, mark = b"".join(lines), separator.encode()
    if mark + b" " not in text:
        return False
    if re.search(re.escape(mark) + b' +"', text):
        return faults(Dialect(separator, spaced=True)) < faults(Dialect(separator))
    rows = (row for row in records(lines, Dialect(separator)) if any(row.cells[1:]))
    if not (first := next(rows, None)) or mark + b'"' in first.lines[0]:
        return False
    return all(_is_padded(row, mark) for row in chain([first], rows))


def _is_padded(row: CsvRow, mark: bytes) -> bool:
    """Whether every cell that is not quoted has a space after the separator."""
    bare = sum(not cell.startswith(" ") for cell in row.cells[1:] if cell)
    return bare <= b"".join(row.lines).count(mark + b'"')


def _is_first_of_table(row: EarlyRow, table: Sequence[EarlyRow]) -> bool:
    """Whether the row can be the header. An equally wide row above rules it out, unless that is a title or a note."""
    above, below = table[: table.index(row)], table[table.index(row) + 1 :]
    rivals = [other for other in above if other.width >= row.width]
    if not rivals or not row.could_be_names:
        return not rivals
    is_set_apart = above[-1].stop < row.start and bool(below) and below[0].start == row.stop
    is_heading = len(above) == above[0].width == 1 and " " in above[0].names[0]
    if is_set_apart or is_heading:
        return True
    return all(not other.could_be_names or (other.is_prose and not row.is_prose) for other in rivals)


def _has_rows(header: EarlyRow, table: Sequence[EarlyRow]) -> bool:
    below = table[table.index(header) + 1 :][:3]
    return header.could_be_names and bool(below) and all(len(row.cells) == len(header.cells) for row in below)


def _settled(header: EarlyRow) -> EarlyRow:
    return header if len(header.cells) > 1 else replace(header, dialect=Dialect(NO_SEPARATOR))


def quote_finder(separator: str) -> Callable[[bytes], object]:
    """A test of whether any cell of a line begins with a quote."""
    pattern = re.compile(b'(?:^|%b) *"' % re.escape(separator.encode()))
    return lambda line: b'"' in line and pattern.search(line)


def is_quoted(
    lines: Iterable[bytes],
    line: int,
    dialect: Dialect,
    separator: str,
    width: int,
    name: str,
    input_format: str | None,
) -> bool:
    """Decide whether quotation marks quote the cells of a file with tabs or pipes, or are text. Both are common.

    Each row that only one of the two forms can explain is a vote for it. `line` is the number of the first line.
    """
    votes: list[bool] = []
    opens, has_bare_quote, joined_at, wrapped_at = quote_finder(separator), False, 0, 0
    for record in records(lines, dialect):
        first, line = line + 1, line + len(record.lines)
        if not opens(record.lines[0]):
            has_bare_quote |= b'"' in record.lines[0]  # a writer that quotes would have quoted this cell
        elif (vote := _vote(record, separator.encode(), width)) is not None:
            votes.append(vote)
            if len(votes) == ENOUGH_VOTES:
                break
        elif len(record.lines) > 1:
            joined_at = joined_at or first
        else:
            wrapped_at = wrapped_at or first
    if votes:
        return 2 * sum(votes) >= len(votes)
    if input_format in ("csv", "tsv") or has_bare_quote:
        return input_format == "csv"
    enclosed = "several lines that are also whole rows" if joined_at else "a cell that needs none, so they may be text"
    raise InputError(f"{name}, line {joined_at or wrapped_at}: quotation marks enclose {enclosed}. {_ADVICE}")


def _vote(record: CsvRow, separator: bytes, width: int) -> bool | None:
    """True if the row must be quoted, and False if it cannot be."""
    are_rows = [line.count(separator) == width - 1 for line in record.lines if line.strip()]
    if record.problem:
        return 2 * sum(are_rows) <= len(are_rows)
    has_blank_line = width == 1 and len(are_rows) < len(record.lines)
    return not all(are_rows) or has_blank_line or any(b'""' in line for line in record.lines) or None


def read(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    batcher, size = Batcher(span, reading, known=reading.columns), 0
    table = Table(content, reading, batcher.warn)
    if not table.header:
        content.lines = 0  # all are blank
        return
    places = _places(table.header, content.file.name, reading)
    batcher.saw_fields(places)
    are_plain, run = not (reading.where or reading.whole_rows or reading.id_column), dict[int, Row]()

    def add_run() -> None:
        """Add the waiting rows together, which is several times faster than one by one."""
        batcher.extend([[row[column] for row in run.values()] for column in reading.columns], list(run))
        run.clear()

    for line, record in table.rows():
        try:
            row = _row(record, table.header, places, reading)
            if are_plain:
                run[line] = row
            else:
                batcher.add(row, line, reading.where.holds(row, is_typed=False) if reading.where else None)
        except RowProblem as reason:
            add_run()
            batcher.reject(line, reason, can_skip=not isinstance(reason, UnskippableRow))
        if (size := size + sum(map(len, record.lines))) >= BATCH_BYTES:
            add_run()
            batcher.found = table.found
            yield batcher.take(table.lines_read, content.position)
            size = 0
    add_run()
    batcher.found = table.found
    yield batcher.take(table.lines_read, content.position)


def column_names(content: Content) -> list[str]:
    header = Table(content, ReadOptions(())).header
    return header.names if header else []


class Table:
    """A CSV file: its header, which is None if the file is blank, and the rows below it."""

    def __init__(self, content: Content, reading: ReadOptions, warn: Callable[..., None] = lambda *_: None) -> None:
        self._content, self._reading, self._warn, self._name = content, reading, warn, content.file.name
        lines = lines_of(content)
        sample = _sample(lines)
        self._lines = chain(sample, lines)
        self.header = header = find_header(sample, next(iter(reading.needed), None))
        self.lines_read, self.found = header.stop if header else 0, 0
        if not header:
            if any(line.strip(b",; \t\r\n") for line in self._lines):
                raise InputError(
                    f"{self._name} has no header in its first {HEADER_LINES} lines. Add one that names its columns."
                )
            return
        for column in reading.needed:
            if not header.places(column):
                self._refuse_two_headers(header, sample, column)
                raise no_such_column(content.file, column, header.names, reading)
        if above := sum(bool(line.strip(b",;| \t\r\n")) for line in sample[: header.start]):
            message = "%s has its header on line %d. Lines above it that were left out: %d."
            warn(message, self._name, header.start + 1, above)
        if len(header.cells) == 1 and _is_table(sample[header.stop :]):
            raise InputError(
                f"{self._name} has one column in its header on line {header.stop}, but its rows seem to have more. "
                "Name them all in the header. If each row is one text, put it in quotation marks."
            )

    def rows(self) -> Iterator[tuple[int, CsvRow]]:
        """Each row with its first line. Blank lines and repeats of the header are no rows."""
        assert self.header
        names = _compared(self.header.cells)
        named, width = set(names) - {""}, len(self.header.cells)
        is_one_column = self.header.width == 1
        needed = max(place for place, name in enumerate(self.header.names, 1) if name)
        for record in self._records(self.header):
            line, cells = self.lines_read, record.cells
            self.lines_read += len(record.lines)
            if not record.lines[0].strip(b" \r\n" if width > 1 else b"\r\n"):
                continue
            self.found += 1
            if cells and _compared(cells[-1:])[0] in names and set(_compared(cells)) - {""} == named:
                if is_one_column:
                    self._warn("%s, line %d: a row that equals the header is kept as text.", self._name, line + 1)
                elif _compared(cells) == names:
                    self._warn("%s, line %d: a repeat of the header is left out.", self._name, line + 1)
                    self.found -= 1
                    continue
                elif len(named) > 1:
                    record = record._replace(problem=UnskippableRow("a second header has the columns in another order"))
            elif len(cells) < needed and not record.problem:
                cause = "check for a line break outside quotes, and keep the separators of empty cells"
                record = record._replace(
                    problem=RowProblem(f"it has {len(cells)} of the header's {needed} cells ({cause})")
                )
            yield line, record

    def _refuse_two_headers(self, header: EarlyRow, sample: list[bytes], column: str) -> None:
        """Refuse a file whose next row has the column. The row taken for its header may be a title."""
        other = find_header(sample[header.stop :], None)
        if other and other.places(column) and other.could_be_names:
            raise InputError(
                f"{self._name} has no column {column!r} in its header on line {header.start + 1}: "
                f"{', '.join(map(repr, header.names))}. If that line is a title and the next is the header, "
                "remove it. Otherwise name the column with the text in --columns."
            )

    def _records(self, header: EarlyRow) -> Iterator[CsvRow]:
        header_lines = list(islice(self._lines, header.stop))[header.start :]
        lines, dialect, separator = self._lines, header.dialect, header.dialect.separator
        if separator == NO_SEPARATOR and (".tsv" in self._name.lower() or self._reading.input_format == "tsv"):
            separator = "\t"
        if separator in "\t|" and not (opens_quote := quote_finder(separator))(header_lines[0]):
            # Both forms read the same up to the first cell that opens with a quote, and most files have none.
            quoting: list[bytes] = []
            yield from records(_until(opens_quote, lines, quoting), dialect)
            if not quoting:
                return
            lines = chain(quoting, lines)
            again = islice(lines_of(self._content.again()), header.stop, None)
            facts = separator, len(header.cells), self._name, self._reading.input_format
            dialect = replace(dialect, quoted=is_quoted(again, header.stop, dialect, *facts))
        yield from records(lines, dialect)


def _sample(lines: Iterator[bytes]) -> list[bytes]:
    sample, size = [], 0
    for line in islice(lines, SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > BATCH_BYTES:
            break
    return sample


def _is_table(lines: list[bytes]) -> bool:
    """Whether every line has the same number of some separator, with no space after it as prose would have."""
    rows = [line for line in lines if line.strip() and not line.startswith(b'"')]
    counts = ({len(re.findall(each, row)) for row in rows} for each in (rb",\S", rb";\S", rb"\t"))
    return len(rows) > 1 and any(len(each) == 1 and each != {0} for each in counts)


def _until(is_last: Callable[[bytes], object], lines: Iterable[bytes], last: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        if is_last(line):
            last.append(line)
            return
        yield line


def _compared(cells: Iterable[str]) -> list[str]:
    """Normalise cells for comparing with the header. One that `cat` put mid-file can begin with a byte-order mark."""
    return [cell[:200].strip('\ufeff" ').casefold() for cell in cells]


def _places(header: EarlyRow, name: str, reading: ReadOptions) -> dict[str, int]:
    """Map each column that the job uses to its position in a row."""
    places = {column: place for place, column in enumerate(header.names)}
    places = {column: places[column] for column in reading.used_among(places)}
    for column in (*reading.needed, *filter(header.places, reading.fields)):
        places[column], *others = header.places(column)
        if others:
            raise InputError(
                f"{name} has several columns that match {column!r}. "
                f"Its columns: {', '.join(map(repr, header.names))}. Rename all but one."
            )
    return places


def _row(record: CsvRow, header: EarlyRow, places: dict[str, int], reading: ReadOptions) -> Row:
    cells, width = record.cells, len(header.cells)
    if record.problem:
        raise record.problem
    if any(cells[width:]):
        separator = header.dialect.separator
        raise RowProblem(f"it has {len(cells)} cells and the header {width} (quote cells that hold {separator!r})")
    row = {name: cells[place] if place < len(cells) else None for name, place in places.items()}
    for name, cell in row.items():
        if cell and has_surrogate(cell):
            raise not_text(repr(name), reading)
    return row

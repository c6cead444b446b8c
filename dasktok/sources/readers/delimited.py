"""CSV and TSV. A quoted cell can span lines, so only the first span can tell where rows start."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from dasktok.errors import InputError
from dasktok.sources.partitions import Span
from dasktok.sources.readers import csv_quoting
from dasktok.sources.readers.batching import Batcher
from dasktok.sources.readers.column_errors import no_such_column
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.csv_header import HEADER_LINES, EarlyRow, find_header
from dasktok.sources.readers.csv_records import NO_SEPARATOR, Record, Unbounded, lines_of, records
from dasktok.sources.readers.rows import BATCH_BYTES, Batch, Reading, not_text
from dasktok.sources.readers.values import Row, RowProblem, has_surrogate

SAMPLE_LINES = 1000  # the header and the padding are told from these


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    if span.start:
        return
    batcher, size = Batcher(span, reading, known=reading.columns), 0
    table = Table(content, reading, batcher.warn)
    if not table.header:
        content.lines = 0  # all are blank
        return
    places = _places(table.header, content.file.name, reading)
    batcher.saw_fields(places)
    are_plain, run = not (reading.where or reading.whole_rows or reading.id_column), dict[int, Row]()

    def add_run() -> None:
        """Rows that need no more than their cells go in together, which is several times faster."""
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
            batcher.reject(line, reason, can_skip=not isinstance(reason, Unbounded))
        if (size := size + sum(map(len, record.lines))) >= BATCH_BYTES:
            add_run()
            batcher.found = table.found
            yield batcher.take(table.lines_read, content.position)
            size = 0
    add_run()
    batcher.found = table.found
    yield batcher.take(table.lines_read, content.position)


def owned_bytes(content: Content, span: Span, reading: Reading) -> int:
    return span.all_or_nothing


def column_names(content: Content) -> list[str]:
    header = Table(content, Reading(())).header
    return header.names if header else []


class Table:
    """A file's header, which is None if the file is blank, and the rows below it."""

    def __init__(self, content: Content, reading: Reading, warn: Callable[..., None] = lambda *_: None) -> None:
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

    def rows(self) -> Iterator[tuple[int, Record]]:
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
                    record = record._replace(problem=Unbounded("a second header has the columns in another order"))
            elif len(cells) < needed and not record.problem:
                cause = "check for a line break outside quotes, and keep the separators of empty cells"
                record = record._replace(
                    problem=RowProblem(f"it has {len(cells)} of the header's {needed} cells ({cause})")
                )
            yield line, record

    def _refuse_two_headers(self, header: EarlyRow, sample: list[bytes], column: str) -> None:
        """The next row may be the header after all, below a title that is as wide."""
        other = find_header(sample[header.stop :], None)
        if other and other.places(column) and other.could_be_names:
            raise InputError(
                f"{self._name} has no column {column!r} in its header on line {header.start + 1}: "
                f"{', '.join(map(repr, header.names))}. If that line is a title and the next is the header, "
                "remove it. Otherwise name the column with the text in --columns."
            )

    def _records(self, header: EarlyRow) -> Iterator[Record]:
        header_lines = list(islice(self._lines, header.stop))[header.start :]
        lines, dialect, separator = self._lines, header.dialect, header.dialect.separator
        if separator == NO_SEPARATOR and (".tsv" in self._name.lower() or self._reading.input_format == "tsv"):
            separator = "\t"
        if separator in "\t|" and not (opens_quote := csv_quoting.opens_quote(separator))(header_lines[0]):
            # Both forms read the same up to the first cell that opens with a quote, and most files have none.
            quoting: list[bytes] = []
            yield from records(_until(opens_quote, lines, quoting), dialect)
            if not quoting:
                return
            lines = chain(quoting, lines)
            again = islice(lines_of(self._content.again()), header.stop, None)
            facts = separator, len(header.cells), self._name, self._reading.input_format
            dialect = replace(dialect, quoted=csv_quoting.is_quoted(again, header.stop, dialect, *facts))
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
    """A header that `cat` put in the middle of a file can begin with a byte-order mark, which also hides its quote."""
    return [cell[:200].strip('\ufeff" ').casefold() for cell in cells]


def _places(header: EarlyRow, name: str, reading: Reading) -> dict[str, int]:
    """Where each key of a row is."""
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


def _row(record: Record, header: EarlyRow, places: dict[str, int], reading: Reading) -> Row:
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

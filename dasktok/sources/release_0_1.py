"""The inputs that release 0.1 read wrongly. Its shards and datasets of them must not be reused."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, zip_longest

from dasktok.errors import InputError
from dasktok.sources.files import InputFile, Source, format_named, named_as_json_lines
from dasktok.sources.readers import delimited, json_document, jsonl
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.csv_header import HEADER_LINES, EarlyRow
from dasktok.sources.readers.csv_records import Dialect, records
from dasktok.sources.readers.kinds import open_file
from dasktok.sources.readers.lines import split_lines
from dasktok.sources.readers.rows import Reading
from dasktok.sources.readers.signs import SURE_SIGNS


def misread_file(source: Source, reading: Reading) -> InputFile | None:
    """The first such file. It reads CSV files to their end, so ask only where work of 0.1 has been found."""
    files = () if source.in_memory else source.files
    return next((file for file in files if file.size and _was_misread(file, replace(reading, is_trial=True))), None)


def _was_misread(file: InputFile, reading: Reading) -> bool:
    format = dict(file.options).get("input_format") or reading.input_format or format_named(file.name)
    if format in ("parquet", "arrow"):
        return False
    lost_keys = not reading.transform and not all(map(str.isascii, reading.needed))
    is_by_line = format == "text" or (format == "jsonl" and named_as_json_lines(file.name))
    if is_by_line and reading.on_bad_row != "skip":  # what is no JSON Lines stopped the run
        return lost_keys
    try:
        content, kind, reading = open_file(file, reading)
        if kind is delimited:
            table = delimited.Table(content, reading)
            now = (record.cells for _, record in table.rows()) if table.header else ()
            return any(new != old for new, old in zip_longest(now, _csv_rows(content, reading, table.header)))
        if kind is json_document:  # only an array of objects was known
            return lost_keys or not re.match(rb'\s*\[\s*[^\s"]', content.head)
        if kind is jsonl:
            return lost_keys or bool(jsonl.table_on_one_line(content, reading, lambda *_: None))
        return not reading.input_format and bool(re.match(SURE_SIGNS["jsonl"], content.head))  # prose, taken for JSON
    except InputError:
        return True


def _csv_rows(content: Content, reading: Reading, header: EarlyRow | None) -> Iterator[list[str]]:
    """Any line that held the column's name was the header, any CR ended a line, and quotes always quoted."""
    if not header:
        return
    lines = chain.from_iterable(split_lines(content.whole(), cr_ends_lines=True))
    early, dialect = list(islice(lines, HEADER_LINES)), Dialect(header.dialect.separator)
    start = header.stop
    for number, line in enumerate(early[: header.start] if reading.needed else ()):
        cells = [cell for each in ",;\t" for record in records([line], Dialect(each)) for cell in record.cells]
        if EarlyRow(tuple(cells), dialect, number, number + 1).places(reading.needed[0]):
            start = min(start, number + 1)
    for record in records(chain(early[start:], lines), dialect):
        if record.lines[0].strip(b" \r\n" if len(header.cells) > 1 else b"\r\n"):
            yield record.cells

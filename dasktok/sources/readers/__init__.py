"""Chooses a file's reader, and reads a span with it. `options/input_formats.py` has the table of readers."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from json import JSONDecodeError, JSONDecoder  # in this package, the name `json` is a reader
from typing import Any, Protocol, cast

from dasktok.errors import BrokenLaw, InputError
from dasktok.options.input_formats import INPUT_FORMATS
from dasktok.sources.batches import BadRow, ReadOptions, RowBatch, no_such_column
from dasktok.sources.content import SNIFFED_BYTES, Content
from dasktok.sources.files import InputFile, Span, format_named

REFUSED = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull` in its repository",
    rb"PK\x03\x04|(?s:.{257})ustar(\x0000|  \0)": "an archive or a spreadsheet. Unpack it, or save it as CSV",
    rb"FEA1[\0-\x08]": "a Feather file of version 1. Write it again with a current pyarrow",
    rb"([^\0]\0){6}|(\0[^\0]){6}": "probably UTF-16 with no byte-order mark. Give --encoding utf-16-le or utf-16-be",
}
# Kinds with no reader. Read as text, their markup would be tokenized too.
FOREIGN = {
    rb"WARC/\d": "a WARC or WET file",
    rb"\s*<[?!a-zA-Z]": "XML or HTML",
    rb"%PDF|[^\0]*\0": "a binary file",
}
_REFUSALS = [(re.compile(start).match, reason) for start, reason in REFUSED.items()]
_MAGIC = [(re.compile(each.magic).match, each.reader) for each in INPUT_FORMATS.values() if each.magic]
_MAY_BE_JSON = re.compile(rb"\s*([{\[]|\Z)").match
_IS_ARRAY = re.compile(rb"\s*\[").match
_DECODER = JSONDecoder(parse_int=str)


class Reader(Protocol):
    """The functions of a reader's module. `text.py` is the shortest example.

    A file is read whole by its first span, unless the module also defines `owned_bytes(content, span, reading)`, which
    says how many stored bytes belong to a span. A format that states its row count can add `stated_rows(content)`.
    """

    def read(self, content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
        """Hand each row to a `Batcher`, and yield its batches. Together they must account for every line.

        `content.whole()` yields the file's bytes in chunks, decompressed. For each row, add 1 to `batcher.found`, and
        then call `batcher.add(row, line)` or `batcher.reject(line, reason)`. Lines count from 0 within the span.
        Yield `batcher.take(lines_read, content.position)` about every `BATCH_BYTES`, and once at the end.
        """

    def column_names(self, content: Content) -> list[str]:
        """The file's columns, for messages."""


def read(span: Span, reading: ReadOptions, limit: float = math.inf) -> Iterator[RowBatch]:
    """The rows that the span owns. The batches' `stored_bytes` add up to `owned_bytes`.

    It raises OverLimit rather than take in more than `limit` bytes for one batch.
    """
    content, reader, reading = open_file(span.file, reading, limit)
    if span.start and not hasattr(reader, "owned_bytes"):
        return
    batches = content.limiting_each(reader.read(content, span, reading))
    if span.file.rows:
        yield from () if span.start else _of_slice(batches, span.file, *span.file.rows)
        return
    owned = span.size if span.is_whole else _owned(reader, content, span, reading)
    unreported, lines = owned, 0
    for batch in batches:
        share = min(batch.stored_bytes, unreported)
        unreported, lines = unreported - share, lines + batch.lines_read
        yield batch if share == batch.stored_bytes else replace(batch, stored_bytes=share)
    # A reader may find more lines than were counted, as a lone CR ends one in some files.
    if owned and content.head and (content.lines is None or lines < content.lines):
        held = (
            "stopped before their end" if content.lines is None else f"gave {lines:,} of their {content.lines:,} lines"
        )
        raise BrokenLaw(
            "No row is lost", f"The reader of bytes {span.start:,} to {span.stop:,} of {span.file.name} {held}."
        )
    if unreported:
        yield RowBatch.empty(reading, unreported)


def owned_bytes(span: Span, reading: ReadOptions) -> int:
    """The stored bytes that reading the span really takes in. For a whole file, it costs no request."""
    if span.is_whole:
        return span.size
    if span.file.rows:
        return span.all_or_nothing
    content, reader, reading = open_file(span.file, reading)
    return _owned(reader, content, span, reading)


def _owned(reader: Reader, content: Content, span: Span, reading: ReadOptions) -> int:
    return reader.owned_bytes(content, span, reading) if hasattr(reader, "owned_bytes") else span.all_or_nothing


def count_rows(file: InputFile, reading: ReadOptions, enough: float = math.inf) -> int:
    """The file's rows, skipped ones too. Counting may end once there are more than `enough`."""
    content, reader, reading = open_file(file, replace(reading, is_trial=True))
    if stated_rows := getattr(reader, "stated_rows", None):
        return int(stated_rows(content))
    rows = 0
    try:
        for batch in reader.read(content, Span.whole(file), reading):
            if (rows := rows + batch.rows_read) > enough:
                break
    except BadRow as bad:
        raise bad.located(0, 0) from None
    return rows


def _of_slice(batches: Iterator[RowBatch], file: InputFile, start: int, stop: int) -> Iterator[RowBatch]:
    """Yield batches up to the slice's last row. The file's size is shared among its rows, so progress is even."""
    rows = 0
    for batch in batches:
        before, rows = rows, rows + batch.rows_read
        yield replace(batch, stored_bytes=file.size * rows // (stop - start) - file.size * before // (stop - start))
        if rows == stop - start:
            return
    raise InputError(f"{file.name} no longer has the {stop:,} rows that were counted in it. Run again.")


def missing_column(file: InputFile, column: str, reading: ReadOptions) -> InputError:
    """The error for a file that has rows, none of them with the column."""
    content, reader, reading = open_file(file, reading)
    return no_such_column(file, column, reader.column_names(content), reading)


def open_file(file: InputFile, reading: ReadOptions, limit: float = math.inf) -> tuple[Content, Reader, ReadOptions]:
    options: dict[str, Any] = dict(file.options)
    reading = replace(reading, **options) if options else reading
    content = Content(file, reading.encoding, limit)
    name = detect_reader(file.name, content.head, reading.input_format)
    reader = cast(Reader, import_module(f"{__name__}.{name}"))  # only now, as pyarrow is slow to import
    if reading.id_is_optional and name != "json":  # in JSON, each row says which columns it has
        reading = reading.among(reader.column_names(content))
    return content, reader, reading


def detect_reader(name: str, head: bytes, input_format: str | None) -> str:
    """Choose a file's reader: by `--input-format`, or else by its first bytes, or else by its name."""
    for matches, reason in _REFUSALS:
        if matches(head):
            raise InputError(f"{name} is {reason}.")
    if input_format:
        return INPUT_FORMATS[input_format].reader if head else "json"  # which finds no rows in an empty file
    named = INPUT_FORMATS.get(format_named(name) or "")
    if named and not named.magic:  # prose and tables can begin with a bracket too
        return reader_by_magic(head) or named.reader
    if _MAY_BE_JSON(head):
        return "json"
    if reader := reader_by_magic(head) or (named and named.reader):
        return reader
    raise InputError(_unknown(name, head))


def reader_by_magic(head: bytes) -> str | None:
    """The reader for a file that begins with these bytes, if they leave no doubt."""
    reader = next((reader for matches, reader in _MAGIC if matches(head)), None)
    return None if reader == "json" and not _is_json(head) else reader


@lru_cache(maxsize=1)  # every span of a file asks twice
def is_json_lines(head: bytes) -> bool:
    """Whether a JSON file has one object on each line, and so can be cut at any line end."""
    return not (_IS_ARRAY(head) or _ignores_lines(head))


def _unknown(name: str, head: bytes) -> str:
    for beginning, kind in FOREIGN.items():
        if re.match(beginning, head):
            return f"{name} is {kind}, which dasktok does not read. Extract its text to JSON Lines, or --exclude it."
    return (
        f"Neither its name nor its start, {head[:24]!r}, tells what kind of file {name} is. "
        "Give --input-format text for plain text or csv for a table, or leave it out with --exclude."
    )


def _is_json(head: bytes) -> bool:
    """Whether a file's start is JSON, perhaps with a few broken lines, and not prose that opens like JSON."""
    text, at = head.decode(errors="replace").strip(), 0
    while at < len(text):
        at, is_whole = _reach(text, at)
        if not is_whole:
            is_cut = len(head) > SNIFFED_BYTES - 4 and at > len(text) - 12  # such as inside `true` or an escape
            return at == len(text) or is_cut or _has_object_lines(head)
    return True


def _ignores_lines(head: bytes) -> bool:
    """Whether a file's objects are not one to a line: the first spans several lines, or a lone CR follows it."""
    text = head.decode(errors="replace").strip()
    second_line = re.search(r"\n\s*", text)
    if not text.startswith("{"):
        return False
    if not second_line:
        return "\r" in text and bool(re.search(r"\}\r+\{", text))
    return _reach(text, 0)[0] > second_line.end() and not _has_object_lines(head)


def _reach(text: str, start: int) -> tuple[int, bool]:
    """Parse the value at `start`. Returns how far it is valid, with the blanks after it, and whether it is complete."""
    try:
        end = _DECODER.raw_decode(text, start)[1]
    except JSONDecodeError as error:
        return len(text) if error.msg.startswith("Unterminated") else error.pos, False
    except RecursionError:
        return start, False
    return len(text) - len(text[end:].lstrip()), True


def _has_object_lines(head: bytes) -> bool:
    lines = [line.rstrip() for line in head.splitlines() if line.strip()]
    return 2 * sum(line.startswith(b"{") and line.endswith(b"}") for line in lines) > len(lines)

"""What a reader defines, and reading a span with the reader that its file needs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any, Protocol, cast

from dasktok.errors import BrokenLaw, InputError
from dasktok.sources.files import InputFile
from dasktok.sources.partitions import Span
from dasktok.sources.readers.column_errors import no_such_column
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.rows import BadRow, Batch, Reading
from dasktok.sources.readers.signs import READERS, reader_name


class Kind(Protocol):
    """What the module of a kind defines. One whose files say how many rows they have adds `stated_rows(content)`."""

    def read(self, content: Content, span: Span, reading: Reading) -> Iterator[Batch]: ...

    def owned_bytes(self, content: Content, span: Span, reading: Reading) -> int: ...

    def column_names(self, content: Content) -> list[str]: ...


def read(span: Span, reading: Reading, limit: float = math.inf) -> Iterator[Batch]:
    """The rows that the span owns. The batches' `stored_bytes` add up to `owned_bytes`.

    It raises OverLimit rather than take in more than `limit` bytes for one batch.
    """
    content, kind, reading = open_file(span.file, reading, limit)
    batches = content.limiting_each(kind.read(content, span, reading))
    if span.file.rows:
        yield from () if span.start else _of_slice(batches, span.file, *span.file.rows)
        return
    owned = span.size if span.is_whole else kind.owned_bytes(content, span, reading)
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
        yield Batch.empty(reading, unreported)


def owned_bytes(span: Span, reading: Reading) -> int:
    """The stored bytes that reading the span really takes in. For a whole file, it costs no request."""
    if span.is_whole:
        return span.size
    if span.file.rows:
        return span.all_or_nothing
    content, kind, reading = open_file(span.file, reading)
    return kind.owned_bytes(content, span, reading)


def count_rows(file: InputFile, reading: Reading, enough: float = math.inf) -> int:
    """The file's rows, skipped ones too. Counting may end once there are more than `enough`."""
    content, kind, reading = open_file(file, replace(reading, is_trial=True))
    if stated_rows := getattr(kind, "stated_rows", None):
        return int(stated_rows(content))
    rows = 0
    try:
        for batch in kind.read(content, Span(0, file, 0, file.size), reading):
            if (rows := rows + batch.rows_read) > enough:
                break
    except BadRow as bad:
        raise bad.located(0, 0) from None
    return rows


def _of_slice(batches: Iterator[Batch], file: InputFile, start: int, stop: int) -> Iterator[Batch]:
    """Ends with the slice's last row. The file's size is shared among the slice's rows, so that progress is even."""
    rows = 0
    for batch in batches:
        before, rows = rows, rows + batch.rows_read
        yield replace(batch, stored_bytes=file.size * rows // (stop - start) - file.size * before // (stop - start))
        if rows == stop - start:
            return
    raise InputError(f"{file.name} no longer has the {stop:,} rows that were counted in it. Run again.")


def missing_column(file: InputFile, column: str, reading: Reading) -> InputError:
    """The error for a file that has rows, none of them with the column."""
    content, kind, reading = open_file(file, reading)
    return no_such_column(file, column, kind.column_names(content), reading)


def open_file(file: InputFile, reading: Reading, limit: float = math.inf) -> tuple[Content, Kind, Reading]:
    options: dict[str, Any] = dict(file.options)
    reading = replace(reading, **options) if options else reading
    content = Content(file, reading.encoding, limit)
    name = reader_name(file.name, content.head, reading.input_format)
    kind = cast(Kind, import_module(f"dasktok.sources.readers.{name}"))  # only now, as pyarrow is slow to import
    if reading.id_is_optional and name not in READERS["json"]:  # there, each row says which columns it has
        reading = reading.among(kind.column_names(content))
    return content, kind, reading

"""Reads a few rows on the driver before the run, to catch the usual mistakes and to estimate the output."""

import contextlib
import heapq
import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dasktok.errors import InputError, UsageError
from dasktok.options import suggestion
from dasktok.sources.batches import BadRow, MissingColumn, ReadOptions, RowBatch, listed, no_such_column
from dasktok.sources.content import DRIVER_LIMIT, OverLimit
from dasktok.sources.files import InputFile, Source, Span
from dasktok.sources.in_memory import read_in_memory
from dasktok.sources.readers import csv, missing_column, open_file, read
from dasktok.sources.where import Where

log = logging.getLogger(__name__)

# How long `check` looks for a column that a file's first rows lack, before it leaves the verdict to the run.
SEARCH_SECONDS = 10
WHERE_SECONDS = 3  # for a field that the first rows lack. After that, the run itself gives the verdict


def read_preview(
    source: Source, span: Span, reading: ReadOptions, *, enough: float = math.inf, limit: float = math.inf
) -> Iterator[RowBatch]:
    """Read a span on the driver, until its batches cover `enough` stored bytes. A bad row raises an InputError.

    It raises OverLimit rather than take in more than `limit` bytes of a file for one batch.
    """
    in_memory, taken = source.in_memory, 0
    try:
        for batch in read_in_memory(in_memory.part(span), span, reading) if in_memory else read(span, reading, limit):
            if taken >= enough and batch.stored_bytes:
                return
            taken += batch.stored_bytes
            yield batch
    except BadRow as bad:
        raise InputError(str(bad)) from None


def check(source: Source, reading: ReadOptions) -> None:
    """Check `--where`, and then the first rows of the first, the last and the smallest file."""
    if reading.where:
        _check_fields(source, reading, reading.where)
    deadline = time.monotonic() + SEARCH_SECONDS
    filled = [file for file in source.files if file.size]
    smallest = heapq.nsmallest(1, source.files, key=lambda file: file.size)  # a broken link or a pointer, if any is
    for file in dict.fromkeys([*filled[:1], *filled[-1:], *smallest]):
        try:
            _check_columns(source, file, reading, deadline)
        except OverLimit:
            continue
        except MissingColumn as missing:
            raise missing if len(filled) > 1 else InputError(missing.problem) from None


def _trial(source: Source, file: InputFile, reading: ReadOptions) -> Iterator[RowBatch]:
    """A file's batches for a check. Only workers run the user's transform, so a stand-in takes its place."""
    if reading.transform:
        reading = replace(reading, transform=lambda row: "", chat=False)
    return read_preview(source, Span.whole(file), replace(reading, is_trial=True), limit=DRIVER_LIMIT)


def _check_columns(source: Source, file: InputFile, reading: ReadOptions, deadline: float) -> None:
    unseen, has_rows = list(reading.columns), False
    for batch in _trial(source, file, reading):
        if not len(batch.rows) and not batch.unmatched and time.monotonic() <= deadline:
            continue
        if (file.rows and not batch.rows_read) or (batch.unmatched and not len(batch.rows)):  # none to judge by
            return
        if reading.id_column and not reading.id_is_optional and batch.ids and not has_rows and not any(batch.ids):
            _require_id_column(file, reading.id_column, reading)
        has_rows = True
        unseen = [column for column in unseen if not batch.has_column[reading.columns.index(column)]]
        if not unseen:
            return
        if time.monotonic() > deadline:
            error = missing_column(file, unseen[0], reading)
            log.warning("The run will fail unless later rows differ from the first ones: %s", error)
            return
    if has_rows:
        raise missing_column(file, unseen[0], reading)


def _require_id_column(file: InputFile, column: str, reading: ReadOptions) -> None:
    """For a file whose first rows have no ids. The CSV reader has matched its header already, so its ids are empty."""
    content, reader, reading = open_file(file, reading)
    if reader is not csv and column not in (names := reader.column_names(content)):
        raise no_such_column(file, column, names, reading)


def _check_fields(source: Source, reading: ReadOptions, where: Where) -> None:
    files = [file for file in dict.fromkeys([*source.files[:1], *source.files[-1:], *source.files]) if file.size]
    try:
        unseen = list(where.fields)
    except UsageError as mistake:
        raise UsageError(f"{mistake}\nThe input's fields: {listed(_names(files, reading))}.") from None
    lenient = replace(reading, on_bad_row="skip", transform=str if reading.whole_rows else None)
    deadline, is_whole = time.monotonic() + WHERE_SECONDS, False
    with contextlib.suppress(InputError, OverLimit):  # the other checks, or the run, will say what is wrong
        for batch in (batch for file in files for batch in _trial(source, file, lenient)):
            unseen = [name for name in unseen if not dict(zip(where.fields, batch.has_field, strict=False)).get(name)]
            if not unseen or time.monotonic() > deadline:
                break
        else:
            is_whole = True
    if unseen and (is_whole or suggestion(unseen[0], set(_names(files, reading)) - {unseen[0]})):
        raise no_such_field(files, reading, where, unseen[0])


def no_such_field(files: Sequence[InputFile], reading: ReadOptions, where: Where, name: str) -> UsageError:
    names = _names(files, reading)
    known = f" The input's fields: {listed(names)}.{suggestion(name, names)}" if names else ""
    return where.mistake_in(name, f"No row has the field {name!r}.{known}")


def _names(files: Sequence[InputFile], reading: ReadOptions) -> list[str]:
    names: list[str] = []
    for file in files[:2]:
        with contextlib.suppress(InputError, OverLimit):
            if not file.is_in_memory:
                content, reader, _ = open_file(file, reading, DRIVER_LIMIT)
                names += reader.column_names(content)
    return list(dict.fromkeys(names))

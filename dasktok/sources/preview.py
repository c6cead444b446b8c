"""Reads a few rows on the driver before the run, so that the usual mistakes cost no cluster time."""

import contextlib
import heapq
import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from dasktok.errors import InputError, UsageError
from dasktok.options import suggestion
from dasktok.sources.batches import BadRow, MissingColumn, ReadOptions, listed, no_such_column
from dasktok.sources.content import DRIVER_LIMIT, OverLimit
from dasktok.sources.files import InputFile, Source, Span
from dasktok.sources.readers import csv as delimited
from dasktok.sources.readers import missing_column, open_file, read
from dasktok.sources.where import Where

log = logging.getLogger(__name__)

# How long `check` looks for a column that a file's first rows lack, before it leaves the verdict to the run.
SEARCH_SECONDS = 10
WHERE_SECONDS = 3  # for a field that the first rows lack. After that, the run itself gives the verdict


def check(source: Source, reading: ReadOptions) -> None:
    """Try the first, last and smallest file."""
    if reading.where:
        check_where(source.files, reading, reading.where)
    deadline = time.monotonic() + SEARCH_SECONDS
    filled = [file for file in source.files if file.size]
    smallest = heapq.nsmallest(1, source.files, key=lambda file: file.size)  # a broken link or a pointer, if any is
    for file in dict.fromkeys([*filled[:1], *filled[-1:], *smallest]):
        try:
            _find_columns(file, replace(reading, is_trial=True), deadline)
        except OverLimit:
            continue
        except BadRow as bad:
            raise bad.located(0, 0) from None
        except MissingColumn as missing:
            raise missing if len(filled) > 1 else InputError(missing.problem) from None


def _find_columns(file: InputFile, reading: ReadOptions, deadline: float) -> None:
    if reading.transform:  # it is for the workers to run; this one stands in, so that the file is still tried
        reading = replace(reading, transform=lambda row: "", chat=False)
    unseen, has_rows = list(reading.columns), False
    for batch in read(Span(0, file, 0, file.size), reading, DRIVER_LIMIT):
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
            doubt = missing_column(file, unseen[0], reading)
            log.warning("The run will fail unless later rows differ from the first ones: %s", doubt)
            return
    if has_rows:
        raise missing_column(file, unseen[0], reading)


def _require_id_column(file: InputFile, column: str, reading: ReadOptions) -> None:
    """For a file whose early rows have no ids. A header has been matched already; there the ids are just empty."""
    content, kind, reading = open_file(file, reading)
    if kind is not delimited and column not in (names := kind.column_names(content)):
        raise no_such_column(file, column, names, reading)


def check_where(files: Sequence[InputFile], reading: ReadOptions, where: Where) -> None:
    files = [file for file in dict.fromkeys([*files[:1], *files[-1:], *files]) if file.size]
    try:
        unseen = list(where.fields)
    except UsageError as mistake:
        raise UsageError(f"{mistake}\nThe input's fields: {listed(_names(files, reading))}.") from None
    stand_in = (lambda row: None) if reading.whole_rows else None
    reading = replace(reading, on_bad_row="skip", is_trial=True, chat=False, transform=stand_in)
    deadline, is_whole = time.monotonic() + WHERE_SECONDS, False
    batches = (batch for file in files for batch in read(Span(0, file, 0, file.size), reading, DRIVER_LIMIT))
    with contextlib.suppress(InputError, OverLimit):  # the other checks, or the run, will say what is wrong
        for batch in batches:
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
                content, kind, _ = open_file(file, reading, DRIVER_LIMIT)
                names += kind.column_names(content)
    return list(dict.fromkeys(names))

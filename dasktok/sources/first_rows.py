"""The driver's check of a few files' first rows, so that the usual mistakes cost no cluster time."""

import heapq
import logging
import time
from dataclasses import replace

from dasktok.errors import InputError
from dasktok.sources.files import InputFile, Source
from dasktok.sources.partitions import Span
from dasktok.sources.readers import delimited
from dasktok.sources.readers.column_errors import MissingColumn, no_such_column
from dasktok.sources.readers.content import DRIVER_LIMIT, OverLimit
from dasktok.sources.readers.kinds import missing_column, open_file, read
from dasktok.sources.readers.rows import BadRow, Reading
from dasktok.sources.where_check import check_where

log = logging.getLogger(__name__)

# How long `check` looks for a column that a file's first rows lack, before it leaves the verdict to the run.
SEARCH_SECONDS = 10


def check(source: Source, reading: Reading) -> None:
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


def _find_columns(file: InputFile, reading: Reading, deadline: float) -> None:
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


def _require_id_column(file: InputFile, column: str, reading: Reading) -> None:
    """For a file whose early rows have no ids. A header has been matched already; there the ids are just empty."""
    content, kind, reading = open_file(file, reading)
    if kind is not delimited and column not in (names := kind.column_names(content)):
        raise no_such_column(file, column, names, reading)

"""The table of input kinds, and reading a file as the kind that its first bytes show."""

import codecs
import heapq
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from dasktok.errors import InputError
from dasktok.sources.column_errors import no_such_column
from dasktok.sources.content import Content
from dasktok.sources.files import InputFile, Source, named_as_json
from dasktok.sources.partitions import Span
from dasktok.sources.rows import BadRow, Batch, Reading

log = logging.getLogger(__name__)


class Kind(Protocol):
    """What the module of a kind defines."""

    def read(self, content: Content, span: Span, reading: Reading) -> Iterator[Batch]: ...

    def column_names(self, content: Content) -> list[str]: ...


# Each kind's module, and how its content begins. A module is imported only when a file needs it.
KINDS = {
    "jsonl": rb"\s*(\{|\Z)",
    "parquet": rb"PAR1",
    "arrow": rb"\xff\xff\xff\xff",
}

REFUSED = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull` in its repository",
    rb"\s*\[": "a JSON array, which dasktok does not read. Convert it to JSON Lines, as with `jq -c '.[]'`",
    rb"BZh[1-9]": "compressed with bzip2, which dasktok does not read. Decompress it, or use gzip or zstd",
    rb"\xfd7zXZ\0": "compressed with xz, which dasktok does not read. Decompress it, or use gzip or zstd",
    rb"PK\x03\x04|(?s:.{257})ustar[ \0]": "an archive, which dasktok does not read. Unpack it",
    rb"ARROW1": "an Arrow file in the Feather layout, which dasktok does not read. Convert it to Parquet",
}

# How long `check` looks for a column that a file's first rows lack, before it leaves the verdict to the run.
SEARCH_SECONDS = 10


def read(span: Span, reading: Reading) -> Iterator[Batch]:
    """The rows that the span owns. The batches' `stored_bytes` add up to the span's size."""
    content = Content(span.file)
    unreported = span.size
    for batch in _kind_of(content).read(content, span, reading):
        share = min(batch.stored_bytes, unreported)
        unreported -= share
        yield replace(batch, stored_bytes=share)
    if unreported:
        yield Batch.empty(reading, unreported)


def owned_bytes(span: Span, reading: Reading) -> int:
    return span.size


def check(source: Source, reading: Reading) -> None:
    """Try the first, last and smallest file, so that the usual mistakes cost no cluster time."""
    deadline = time.monotonic() + SEARCH_SECONDS
    filled = [file for file in source.files if file.size]
    smallest = heapq.nsmallest(1, source.files, key=lambda file: file.size)  # a broken link or a pointer, if any is
    for file in dict.fromkeys([*filled[:1], *filled[-1:], *smallest]):
        try:
            _find_columns(file, reading, deadline)
        except BadRow as bad:
            raise bad.located(0, 0) from None


def missing_column(file: InputFile, column: str, reading: Reading) -> InputError:
    """The error for a file that has rows, none of them with the column."""
    content = Content(file)
    return no_such_column(file, column, _kind_of(content).column_names(content))


def _find_columns(file: InputFile, reading: Reading, deadline: float) -> None:
    unseen, has_rows = list(reading.columns), False
    for batch in read(Span(0, file, 0, file.size), reading):
        has_rows |= batch.rows_read > 0
        unseen = [column for column in unseen if not batch.has_column[reading.columns.index(column)]]
        if not unseen:
            return
        if time.monotonic() > deadline:
            doubt = missing_column(file, unseen[0], reading)
            log.warning("The run will fail unless later rows differ from the first ones: %s", doubt)
            return
    if has_rows:
        raise missing_column(file, unseen[0], reading)


def _kind_of(content: Content) -> Kind:
    url, head = content.file.name, content.head.removeprefix(codecs.BOM_UTF8)
    name = next((name for name, beginning in KINDS.items() if re.match(beginning, head)), None)
    if name is None:
        for beginning, refusal in REFUSED.items():
            if re.match(beginning, head):
                raise InputError(f"{url} is {refusal}.")
        if not named_as_json(url):
            raise InputError(
                f"{url} is not JSON Lines, Parquet or an Arrow stream: it begins with {head[:24]!r}. "
                "Convert it to one of those, or leave it out of --input."
            )
        name = "jsonl"  # with a bad first line, which the reader will report as such
    return cast(Kind, import_module(f"dasktok.sources.{name}"))

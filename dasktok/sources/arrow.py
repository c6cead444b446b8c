"""Arrow streams, as `save_to_disk` writes them. They have no footer to seek by, so the first span reads all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from dasktok.errors import InputError
from dasktok.sources import columnar
from dasktok.sources.content import Content
from dasktok.sources.partitions import Span
from dasktok.sources.rows import Batch, Reading

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    if span.start == 0:
        with _open(content) as stored:
            yield from columnar.batches(_record_batches(stored, span, reading), span, reading)


def column_names(content: Content) -> list[str]:
    with _open(content) as stored:
        return columnar.column_names(pa.ipc.open_stream(stored).schema)


@contextmanager
def _open(content: Content) -> Iterator[IO[bytes]]:
    if not content.is_plain:
        raise InputError(f"{content.file.name} is an Arrow stream inside a compressed file. Decompress it first.")
    with content.open() as stored, columnar.reporting_damage(content, "Arrow"):
        # pyarrow takes a cut between two record batches for the end.
        if b"".join(content.stored(max(content.file.size - 8, 0), content.file.size)) != _END_OF_STREAM:
            raise pa.ArrowInvalid("it has no end-of-stream marker")
        yield stored


def _record_batches(stored: IO[bytes], span: Span, reading: Reading) -> Iterator[tuple[pa.RecordBatch, int]]:
    position = 0
    for table in pa.ipc.open_stream(stored):
        if len(table):
            columnar.require_columns(table.schema, span, reading)
            yield table, stored.tell() - position
            position = stored.tell()
    if stored.tell() != span.file.size:
        raise pa.ArrowInvalid("more data follows the end of its stream")

"""Arrow files with a footer (Feather): the record batches are dealt to the spans as if they were all of one size."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from dasktok.sources.partitions import Span
from dasktok.sources.readers import columnar
from dasktok.sources.readers.arrow import validate
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.rows import Batch, Reading


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    content.lines = 0
    with _open(content) as file:
        content.spend(span.file.size // max(int(file.num_record_batches), 1))
        yield from columnar.batches(_record_batches(content, file, span, reading), span, reading)


def owned_bytes(content: Content, span: Span, reading: Reading) -> int:
    with _open(content) as file:
        return len(_owned(file, span)) * span.file.size // max(int(file.num_record_batches), 1)


def column_names(content: Content) -> list[str]:
    with _open(content) as file:
        return columnar.column_names(file.schema)


@contextmanager
def _open(content: Content) -> Iterator[pa.RecordBatchFileReader]:
    with columnar.reporting_damage(content, "Arrow"), content.open() as stored:
        yield pa.ipc.open_file(stored, options=pa.ipc.IpcReadOptions(use_threads=False))


def _owned(file: pa.RecordBatchFileReader, span: Span) -> range:
    return range(*(edge * file.num_record_batches // span.file.size for edge in (span.start, span.stop)))


def _record_batches(
    content: Content, file: pa.RecordBatchFileReader, span: Span, reading: Reading
) -> Iterator[tuple[pa.RecordBatch, int]]:
    for index in _owned(file, span):
        if len(table := file.get_batch(index)):
            columnar.require_columns(table.schema, span, reading)
            validate(table)
            content.lines = (content.lines or 0) + len(table)
            yield table, span.file.size // file.num_record_batches

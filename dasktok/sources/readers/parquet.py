"""Parquet: a span owns the row groups that start in it."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from dasktok.sources.batches import BATCH_BYTES, ReadOptions, RowBatch
from dasktok.sources.content import Content
from dasktok.sources.files import InputFile, Span
from dasktok.sources.readers.arrow import has_column, leaf_names, reporting_damage, require_columns, row_batches

# A dictionary makes repeated texts look small in the footer, so its sizes alone do not bound a batch.
_MAX_BATCH_ROWS = 2048


def read(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    with _open(content, span.is_whole) as file:
        content.lines = sum(group.num_rows for _, group in _owned_groups(file, span))
        if file.metadata.num_rows:
            require_columns(file.schema_arrow, span, reading)
            yield from row_batches(_record_batches(content, file, span, reading), span, reading)


def owned_bytes(content: Content, span: Span, reading: ReadOptions) -> int:
    with _open(content, span.is_whole) as file:
        return sum(_stored_bytes(group) for _, group in _owned_groups(file, span))


def stated_rows(content: Content) -> int:
    with _open(content) as file:
        return int(file.metadata.num_rows)


def column_names(content: Content) -> list[str]:
    with _open(content) as file:
        return leaf_names(file.schema_arrow)


@contextmanager
def _open(content: Content, is_whole: bool = True) -> Iterator[pq.ParquetFile]:
    with reporting_damage(content, "Parquet"), content.open() as stored:
        metadata = None if is_whole else _footer(content.file)[0]
        # Without both `buffer_size` and `pre_buffer`, a whole row group is held in memory.
        yield pq.ParquetFile(
            stored, metadata=metadata, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )


def _record_batches(
    content: Content, file: pq.ParquetFile, span: Span, reading: ReadOptions
) -> Iterator[tuple[pa.RecordBatch, int]]:
    schema = file.schema_arrow
    leaves = [*reading.needed, *(name for name in reading.fields if has_column(schema, name))]
    columns = reading.used_among(schema.names) if reading.whole_rows else list(dict.fromkeys(leaves))
    for index, group in _owned_groups(file, span):
        chunks = [group.column(place) for place in range(group.num_columns)]
        stored_bytes = _stored_bytes(group)
        wanted = tuple(f"{column}." for column in columns)
        text_bytes = sum(
            chunk.total_uncompressed_size for chunk in chunks if f"{chunk.path_in_schema}.".startswith(wanted)
        )
        content.spend(text_bytes)  # one row may hold nearly all of it
        batch_rows = min(_MAX_BATCH_ROWS, group.num_rows * BATCH_BYTES // max(text_bytes, 1) + 1)
        rows = 0
        for table in file.iter_batches(batch_rows, [index], None if reading.transform else columns, use_threads=False):
            rows += len(table)
            yield table, stored_bytes * len(table) // group.num_rows
        if rows != group.num_rows:
            raise pa.ArrowInvalid(f"row group {index} has {rows} of its {group.num_rows} rows")


def _stored_bytes(group: pq.RowGroupMetaData) -> int:
    return sum(group.column(place).total_compressed_size for place in range(group.num_columns))


def _owned_groups(file: pq.ParquetFile, span: Span) -> Iterator[tuple[int, pq.RowGroupMetaData]]:
    indexes = range(file.num_row_groups)
    if not span.is_whole:
        starts = _footer(span.file)[1]
        indexes = range(bisect_left(starts, span.start), bisect_left(starts, span.stop))
    groups = ((index, file.metadata.row_group(index)) for index in indexes)
    return ((index, group) for index, group in groups if group.num_rows)


@lru_cache(maxsize=2)
def _footer(file: InputFile) -> tuple[pq.FileMetaData, list[int]]:
    """The footer and each row group's start, read once for all the spans of a file that a worker gets."""
    with Content(file).open() as stored:
        metadata = pq.read_metadata(stored)
    offsets = (metadata.row_group(index).column(0).data_page_offset for index in range(metadata.num_row_groups))
    # Kept rising and inside the file, so that each group has one owner, in order, whatever the writer recorded.
    return metadata, [min(max(start, 0), file.size - 1) for start in accumulate(offsets, max)]

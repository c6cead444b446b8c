"""Arrow record batches to Batches: what Parquet and Arrow files share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa

from dasktok.errors import InputError
from dasktok.sources.column_errors import no_such_column
from dasktok.sources.content import Content
from dasktok.sources.partitions import Span
from dasktok.sources.rows import BATCH_BYTES, BadRow, Batch, Reading, Unreadable, as_cell
from dasktok.tokens import Cell

_ALWAYS_CELLS = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


@contextmanager
def reporting_damage(content: Content, kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the disk failed, not the format
            raise
        raise InputError(
            f"{content.file.name} is a truncated or damaged {kind} file ({str(error).strip()}). Fetch it again."
        ) from None


def column_names(fields: Iterable[pa.Field], parent: str = "") -> list[str]:
    names: list[str] = []
    for field in fields:
        name = parent + field.name
        names += column_names(field.type, f"{name}.") if pa.types.is_struct(field.type) else [name]
    return names


def require_columns(schema: pa.Schema, span: Span, reading: Reading) -> None:
    names = column_names(schema)
    for column in reading.columns:
        if names.count(column) > 1 and schema.names.count(column) != 1:
            raise InputError(f"{span.file.name} has several columns named {column!r}. Rename all but one.")
        if column not in names:
            raise no_such_column(span.file, column, names)


def batches(tables: Iterable[tuple[pa.RecordBatch, int]], span: Span, reading: Reading) -> Iterator[Batch]:
    """Convert record batches, each given with the stored bytes that it stands for."""
    first_row = 0
    for table, stored_bytes in tables:
        arrays = [_select(table, column) for column in reading.columns]
        step = max(1, len(table) * BATCH_BYTES // max(BATCH_BYTES, sum(array.nbytes for array in arrays)))
        for start in range(0, len(table), step):
            count = min(step, len(table) - start)
            cells = _cells([array.slice(start, count) for array in arrays], span, reading, first_row)
            rows = np.arange(first_row, first_row + count, dtype=np.int64)
            yield Batch(cells, rows, rows, count, count, stored_bytes * count // len(table), 0, (True,) * len(cells))
            first_row += count


def _select(table: pa.RecordBatch, column: str) -> pa.Array:
    top, *keys = [column] if column in table.schema.names else column.split(".")
    array = table.column(top)
    for key in keys:
        array = array.flatten()[array.type.get_field_index(key)]  # unlike field(), this honours a null parent
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _cells(arrays: list[pa.Array], span: Span, reading: Reading, first_row: int) -> tuple[list[Cell], ...]:
    with suppress(Unreadable):
        return tuple(map(_to_cells, arrays, reading.columns))
    cells: tuple[list[Cell], ...] = tuple([] for _ in arrays)
    for index in range(len(arrays[0])):
        try:
            row = list(map(_to_cells, (array.slice(index, 1) for array in arrays), reading.columns))
        except Unreadable as reason:
            raise BadRow(span, first_row + index, first_row + index, str(reason), has_lines=False) from None
        for column, cell in zip(cells, row, strict=True):
            column += cell
    return cells


def _to_cells(array: pa.Array, column: str) -> list[Cell]:
    try:
        values = array.to_pylist()
    except UnicodeDecodeError:
        raise Unreadable(f"{column!r} is not valid UTF-8") from None
    return values if array.type in _ALWAYS_CELLS else [as_cell(value, column) for value in values]

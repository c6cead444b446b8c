"""Arrow record batches to Batches: what Parquet and Arrow files share."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from dasktok.core.arrays import SLACK, Cell, Texts
from dasktok.errors import InputError
from dasktok.sources.partitions import Span
from dasktok.sources.readers.batching import Batcher
from dasktok.sources.readers.column_errors import no_such_column
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.conversations import SHAPES
from dasktok.sources.readers.messages import Padded
from dasktok.sources.readers.rows import BATCH_BYTES, MAX_ROW_BYTES, TOO_BIG, Batch, Reading
from dasktok.sources.readers.values import RowProblem, as_cell, as_id, paths_of
from dasktok.sources.readers.where import Float32

_ALWAYS_CELLS = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
_OFFSET_TYPES = {pa.string(): np.int32, pa.large_string(): np.int64}
_TEXT_TYPES = {pa.binary(): pa.string(), pa.large_binary(): pa.large_string(), pa.binary_view(): pa.string_view()}


@contextmanager
def reporting_damage(content: Content, kind: str) -> Iterator[None]:
    if not content.is_plain:
        raise InputError(f"{content.file.name} is {kind} data inside a compressed file. Decompress it first.")
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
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
    for column in reading.needed:
        if names.count(column) > 1 and schema.names.count(column) != 1:
            raise InputError(f"{span.file.name} has several columns named {column!r}. Rename all but one.")
        if column not in names:
            raise no_such_column(span.file, column, names, reading)
    if reading.chat and not (reading.transform or reading.messages_column) and set(SHAPES).isdisjoint(schema.names):
        raise no_such_column(span.file, "messages", names, reading)


def has_column(schema: pa.Schema, column: str) -> bool:
    return any(_has_path(schema, path) for path in paths_of(column))


def batches(tables: Iterable[tuple[pa.RecordBatch, int]], span: Span, reading: Reading) -> Iterator[Batch]:
    """Convert record batches, each given with the stored bytes that it stands for."""
    batcher, position = Batcher(span, reading, known=reading.columns, has_lines=False), span.start
    for table, stored_bytes in tables:
        reading = reading.among(column_names(table.schema))
        batcher.saw_fields(fields := [name for name in reading.fields if has_column(table.schema, name)])
        if not reading.whole_rows:
            names = list(dict.fromkeys([*reading.needed, *fields]))
            table = pa.record_batch([_select(table, column) for column in names], names)
        elif not reading.transform:
            table = table.select(reading.used_among(table.schema.names))
        step = max(1, len(table) * BATCH_BYTES // max(BATCH_BYTES, table.nbytes))
        for start in range(0, len(table), step):
            batcher.found += min(step, len(table) - start)
            _add(batcher, table.slice(start, step), reading)
            yield batcher.take(batcher.row, position + stored_bytes * min(start + step, len(table)) // len(table))
        position += stored_bytes


def _select(table: pa.RecordBatch, column: str) -> pa.Array:
    top, *keys = next(path for path in paths_of(column) if _has_path(table.schema, path))
    array = table.column(top)
    for key in keys:
        array = array.flatten()[array.type.get_field_index(key)]  # unlike field(), this honours a null parent
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _has_path(fields: Iterable[pa.Field], path: tuple[str, ...]) -> bool:
    types = [field.type for field in fields if field.name == path[0]]
    return any(not path[1:] or (pa.types.is_struct(each) and _has_path(each, path[1:])) for each in types)


def _add(batcher: Batcher, table: pa.RecordBatch, reading: Reading) -> None:
    """Take the rows together, or else halve them until the bad ones stand alone."""
    try:
        if table.nbytes > MAX_ROW_BYTES:
            raise RowProblem(TOO_BIG)
        matches = reading.where.matches([_field(table, name) for name in reading.fields]) if reading.where else None
        if matches and not any(matches):
            batcher.pass_over(len(table))
            return
        if reading.whole_rows:
            rows = _values(table, "the row")
            for at, row in enumerate(map(_unstored(pa.struct(table.schema)), rows) if reading.chat else rows):
                batcher.add(row, batcher.row, matches[at] if matches else None)
            return
        cells = [_cells(table.column(column), column) for column in reading.columns]
        name = reading.id_column
        ids = [as_id(value, name) for value in _values(table.column(name), repr(name))] if name else ()
        batcher.extend(cells, np.arange(batcher.row, batcher.row + len(table)), ids, matches)
        return
    except RowProblem as reason:
        if len(table) == 1:
            batcher.reject(batcher.row, reason)
            return
    _add(batcher, table.slice(0, len(table) // 2), reading)
    _add(batcher, table.slice(len(table) // 2), reading)


def _unstored(kind: pa.DataType) -> Callable[[Any], Any]:
    """Undoes what storing did to a value of this type: JSON text is read, a map is an object, and nulls are padding."""
    if getattr(kind, "extension_name", None) == "arrow.json":
        return _from_json
    if pa.types.is_struct(kind):
        inner = [(each.name, own) for each in kind if (own := _unstored(each.type)) is not _same]
        return lambda value: value and Padded(value | {name: own(value[name]) for name, own in inner})
    if pa.types.is_map(kind):
        item = _unstored(kind.item_type)
        return lambda value: None if value is None else {key: item(own) for key, own in value}
    if hasattr(kind, "value_field") and (item := _unstored(kind.value_type)) is not _same:
        return lambda value: value and list(map(item, value))
    return _same


def _same(value: Any) -> Any:
    return value


def _from_json(value: str | None) -> Any:
    try:
        return value and json.loads(value)
    except (ValueError, RecursionError):
        return value


def _field(table: pa.RecordBatch, name: str) -> list[Any]:
    """Its values as `--where` takes them."""
    if not has_column(table.schema, name):
        return [None] * len(table)
    array = _select(table, name)
    values = _values(array.view(_TEXT_TYPES[array.type]) if array.type in _TEXT_TYPES else array, repr(name))
    return [each if each is None else Float32(each) for each in values] if array.type == pa.float32() else values


def _cells(array: pa.Array, column: str) -> Sequence[Cell]:
    if array.type in _TEXT_TYPES:  # older writers do not mark their strings as such
        array = array.view(_TEXT_TYPES[array.type])
    elif getattr(array.type, "value_type", None) in _TEXT_TYPES:
        try:
            array = array.cast(pa.large_list(pa.large_string()))
        except pa.ArrowInvalid:
            raise RowProblem(f"{column!r} is not valid UTF-8") from None
    if array.type in _OFFSET_TYPES and not array.null_count and len(array):
        return _texts(array, column)
    values = _values(array, repr(column))
    return values if array.type in _ALWAYS_CELLS else [as_cell(value, column) for value in values]


def _texts(array: pa.Array, column: str) -> Texts:
    """Arrow's own buffer, copied once to give it the slack that the compiled loops need."""
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        raise RowProblem(f"{column!r} is not valid UTF-8") from None
    _, offsets, values = array.buffers()
    bounds = np.frombuffer(offsets, _OFFSET_TYPES[array.type])[array.offset :][: len(array) + 1].astype(np.int64)
    data = b"".join([memoryview(values or b"")[bounds[0] : bounds[-1]], bytes(SLACK)])
    return Texts(np.frombuffer(data, np.uint8), bounds[:-1] - bounds[0], bounds[1:] - bounds[0])


def _values(data: pa.Array | pa.RecordBatch, what: str) -> list[Any]:
    try:
        values: list[Any] = data.to_pylist()
    except UnicodeDecodeError:
        raise RowProblem(f"{what} is not valid UTF-8") from None
    except (ValueError, OverflowError) as error:
        raise RowProblem(f"{what} holds a value that Python cannot ({error})") from None
    return values

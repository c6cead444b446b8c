"""Arrow streams (as `save_to_disk` writes them) and Feather files, and the conversion of record batches to rows.

A span owns the record batches of a stream that start in it. Those of a Feather file are dealt out to the spans as if
they were all of one size.
"""

import io
import json
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dasktok.core.arrays import SLACK, Cell, Texts
from dasktok.errors import InputError
from dasktok.sources.batches import BATCH_BYTES, MAX_ROW_BYTES, TOO_BIG, Batcher, ReadOptions, RowBatch, no_such_column
from dasktok.sources.content import Content
from dasktok.sources.conversations import SHAPES, Padded
from dasktok.sources.files import InputFile, Span
from dasktok.sources.values import RowProblem, as_cell, as_id, paths_of
from dasktok.sources.where import Float32

_MARKER = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MARKER + bytes(4)
_RECORD_BATCH = 3
_USUAL_HEADER_BYTES = 1024
_ALWAYS_CELLS = (pa.string(), pa.large_string(), pa.string_view(), pa.null())
_OFFSET_TYPES = {pa.string(): np.int32, pa.large_string(): np.int64}
_TEXT_TYPES = {pa.binary(): pa.string(), pa.large_binary(): pa.large_string(), pa.binary_view(): pa.string_view()}


class _Message(NamedTuple):
    start: int
    stop: int
    has_rows: bool  # the others are the schema and dictionaries, which every later batch may need


def read(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    content.lines = 0
    if _is_feather(content):
        with _open_feather(content) as file:
            content.spend(span.file.size // max(int(file.num_record_batches), 1))
            yield from row_batches(_feather_batches(content, file, span, reading), span, reading)
    else:
        with reporting_damage(content, "Arrow"):
            yield from row_batches(_record_batches(content, span, reading), span, reading)


def owned_bytes(content: Content, span: Span, reading: ReadOptions) -> int:
    if _is_feather(content):
        with _open_feather(content) as file:
            return len(_feather_owned(file, span)) * span.file.size // max(int(file.num_record_batches), 1)
    with reporting_damage(content, "Arrow"):
        return sum(message.stop - message.start for message in _owned(span))


def column_names(content: Content) -> list[str]:
    if _is_feather(content):
        with _open_feather(content) as file:
            return leaf_names(file.schema)
    with reporting_damage(content, "Arrow"):
        return leaf_names(pa.ipc.open_stream(_Stream(content.whole())).schema)


def _is_feather(content: Content) -> bool:
    return content.head.startswith(b"ARROW1\0")


def _record_batches(content: Content, span: Span, reading: ReadOptions) -> Iterator[tuple[pa.RecordBatch, int]]:
    size = span.file.size
    # pyarrow takes a cut between two record batches for the end.
    if b"".join(content.stored(max(size - 8, 0), size)) != _END_OF_STREAM:
        raise pa.ArrowInvalid("it has no end-of-stream marker")
    if span.is_whole:
        ranges = [(0, size)]
    elif owned := _owned(span):
        before = [each for each in messages(span.file) if not each.has_rows and each.start < owned[0].start]
        ranges = [*((each.start, each.stop) for each in before), (owned[0].start, owned[-1].stop), (size - 8, size)]
    else:
        return
    stream, position = _Stream(chain.from_iterable(content.stored(*each) for each in ranges)), 0
    for table in pa.ipc.open_stream(stream):
        if len(table):
            require_columns(table.schema, span, reading)
            validate(table)
            content.lines = (content.lines or 0) + len(table)
            yield table, stream.tell() - position
            position = stream.tell()
    if stream.read(1):
        raise pa.ArrowInvalid("more data follows the end of its stream")


def validate(table: pa.RecordBatch) -> None:
    """Check a batch's offsets, which pyarrow would follow outside its buffers. Invalid UTF-8 is only a bad row."""
    table.validate()
    for array in table.columns:
        unchecked = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(array.type)
        try:
            (array.view(unchecked) if unchecked else array).validate(full=True)
        except pa.ArrowInvalid as error:
            if "UTF8" not in str(error):
                raise


def _owned(span: Span) -> list[_Message]:
    return [message for message in messages(span.file) if message.has_rows and span.start <= message.start < span.stop]


@lru_cache(maxsize=4)
def messages(file: InputFile) -> tuple[_Message, ...]:
    """Locate the messages of a stream. It has no index, but each header says how far it is to the next.

    pyarrow's `MessageReader` reads every body too, so each worker would download the whole file to find its part.
    """
    content, start = Content(file), 0
    found: list[_Message] = []
    while (head := b"".join(content.stored(start, start + _USUAL_HEADER_BYTES))) != _END_OF_STREAM:
        length = int.from_bytes(head[4:8], "little")
        if not head.startswith(_MARKER) or not 0 < length < file.size - start:
            raise pa.ArrowInvalid(f"no message begins at byte {start}")
        header = (head + b"".join(content.stored(start + len(head), start + 8 + length)))[8:]
        try:
            kind, body = _header_field(header, 1, "<B"), _header_field(header, 3, "<Q")
        except struct.error:
            raise pa.ArrowInvalid(f"the message at byte {start} is damaged") from None
        found.append(_Message(start, start + 8 + length + body, kind == _RECORD_BATCH))
        start = found[-1].stop
    return tuple(found)


def _header_field(flatbuffer: bytes, index: int, layout: str) -> int:
    """Read one number from a flatbuffer's root table. The table begins with the distance to its fields' offsets."""
    (table,) = struct.unpack_from("<I", flatbuffer)
    offsets = table - struct.unpack_from("<i", flatbuffer, table)[0]
    (size,) = struct.unpack_from("<H", flatbuffer, offsets)
    offset = struct.unpack_from("<H", flatbuffer, offsets + 4 + 2 * index)[0] if 4 + 2 * index < size else 0
    return struct.unpack_from(layout, flatbuffer, table + offset)[0] if offset else 0


class _Stream(io.RawIOBase):
    """Presents chunks as a file that is read once, forwards. A damaged length cannot make it allocate too much."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest, self._position = filter(None, chunks), memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        parts = []
        while size > 0 and (rest := self._rest or memoryview(next(self._chunks, b""))):
            parts.append(rest[:size])
            self._rest, size = rest[size:], size - len(parts[-1])
        self._position += sum(map(len, parts))
        return b"".join(parts)


@contextmanager
def _open_feather(content: Content) -> Iterator[pa.RecordBatchFileReader]:
    with reporting_damage(content, "Arrow"), content.open() as stored:
        yield pa.ipc.open_file(stored, options=pa.ipc.IpcReadOptions(use_threads=False))


def _feather_owned(file: pa.RecordBatchFileReader, span: Span) -> range:
    return range(*(edge * file.num_record_batches // span.file.size for edge in (span.start, span.stop)))


def _feather_batches(
    content: Content, file: pa.RecordBatchFileReader, span: Span, reading: ReadOptions
) -> Iterator[tuple[pa.RecordBatch, int]]:
    for index in _feather_owned(file, span):
        if len(table := file.get_batch(index)):
            require_columns(table.schema, span, reading)
            validate(table)
            content.lines = (content.lines or 0) + len(table)
            yield table, span.file.size // file.num_record_batches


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


def leaf_names(fields: Iterable[pa.Field], parent: str = "") -> list[str]:
    names: list[str] = []
    for field in fields:
        name = parent + field.name
        names += leaf_names(field.type, f"{name}.") if pa.types.is_struct(field.type) else [name]
    return names


def require_columns(schema: pa.Schema, span: Span, reading: ReadOptions) -> None:
    names = leaf_names(schema)
    for column in reading.needed:
        if names.count(column) > 1 and schema.names.count(column) != 1:
            raise InputError(f"{span.file.name} has several columns named {column!r}. Rename all but one.")
        if column not in names:
            raise no_such_column(span.file, column, names, reading)
    if reading.chat and not (reading.transform or reading.messages_column) and set(SHAPES).isdisjoint(schema.names):
        raise no_such_column(span.file, "messages", names, reading)


def has_column(schema: pa.Schema, column: str) -> bool:
    return any(_has_path(schema, path) for path in paths_of(column))


def row_batches(tables: Iterable[tuple[pa.RecordBatch, int]], span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    """Convert record batches, each given with the stored bytes that it stands for."""
    batcher, position = Batcher(span, reading, known=reading.columns, has_lines=False), span.start
    for table, stored_bytes in tables:
        reading = reading.among(leaf_names(table.schema))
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


def _add(batcher: Batcher, table: pa.RecordBatch, reading: ReadOptions) -> None:
    """Add all the rows at once. If one is bad, halve them until each bad row stands alone."""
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
    """Return a function that restores a stored value: it decodes JSON text, makes a map a dict, and marks padding."""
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
    """Return a column's values in the form that `--where` compares."""
    if not has_column(table.schema, name):
        return [None] * len(table)
    array = _select(table, name)
    values = _values(array.view(_TEXT_TYPES[array.type]) if array.type in _TEXT_TYPES else array, repr(name))
    return _as_float32(values) if pa.float32() in (array.type, getattr(array.type, "value_type", None)) else values


def _as_float32(value: Any) -> Any:
    return list(map(_as_float32, value)) if isinstance(value, list) else None if value is None else Float32(value)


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
    """Copy Arrow's buffer of strings once, adding the spare bytes at its end that the compiled loops need."""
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

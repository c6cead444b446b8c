"""Arrow streams, as `save_to_disk` writes them: a span owns the record batches that start in it."""

import io
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from dasktok.sources.files import InputFile
from dasktok.sources.partitions import Span
from dasktok.sources.readers import columnar
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.rows import Batch, Reading

_MARKER = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MARKER + bytes(4)
_RECORD_BATCH = 3
_USUAL_HEADER_BYTES = 1024


class _Message(NamedTuple):
    start: int
    stop: int
    has_rows: bool  # the others are the schema and dictionaries, which every later batch may need


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    content.lines = 0
    with columnar.reporting_damage(content, "Arrow"):
        yield from columnar.batches(_record_batches(content, span, reading), span, reading)


def owned_bytes(content: Content, span: Span, reading: Reading) -> int:
    with columnar.reporting_damage(content, "Arrow"):
        return sum(message.stop - message.start for message in _owned(span))


def column_names(content: Content) -> list[str]:
    with columnar.reporting_damage(content, "Arrow"):
        return columnar.column_names(pa.ipc.open_stream(_Stream(content.whole())).schema)


def _record_batches(content: Content, span: Span, reading: Reading) -> Iterator[tuple[pa.RecordBatch, int]]:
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
            columnar.require_columns(table.schema, span, reading)
            validate(table)
            content.lines = (content.lines or 0) + len(table)
            yield table, stream.tell() - position
            position = stream.tell()
    if stream.read(1):
        raise pa.ArrowInvalid("more data follows the end of its stream")


def validate(table: pa.RecordBatch) -> None:
    """pyarrow trusts a file's offsets, and would read outside its buffers. Bad UTF-8 is only a bad row."""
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
    """A stream has no index, but each message's header says how far it is to the next."""
    content, start = Content(file), 0
    found: list[_Message] = []
    while (head := b"".join(content.stored(start, start + _USUAL_HEADER_BYTES))) != _END_OF_STREAM:
        length = int.from_bytes(head[4:8], "little")
        if not head.startswith(_MARKER) or not 0 < length < file.size - start:
            raise pa.ArrowInvalid(f"no message begins at byte {start}")
        header = (head + b"".join(content.stored(start + len(head), start + 8 + length)))[8:]
        try:
            kind, body = _field(header, 1, "<B"), _field(header, 3, "<Q")
        except struct.error:
            raise pa.ArrowInvalid(f"the message at byte {start} is damaged") from None
        found.append(_Message(start, start + 8 + length + body, kind == _RECORD_BATCH))
        start = found[-1].stop
    return tuple(found)


def _field(flatbuffer: bytes, index: int, layout: str) -> int:
    """A number of the root table, whose own table of offsets lies at a distance that it begins with."""
    (table,) = struct.unpack_from("<I", flatbuffer)
    offsets = table - struct.unpack_from("<i", flatbuffer, table)[0]
    (size,) = struct.unpack_from("<H", flatbuffer, offsets)
    offset = struct.unpack_from("<H", flatbuffer, offsets + 4 + 2 * index)[0] if 4 + 2 * index < size else 0
    return struct.unpack_from(layout, flatbuffer, table + offset)[0] if offset else 0


class _Stream(io.RawIOBase):
    """Chunks as a file that is read once, forwards. It never sets aside more than the chunks really hold."""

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

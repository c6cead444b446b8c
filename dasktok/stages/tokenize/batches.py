"""A task's rows, a batch at a time: read ahead from the input or from a spool, with small files taken together."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import msgspec
import numpy as np
import xxhash

from dasktok.core.arrays import Texts
from dasktok.display.scope import start_thread
from dasktok.errors import InputError
from dasktok.sources import RowBatch, Skipped, check_version, owned_bytes, read, read_in_memory
from dasktok.stages.shards import Blob, Damaged, read_piece, record_url, sound_record
from dasktok.stages.tokenize.chunks import Chunk, NumberedBatch, TaskConfig
from dasktok.stages.tokenize.stats import Spool, TokenizeRecord
from dasktok.stores import Missing, crc32, store_for

T = TypeVar("T")
SMALL_BYTES, MOST_BATCHES = 64_000, 32
Measured = tuple[NumberedBatch, tuple[int, ...]]  # with each column's bytes of text


def read_ahead(items: Generator[T, None, None], room: int, weight: Callable[[T], int]) -> Iterator[T]:
    """The same items and the same error, in order. No item is made while those in waiting or in use weigh `room`."""
    ready: collections.deque[tuple[T, int]] = collections.deque()
    changed = threading.Condition()
    load, abandoned = 0, False
    ending: list[BaseException | None] = []

    def produce() -> None:
        nonlocal load
        failure = None
        try:
            with contextlib.closing(items):
                for item in items:
                    with changed:
                        ready.append((item, weight(item)))
                        load += ready[-1][1]
                        changed.notify_all()
                        while load >= room and not abandoned:
                            changed.wait()
                        if abandoned:
                            break
        except BaseException as error:
            failure = error
        with changed:
            ending.append(failure)
            changed.notify_all()

    start_thread("dasktok-read-ahead", produce)
    try:
        while True:
            with changed:
                changed.wait_for(lambda: ready or ending)
            if not ready:
                break
            item, taken = ready.popleft()
            yield item
            with changed:
                load -= taken
                changed.notify_all()
        if ending[0]:
            raise ending[0]
    finally:
        with changed:
            abandoned = True
            changed.notify_all()


def batches_of(config: TaskConfig, chunk: Chunk, in_memory: Any = None) -> Iterator[NumberedBatch]:
    """`in_memory` is this chunk's part of an input that is a Python object."""
    if chunk.spool:
        return _unspooled(config.folder, chunk, chunk.spool)
    batches = _read(config, chunk, in_memory)
    return chunk.selection.of(batches, config.recipe) if chunk.selection else batches


def _read(config: TaskConfig, chunk: Chunk, in_memory: Any) -> Iterator[NumberedBatch]:
    rows = lines = numbered = 0
    for number, span in enumerate(chunk.partition.spans):
        before = rows - span.file.first_row, lines  # a slice's rows come with their numbers in the whole file
        try:
            for batch in (
                read(span, config.reading) if in_memory is None else read_in_memory(in_memory, span, config.reading)
            ):
                rows, lines, count = rows + batch.rows_read, lines + batch.lines_read, len(batch.rows)
                yield NumberedBatch(batch, number, *before, np.arange(numbered, numbered + count), count)
                numbered += count
        except InputError:
            check_version(span.file)  # a file that is being rewritten looks broken
            raise
        check_version(span.file)


def needs_unpacking(config: TaskConfig, chunk: Chunk) -> bool:
    """Whether this is far more than one task's work: a huge compressed file, say, or a huge row group."""
    big = (
        span for span in chunk.partition.spans if span.file.size > config.unpack_above and not span.file.is_in_memory
    )
    return not chunk.spool and any(owned_bytes(span, config.reading) > config.unpack_above for span in big)


def write_spools(config: TaskConfig, chunk: Chunk, batches: Iterable[NumberedBatch]) -> Iterator[Spool]:
    """Each spool is named by its content, so a second attempt finds the records of the first one's."""
    store, packed, stored_bytes = store_for(config.folder), bytearray(), 0
    encoder = msgspec.msgpack.Encoder(enc_hook=lambda array: np.ascontiguousarray(array).view(np.uint8).data)

    def flush() -> Spool:
        name = f"{chunk.name}-{xxhash.xxh3_64_hexdigest(packed)}"
        if not sound_record(config.folder, name, TokenizeRecord):
            store.write(f"{config.folder}/{name}.spool", [packed])
        return Spool(name, Blob(f"{name}.spool", len(packed), crc32(packed)), stored_bytes)

    for each in batches:
        start = len(packed)
        encoder.encode_into(each, packed, start + 8)
        packed[start : start + 8] = (len(packed) - start - 8).to_bytes(8, "little")
        stored_bytes += each.batch.stored_bytes
        if len(packed) >= config.spool_size:
            yield flush()
            packed, stored_bytes = bytearray(), 0
    if packed:
        yield flush()


def _unspooled(folder: str, chunk: Chunk, spool: Spool) -> Iterator[NumberedBatch]:
    try:
        data = memoryview(read_piece(spool.blob.piece(folder)))
    except Missing as error:
        unpacked = dataclasses.replace(chunk, spool=None)
        store_for(folder).delete([record_url(folder, unpacked.name)])  # so that it is unpacked again
        raise Damaged(str(error)) from None
    while data:
        end = 8 + int.from_bytes(data[:8], "little")
        fields, data = msgspec.msgpack.decode(data[8:end]), data[end:]
        batch = RowBatch(**fields.pop("batch"))
        restored = dataclasses.replace(
            batch,
            cells=tuple(map(_cells, batch.cells)),
            rows=np.frombuffer(batch.rows, "<i8"),
            lines=np.frombuffer(batch.lines, "<i8"),
            skipped=msgspec.convert(batch.skipped, list[Skipped]),
        )
        yield NumberedBatch(restored, **fields | {"numbers": np.frombuffer(fields["numbers"], "<i8")})


def _cells(own: Any) -> Any:
    if not isinstance(own, dict):
        return own
    return Texts(np.frombuffer(own["data"], np.uint8), *(np.frombuffer(own[key], "<i8") for key in ("starts", "stops")))


def gathered(batches: Iterable[Measured]) -> Iterator[list[Measured]]:
    """Groups of small batches of different spans, with no skipped row. Any other batch comes alone."""
    group: list[Measured] = []
    try:
        for each in batches:
            read, text_bytes = each
            is_alone = read.batch.skipped or sum(text_bytes) > SMALL_BYTES
            if group and (is_alone or group[-1][0].span == read.span or len(group) == MOST_BATCHES):
                yield group
                group = []
            if is_alone:
                yield [each]
            else:
                group.append(each)
    except Exception:
        yield from filter(None, [group])  # a bad row among these comes first
        raise
    yield from filter(None, [group])


def as_one(group: Sequence[NumberedBatch]) -> NumberedBatch:
    """Its rows and lines count through the partition. Its other counts are the first batch's."""
    if not group[1:]:
        return group[0]
    batches = [each.batch for each in group]
    batch = replace(
        batches[0],
        cells=tuple(list(chain.from_iterable(own)) for own in zip(*(each.cells for each in batches), strict=True)),
        rows=np.concatenate([each.batch.rows + each.rows_before for each in group]),
        lines=np.concatenate([each.batch.lines + each.lines_before for each in group]),
        ids=[own for each in batches for own in each.ids or [""] * len(each.rows)],
    )
    return NumberedBatch(batch, group[0].span, 0, 0, np.concatenate([each.numbers for each in group]), 0)

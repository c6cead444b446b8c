"""A tokenize task's input: its chunk, the rows that `--count` wants of it, and how they are read in batches."""

import collections
import contextlib
import dataclasses
import secrets
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.core.arrays import Texts, filled
from dasktok.core.order import Order
from dasktok.display.scope import start_thread
from dasktok.errors import InputError
from dasktok.sources import Partition, ReadOptions, RowBatch, Skipped, check_version, owned_bytes, read, read_in_memory
from dasktok.stages.shards import Blob, Damaged, read_piece, record_url, sound_record
from dasktok.stages.split import Split
from dasktok.stages.tokenize.row_steps import RowSteps
from dasktok.stages.tokenize.stats import Spool, TokenizeRecord
from dasktok.stores import Missing, crc32, store_for
from dasktok.tokenizers import Recipe

T = TypeVar("T")
SMALL_BYTES, MOST_BATCHES = 64_000, 32


@dataclass(frozen=True)
class NumberedBatch:
    """A batch with its place in the partition. Spools store it, so its fields are a format."""

    batch: RowBatch
    span: int  # the number of its span
    rows_before: int  # this and `lines_before` count the earlier spans
    lines_before: int
    numbers: NDArray[np.int64]  # of its documents, counted through the partition
    numbered: int  # how many numbers it used, also for documents that it has lost since

    def keeping(self, places: NDArray[np.integer]) -> "NumberedBatch":
        return replace(self, batch=self.batch.keeping(places), numbers=self.numbers[places])


def blank_rows(batch: RowBatch, recipe: Recipe) -> NDArray[np.bool_]:
    """Flag the rows that are sure to give no document in the first column, as the format drops empty ones."""
    if not recipe.drops_empty:
        return np.zeros(len(batch.rows), bool)
    if isinstance(cells := batch.cells[0], Texts):
        return ~filled(cells.stripped() if recipe.strip else cells)
    return np.array([not cell or (recipe.strip and str(cell).isspace()) for cell in cells], bool)


@dataclass(frozen=True)
class First:
    """A chunk's rows up to the `count`-th that is not blank. Reading stops there.

    This is what lets `--count` stop reading early. Where rows and documents differ, the `Count` stage trims the excess.
    """

    count: int

    @property
    def suffix(self) -> str:
        return f"-first{self.count}"

    def of(self, batches: Iterable[NumberedBatch], recipe: Recipe) -> Iterator[NumberedBatch]:
        rows = lines = found = 0  # in the partition so far
        for numbered_batch in batches:
            filled = np.flatnonzero(~blank_rows(numbered_batch.batch, recipe))
            if found + len(filled) < self.count:
                rows, lines, found = (
                    rows + numbered_batch.batch.rows_read,
                    lines + numbered_batch.batch.lines_read,
                    found + len(filled),
                )
                yield numbered_batch
                continue
            last = numbered_batch.keeping(np.arange(filled[self.count - found - 1] + 1))
            batch = last.batch
            skipped = [row for row in batch.skipped if row.row < batch.rows[-1]]
            rows_read = last.rows_before + int(batch.rows[-1]) + 1 - rows
            lines_read = last.lines_before + int(batch.lines[-1]) + 1 - lines
            dropped = {reason: [row for row in own if row < batch.rows[-1]] for reason, own in batch.dropped.items()}
            batch = replace(batch, rows_read=rows_read, lines_read=lines_read, skipped=skipped, dropped=dropped)
            yield replace(last, batch=batch, numbered=len(batch.rows))
            return


@dataclass(frozen=True)
class Drawn:
    """A chunk's rows among the first `count` of a shuffled order."""

    count: int
    order: Order
    numbers_before: int
    is_extended: bool  # past --count, to make up for rows that give no document

    @property
    def suffix(self) -> str:
        return f"-first{self.count}" if self.is_extended else ""

    def of(self, batches: Iterable[NumberedBatch], recipe: Recipe) -> Iterator[NumberedBatch]:
        for numbered_batch in batches:
            numbers = np.minimum(numbered_batch.numbers + self.numbers_before, self.order.total - 1)
            is_drawn = self.order.positions(numbers) < self.count
            kept = numbered_batch.keeping(np.flatnonzero(is_drawn))
            dropped = numbered_batch.batch.dropped | {"count": numbered_batch.batch.rows[~is_drawn].tolist()}
            yield replace(kept, batch=replace(kept.batch, dropped=dropped))


@dataclass(frozen=True)
class TokenizeConfig:
    """The settings that every tokenize task of a run shares."""

    run_id: str
    folder: str
    reading: ReadOptions
    recipe: Recipe
    engine: str
    steps: RowSteps
    renumbers: bool  # whether rows and documents differ, so that each pair of shards is numbered from 0
    split: Split
    unpack_above: int
    spool_size: int
    report_seconds: float

    @property
    def tokenizer_url(self) -> str:
        """The tokenizer's address in the store. It is too big to send with each task."""
        return f"{self.folder}/tokenizer.json"


@dataclass(frozen=True, slots=True)
class Chunk:
    """One task's input: a partition, or one spool of a partition that was unpacked."""

    partition: Partition
    spool: Spool | None = None
    selection: First | Drawn | None = None

    @property
    def name(self) -> str:
        suffix = self.selection.suffix if self.selection else ""
        return self.spool.name if self.spool else f"{self.partition.index:06}{suffix}"

    def __dask_tokenize__(self) -> str:
        """Return a random name, since Dask would otherwise hash each of the chunk's files, which is slow."""
        return secrets.token_hex(16)

    def __str__(self) -> str:
        first, others = self.partition.spans[0], len(self.partition.spans) - 1
        place = f"{first.file.name}, bytes {first.start:,} to {first.stop:,}"
        return f"partition {self.partition.index} ({place}{f', and {others:,} more files' if others else ''})"


Measured = tuple[NumberedBatch, tuple[int, ...]]  # with each column's bytes of text


def read_ahead(items: Generator[T, None, None], room: int, weight: Callable[[T], int]) -> Iterator[T]:
    """Produce the items on another thread, keeping their order and any error. It pauses once they weigh `room`."""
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


def batches_of(config: TokenizeConfig, chunk: Chunk, in_memory: Any = None) -> Iterator[NumberedBatch]:
    """Read the chunk's batches. `in_memory` is the chunk's part of an input that is a Python object."""
    if chunk.spool:
        return _unspooled(config.folder, chunk, chunk.spool)
    batches = _read(config, chunk, in_memory)
    return chunk.selection.of(batches, config.recipe) if chunk.selection else batches


def _read(config: TokenizeConfig, chunk: Chunk, in_memory: Any) -> Iterator[NumberedBatch]:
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


def needs_unpacking(config: TokenizeConfig, chunk: Chunk) -> bool:
    """Whether this is far more than one task's work: a huge compressed file, say, or a huge row group."""
    big = (
        span for span in chunk.partition.spans if span.file.size > config.unpack_above and not span.file.is_in_memory
    )
    return not chunk.spool and any(owned_bytes(span, config.reading) > config.unpack_above for span in big)


def write_spools(config: TokenizeConfig, chunk: Chunk, batches: Iterable[NumberedBatch]) -> Iterator[Spool]:
    """Write the batches to spools. Each is named by its content, so a second attempt finds the first one's records."""
    store, packed, stored_bytes = store_for(config.folder), bytearray(), 0
    encoder = msgspec.msgpack.Encoder(enc_hook=lambda array: np.ascontiguousarray(array).view(np.uint8).data)

    def flush() -> Spool:
        name = f"{chunk.name}-{xxhash.xxh3_64_hexdigest(packed)}"
        if not sound_record(config.folder, name, TokenizeRecord):
            store.write(f"{config.folder}/{name}.spool", [packed])
        return Spool(name, Blob(f"{name}.spool", len(packed), crc32(packed)), stored_bytes)

    for numbered_batch in batches:
        start = len(packed)
        encoder.encode_into(numbered_batch, packed, start + 8)
        packed[start : start + 8] = (len(packed) - start - 8).to_bytes(8, "little")
        stored_bytes += numbered_batch.batch.stored_bytes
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
    """Join batches into one, whose rows and lines count through the partition. Its other counts are the first's."""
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

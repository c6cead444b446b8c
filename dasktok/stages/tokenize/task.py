"""What a worker does with its chunk: read and encode it, then store its shards and its record."""

import contextlib
import functools
import hashlib
import logging
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total, text_size
from dasktok.core.ledger import Ledger
from dasktok.core.process import current_heartbeat
from dasktok.display.events import Reporter, announce
from dasktok.display.figures import Effort
from dasktok.display.scope import Scope, within
from dasktok.engines import Encoder
from dasktok.sources import BadRow, RowBatch, Skipped, Span
from dasktok.stages.shards import Damaged, Documents, Shard, TaskRecord, fields, recorded, write_shards
from dasktok.stages.split import text_hashes
from dasktok.stages.tokenize.chunks import (
    Chunk,
    First,
    Measured,
    NumberedBatch,
    TokenizeConfig,
    as_one,
    batches_of,
    blank_rows,
    gathered,
    needs_unpacking,
    read_ahead,
    write_spools,
)
from dasktok.stages.tokenize.decontaminate import Hit
from dasktok.stages.tokenize.lists import HITS, SKIPPED, write_list
from dasktok.stages.tokenize.row_steps import BatchResult
from dasktok.stages.tokenize.stats import MOST_WARNINGS, Counts, Stats, TokenizeRecord, doubled_ends
from dasktok.stores import store_for
from dasktok.tokenizers import Recipe

log = logging.getLogger(__name__)

AHEAD_BYTES = 16_000_000
SHARD_BYTES = 96 << 20  # a chunk with more tokens than this is stored as several shards
DOCUMENT_BYTES = 96  # counted beside a document's own size, for the arrays with which later stages sort and pick


@dataclass(frozen=True)
class EncodedBatch:
    """Rows as tokens, and what they add to the counts of their files. With skipped rows or hits, there is one file."""

    documents: Documents
    ledger: Ledger
    counts: Sequence[Counts]
    warnings: Sequence[str]
    skipped: Sequence[Skipped]
    hits: Sequence[Hit]
    effort: Effort = field(default_factory=Effort)


@dataclass(frozen=True)
class _Wanted:
    recipe: Recipe
    engine: str
    spec_url: str = field(compare=False)  # so the datasets of a build share an encoder


def warm_encoder(spec_url: str, recipe: Recipe, engine: str) -> Encoder:
    """Build the encoder once in each process. Building is slow, and an engine speeds up as its word cache fills."""
    return _encoder(_Wanted(recipe, engine, spec_url))


@functools.lru_cache(maxsize=1)
def _encoder(wanted: _Wanted) -> Encoder:
    spec = store_for(wanted.spec_url).read(wanted.spec_url)
    if hashlib.sha256(spec).hexdigest() != wanted.recipe.fingerprint:
        raise Damaged(f"{wanted.spec_url} is not the tokenizer that this run saved there.")
    with current_heartbeat().waiting():  # its imports may come from a cold shared file system
        return Encoder(wanted.recipe, spec, wanted.engine)


def encode_chunks(config: TokenizeConfig, chunks: Sequence[Chunk], in_memory: Any = None) -> Iterator[EncodedBatch]:
    """Read and encode the chunks lazily, a batch at a time. Nothing is read if the result is never used."""
    encoder = warm_encoder(config.tokenizer_url, config.recipe, config.engine)
    for chunk in chunks:
        asked, ahead = time.perf_counter(), in_memory is None and _has_latency(config, chunk)
        for group in gathered(_measured_batches(config, chunk, in_memory, ahead=ahead)):
            arrived = time.perf_counter()
            for batch in _encoded(encoder, config, chunk, group):
                size = sum(own.stored_bytes for own in batch.counts)
                yield replace(
                    batch, effort=Effort(size, reading=arrived - asked, encoding=time.perf_counter() - arrived)
                )
                asked = arrived = time.perf_counter()


def _encoded(encoder: Encoder, config: TokenizeConfig, chunk: Chunk, group: Sequence[Measured]) -> list[EncodedBatch]:
    """Encode a group of batches at once. If a row must be reported, encode each batch alone to learn its file."""
    if group[1:]:
        with contextlib.suppress(BadRow):
            together = _encoded_as_one(encoder, config, chunk, group)
            if not together.skipped and not together.hits:
                return [together]
    return [_encoded_as_one(encoder, config, chunk, [each]) for each in group]


def _encoded_as_one(encoder: Encoder, config: TokenizeConfig, chunk: Chunk, group: Sequence[Measured]) -> EncodedBatch:
    read, spans = as_one([each for each, _ in group]), chunk.partition.spans
    if first := next((each for each, _ in group if len(each.batch.rows)), None):
        size, rows = sum(sum(text_bytes) for _, text_bytes in group), first.batch.rows
        current_heartbeat().begin(size, spans[first.span].place, int(rows[0]), int(rows[-1]))
    result = config.steps.apply(encoder, spans[read.span], read.batch)
    documents = config.split.assign(_placed(read, result, config))
    kept = [each.batch for each, _ in group] if group[1:] else [result.batch]
    cuts = np.searchsorted(result.places, running_total([len(batch.rows) for batch in kept]))
    tokens = zip(*(np.diff(documents.bounds(column)[1][cuts]).tolist() for column in documents.columns), strict=True)
    counts = [
        _file_counts(spans[each.span], each, batch, text_bytes, own)
        for (each, text_bytes), batch, own in zip(group, kept, tokens, strict=True)
    ]
    counts[0] = _with_totals(counts[0], encoder, config, result)
    if isinstance(chunk.selection, First):
        counts[0] = msgspec.structs.replace(counts[0], blank=int(blank_rows(read.batch, config.recipe).sum()))
    places = [f" in {spans[each.span].file.name}" for each, _ in group]
    ledger = sum(map(RowBatch.ledger, kept, places), Ledger()).then("encode", len(documents), result.changes, places[0])
    warnings = [warning for batch in kept for warning in batch.warnings]
    return EncodedBatch(documents, ledger, counts, warnings, result.batch.skipped, result.hits)


def _placed(read: NumberedBatch, result: BatchResult, config: TokenizeConfig) -> Documents:
    """The documents with their place in the partition, and what else they take from their rows."""
    kept, documents, places = result.batch, result.documents, result.places
    others = {
        fields.ROW: documents[fields.ROW] + read.rows_before,
        fields.LINE: documents[fields.LINE] + read.lines_before,
        fields.NUMBER: read.numbers[np.searchsorted(read.batch.rows, documents[fields.ROW])],
    }
    if config.split.validation:
        others[fields.TEXT_HASH] = text_hashes(result.texts)[places]
    if config.reading.id_column:
        others[fields.ROW_ID] = np.array(kept.ids or [""] * len(kept.rows), object)[places]
    return documents | others


def count_rows(
    config: TokenizeConfig, chunks: Sequence[Chunk], in_memory: Any = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield, for each chunk, how many rows it numbers, and the numbers of its blank rows."""
    for chunk in chunks:
        numbered, blank = 0, [np.empty(0, np.int64)]
        for each in batches_of(config, chunk, in_memory):
            checkpoint()
            numbered += each.numbered
            blank.append(each.numbers[blank_rows(each.batch, config.recipe)])
        yield numbered, np.concatenate(blank)


def _measured_batches(
    config: TokenizeConfig, chunk: Chunk, in_memory: Any = None, *, ahead: bool
) -> Iterator[Measured]:
    measured = ((each, tuple(map(text_size, each.batch.cells))) for each in batches_of(config, chunk, in_memory))
    return read_ahead(measured, AHEAD_BYTES, _weight) if ahead else measured


def _weight(item: Measured) -> int:
    return sum(item[1]) + 100 * len(item[0].batch.rows) + 1000


def _has_latency(config: TokenizeConfig, chunk: Chunk) -> bool:
    """Whether to read ahead on a thread. On a local disk the kernel does that, and a thread would slow the engine."""
    url = config.folder if chunk.spool else chunk.partition.spans[0].file.url
    return store_for(url).has_latency(url)


def _file_counts(
    span: Span, read: NumberedBatch, kept: RowBatch, text_bytes: tuple[int, ...], tokens: tuple[int, ...]
) -> Counts:
    return Counts(
        span.file_index,
        kept.stored_bytes,
        kept.rows_read,
        kept.lines_read,
        kept.repaired,
        read.numbered,
        present=tuple(map(int, kept.has_column)),
        text_bytes=text_bytes,
        tokens=tokens,
        fields=tuple(map(int, kept.has_field)),
    )


def _with_totals(counts: Counts, encoder: Encoder, config: TokenizeConfig, result: BatchResult) -> Counts:
    """Add the counts that matter only in sum, so that one file of a group can hold them for all."""
    unknown, special = (
        zip(*map(encoder.token_stats.of, result.encoded), strict=True) if encoder.token_stats else ((), ())
    )
    cells = result.batch.keeping(result.places).cells if config.renumbers else result.batch.cells
    return msgspec.structs.replace(
        counts,
        empty=tuple(encoder.count_empty(own, result.documents[fields.sequences(at)]) for at, own in enumerate(cells)),
        unknown=unknown,
        special=special,
        doubled=sum(doubled_ends(tokens, config.recipe.eod_id) for tokens in result.encoded),
    )


def store_chunk(config: TokenizeConfig, chunk: Chunk, batches: Iterable[EncodedBatch]) -> TokenizeRecord:
    """The chunk's record: the one in the store if it is sound, or else a new one."""
    with within(Scope(config.run_id)):
        record = recorded(config.folder, chunk.name, TokenizeRecord, lambda: _make_record(config, chunk, batches))
        if chunk.spool:
            store_for(config.folder).delete([chunk.spool.blob.piece(config.folder).url])
        return record


def _make_record(config: TokenizeConfig, chunk: Chunk, batches: Iterable[EncodedBatch]) -> TokenizeRecord:
    log.debug("Began %s.", chunk)
    try:
        record = _unpack(config, chunk) if needs_unpacking(config, chunk) else _write_shards(config, chunk, batches)
    except Exception as error:
        error.add_note(f"It happened on {socket.gethostname()}, in {chunk}.")  # shown only with a traceback
        raise
    log.debug("Finished partition %d: %d rows.", chunk.partition.index, record.stats.total.rows)
    return record


def _unpack(config: TokenizeConfig, chunk: Chunk) -> TokenizeRecord:
    spools = []
    warm_encoder(config.tokenizer_url, config.recipe, config.engine)  # the readers' fast path comes with the engine
    for spool in write_spools(config, chunk, (each for each, _ in _measured_batches(config, chunk, ahead=True))):
        checkpoint()
        spools.append(spool)
        announce(config.run_id, "spooled", (chunk.name, msgspec.to_builtins(spool)))
    return TaskRecord(chunk.name, config.run_id, Stats(config.engine, Ledger(), spools=tuple(spools)))


def _write_shards(config: TokenizeConfig, chunk: Chunk, batches: Iterable[EncodedBatch]) -> TokenizeRecord:
    folder, task = config.folder, chunk.partition.index
    reporter = Reporter(config.run_id, chunk.name, config.report_seconds)
    counts: dict[int, Counts] = {}
    shards: list[Shard] = []
    skipped: list[tuple[int, Skipped]] = []
    hits: list[tuple[int, Hit]] = []
    pending: list[Documents] = []
    ledger, warnings, pending_bytes = Ledger(), list[str](), 0
    for batch in batches:
        checkpoint()
        for own in batch.counts:
            file = own.file
            counts[file] = counts[file] + own if file in counts else own
        ledger, warnings = ledger + batch.ledger, [*warnings, *batch.warnings][:MOST_WARNINGS]
        skipped += [(file, row) for row in batch.skipped]
        hits += [(file, hit) for hit in batch.hits]
        reporter.advance(batch.effort, len(batch.documents), sum(sum(own.tokens) for own in batch.counts))
        pending.append(batch.documents)
        if (
            pending_bytes := pending_bytes + batch.documents.size + DOCUMENT_BYTES * len(batch.documents)
        ) >= SHARD_BYTES:
            with reporter.writing():
                shards += write_shards(folder, task, pending, config.renumbers)
            pending, pending_bytes = [], 0
    with reporter.writing():
        shards += write_shards(folder, task, pending, config.renumbers)
    reporter.send()
    lists = write_list(folder, task, SKIPPED, skipped) + write_list(folder, task, HITS, hits)
    stats = Stats(config.engine, ledger, tuple(counts.values()), tuple(warnings))
    return TaskRecord(chunk.name, config.run_id, stats, tuple(shards), lists)

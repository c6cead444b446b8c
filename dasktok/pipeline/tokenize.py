"""What a worker does with a partition: read and encode it, then store its shards and its record."""

import functools
import hashlib
import itertools
import logging
import operator
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dasktok.engines import Encoder, Recipe, UnencodableText
from dasktok.errors import InputError
from dasktok.pipeline.graph import stop_if_cancelled
from dasktok.pipeline.read_ahead import read_ahead
from dasktok.pipeline.shards import Counts, Damaged, Record, Rows, Shard, is_sound, write_shard
from dasktok.pipeline.workspace import Workspace, sealed
from dasktok.progress.events import Reporter
from dasktok.sources import BadRow, Batch, Partition, Reading, Span, check_version, read
from dasktok.stores import store_for

log = logging.getLogger(__name__)

AHEAD = 8  # batches
SHARD_BYTES = 96 << 20  # a partition with more tokens than this is stored as several shards


@dataclass(frozen=True)
class Work:
    """What every tokenize task of a run needs. The tokenizer itself is big, so it waits in the workspace."""

    run_id: str
    plan_id: str
    workspace: Workspace
    reading: Reading
    recipe: Recipe
    engine: str
    dtype: str


@dataclass(frozen=True)
class Encoded:
    """One batch, and what it adds to its file's counts and to the progress."""

    rows: Rows
    counts: Counts
    stored_bytes: int


@functools.lru_cache(maxsize=1)
def warm_encoder(spec_url: str, recipe: Recipe, engine: str) -> Encoder:
    """Built once for each process: building is slow, and an engine gets faster as its word cache fills."""
    spec = store_for(spec_url).read(spec_url)
    if hashlib.sha256(spec).hexdigest() != recipe.fingerprint:
        raise Damaged(f"{spec_url} is not the tokenizer that this run saved there.")
    return Encoder(recipe, spec, engine)


def encode_partitions(work: Work, partitions: Sequence[Partition]) -> Iterator[Encoded]:
    """Lazy: text and tokens exist a batch at a time, and not at all if nothing asks for them."""
    spans = [span for partition in partitions for span in partition.spans]
    encoder = warm_encoder(work.workspace.tokenizer(work.plan_id), work.recipe, work.engine)
    before = (0, 0)  # the rows and lines of the spans that are done
    for _, batches in itertools.groupby(read_ahead(_batches(spans, work.reading), AHEAD), key=operator.itemgetter(0)):
        rows, lines = before
        for span, batch in batches:
            yield _encode(encoder, np.dtype(work.dtype), span, batch, *before)
            rows, lines = rows + batch.rows_read, lines + batch.lines_read
        before = rows, lines


def _batches(spans: Sequence[Span], reading: Reading) -> Generator[tuple[Span, Batch], None, None]:
    for span in spans:
        try:
            yield from ((span, batch) for batch in read(span, reading))
        except InputError:
            check_version(span.file)  # a file that is being rewritten looks broken
            raise
        check_version(span.file)


def _encode(encoder: Encoder, dtype: np.dtype, span: Span, batch: Batch, rows: int, lines: int) -> Encoded:
    try:
        columns = tuple(encoder.encode(cells, dtype) for cells in batch.cells)
    except UnencodableText as error:
        raise BadRow(span, int(batch.rows[error.index]), int(batch.lines[error.index]), error.reason) from None
    counts = Counts(
        span.file_index,
        batch.rows_read,
        batch.lines_read,
        batch.repaired,
        batch.has_column,
        empty=tuple(sum(map(operator.not_, cells)) for cells in batch.cells),
        tokens=tuple(len(tokens.ids) for tokens in columns),
    )
    return Encoded(Rows(columns, batch.rows + rows, batch.lines + lines), counts, batch.stored_bytes)


def store_partition(work: Work, partition: Partition, batches: Iterable[Encoded]) -> Record:
    """The partition's record: the one in the store if it is sound, or else a new one."""
    workspace, folder = work.workspace, work.workspace.shards(work.plan_id)
    url = workspace.record(work.plan_id, partition.index)
    if workspace.store.stat(url):
        record = workspace.load(url, Record)
        if record and record.partition == partition.index and is_sound(folder, record):
            return record
        log.warning("The shard of partition %d was damaged, and is being made again.", partition.index)
        workspace.store.delete([url])
    record = _write_shards(work, partition, batches)
    if workspace.store.create(url, sealed(record)):
        return record
    return workspace.load(url, Record) or record


def _write_shards(work: Work, partition: Partition, batches: Iterable[Encoded]) -> Record:
    folder, attempt = work.workspace.shards(work.plan_id), f"{partition.index:06}-{secrets.token_hex(4)}"
    reporter = Reporter(work.run_id, partition.index)
    counts = {span.file_index: Counts.none(span.file_index, len(work.reading.columns)) for span in partition.spans}
    shards: list[Shard] = []
    held: list[Rows] = []
    held_bytes = 0
    for batch in batches:
        stop_if_cancelled()
        counts[batch.counts.file] += batch.counts
        reporter.advance(batch.stored_bytes, batch.counts.rows, sum(batch.counts.tokens))
        if len(batch.rows.rows):
            held.append(batch.rows)
            held_bytes += sum(tokens.ids.nbytes + 48 * len(tokens.sequences) for tokens in batch.rows.columns)
        if held_bytes >= SHARD_BYTES:
            shards.append(write_shard(folder, f"{attempt}-{len(shards)}", held))
            held, held_bytes = [], 0
    if held:
        shards.append(write_shard(folder, f"{attempt}-{len(shards)}", held))
    return Record(partition.index, work.run_id, work.engine, tuple(counts.values()), tuple(shards))

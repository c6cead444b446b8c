"""The first two steps of the flow as bags, for graphs of the user's own. They write nothing, and resume nothing."""

import functools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dask.bag as db
import numpy as np
from dask.delayed import delayed
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from dasktok import sources
from dasktok.core.arrays import Cell
from dasktok.engines import Encoder
from dasktok.errors import UsageError
from dasktok.options import Job, as_flag
from dasktok.sources import ReadOptions, RowBatch, Span
from dasktok.stages.shards import fields
from dasktok.stages.tokenize.prepare import Prepared, partition_size
from dasktok.stages.tokenize.row_steps import RowSteps
from dasktok.stores import Access, current_access, with_access
from dasktok.tokenizers import Recipe


class ByteRange(NamedTuple):
    file: str
    start: int
    stop: int


NEED_A_STORE = (
    *("shuffle", "count", "validation", "decontaminate", "dedup", "dedup_against", "near_dedup", "drop_ids"),
    *("pack", "append"),
)


@dataclass(frozen=True)
class TextRows:
    """Some rows of one range. `rows` and `skipped` count from 0 at the range's first row."""

    range: ByteRange
    rows: NDArray[np.int64]
    skipped: NDArray[np.int64]
    columns: dict[str, list[Cell]] = field(repr=False)


@dataclass(frozen=True)
class TokenArrays:
    """One column of some rows of one range. The document of `rows[n]` is `ids[offsets[n]:offsets[n + 1]]`."""

    range: ByteRange
    rows: NDArray[np.int64]
    skipped: NDArray[np.int64]
    column: str
    ids: NDArray[np.integer]
    offsets: NDArray[np.int64]
    mask: NDArray[np.bool_] | None = None  # with `chat`, true for each id that is a target


@dataclass(frozen=True)
class BagPartition:
    """An item of `dasktok.partitions`: what one task reads. Every row of the input belongs to exactly one."""

    index: int
    ranges: tuple[ByteRange, ...]
    _spans: tuple[Span, ...] = field(repr=False)
    _reading: ReadOptions = field(repr=False)
    _access: Access = field(default_factory=current_access, repr=False, compare=False)

    def read(self) -> list[TextRows]:
        with self._access.applied():
            return [
                TextRows(
                    _range(span),
                    *_rows(span, batch),
                    dict(zip(self._reading.columns, map(list, batch.cells), strict=True)),
                )
                for span, batch in self._batches()
            ]

    def _batches(self) -> Iterator[tuple[Span, RowBatch]]:
        for span in self._spans:
            rows, lacking = 0, set(self._reading.columns)
            for batch in sources.read(span, self._reading):
                rows += len(batch.rows)
                lacking -= {name for name, has in zip(self._reading.columns, batch.has_column, strict=True) if has}
                yield span, batch
            sources.check_version(span.file)
            if rows and lacking and span.is_whole:
                raise sources.missing_column(span.file, min(lacking), self._reading)


def _range(span: Span) -> ByteRange:
    return ByteRange(span.file.name, span.start, span.stop)


def _rows(span: Span, batch: RowBatch) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    skipped = np.array([each.row for each in batch.skipped], np.int64)
    return batch.rows - span.file.first_row, skipped - span.file.first_row


def partition_bag(job: Job) -> Any:
    return _bag(Prepared(job))


def _bag(prepared: Prepared) -> Any:
    source, reading, given = prepared.source, prepared.reading, prepared.job.values()
    if refused := [as_flag(name) for name in NEED_A_STORE if given[name]]:
        raise UsageError(f"A bag holds rows in the input's order, and stores nothing: {refused[0]} is for tokenize.")
    cuts = sources.partition(source, partition_size(prepared.job.cluster.partition_size, source.size, CPU_COUNT))
    items = [BagPartition(cut.index, tuple(map(_range, cut.spans)), cut.spans, reading) for cut in cuts]
    return db.from_sequence(items, partition_size=1)


def token_bag(job: Job) -> Any:
    prepared = Prepared(job)
    tokenizer = prepared.tokenizer
    encode = functools.partial(tokenize, tokenizer.recipe, tokenizer.engine, prepared.steps)
    # One node of the graph, which each worker fetches once.
    spec = delayed(zlib.compress(tokenizer.spec, 1), name=f"tokenizer-{tokenizer.recipe.fingerprint}")
    return _bag(prepared).map_partitions(with_access(encode), spec)


@functools.lru_cache(maxsize=1)
def _encoder(recipe: Recipe, engine: str, spec: bytes) -> Encoder:
    return Encoder(recipe, zlib.decompress(spec), engine)


def tokenize(
    recipe: Recipe, engine: str, steps: RowSteps, partitions: list[BagPartition], spec: bytes
) -> list[TokenArrays]:
    encoder, arrays = _encoder(recipe, engine, spec), []
    for partition in partitions:
        for span, texts in partition._batches():
            result = steps.apply(encoder, span, texts)
            (rows, skipped), documents = _rows(span, result.batch), result.documents
            for column, name in enumerate(partition._reading.columns):
                ids, mask = documents[fields.ids(column)], documents.fields.get(fields.mask(column))
                offsets = documents.bounds(column)[1]
                arrays.append(TokenArrays(_range(span), rows[result.places], skipped, name, ids, offsets, mask))
    return arrays

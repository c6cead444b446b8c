"""Input that is a Python object, a `datasets.Dataset` or a dask bag: one file whose spans are ranges of rows."""

import functools
import itertools
import pickle
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dasktok.errors import InputError, UsageError
from dasktok.sources.batches import Batcher, ReadOptions, RowBatch
from dasktok.sources.files import InputFile, Source, Span
from dasktok.sources.values import USUAL_ROWS, usual_keys

ROWS_AT_ONCE = 1000


class InMemory:
    """The driver's handle on the object."""

    file: InputFile
    partition_size: int | None = None  # if the object has cuts of its own
    sends_text = False  # with the tasks, rather than the paths of its files
    graph: Mapping[Any, Any] | None = None  # tasks of the user's, which Dask runs as they are

    def task(self, key: Any, span: Span) -> Any:
        """A graph node that gives a worker the span's part."""
        raise NotImplementedError

    def part(self, span: Span) -> Any:
        """The span's part, here on the driver."""
        raise NotImplementedError

    def bag(self, spans: Sequence[Span]) -> Any:
        from dask.bag import Bag

        name = f"in-memory-{secrets.token_hex(6)}"
        return Bag({(name, n): self.task((name, n), span) for n, span in enumerate(spans)}, name, len(spans))


def is_python_input(value: object) -> bool:
    return any(kind.__module__.startswith(("datasets.", "dask.bag.")) for kind in type(value).__mro__)


def in_memory_source(value: Any, split: str | None, reading: ReadOptions) -> Source:
    if isinstance(value, dict):  # a DatasetDict
        if (split := split or "train") not in value:
            raise InputError(f"The dataset has no split {split!r}. Choose one with split=: {', '.join(value)}.")
        value = value[split]
    elif split:
        raise UsageError("split= needs a dataset's name or a DatasetDict. Use the Dataset's own select() for a part.")
    if not hasattr(value, "npartitions") and not hasattr(value, "cache_files"):
        raise UsageError(f"A {type(value).__name__} cannot be cut into partitions. Give the dataset's name instead.")
    handle = _Bag(value) if hasattr(value, "npartitions") else _Dataset(value, reading)
    return Source((handle.file,), in_memory=handle)


def read_in_memory(part: Any, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    if isinstance(part, _Rows):
        from dasktok.sources.readers.arrow import row_batches

        return row_batches(part.record_batches(span.size), span, reading)
    return _bag_batches(part, span, reading)


def _bag_batches(items: Iterable[Any], span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    batcher = Batcher(span, reading, has_lines=False)
    first = list(itertools.islice(items := iter(items), USUAL_ROWS))
    batcher.usual_keys = functools.cache(
        lambda column: usual_keys((row for row in first if isinstance(row, dict)), column)
    )
    for item in itertools.chain(first, items):
        if batcher.row and batcher.row % ROWS_AT_ONCE == 0:
            yield batcher.take(batcher.row, span.start)
        batcher.found += 1
        batcher.add(
            item if isinstance(item, dict) else {"messages" if reading.chat else reading.columns[0]: item}, batcher.row
        )
    yield batcher.take(batcher.row, span.stop)


class _Bag(InMemory):
    partition_size = 1

    def __init__(self, bag: Any) -> None:
        self._keys = bag.__dask_keys__()
        self._bag, self.graph = bag, dict(bag.__dask_optimize__(bag.dask, self._keys))
        # Nothing tells whether a bag would give the same rows again, so no run takes over another's shards.
        self.file = InputFile("<dask bag>", bag.npartitions, secrets.token_hex(8))

    def task(self, key: Any, span: Span) -> Any:
        from dask.task_spec import Alias

        return Alias(key, self._keys[span.start])

    def part(self, span: Span) -> Any:
        raise UsageError("The size of a dask bag is not known until it is computed, so it cannot be planned.")


@dataclass(frozen=True)
class _Rows:
    """Some rows of a pickled Arrow table. One that lies on disk pickles as its paths."""

    table: bytes
    columns: list[str] | None
    rows: range | np.ndarray

    def record_batches(self, size: int) -> Iterable[tuple[Any, int]]:
        table, count = _unpickled(self.table), len(self.rows)
        for start in range(0, count, ROWS_AT_ONCE):
            taken = _take(table, self.rows[start : start + ROWS_AT_ONCE])
            for batch in (taken.select(self.columns) if self.columns else taken).combine_chunks().to_batches():
                yield batch, size * len(batch) // count


@functools.lru_cache(maxsize=1)
def _unpickled(table: bytes) -> Any:
    return pickle.loads(table)  # made by the driver a moment ago, and never stored


def _take(table: Any, rows: range | np.ndarray) -> Any:
    if not isinstance(rows, range):
        return table.fast_gather(rows.astype(np.int64))  # Arrow's own take would join the whole table's chunks
    return getattr(table, "fast_slice", table.slice)(rows.start, len(rows))


class _Dataset(InMemory):
    def __init__(self, dataset: Any, reading: ReadOptions) -> None:
        from datasets.table import MemoryMappedTable

        from dasktok.sources.readers.arrow import leaf_names, require_columns

        if dataset.format["type"] == "custom":
            raise UsageError("The dataset has a transform of its own (set_transform). Pass it as transform= instead.")
        self._table = dataset.data
        # After shuffle, filter or select, the table still holds every row, and this says which count.
        self._rows = range(len(dataset)) if dataset._indices is None else dataset._indices.column(0).to_numpy()
        reading = reading.among(leaf_names(self._table.schema))
        self._columns = reading.used_among(dataset.column_names)
        size = self._table.table.select(self._columns or dataset.column_names).nbytes
        self.file = InputFile("<Dataset>", size * len(dataset) // max(1, len(self._table)), dataset._fingerprint)
        require_columns(self._table.schema, Span(0, self.file, 0, 0), reading)
        blocks = itertools.chain.from_iterable(getattr(self._table, "blocks", [[self._table]]))
        self.sends_text = not all(isinstance(block, MemoryMappedTable) for block in blocks)
        self._pickled = b"" if self.sends_text else pickle.dumps(self._table)

    def task(self, key: Any, span: Span) -> Any:
        from dask.task_spec import DataNode

        return DataNode(key, self.part(span))

    def part(self, span: Span) -> _Rows:
        count, size = len(self._rows), max(1, span.file.size)
        rows = self._rows[
            count * span.start // size : count if span.stop == span.file.size else count * span.stop // size
        ]
        if not self.sends_text or not len(rows):
            return _Rows(self._pickled or pickle.dumps(None), self._columns, rows)
        taken = _take(self._table, rows)
        taken = taken.select(self._columns) if self._columns else taken
        # A slice would pickle with all of its parent's buffers.
        return _Rows(pickle.dumps(taken.take(np.arange(len(taken)))), None, range(len(taken)))

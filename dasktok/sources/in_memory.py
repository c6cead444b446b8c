"""Input that is a Python object: a `datasets.Dataset`, a pandas DataFrame, a list of rows or a dask bag.

The object stands as one file, whose spans are ranges of its rows.
"""

import functools
import itertools
import os
import pickle
import re
import secrets
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import cloudpickle
import numpy as np
import xxhash

from dasktok.errors import InputError, UsageError
from dasktok.sources.batches import Batcher, ReadOptions, RowBatch, no_such_column
from dasktok.sources.files import InputFile, Source, Span, named_as_data
from dasktok.sources.values import USUAL_ROWS, Row, paths_of, usual_keys

ROWS_AT_ONCE = 1000
LONGEST_PATH = 4096
MOST_MISSPELT = 20  # a list of more strings, none of which names a file, is no list of misspelt paths

_WORD_BREAK = re.compile(r"[\s\u3001\u3002\uff01\uff0c\uff1f]")
_ADDRESS = re.compile(r"[\w+.-]+://\S*|[.~]{0,2}/\w\S*")
_PATH_WITH_SPACES = re.compile(r".*\S/\S.*(?<![.?!])|.*\*.*\.\w+|.*\S\*")

UsualKeys = dict[str, set[str] | None]


class InMemory:
    """The driver's handle on the object."""

    file: InputFile
    partition_size: int | None = None  # if the object has cuts of its own
    sends_text = False  # with the tasks, rather than the paths of its files
    graph: Mapping[Any, Any] | None = None  # tasks of the user's, which Dask runs as they are

    def task(self, key: Any, span: Span) -> Any:
        """A graph node that gives a worker the span's part."""
        from dask.task_spec import DataNode

        return DataNode(key, self.part(span))

    def part(self, span: Span) -> Any:
        """The span's part, here on the driver."""
        raise NotImplementedError

    def bag(self, spans: Sequence[Span]) -> Any:
        from dask.bag import Bag

        name = f"in-memory-{secrets.token_hex(6)}"
        return Bag({(name, n): self.task((name, n), span) for n, span in enumerate(spans)}, name, len(spans))


def is_python_input(value: object) -> bool:
    """Whether `input` holds the rows themselves, and not their addresses."""
    if isinstance(value, list | tuple):
        return _are_rows(value)
    is_collection = any(kind.__module__.startswith(("datasets.", "dask.bag.")) for kind in type(value).__mro__)
    return is_collection or _is_data_frame(value)


def _is_data_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _are_rows(items: Sequence[Any]) -> bool:
    """Tell a list of rows from a list of paths. A list that could be either is refused."""
    if any(isinstance(item, os.PathLike) for item in items):
        return False
    if any(isinstance(item, dict | list) for item in items):
        return True
    strings = [item for item in items if isinstance(item, str)]
    text = next(filter(_reads_as_text, strings), None)
    if text is None:
        if len(strings) > 1 and all(item.isalnum() and not os.path.lexists(item) for item in strings):
            raise _ambiguous(f"{strings[0][:60]!r} is a single word, and no file or folder has that name")
        return False
    if path := next(filter(_reads_as_path, strings), None):
        raise _ambiguous(f"{path[:60]!r} looks like a path, and {text[:60]!r} like a text, as it names no file")
    for item in strings if len(strings) <= MOST_MISSPELT else ():
        if near := get_close_matches(item[:255], os.listdir(), n=1, cutoff=0.8):
            raise _ambiguous(f"{item[:60]!r} names no file, but is close to {near[0]!r}")
    if len(items) == 1 and re.fullmatch(r"[\w -]{,60}", text):
        raise _ambiguous(f"{text!r} could be the name of a folder, though there is none")
    return True


def _reads_as_text(item: str) -> bool:
    """Whether a string has several lines, or words that form no path. A CJK comma or full stop counts as a space."""
    has_words = _WORD_BREAK.search(item) and ("\n" in item or not _PATH_WITH_SPACES.fullmatch(item))
    return bool(has_words) and not _reads_as_path(item)


def _reads_as_path(item: str) -> bool:
    if len(item) > LONGEST_PATH or "\n" in item or not item:
        return False
    return bool(_ADDRESS.fullmatch(item)) or named_as_data(item) or os.path.lexists(os.path.expanduser(item))


def _ambiguous(reason: str) -> UsageError:
    return UsageError(
        f"The list given as --input could hold paths or texts: {reason}. "
        'Give texts as [{"text": each} for each in texts], and paths as pathlib.Path objects.'
    )


def in_memory_source(value: Any, split: str | None, reading: ReadOptions) -> Source:
    if isinstance(value, dict):  # a DatasetDict
        if (split := split or "train") not in value:
            raise InputError(f"The dataset has no split {split!r}. Choose one with split=: {', '.join(value)}.")
        value = value[split]
    elif split:
        raise UsageError("split= needs a dataset's name or a DatasetDict. Use the Dataset's own select() for a part.")
    handle: InMemory
    if isinstance(value, list | tuple):
        handle = _List(value, reading)
    elif _is_data_frame(value):
        handle = _Dataset(_dataset_of(value, reading), reading, "<DataFrame>")
    elif hasattr(value, "npartitions"):
        handle = _Bag(value)
    elif hasattr(value, "cache_files"):
        handle = _Dataset(value, reading, "<Dataset>")
    else:
        raise UsageError(f"A {type(value).__name__} cannot be cut into partitions. Give the dataset's name instead.")
    return Source((handle.file,), in_memory=handle)


def _dataset_of(frame: Any, reading: ReadOptions) -> Any:
    """Only the columns that the job uses are converted, so the others may hold anything. The index is not read."""
    import datasets

    frame = frame.rename(columns=str)
    used = reading.used_among(list(frame.columns))
    for column in reading.among(used).needed if used else reading.columns:
        if not any(path[0] in used for path in paths_of(column)):
            raise no_such_column(InputFile("<DataFrame>", 0, ""), column, list(frame.columns), reading)
    try:
        return datasets.Dataset.from_pandas(frame[used], preserve_index=False)
    except UnicodeError:
        raise InputError('The DataFrame has a lone surrogate. Pass frame.to_dict("records") to repair it.') from None
    except (ValueError, TypeError, NotImplementedError, OverflowError) as error:
        raise InputError(
            f"The DataFrame cannot be read as a table: {'; '.join(map(str, error.args))[:300]}. Give each column one "
            'name and one type, or pass frame.to_dict("records").'
        ) from None


def read_in_memory(part: Any, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    if isinstance(part, _Rows):
        from dasktok.sources.readers.arrow import row_batches

        return row_batches(part.record_batches(span.size), span, reading)
    if isinstance(part, _Items):
        return _item_batches(part.items, part.usual_keys, span, reading)
    first = list(itertools.islice(items := iter(part), USUAL_ROWS))
    return _item_batches(itertools.chain(first, items), _usual_keys(first, reading), span, reading)


def _as_row(item: Any, reading: ReadOptions) -> Row:
    return item if isinstance(item, dict) else {"messages" if reading.chat else reading.columns[0]: item}


def _usual_keys(items: Sequence[Any], reading: ReadOptions) -> UsualKeys:
    return {column: usual_keys((row for row in items if isinstance(row, dict)), column) for column in reading.columns}


def _item_batches(items: Iterable[Any], keys: UsualKeys, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    batcher = Batcher(span, reading, has_lines=False)
    batcher.usual_keys = keys.get
    for item in items:
        if batcher.row and batcher.row % ROWS_AT_ONCE == 0:
            yield batcher.take(batcher.row, span.start)
        batcher.found += 1
        batcher.add(_as_row(item, reading), batcher.row)
    yield batcher.take(batcher.row, span.stop)


def _share(count: int, span: Span) -> slice:
    """Which of an object's rows a span stands for."""
    size = max(1, span.file.size)
    return slice(count * span.start // size, count if span.stop == span.file.size else count * span.stop // size)


@dataclass(frozen=True)
class _Items:
    """Some items of a list."""

    items: Sequence[Any]
    usual_keys: UsualKeys  # of the whole list, so that the cuts do not decide which rows are bad


class _List(InMemory):
    sends_text = True

    def __init__(self, items: Sequence[Any], reading: ReadOptions) -> None:
        self._items, digest, sizes = list(items), xxhash.xxh3_128(), list[int]()

        def write(data: bytes) -> None:
            digest.update(data)
            sizes.append(len(data))

        pickler = cloudpickle.Pickler(types.SimpleNamespace(write=write), protocol=4)
        pickler.fast = True  # equal rows then give equal bytes, whether or not they share their strings
        try:
            pickler.dump(self._items)
        except (TypeError, ValueError, RecursionError, pickle.PicklingError) as error:
            raise UsageError(f"The list's rows cannot be sent to the workers: {error}. Leave that value out.") from None
        self.file = InputFile("<list>", sum(sizes), digest.hexdigest())
        self._usual_keys = _usual_keys(self._items, reading)

    def part(self, span: Span) -> _Items:
        return _Items(self._items[_share(len(self._items), span)], self._usual_keys)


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
    def __init__(self, dataset: Any, reading: ReadOptions, name: str) -> None:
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
        self.file = InputFile(name, size * len(dataset) // max(1, len(self._table)), dataset._fingerprint)
        require_columns(self._table.schema, Span(0, self.file, 0, 0), reading)
        blocks = itertools.chain.from_iterable(getattr(self._table, "blocks", [[self._table]]))
        self.sends_text = not all(isinstance(block, MemoryMappedTable) for block in blocks)
        self._pickled = b"" if self.sends_text else pickle.dumps(self._table)

    def part(self, span: Span) -> _Rows:
        rows = self._rows[_share(len(self._rows), span)]
        if not self.sends_text or not len(rows):
            return _Rows(self._pickled or pickle.dumps(None), self._columns, rows)
        taken = _take(self._table, rows)
        taken = taken.select(self._columns) if self._columns else taken
        # A slice would pickle with all of its parent's buffers.
        return _Rows(pickle.dumps(taken.take(np.arange(len(taken)))), None, range(len(taken)))

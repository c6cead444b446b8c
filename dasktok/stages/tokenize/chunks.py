"""What a tokenize task is given: its part of the input, and under `--count`, which of its rows are wanted."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Texts, filled
from dasktok.core.order import Order
from dasktok.sources import Partition, ReadOptions, RowBatch
from dasktok.stages.split import Split
from dasktok.stages.tokenize.row_steps import RowSteps
from dasktok.stages.tokenize.stats import Spool
from dasktok.tokenizers import Recipe


@dataclass(frozen=True)
class NumberedBatch:
    """A batch with its place in the partition. Spools store it, so its fields are a format."""

    batch: RowBatch
    span: int  # the number of its span
    rows_before: int  # these two: in the spans before that
    lines_before: int
    numbers: NDArray[np.int64]  # of its documents, counted through the partition
    numbered: int  # how many numbers it used, also for documents that it has lost since

    def keeping(self, places: NDArray[np.integer]) -> "NumberedBatch":
        return replace(self, batch=self.batch.keeping(places), numbers=self.numbers[places])


def blank_rows(batch: RowBatch, recipe: Recipe) -> NDArray[np.bool_]:
    """Those that are sure to give no document in the first column, as the format drops empty ones."""
    if not recipe.drops_empty:
        return np.zeros(len(batch.rows), bool)
    if isinstance(cells := batch.cells[0], Texts):
        return ~filled(cells.stripped() if recipe.strip else cells)
    return np.array([not cell or (recipe.strip and str(cell).isspace()) for cell in cells], bool)


@dataclass(frozen=True)
class First:
    """A chunk's rows up to the `count`-th that is not blank. Reading stops there."""

    count: int

    @property
    def suffix(self) -> str:
        return f"-first{self.count}"

    def of(self, batches: Iterable[NumberedBatch], recipe: Recipe) -> Iterator[NumberedBatch]:
        rows = lines = found = 0  # in the partition so far
        for each in batches:
            filled = np.flatnonzero(~blank_rows(each.batch, recipe))
            if found + len(filled) < self.count:
                rows, lines, found = rows + each.batch.rows_read, lines + each.batch.lines_read, found + len(filled)
                yield each
                continue
            last = each.keeping(np.arange(filled[self.count - found - 1] + 1))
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
        for each in batches:
            numbers = np.minimum(each.numbers + self.numbers_before, self.order.total - 1)
            is_drawn = self.order.positions(numbers) < self.count
            kept = each.keeping(np.flatnonzero(is_drawn))
            dropped = each.batch.dropped | {"count": each.batch.rows[~is_drawn].tolist()}
            yield replace(kept, batch=replace(kept.batch, dropped=dropped))


@dataclass(frozen=True)
class TaskConfig:
    """The same for every task of a run."""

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
        """The tokenizer is big, so it waits in the store and not in each task."""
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
        """Dask would otherwise name the chunk's task by a slow look at each of its files."""
        return secrets.token_hex(16)

    def __str__(self) -> str:
        first, others = self.partition.spans[0], len(self.partition.spans) - 1
        place = f"{first.file.name}, bytes {first.start:,} to {first.stop:,}"
        return f"partition {self.partition.index} ({place}{f', and {others:,} more files' if others else ''})"

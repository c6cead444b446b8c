"""`--count`: cutting a share's batches down to the documents that are wanted, before they are tokenized."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dasktok.pipeline.order import Order
from dasktok.sources import Batch


@dataclass(frozen=True)
class Placed:
    """A batch, the number of its span in the partition, and the rows and lines of the spans before."""

    batch: Batch
    span: int
    rows_before: int
    lines_before: int
    numbers: NDArray[np.int64]  # of its documents, counted through the partition
    numbered: int  # how many numbers it used, also for documents that it has lost since

    @classmethod
    def alone(cls, batch: Batch) -> "Placed":
        return cls(batch, 0, 0, 0, np.arange(len(batch.rows)), len(batch.rows))

    def keeping(self, wanted: NDArray[np.integer]) -> "Placed":
        """Only the documents at these places."""
        batch, places = self.batch, wanted.tolist()
        kept = replace(
            batch,
            cells=tuple([cells[at] for at in places] for cells in batch.cells),
            rows=batch.rows[wanted],
            lines=batch.lines[wanted],
            ids=batch.ids and [batch.ids[at] for at in places],
        )
        return replace(self, batch=kept, numbers=self.numbers[wanted])


@dataclass(frozen=True)
class First:
    """A share's first documents. Reading stops at the last of them."""

    count: int

    def of(self, batches: Iterable[Placed]) -> Iterator[Placed]:
        rows = lines = 0  # in the partition so far
        for placed in batches:
            if not placed.numbered or placed.numbers[-1] + 1 < self.count:
                rows, lines = rows + placed.batch.rows_read, lines + placed.batch.lines_read
                yield placed
                continue
            placed = placed.keeping(np.flatnonzero(placed.numbers < self.count))
            batch = placed.batch
            skipped = [row for row in batch.skipped if row.row < batch.rows[-1]]
            rows_read = placed.rows_before + int(batch.rows[-1]) + 1 - rows
            lines_read = placed.lines_before + int(batch.lines[-1]) + 1 - lines
            filtered = rows_read - len(batch.rows) - len(skipped)
            batch = replace(batch, rows_read=rows_read, lines_read=lines_read, skipped=skipped, filtered=filtered)
            yield replace(placed, batch=batch, numbered=len(batch.rows))
            return


@dataclass(frozen=True)
class Drawn:
    """A share's documents among the first `count` of a shuffled order. The others count as filtered."""

    count: int
    order: Order
    numbers_before: int

    def of(self, batches: Iterable[Placed]) -> Iterator[Placed]:
        for placed in batches:
            numbers = np.minimum(placed.numbers + self.numbers_before, self.order.total - 1)
            kept = placed.keeping(np.flatnonzero(self.order.positions(numbers) < self.count))
            filtered = placed.batch.filtered + len(placed.numbers) - len(kept.numbers)
            yield replace(kept, batch=replace(kept.batch, filtered=filtered))

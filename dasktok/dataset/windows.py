"""A dataset as a trainer reads it: windows of one length, in an order that follows from the seed and the step alone."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, SupportsIndex

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.core.arrays import IGNORED
from dasktok.core.order import Order
from dasktok.errors import UsageError

Batch = NDArray[np.int64] | dict[str, NDArray[np.int64]]
READ_AHEAD = 64  # windows, when they are iterated over


class Stream(Protocol):
    """All documents' ids joined, as a `Dataset` reads them. Each of `starts` begins a span of `length` tokens."""

    @property
    def tokens(self) -> int: ...
    def _spans(self, starts: NDArray[np.int64], length: int, masks: bool) -> tuple[NDArray, NDArray | None]: ...
    def _span_sources(self, starts: NDArray[np.int64], length: int) -> list[list[Any]]: ...


@dataclass(frozen=True)
class Windows:
    """Runs of `length + 1` ids, as int64: a model reads all but the last, and predicts all but the first.

    Made by `Dataset.windows`. With `labels`, a window or a batch is a dict of `input_ids` and `labels`, in which a
    token that is no target is -100. It holds no state, and pickles by address.

        windows = data.windows(4096, seed=0)
        len(windows), windows[5]                              # for any data loader
        windows.batch(step, 512, rank=rank, world_size=8)     # or with none
    """

    data: Stream
    length: int
    seed: int | None = None
    labels: bool = False
    _epoch: int = dataclasses.field(default=0, repr=False)

    def __post_init__(self) -> None:
        _require(self.length, "length", 1)
        _require(self._epoch, "epoch", 0)
        if self.seed is not None:
            _require(self.seed, "seed", 0)
        if self.data.tokens <= self.length:
            raise UsageError(f"A window takes {self.length + 1:,} tokens, and the dataset has {self.data.tokens:,}.")

    def __len__(self) -> int:
        return (self.data.tokens - 1) // self.length

    def __getitem__(self, index: SupportsIndex) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: Sequence[SupportsIndex]) -> list[Batch]:
        """PyTorch's loader asks for a batch's windows together, which lets their reads overlap."""
        count, places = len(self), [operator.index(index) for index in indexes]
        if outside := [place for place in places if not -count <= place < count]:
            raise IndexError(f"There is no window {outside[0]:,}: an epoch has {count:,}, counted from 0.")
        batch = self._read(np.array(places, np.int64) % count + self._epoch * count)
        if isinstance(batch, dict):
            return [dict(zip(batch, rows, strict=True)) for rows in zip(*batch.values(), strict=True)]
        return list(batch)

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self), READ_AHEAD):
            yield from self.__getitems__(range(len(self))[start : start + READ_AHEAD])

    def epoch(self, number: int) -> Self:
        """The same windows, indexed in the order of that epoch. Unless this is asked, indexes follow epoch 0."""
        return dataclasses.replace(self, _epoch=number)

    def batch(self, step: int, batch_size: int, *, rank: int = 0, world_size: int = 1) -> Batch:
        """This rank's rows of the global batch of `batch_size` rows at `step`, from 0. Steps run on through the epochs.

        The global batch is the same for any `world_size`, so a run may resume on another number of ranks.
        """
        return self._read(_rows(step, batch_size, rank, world_size))

    def sources(self, step: int, batch_size: int, *, rank: int = 0, world_size: int = 1) -> list[list[Any]]:
        """Return the `(file, row)` of each document in each row of that batch."""
        return self.data._span_sources(self._starts(_rows(step, batch_size, rank, world_size)), self.length + 1)

    def _starts(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The first token of each of these rows, which count through all steps."""
        epochs, places = np.divmod(rows, len(self))
        for epoch in np.unique(epochs).tolist() if self.seed is not None else ():
            order = Order(xxhash.xxh3_64_intdigest(f"{self.seed} {epoch}".encode()), len(self))
            places[epochs == epoch] = order.positions(places[epochs == epoch])
        return places * self.length

    def _read(self, rows: NDArray[np.int64]) -> Batch:
        ids, mask = self.data._spans(self._starts(rows), self.length + 1, self.labels)
        if not self.labels:
            return ids
        return {"input_ids": ids, "labels": ids.copy() if mask is None else np.where(mask, ids, IGNORED)}


def _rows(step: int, batch_size: int, rank: int, world_size: int) -> NDArray[np.int64]:
    step, rank = _require(step, "step", 0), _require(rank, "rank", 0)
    batch_size, world_size = _require(batch_size, "batch_size", 1), _require(world_size, "world_size", 1)
    if batch_size % world_size:
        raise UsageError(f"A global batch of {batch_size:,} rows cannot be shared evenly by {world_size:,} ranks.")
    if rank >= world_size:
        raise UsageError(f"There is no rank {rank:,} among {world_size:,}, counted from 0.")
    share = batch_size // world_size
    return step * batch_size + rank * share + np.arange(share, dtype=np.int64)


def _require(value: Any, name: str, least: int) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise UsageError(f"`{name}` must be a whole number, at least {least}, and not {value!r}.")
    return operator.index(value)

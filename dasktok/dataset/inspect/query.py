"""The arguments of `inspect`, the samples that a trainer's module finds, and how OLMo cuts files into examples."""

import functools
import glob
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.dataset.inspect.examples import RepetitionFilter
from dasktok.errors import DatasetError, UsageError
from dasktok.stores import ThreadPool, absolute, store_for

MOST_STEPS = 10_000_000
log = logging.getLogger(__name__)
ID_TYPES = ("uint8", "uint16", "uint32", "uint64")


@dataclass(frozen=True, eq=False)
class Query:
    run: str
    rank: int  # -1 for all
    steps: Sequence[int]  # rising
    mounts: Sequence[tuple[str, str]] = ()
    no_data_indices: bool = False
    checkpoint_num: int | None = None
    world_size: int | None = None
    global_batch_size: int | None = None
    micro_batch_size: int | None = None
    consumed_samples: int | None = None

    def find(self, pattern: str) -> list[str]:
        return [entry.url for entry in store_for(self.run).glob(f"{glob.escape(self.run)}/{pattern}")]

    def ranks(self, world_size: int, batch: int) -> Sequence[int]:
        if world_size < 1 or batch % world_size:
            raise UsageError(f"A world size of {world_size} does not divide the batch of {batch} examples.")
        if not -1 <= self.rank < world_size:
            raise UsageError(
                f"There is no rank {self.rank}: the run has ranks 0 to {world_size - 1}, or give -1 for all."
            )
        return range(world_size) if self.rank == -1 else [self.rank]

    def mounted(self, path: str) -> str:
        """The address of a data file that the run names, after `--mount`."""
        moved = (source + path.removeprefix(target) for source, target in self.mounts if path.startswith(target))
        return absolute(next(moved, path))

    def size_of(self, path: str) -> int:
        url = self.mounted(path)
        if not (entry := store_for(url).stat(url)):
            looked = "" if url == path else f" (looked for {url})"
            raise DatasetError(
                f"The run's data file {path} is not here{looked}. "
                f"If it is somewhere else, add --mount FOLDER_HERE/ {path.rpartition('/')[0]}/"
            )
        return entry.size


@dataclass(frozen=True)
class TokenRange:
    """Tokens `start` to `stop` of a token file."""

    url: str
    dtype: np.dtype
    start: int
    stop: int


@dataclass(frozen=True)
class Sample:
    """One example of one rank's batch, as the token ranges that make it up."""

    step: int
    rank: int
    example: int
    ranges: Sequence[TokenRange]
    filter: RepetitionFilter | None = None  # None if it is not known whether the trainer masked it


@dataclass(frozen=True)
class Replay:
    """The samples that a run read, and how to decode them."""

    samples: Iterator[Sample]
    tokenizer: str | None  # as the run names it
    eos_id: int | None = None
    skip_special_tokens: bool = False


def parse_steps(given: Any) -> Sequence[int]:
    """Sorted steps from numbers, ranges and strings such as `1200-1210`, which includes both ends."""
    many = isinstance(given, Iterable) and not isinstance(given, str | range)
    steps: set[int] = set()
    for item in given if many else [given]:
        if not isinstance(item, range):
            if not (match := re.fullmatch(r"(\d+)(?:-(\d+))?", str(item).strip())):
                raise UsageError(f"A step cannot be {item!r}: expected a number, or a range such as 1200-1210.")
            item = range(int(match[1]), int(match[2] or match[1]) + 1)
        if not item or min(item[0], item[-1]) < 1 or item[MOST_STEPS:]:
            raise UsageError(f"Steps count from 1, and a range goes upward over at most {MOST_STEPS:,}. Check {given}.")
        steps.update(item)
    if not steps:
        raise UsageError("Name at least one step.")
    return sorted(steps)


class Chunks:
    """Token files cut into examples of `length`. Each `group_size` consecutive examples are shuffled as a unit."""

    def __init__(self, query: Query, paths: Sequence[str], dtype: str, length: int, group_size: int = 1) -> None:
        if dtype not in ID_TYPES or length < 1 or not paths:
            raise DatasetError(f"The config in {query.run} names no data, or an id type or length that cannot be.")
        self._urls, self._dtype = [query.mounted(path) for path in paths], np.dtype(dtype)
        self.length, self.group_size = length, group_size
        with ThreadPool(32) as pool:
            sizes = list(pool.map(query.size_of, paths))
        self._starts = running_total(
            [size // (self._dtype.itemsize * length * group_size) * group_size for size in sizes]
        )
        self.count = int(self._starts[-1])

    def token_range(self, number: int) -> TokenRange:
        if not 0 <= number < self.count:
            raise DatasetError(f"The run read example {number:,}, but its data here has {self.count:,}. Check --mount.")
        file = int(np.searchsorted(self._starts, number, "right")) - 1
        start = (number - int(self._starts[file])) * self.length
        return TokenRange(self._urls[file], self._dtype, start, start + self.length)

    def shuffled(self, seed: int, positions: range) -> list[int]:
        """The examples at these positions of an epoch. Positions past the end wrap round, as the padding does."""
        groups, within = np.divmod(np.array(positions) % self.count, self.group_size)
        return (
            _order(seed, self.count // self.group_size)[groups].astype(np.int64) * self.group_size + within
        ).tolist()


@functools.lru_cache(maxsize=1)
def _order(seed: int, count: int) -> NDArray[np.uint32]:
    if count > 200_000_000:
        log.info("Shuffling %s examples as the trainer did, in %.1f GB of memory.", f"{count:,}", 4 * count / 1e9)
    order = np.arange(count, dtype=np.uint32)
    np.random.Generator(np.random.PCG64(seed)).shuffle(order)
    return order


@dataclass(frozen=True)
class LoaderState:
    """A data loader's state after `step`: its epoch, and the number of examples seen in that epoch."""

    step: int
    epoch: int
    seen: int

    def before(self, step: int, batch: int, epoch_size: int) -> "LoaderState":
        """The state at the start of `step`. An epoch ends when less than a batch of it is left."""
        if epoch_size < batch:
            raise DatasetError(f"The run's data here has less than one batch of {batch:,} examples. Check --mount.")
        ahead, left = step - 1 - self.step, max(0, epoch_size - self.seen) // batch
        if ahead < left:
            return LoaderState(step - 1, self.epoch, self.seen + ahead * batch)
        epochs, batches = divmod(ahead - left, epoch_size // batch)
        return LoaderState(step - 1, self.epoch + 1 + epochs, batches * batch)

"""Which documents a mix draws from a dataset.

Each dataset has one order for a seed: by a hash of the seed and each document's ids, and then by position. A draw is a
stretch of that order, which goes round once for each epoch. So a few documents more or less change only a few of
those drawn, and a later mix can begin where an earlier one ended.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total
from dasktok.core.order import scrambled
from dasktok.formats import Extent
from dasktok.formats.manifest import DrawEnd, Place
from dasktok.stages.base import Runtime
from dasktok.stages.hashing import Hashing
from dasktok.stages.shards import Blob, Documents, read_piece, write_blob
from dasktok.stores import Piece

KEY = np.dtype([("hash", "<i8"), ("tokens", "<i8")])
HASH_BITS, BINS = 48, 4096
MOST_TASKS = 512  # the driver holds the bins of all
Files = Sequence[tuple[Piece, int]]  # of keys, each with the position of its first document


@dataclass(frozen=True)
class Keying:
    seed: int
    vocab_size: int

    def hashes(self, documents: Documents) -> NDArray[np.int64]:
        own = Hashing.of(self.vocab_size, keeps_empty=True).hashes(documents)[:, 0].astype(np.uint64)
        salt = np.uint64(xxhash.xxh3_64_intdigest(b"%d" % self.seed))
        return (scrambled(own ^ salt) >> np.uint64(64 - HASH_BITS)).astype(np.int64)

    def __call__(self, documents: Documents, folder: str, task: int) -> list[Blob]:
        """Write a file with each document's hash and length."""
        lengths = np.sum([np.diff(documents.bounds(column)[1]) for column in documents.columns], axis=0)
        keys = np.rec.fromarrays([self.hashes(documents), lengths], dtype=KEY)
        return [write_blob(folder, task, ".keys", [keys.tobytes()])]


def _come_before(place: Place, hashes: NDArray[np.int64], first: int) -> NDArray[np.bool_]:
    return (hashes < place.hash) | ((hashes == place.hash) & (first + np.arange(len(hashes)) < place.position))


@dataclass(frozen=True)
class Draw:
    """`epochs` times every document, and once more those from `start` up to `stop`, which number `documents`."""

    keying: Keying
    quota: int
    size: Extent  # of the dataset's training side
    start: Place
    stop: Place
    documents: int
    used: int  # the tokens before `stop`, in all epochs

    @property
    def _wraps(self) -> bool:
        return (self.stop.hash, self.stop.position) < (self.start.hash, self.start.position)

    @property
    def epochs(self) -> int:
        return self.stop.epoch - self.start.epoch - self._wraps

    def of(self, documents: Documents, first: int) -> Documents:
        """Keep the documents from `start` up to `stop`. `first` is the position of the first one in its dataset."""
        hashes = self.keying.hashes(documents)
        is_between = _come_before(self.start, hashes, first) != _come_before(self.stop, hashes, first)
        return documents.pick(np.flatnonzero(is_between != self._wraps))


class DrawOrder:
    """One dataset's order, from the place at which its draw begins. Its keys are made only if they are needed."""

    def __init__(
        self, size: Extent, start: DrawEnd, keys: Callable[[Keying], Sequence[Piece]], runtime: Runtime
    ) -> None:
        self._keying, self._start = Keying(start.seed, start.vocab_size), start.place
        self.size, self._keys, self._runtime = size, keys, runtime

    @functools.cached_property
    def _tasks(self) -> list[Files]:
        pieces = self._keys(self._keying)
        files = list(
            zip(pieces, running_total([each.length // KEY.itemsize for each in pieces]).tolist(), strict=False)
        )
        return [files[at::MOST_TASKS] for at in range(min(MOST_TASKS, len(files)))]

    def _summed(self, task: Callable[..., NDArray[np.int64]], *arguments: object) -> NDArray[np.int64]:
        return np.sum(self._runtime.map("draw", task, [(files, *arguments) for files in self._tasks]), axis=0)

    @functools.cached_property
    def _before_start(self) -> tuple[int, int]:
        """The documents and tokens of the starting epoch that earlier mixes have passed."""
        if not self.size.documents or self._start == Place(self._start.epoch):
            return 0, 0
        documents, tokens = self._summed(_size_before, self._start).tolist()
        return documents, tokens

    @property
    def used(self) -> int:
        return self._start.epoch * self.size.tokens + self._before_start[1]

    def draw(self, quota: int) -> Draw:
        """Take documents in order until they hold `quota` tokens or more."""
        epoch, rest = divmod(self.used + quota, self.size.tokens) if quota else (self._start.epoch, 0)
        is_whole_epochs = not quota or rest == self._before_start[1]
        stop, (documents, tokens) = (self._start, self._before_start) if is_whole_epochs else self._place_after(rest)
        stop, used = dataclasses.replace(stop, epoch=epoch), epoch * self.size.tokens + tokens
        draw = Draw(self._keying, quota, self.size, self._start, stop, documents - self._before_start[0], used)
        return dataclasses.replace(draw, documents=draw.documents + draw._wraps * self.size.documents)

    def _place_after(self, tokens: int) -> tuple[Place, tuple[int, int]]:
        """Find the place after the document that brings an epoch to `tokens`, and the size of what lies before it.

        Each round sums the lengths in bins, and narrows to one bin: of hashes, and then of the positions of one hash.
        """
        tied, start, width, before = None, 0, 1 << HASH_BITS, np.zeros(2, np.int64)
        while tokens:
            width = -(-width // BINS)
            bins = self._summed(_binned, tied, start, width)
            reached = int(np.searchsorted(np.cumsum(bins[:, 1]), tokens - before[1]))
            start, before = start + reached * width, before + bins[:reached].sum(axis=0)
            if bins[reached, 0] == 1:
                documents, tokens = (before + bins[reached]).tolist()
                return Place(0, start + width) if tied is None else Place(0, tied, start + width), (documents, tokens)
            if width == 1:
                tied, start, width = start, 0, BINS ** -(-self.size.documents.bit_length() // 12)
        return Place(), (0, 0)


def _read(piece: Piece) -> NDArray[np.void]:
    checkpoint()
    return np.frombuffer(read_piece(piece), KEY)


def _size_before(files: Files, place: Place) -> NDArray[np.int64]:
    size = np.zeros(2, np.int64)
    for piece, first in files:
        keys = _read(piece)
        lengths = keys["tokens"][_come_before(place, keys["hash"], first)]
        size += len(lengths), lengths.sum()
    return size


def _binned(files: Files, tied: int | None, start: int, width: int) -> NDArray[np.int64]:
    """The documents and the tokens in each bin."""
    sums = np.zeros((BINS, 2), np.int64)
    for piece, first in files:
        keys = _read(piece)
        values = keys["hash"] if tied is None else np.where(keys["hash"] == tied, first + np.arange(len(keys)), -1)
        bins = (values - start) // width
        inside = (bins >= 0) & (bins < BINS)
        sums[:, 0] += np.bincount(bins[inside], minlength=BINS)
        sums[:, 1] += np.bincount(bins[inside], keys["tokens"][inside], BINS).astype(np.int64)
    return sums

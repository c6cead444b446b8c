"""`--decontaminate` on a worker: finds the documents that hold a run of a benchmark's words."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Texts, running_total
from dasktok.kernel import loading
from dasktok.kernel.frame import BASE, LETTER, LIGHT, PRIME, SHORTEST_RUN, WEIGHT, Entry, Frame
from dasktok.sources import RowBatch
from dasktok.sources.eval_sets import Benchmark
from dasktok.stages.shards import Documents, fields, read_piece
from dasktok.stages.words import Hashes, all_said, as_text, hashed_words, words_of
from dasktok.stores import Piece

LONGEST = 13


class RunFilter:
    """A Bloom filter of the shortest runs of words, which rules out nearly every place in a text at once."""

    def __init__(self, runs: Hashes) -> None:
        self._table, mixed = np.zeros(1 << (len(runs) // 2).bit_length(), np.int64), runs * PRIME
        bits = 1 << (mixed >> 8 & 63) | 1 << (mixed >> 14 & 63) | 1 << (mixed >> 20 & 63)
        np.bitwise_or.at(self._table, mixed >> 32 & len(self._table) - 1, bits)

    def candidates(self, hashes: Hashes) -> NDArray[np.int64]:
        """The words at which such a run may begin."""
        frame = Frame(keys=hashes, filter=self._table, values=np.empty(len(hashes), np.int64))
        return frame["values"][: loading.load()(Entry.FIND_RUNS, frame)]


class Patterns:
    """Every 13 words in a row of a text, or all of its words if it has 8 to 12, unless they have no letter.

    Three light words count as one. An item is a row of a benchmark, and may have several texts.
    """

    def __init__(self, items: Sequence[Sequence[str]]) -> None:
        self._texts = [text for item in items for text in item]
        hashes, self._bounds = hashed_words(self._texts)
        starts, lengths = _windows(hashes, self._bounds)
        self._item_bounds = self._bounds[running_total(list(map(len, items)))]
        self.is_too_short = np.diff(np.searchsorted(starts, self._item_bounds)) == 0
        self._sizes = sorted({SHORTEST_RUN, *np.unique(lengths).tolist()})
        keys = np.zeros(len(starts), np.int64)
        for length, runs in _run_hashes(hashes, starts, self._sizes):
            keys[lengths == length] = runs[lengths == length]
            if length == SHORTEST_RUN:
                self._filter = RunFilter(runs)
        order = np.argsort(keys, kind="stable")
        self._keys, self._starts, self._lengths = keys[order], starts[order].astype(np.uint32), lengths[order]

    def found_in(self, texts: Sequence[str]) -> dict[int, list[int]]:
        """For each text that holds any, its patterns in the order in which they first stand there."""
        hashes, bounds = hashed_words(texts)
        starts = self._filter.candidates(hashes)
        found: list[tuple[int, ...]] = []
        owners = np.searchsorted(bounds, starts, "right") - 1
        for length, runs in _run_hashes(hashes, starts, self._sizes) if len(self._keys) else ():
            patterns = np.minimum(np.searchsorted(self._keys, runs), len(self._keys) - 1)
            is_hit = (self._keys[patterns] == runs) & (starts + length <= bounds[owners + 1])
            found += zip(*(own[is_hit].tolist() for own in (starts, owners, patterns)), strict=True)
        by_text: dict[int, dict[int, None]] = {}
        for _, owner, pattern in sorted(found):
            by_text.setdefault(owner, {})[pattern] = None
        return {at: list(own) for at, own in by_text.items() if self._holds_any(texts[at], list(own))}

    def found_in_rows(self, columns: Sequence[Sequence[str]]) -> dict[int, list[int]]:
        """As `found_in`, for rows that have a text in each column."""
        found: dict[int, list[int]] = {}
        for texts in columns:
            for at, patterns in self.found_in(texts).items():
                found[at] = list(dict.fromkeys([*found.get(at, ()), *patterns]))
        return found

    def _holds_any(self, text: str, patterns: Sequence[int]) -> bool:
        """Compare the words themselves, so that no document is dropped for a hash collision."""
        words = f" {' '.join(words_of(text))} "
        return any(f" {self.words(pattern)} " in words for pattern in patterns)

    def items_of(self, pattern: int) -> NDArray[np.intp]:
        """Return the numbers of the items that have this pattern, in rising order."""
        stop = np.searchsorted(self._keys, self._keys[pattern], "right")
        return np.unique(np.searchsorted(self._item_bounds, self._starts[pattern:stop], "right") - 1)

    def words(self, pattern: int) -> str:
        text = int(np.searchsorted(self._bounds, self._starts[pattern], "right")) - 1
        start = int(self._starts[pattern] - self._bounds[text])
        return " ".join(words_of(self._texts[text])[start : start + int(self._lengths[pattern])])


def _windows(hashes: Hashes, bounds: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int8]]:
    """The first word of each pattern, in rising order, and its number of words."""
    weights = running_total(np.where(hashes & LIGHT, np.int8(1), np.int8(WEIGHT)))
    stops = np.searchsorted(weights, weights[:-1] + LONGEST * WEIGHT)
    is_whole = np.isin(np.diff(weights[bounds]), range(SHORTEST_RUN * WEIGHT, LONGEST * WEIGHT))
    stops[bounds[:-1][is_whole]] = bounds[1:][is_whole]
    starts = np.flatnonzero(stops <= np.repeat(bounds[1:], np.diff(bounds)))
    letters = running_total((hashes & LETTER).astype(np.int8))
    starts = starts[letters[stops[starts]] > letters[starts]]
    return starts, (stops[starts] - starts).astype(np.int8)


def _run_hashes(hashes: Hashes, starts: NDArray[np.int64], lengths: Sequence[int]) -> Iterator[tuple[int, Hashes]]:
    """Yield, for each length, the hash of that many words from each start."""
    runs = np.zeros(len(starts), np.int64)
    for length in range(1, max(lengths) + 1):
        runs = runs * BASE + hashes.take(starts + length - 1, mode="clip")
        if length in lengths:
            yield length, runs


@dataclass(frozen=True)
class Hit:
    """A dropped document, placed within its span."""

    row: int
    line: int | None
    tokens: int
    patterns: list[int]
    row_id: str | None = None


@dataclass(frozen=True)
class Benchmarks:
    """A reference to the benchmarks in the store. They are too big to send with each task."""

    stored: Piece

    @functools.lru_cache(maxsize=1)  # noqa: B019 - one for each process
    def loaded(self) -> tuple[list[Benchmark], Patterns]:
        benchmarks = msgspec.msgpack.decode(read_piece(self.stored), type=list[Benchmark])
        return benchmarks, Patterns([item for benchmark in benchmarks for item in benchmark.items])

    def hits(self, batch: RowBatch, documents: Documents, is_chat: bool) -> dict[int, Hit]:
        """Return the hits by document index. A match anywhere in a row counts for every document of that row."""
        as_one = all_said if is_chat else as_text
        texts = [cells if isinstance(cells, Texts) else list(map(as_one, cells)) for cells in batch.cells]
        found = self.loaded()[1].found_in_rows(texts)
        places = np.searchsorted(batch.rows, documents[fields.ROW]).tolist()
        sizes = np.sum([np.diff(documents.bounds(column)[1]) for column in documents.columns], axis=0)

        def hit(at: int, tokens: int) -> Hit:
            line = int(batch.lines[at]) if batch.has_lines else None
            return Hit(int(batch.rows[at]), line, tokens, found[at], batch.ids[at] if batch.ids else None)

        return {document: hit(at, int(sizes[document])) for document, at in enumerate(places) if at in found}

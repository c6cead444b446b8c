"""The patterns of benchmark items, and finding them in texts. A pattern is known by its place in one sorted table."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.kernel.frame import BASE, LETTER, LIGHT, SHORTEST_RUN
from dasktok.row_steps.words import Hashes, RunFilter, hashed_words, words_of
from dasktok.tokens import running_total

LONGEST = 13
WEIGHT = 3  # of a word, where a light word weighs 1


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

    def _holds_any(self, text: str, patterns: Sequence[int]) -> bool:
        """No document is dropped for a hash alone."""
        words = f" {' '.join(words_of(text))} "
        return any(f" {self.words(pattern)} " in words for pattern in patterns)

    def items_of(self, pattern: int) -> NDArray[np.intp]:
        """All that have it, the first of them first."""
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
    """For each of the lengths, the hash of so many words from each start."""
    runs = np.zeros(len(starts), np.int64)
    for length in range(1, max(lengths) + 1):
        runs = runs * BASE + hashes.take(starts + length - 1, mode="clip")
        if length in lengths:
            yield length, runs

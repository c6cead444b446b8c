"""`--decontaminate` on a worker: hashes the words of texts, and finds the documents that hold a benchmark's.

Text is compared under NFKC. A word is a longest run of letters, digits and marks, in one case. In a script that has
no spaces, each letter with its marks is a word alone. Where such a letter is only a sound, it is a light word.
"""

import functools
import json
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Cell, Texts, running_total
from dasktok.core.process import current_heartbeat
from dasktok.kernel import loading
from dasktok.kernel.frame import ALONE, BASE, LETTER, LIGHT, MARK, PRIME, SHORTEST_RUN, Entry, Frame
from dasktok.sources import RowBatch
from dasktok.sources.eval_sets import Benchmark
from dasktok.stages.shards import Documents, fields, read_piece
from dasktok.stores import Piece

Hashes = NDArray[np.int64]

_FLAG_BITS = 4
# Han, kana and Bopomofo; then Thai, Lao, Tibetan, Myanmar, Khmer and the Tai scripts.
_SYLLABLES = ((0x3005, 0x3008), (0x3040, 0x3130), (0x31A0, 0x3200), (0x3400, 0xA000), (0xF900, 0xFB00))
_SYLLABLES_BEYOND = ((0x1AFF0, 0x1B170), (0x20000, 0x40000))
_SOUNDS = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x1950, 0x19E0), (0x1A20, 0x1AB0), (0xA9E0, 0xAA00), (0xAA60, 0xAAE0))
_PLANES = (range(0x40000), range(0xE0000, 0xE1000))  # the rest of Unicode is unassigned, or for private use
_ITS_MARKS = re.compile("\0((?:\1.)*)")
LONGEST = 13
WEIGHT = 3  # of a word, where a light word weighs 1
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
MOST_ESCAPINGS = 3


@functools.cache
def _entries() -> NDArray[np.int32]:
    """Build a table with 0 for each character that is no part of a word, and else its folded form and flags."""
    kinds = np.full(sys.maxunicode + 1, "C")
    for plane in _PLANES:
        kinds[plane.start : plane.stop] = list(map(unicodedata.category, map(chr, plane)))
    codes = np.flatnonzero(np.isin(kinds, ("L", "N", "M")))
    folded = [ord(own) if len(own := chr(code).upper().lower()) == 1 else code for code in codes.tolist()]
    entries = np.zeros(len(kinds), np.int32)
    entries[codes] = np.array(folded) << _FLAG_BITS | (kinds[codes] == "L") * LETTER | (kinds[codes] == "M") * MARK
    for blocks, flags in (((*_SYLLABLES, *_SYLLABLES_BEYOND), ALONE), (_SOUNDS, ALONE | LIGHT)):
        for start, stop in blocks:
            entries[start:stop] |= (kinds[start:stop] == "L") * np.int32(flags)
    return entries


@functools.cache
def _unstable() -> NDArray[np.bool_]:
    """The characters by which NFKC can change a text's words. A curly quote or a no-break space is none of them."""
    entries = _entries()
    unstable = entries & MARK > 0
    unstable[0x1160:0x1200] = True  # Hangul's vowels and finals, which join the letter before them
    for character in filter(unicodedata.decomposition, map(chr, _PLANES[0])):
        if (normal := unicodedata.normalize("NFKC", character)) != character:
            unstable[ord(character)] |= any(entries[ord(each)] for each in character + normal)
        else:
            unstable[list(map(ord, unicodedata.normalize("NFD", character)[1:]))] = True
    return unstable


class _Spelling(dict):
    """Puts \\0 after a letter that stands alone, and \\1 before a mark."""

    def __missing__(self, code: int) -> str:
        entry = int(_entries()[code])
        form = " " if not entry else " {}\0" if entry & ALONE else "\1{}" if entry & MARK else "{}"
        self[code] = form.format(chr(entry >> _FLAG_BITS))
        return str(self[code])


_SPELLING = _Spelling()


def words_of(text: str) -> list[str]:
    """Split a text into words. This is the slow, readable version of `hashed_words`."""
    spelt = unicodedata.normalize("NFKC", text).translate(_SPELLING)
    return _ITS_MARKS.sub(r"\1 ", spelt).replace("\1", "").split()


def hashed_words(texts: Sequence[str]) -> tuple[Hashes, NDArray[np.int64]]:
    """Return the hash of every word, and the word at which each text begins, ending with the number of words."""
    hashes, bounds, is_unstable = _hashed(texts)
    # Normalizing is several times slower than hashing, and few texts need it.
    forms = ((at, texts[at]) for at in np.flatnonzero(is_unstable).tolist())
    changed = {at: normal for at, text in forms if (normal := unicodedata.normalize("NFKC", text)) != text}
    if not changed:
        return hashes, bounds
    new, new_bounds, _ = _hashed(list(changed.values()))
    parts = np.split(hashes, bounds[1:-1])
    for at, part in zip(changed, np.split(new, new_bounds[1:-1]), strict=True):
        parts[at] = part
    return np.concatenate(parts), running_total(list(map(len, parts)))


def _hashed(texts: Sequence[str]) -> tuple[Hashes, NDArray[np.int64], NDArray[np.int64]]:
    if not isinstance(texts, Texts):
        texts = Texts.of_bytes([text.encode(errors="surrogatepass") for text in texts])
    hashes, bounds = np.empty(texts.sizes.sum() // 2 + len(texts) + 2, np.int64), np.zeros(len(texts) + 1, np.int64)
    frame = Frame(text=texts.data, starts=texts.starts, stops=texts.stops, keys=hashes, ends=bounds[1:])
    frame.set(values=np.zeros(len(texts), np.int64), entries=_entries(), unstable=_unstable().view(np.uint8))
    return hashes[: loading.load()(Entry.HASH_WORDS, frame)], bounds, frame["values"]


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
        with current_heartbeat().waiting():  # the loops may have to be compiled
            return benchmarks, Patterns([item for benchmark in benchmarks for item in benchmark.items])

    def hits(self, batch: RowBatch, documents: Documents, is_chat: bool) -> dict[int, Hit]:
        """Return the hits by document index. A match anywhere in a row counts for every document of that row."""
        found: dict[int, list[int]] = {}
        for cells in batch.cells:
            texts = cells if isinstance(cells, Texts) else list(map(_said if is_chat else _text, cells))
            for at, patterns in self.loaded()[1].found_in(texts).items():
                found[at] = list(dict.fromkeys([*found.get(at, ()), *patterns]))
        places = np.searchsorted(batch.rows, documents[fields.ROW]).tolist()
        sizes = np.sum([np.diff(documents.bounds(column)[1]) for column in documents.columns], axis=0)

        def hit(at: int, tokens: int) -> Hit:
            line = int(batch.lines[at]) if batch.has_lines else None
            return Hit(int(batch.rows[at]), line, tokens, found[at], batch.ids[at] if batch.ids else None)

        return {document: hit(at, int(sizes[document])) for document, at in enumerate(places) if at in found}


def _text(cell: Cell) -> str:
    return "\n".join(cell) if isinstance(cell, list) else cell or ""


def _said(conversation: Cell) -> str:
    """Return a conversation's values as text. A tool call or reply may hold JSON, so escapes are also undone."""
    forms = ["\n".join(_values(json.loads(str(conversation))))]
    for _ in range(MOST_ESCAPINGS):
        if (plainer := _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), forms[-1])) == forms[-1]:
            break
        forms.append(plainer)
    return "\n".join(forms)


def _values(conversation: object) -> Iterator[str]:
    """Yield the values in order. Keys count only if nested within a message's fields, as in a call's arguments."""
    stack = [(conversation, 0)]
    while stack:
        value, depth = stack.pop()
        if isinstance(value, dict):
            pairs = value.items() if depth > 2 else ((own,) for key, own in value.items() if key != "role")
            value = [part for pair in pairs for part in pair]
        if isinstance(value, list):
            stack += ((each, depth + 1) for each in reversed(value))
        elif value is not None:
            yield str(value)

"""Words, as `--decontaminate` compares them, and the compiled loops that hash them.

Text is compared under NFKC. A word is a longest run of letters, digits and marks, in one case. In a script that has
no spaces, each letter with its marks is a word alone. Where such a letter is only a sound, it is a light word.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.engines.words.compiled import compiled
from dasktok.tokens import running_total

Hashes = NDArray[np.uint64]
Word = tuple[np.uint64, np.uint64, bool]  # as read so far: its hash, whether it has a letter, and whether it has begun

SHORTEST = 8  # words in a pattern
BASE = np.uint64(0x9E3779B97F4A7C15)  # a run's hash is a polynomial in this, of its words' hashes
LETTER, LIGHT = 1, 2  # the flags in the low bits of a word's hash, which a character's entry has too
_ALONE, _MARK, _FLAG_BITS = 4, 8, 4  # the other flags of an entry
# Han, kana and Bopomofo; then Thai, Lao, Tibetan, Myanmar, Khmer and the Tai scripts.
_SYLLABLES = ((0x3005, 0x3008), (0x3040, 0x3130), (0x31A0, 0x3200), (0x3400, 0xA000), (0xF900, 0xFB00))
_SYLLABLES_BEYOND = ((0x1AFF0, 0x1B170), (0x20000, 0x40000))
_SOUNDS = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x1950, 0x19E0), (0x1A20, 0x1AB0), (0xA9E0, 0xAA00), (0xAA60, 0xAAE0))
_PLANES = (range(0x40000), range(0xE0000, 0xE1000))  # the rest of Unicode is unassigned, or for private use
_SEED, _PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0xBF58476D1CE4E5B9)
_LEAVING = np.uint64(pow(int(BASE), SHORTEST, 2**64))
_KEPT = np.uint64(LETTER | LIGHT)
_u = np.uint64


@functools.cache
def _entries() -> NDArray[np.uint32]:
    """For each character: 0 if it is no part of a word, or else its folded form and its flags."""
    kinds = np.full(sys.maxunicode + 1, "C")
    for plane in _PLANES:
        kinds[plane.start : plane.stop] = list(map(unicodedata.category, map(chr, plane)))
    codes = np.flatnonzero(np.isin(kinds, ("L", "N", "M")))
    folded = [ord(own) if len(own := chr(code).upper().lower()) == 1 else code for code in codes.tolist()]
    entries = np.zeros(len(kinds), np.uint32)
    entries[codes] = np.array(folded) << _FLAG_BITS | (kinds[codes] == "L") * LETTER | (kinds[codes] == "M") * _MARK
    for blocks, flags in (((*_SYLLABLES, *_SYLLABLES_BEYOND), _ALONE), (_SOUNDS, _ALONE | LIGHT)):
        for start, stop in blocks:
            entries[start:stop] |= (kinds[start:stop] == "L") * np.uint32(flags)
    return entries


@functools.cache
def _unstable() -> NDArray[np.bool_]:
    """The characters by which NFKC can change a text's words. A curly quote or a no-break space is none of them."""
    entries = _entries()
    unstable = entries & _MARK > 0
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
        form = " " if not entry else " {}\0" if entry & _ALONE else "\1{}" if entry & _MARK else "{}"
        self[code] = form.format(chr(entry >> _FLAG_BITS))
        return str(self[code])


_SPELLING = _Spelling()
_ITS_MARKS = re.compile("\0((?:\1.)*)")


def words_of(text: str) -> list[str]:
    """The readable twin of `hashed_words`."""
    spelt = unicodedata.normalize("NFKC", text).translate(_SPELLING)
    return _ITS_MARKS.sub(r"\1 ", spelt).replace("\1", "").split()


def hashed_words(texts: Sequence[str]) -> tuple[Hashes, NDArray[np.int64]]:
    """The hash of every word, and the word at which each text begins, then the number of words."""
    data = [text.encode(errors="surrogatepass") for text in texts]
    hashes, bounds, is_unstable = _hashed(data)
    # Normalizing is several times slower than hashing, and few texts need it.
    changed = []
    for at in np.flatnonzero(is_unstable).tolist():
        if (normal := unicodedata.normalize("NFKC", texts[at])) != texts[at]:
            data[at] = normal.encode(errors="surrogatepass")
            changed.append(at)
    if not changed:
        return hashes, bounds
    new, new_bounds, _ = _hashed([data[at] for at in changed])
    parts = np.split(hashes, bounds[1:-1])
    for at, part in zip(changed, np.split(new, new_bounds[1:-1]), strict=True):
        parts[at] = part
    return np.concatenate(parts), running_total(list(map(len, parts)))


def _hashed(data: Sequence[bytes]) -> tuple[Hashes, NDArray[np.int64], NDArray[np.bool_]]:
    sizes, is_unstable = running_total(list(map(len, data))), np.zeros(len(data), np.bool_)
    hashes, bounds = np.empty(sizes[-1] // 2 + len(data) + 2, np.uint64), np.zeros(len(data) + 1, np.int64)
    _hash_words(np.frombuffer(b"".join(data), np.uint8), sizes, _entries(), _unstable(), hashes, bounds, is_unstable)
    return hashes[: bounds[-1]], bounds, is_unstable


@compiled
def _hash_words(
    data: NDArray, sizes: NDArray, entries: NDArray, unstable: NDArray, hashes: Hashes, bounds: NDArray, found: NDArray
) -> None:
    """Also sets `found` for each text that has an unstable character."""
    count = 0
    for text in range(len(sizes) - 1):
        at, stop, word, alone_until = sizes[text], sizes[text + 1], (_SEED, _u(0), False), -1
        while True:
            while at < stop and data[_u(at)] < 0x80:  # a loop of its own, which is small enough for the registers
                count, word = _take(_u(entries[data[_u(at)]]), word, hashes, count)
                at += 1
            if at >= stop:
                break
            code, follows_alone = np.int64(data[_u(at)]), at == alone_until
            more = 1 if code < 0xE0 else 2 if code < 0xF0 else 3
            code, at = code & 0x3F >> more, at + 1
            for _ in range(more):
                code, at = code << 6 | (data[_u(at)] & 0x3F), at + 1
            found[text] |= unstable[_u(code)]
            entry = _u(entries[_u(code)])
            if entry & _u(_ALONE):
                count, word = _take(_u(0), word, hashes, count)
                hashes[_u(count)] = (_SEED ^ entry) * _PRIME & ~_KEPT | entry & _KEPT
                count, alone_until = count + 1, at
            elif follows_alone and entry & _u(_MARK):
                last, alone_until = hashes[_u(count - 1)], at
                hashes[_u(count - 1)] = ((last >> _u(32) | last << _u(32)) ^ entry) * _PRIME & ~_KEPT | last & _KEPT
            else:
                count, word = _take(entry, word, hashes, count)
        count, word = _take(_u(0), word, hashes, count)
        bounds[text + 1] = count


@compiled
def _take(entry: np.uint64, word: Word, hashes: Hashes, count: int) -> tuple[int, Word]:
    """Add a character to the word, or end the word. No branch decides which, as the processor could not foresee it."""
    value, letter, in_word = word
    hashes[_u(count)] = value & ~_KEPT | letter
    goes_on = _u(0) - _u(entry != 0)
    value = ((value >> _u(32) | value << _u(32)) ^ entry) * _PRIME & goes_on | _SEED & ~goes_on
    return count + (in_word & (entry == 0)), (value, (letter | entry) & _u(LETTER) & goes_on, entry != 0)


class RunFilter:
    """A Bloom filter of runs of SHORTEST words, which rules out nearly every place in a text at once."""

    def __init__(self, runs: Hashes) -> None:
        self._shift = _u(64 - max(1, (len(runs) // 2).bit_length()))
        self._table = np.zeros(1 << (64 - int(self._shift)), np.uint64)
        mixed = runs * _PRIME
        bits = _u(1) << (mixed >> _u(8) & _u(63)) | _u(1) << (mixed >> _u(14) & _u(63))
        np.bitwise_or.at(self._table, mixed >> self._shift, bits | _u(1) << (mixed >> _u(20) & _u(63)))

    def candidates(self, hashes: Hashes) -> NDArray[np.int64]:
        """The words at which such a run may begin."""
        found = np.empty(len(hashes), np.int64)
        return found[: _find_candidates(hashes, self._table, self._shift, found)]


@compiled
def _find_candidates(hashes: Hashes, table: Hashes, shift: np.uint64, found: NDArray) -> int:
    count, run = 0, _u(0)
    for at in range(len(hashes)):
        run = run * BASE + hashes[at] - (hashes[at - SHORTEST] * _LEAVING if at >= SHORTEST else _u(0))
        mixed = run * _PRIME
        row = table[mixed >> shift]
        is_there = row >> (mixed >> _u(8) & _u(63)) & row >> (mixed >> _u(14) & _u(63))
        if is_there & row >> (mixed >> _u(20) & _u(63)) & _u(1) and at >= SHORTEST - 1:
            found[count], count = at - SHORTEST + 1, count + 1
    return count

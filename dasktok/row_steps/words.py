"""Words, as `--decontaminate` compares them, and their hashes.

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

from dasktok.kernel import loading
from dasktok.kernel.frame import ALONE, LETTER, LIGHT, MARK, PRIME, Entry, Frame
from dasktok.texts import Texts
from dasktok.tokens import running_total

Hashes = NDArray[np.int64]

_FLAG_BITS = 4
# Han, kana and Bopomofo; then Thai, Lao, Tibetan, Myanmar, Khmer and the Tai scripts.
_SYLLABLES = ((0x3005, 0x3008), (0x3040, 0x3130), (0x31A0, 0x3200), (0x3400, 0xA000), (0xF900, 0xFB00))
_SYLLABLES_BEYOND = ((0x1AFF0, 0x1B170), (0x20000, 0x40000))
_SOUNDS = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x1950, 0x19E0), (0x1A20, 0x1AB0), (0xA9E0, 0xAA00), (0xAA60, 0xAAE0))
_PLANES = (range(0x40000), range(0xE0000, 0xE1000))  # the rest of Unicode is unassigned, or for private use


@functools.cache
def _entries() -> NDArray[np.int32]:
    """For each character: 0 if it is no part of a word, or else its folded form and its flags."""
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
_ITS_MARKS = re.compile("\0((?:\1.)*)")


def words_of(text: str) -> list[str]:
    """The readable twin of `hashed_words`."""
    spelt = unicodedata.normalize("NFKC", text).translate(_SPELLING)
    return _ITS_MARKS.sub(r"\1 ", spelt).replace("\1", "").split()


def hashed_words(texts: Sequence[str]) -> tuple[Hashes, NDArray[np.int64]]:
    """The hash of every word, and the word at which each text begins, then the number of words."""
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

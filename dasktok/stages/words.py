"""The words of a text, by which `--decontaminate` and `--near-dedup` compare it.

Text is compared under NFKC. A word is a longest run of letters, digits and marks, in one case. In a script that has
no spaces, each letter with its marks is a word alone. Where such a letter is only a sound, it is a light word.
"""

import functools
import json
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Cell, Texts, running_total
from dasktok.kernel import loading
from dasktok.kernel.frame import ALONE, LETTER, LIGHT, MARK, Entry, Frame

Hashes = NDArray[np.int64]

_FLAG_BITS = 4
# Han, kana and Bopomofo; then Thai, Lao, Tibetan, Myanmar, Khmer and the Tai scripts.
_SYLLABLES = ((0x3005, 0x3008), (0x3040, 0x3130), (0x31A0, 0x3200), (0x3400, 0xA000), (0xF900, 0xFB00))
_SYLLABLES_BEYOND = ((0x1AFF0, 0x1B170), (0x20000, 0x40000))
_SOUNDS = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x1950, 0x19E0), (0x1A20, 0x1AB0), (0xA9E0, 0xAA00), (0xAA60, 0xAAE0))
_PLANES = (range(0x40000), range(0xE0000, 0xE1000))  # the rest of Unicode is unassigned, or for private use
_ITS_MARKS = re.compile("\0((?:\1.)*)")
_NEITHER_ASKS_NOR_ANSWERS = ("system", "developer", "tool", "ipython", "environment")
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


def as_text(cell: Cell) -> str:
    return "\n".join(cell) if isinstance(cell, list) else cell or ""


def all_said(conversation: Cell) -> str:
    """Return all of a conversation's values as text."""
    return with_escapes_undone("\n".join(_values(json.loads(str(conversation)))))


def questions_and_answers(conversation: Cell) -> str:
    """Return a conversation's text without its system prompt, its tools and their replies."""
    form = json.loads(str(conversation))
    turns = [message for message in form.get("messages", ()) if message["role"] not in _NEITHER_ASKS_NOR_ANSWERS]
    said = [[turn.get("reasoning_content"), turn["content"]] for turn in turns]
    calls = [call.get("function") for turn in turns for call in turn.get("tool_calls") or ()]
    return "\n".join(_values([form.get("prompt"), form.get("completion"), said, [[calls]]]))


def with_escapes_undone(text: str) -> str:
    """Return the text, and then each form that it takes as JSON's escapes are undone, as in a tool's call."""
    forms = [text]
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

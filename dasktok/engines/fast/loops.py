"""Calls the compiled loops for one tokenizer, and owns their memo and their room to work in."""

import contextlib
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.engines.engine import Encoded
from dasktok.kernel import loading
from dasktok.kernel.frame import LONGEST_FORM, SLOT_BYTES, Entry, Family, Frame
from dasktok.texts import SLACK, Texts

SLOTS = 1 << 20
ARENA_BYTES = 32 << 20
MOST_PIECES = 1024  # more than the loops cut at once


class Loops:
    """Not for several threads at once."""

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self._kernel, self._frame = loading.load(), Frame(**tables)
        self._frame.set(slots=_in_huge_pages(SLOTS * SLOT_BYTES), arena=_in_huge_pages(ARENA_BYTES))
        self._frame.reserve(cuts=MOST_PIECES, keys=3 * MOST_PIECES)
        self._width, self._is_bpe = tables["width"], tables["family"] <= Family.CHARACTER_BPE
        self.dtype = np.dtype(f"<u{self._width}")

    def encode(self, texts: Texts, is_routed: NDArray[np.int64]) -> tuple[Encoded, NDArray[np.int64]]:
        """The ids, and the words that only the reference can encode: each one's text, place in the ids, start and stop.

        A text whose item of `is_routed` is set, before or by this call, gets no ids.
        """
        frame, sizes, ends = self._frame, texts.sizes, np.zeros(len(texts) + 1, np.int64)
        # BPE may add a space for each byte, and a normalizer makes several bytes of one character.
        growth = 2 if self._is_bpe else LONGEST_FORM
        total, longest = int(sizes.sum()), growth * int(sizes.max(initial=0)) + SLACK
        frame.reserve(ids=growth * total * self._width + SLACK, work=longest, links=2 * longest)
        frame.reserve(**{"ranks": longest} if self._is_bpe else {"best": longest, "questions": 4 * total})
        size = self._call(Entry.ENCODE, texts, values=is_routed, ends=ends[1:])
        questions = frame["questions"][: 4 * frame["asked"]].copy() if frame["asked"] else ends[:0]
        questions[1::4] //= self._width
        return Encoded(frame["ids"][:size].view(self.dtype).copy(), ends // self._width), questions.reshape(-1, 4)

    def learn(self, pieces: Texts, encoded: Encoded) -> None:
        ids = encoded.ids.astype(self.dtype).view(np.uint8)
        self._frame.reserve(ids=len(ids) + SLACK)
        self._frame["ids"][: len(ids)] = ids
        self._call(Entry.LEARN, pieces, ends=encoded.bounds[1:] * self._width)

    def unstable(self, texts: Texts) -> NDArray[np.intp]:
        """The texts that NFC may change."""
        self._call(Entry.FIND_UNSTABLE, texts, values=(found := np.zeros(len(texts), np.int64)))
        return np.flatnonzero(found)

    def _call(self, entry: Entry, texts: Texts, **more: Any) -> int:
        self._frame.set(text=texts.data, starts=texts.starts, stops=texts.stops, **more)
        return self._kernel(entry, self._frame)


def _in_huge_pages(size: int) -> NDArray[np.uint8]:
    """Zeros. The memo is read at random, and with small pages most reads would first have to look up their page."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)

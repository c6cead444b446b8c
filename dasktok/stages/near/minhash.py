"""MinHash: a few hashes for each text, of which two texts are the more likely to share one the more alike they are."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.core.arrays import Cell, Texts
from dasktok.kernel import loading
from dasktok.kernel.frame import LANES, SHINGLE, Entry, Frame
from dasktok.options import SelectionOptions
from dasktok.stages.shards.fields import Field
from dasktok.stages.words import as_text, hashed_words, questions_and_answers, words_of

BANDS = Field("bands", "document")  # each value holds the hashes of all of a document's bands
HASHES_IN_A_FILE = 1 << 19


@dataclass(frozen=True)
class MinHash:
    """A text's shingles are every 5 words in a row. Each of `bands` x `rows` functions keeps its least value on them.

    A band's hash is that of its `rows` values. Texts with the Jaccard similarity J share it with the chance J ** rows.
    """

    bands: int
    rows: int

    @classmethod
    def of(cls, options: SelectionOptions) -> Self | None:
        return cls(*map(int, options.minhash.split("x"))) if options.near_dedup else None

    @property
    def signature(self) -> np.dtype:
        """How a document is stored in `P.minhash.keys`: its source row, and its bands' hashes."""
        return np.dtype([("row", "<i8"), ("bands", "<i8", (self.bands,))])

    @property
    def in_a_file(self) -> int:
        """The most signatures that are compared in memory at once."""
        return HASHES_IN_A_FILE // self.bands

    @functools.cached_property
    def _factors(self) -> NDArray[np.uint32]:
        count = -(-self.bands * self.rows // LANES) * LANES
        return np.array([xxhash.xxh32_intdigest(b"%d" % number) | 1 for number in range(count)], np.uint32)

    def of_texts(self, texts: Sequence[str]) -> NDArray[np.void]:
        """Return the values of the BANDS field. A text with no word has zeros, and is nobody's twin."""
        words, bounds = hashed_words(texts)
        frame = Frame(keys=words, starts=bounds[:-1], stops=bounds[1:], count=self.bands, width=self.rows)
        frame.set(factors=self._factors, least=self._factors.copy(), values=np.empty(len(texts) * self.bands, np.int64))
        loading.load()(Entry.MINHASH, frame)
        return frame["values"].view(f"V{8 * self.bands}")

    def of_rows(self, columns: Sequence[Sequence[Cell]], is_chat: bool) -> NDArray[np.void]:
        if isinstance(columns[0], Texts) and not columns[1:] and not is_chat:
            return self.of_texts(columns[0])
        text_of = questions_and_answers if is_chat else as_text
        return self.of_texts(["\n".join(map(text_of, cells)) for cells in zip(*columns, strict=True)])


def similarity(text: str, other: str) -> float:
    """The share of two texts' shingles that both have."""
    own, theirs = (
        {tuple(words[at : at + SHINGLE]) for at in range(max(1, len(words) - SHINGLE + 1))}
        for words in map(words_of, (text, other))
    )
    return len(own & theirs) / len(own | theirs)

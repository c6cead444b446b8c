"""A very long text is encoded in pieces, as the reference engine needs some 150 bytes for each character at hand.

A piece ends only at the edge of a word, and only where the engine itself ends a token with the text on both sides in
view. The next piece begins with the text before the cut, whose ids are then dropped: so whatever a tokenizer does to
the start of a text, such as adding a space, happens once.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.engines.engine import Encoded, Engine, UnencodableText
from dasktok.texts import Texts

PIECE = 256 << 10  # characters, like the next two
CONTEXT = 512
LONGEST_PIECE = 4 << 20
CUTS_TRIED = 50
_WORD_EDGE = re.compile(r"\b")

Ids = NDArray[np.unsignedinteger]


class PiecewiseEngine:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def encode(self, texts: Sequence[str]) -> Encoded:
        longest = texts.sizes.max(initial=0) if isinstance(texts, Texts) else max(map(len, texts), default=0)
        if longest <= 2 * PIECE:
            return self._engine.encode(texts)
        parts, done = [], 0
        for is_long, run in itertools.groupby(texts, lambda text: len(text) > 2 * PIECE):
            for group in [[text] for text in run] if is_long else [list(run)]:
                try:
                    parts.append(self._in_pieces(group[0]) if is_long else self._engine.encode(group))
                except UnencodableText as error:
                    raise UnencodableText(done + error.index, error.reason) from None
                done += len(group)
        return Encoded.join(parts)

    def _in_pieces(self, text: str) -> Encoded:
        pieces, start, lead = [], 0, 0
        while start < len(text):
            stop, next_lead = self._cut(text, start)
            pieces.append(self._ids(text[max(0, start - CONTEXT) : stop])[lead:])
            start, lead = stop, next_lead
        ids = np.concatenate(pieces)
        return Encoded(ids, np.array([0, len(ids)]))

    def _cut(self, text: str, start: int) -> tuple[int, int]:
        """Where the piece from `start` ends, and how many ids the context before that place has."""
        for position in range(start + PIECE, min(start + LONGEST_PIECE, len(text) - CONTEXT), PIECE // 4):
            end = min(position + PIECE // 4, len(text) - CONTEXT)
            edges = (found.start() for found in _WORD_EDGE.finditer(text, position, end) if found.start() < end)
            for cut in itertools.islice(edges, CUTS_TRIED):
                before, across = self._ids(text[cut - CONTEXT : cut]), self._ids(text[cut - CONTEXT : cut + CONTEXT])
                if np.array_equal(before, across[: len(before)]) and self._is_settled(text, cut, before):
                    return cut, len(before)
        if len(text) - start > LONGEST_PIECE + CONTEXT:
            reason = (
                f"it runs for {LONGEST_PIECE:,} characters from character {start:,} with no end of a word to cut at"
            )
            raise UnencodableText(0, reason)
        return len(text), 0

    def _is_settled(self, text: str, cut: int, before: Ids) -> bool:
        """Whether the ids before the cut stay the same when the context begins elsewhere."""
        return np.array_equal(before[-8:], self._ids(text[max(0, cut - 2 * CONTEXT - 1) : cut])[-8:])

    def _ids(self, text: str) -> Ids:
        return self._engine.encode([text]).ids

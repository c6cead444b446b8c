"""The interface of an engine, the reference engines that define the right ids, and encoding a long text in pieces.

A piece ends only at the edge of a word, and only where the engine itself ends a token with the text on both sides in
view. The next piece begins with the text before the cut, whose ids are then dropped: so whatever a tokenizer does to
the start of a text, such as adding a space, happens once.
"""

import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.core.arrays import Texts, running_total
from dasktok.errors import InputError
from dasktok.kernel import loading
from dasktok.kernel.frame import Entry, Frame
from dasktok.tokenizers import Recipe, pretrained
from dasktok.tokenizers.library import Ids
from dasktok.tokenizers.specs import open_spec

TEXTS_AT_ONCE = 4096
# `tokenizers` holds some 150 bytes for each character that it is given at once.
CHARACTERS_AT_ONCE = 128 * 1024
PIECE = 256 << 10  # characters, like the next two
CONTEXT = 512
LONGEST_PIECE = 4 << 20
CUTS_TRIED = 50
_WORD_EDGE = re.compile(r"\b")
IdArray = NDArray[np.unsignedinteger]


@dataclass(frozen=True)
class Encoded:
    """The ids of several texts, back to back. A text may have none."""

    ids: NDArray[np.unsignedinteger]
    bounds: NDArray[np.int64]  # 0, then the end of each text's ids

    @classmethod
    def from_lists(cls, rows: Sequence[Ids]) -> Self:
        bounds = running_total([len(row) for row in rows])
        if rows and isinstance(rows[0], np.ndarray):
            return cls(np.concatenate(rows).astype(np.uint32, copy=False), bounds)
        return cls(np.fromiter(itertools.chain.from_iterable(rows), np.uint32, bounds[-1]), bounds)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.from_lists([])
        lengths = np.concatenate([np.diff(part.bounds) for part in parts])
        return cls(np.concatenate([part.ids for part in parts]), running_total(lengths))

    def __getitem__(self, index: int) -> NDArray[np.unsignedinteger]:
        return self.ids[self.bounds[index] : self.bounds[index + 1]]

    def pick(self, which: NDArray[np.integer]) -> "Encoded":
        sizes = np.diff(self.bounds)[which]
        bounds = running_total(sizes)
        return Encoded(self.ids[np.arange(bounds[-1]) + np.repeat(self.bounds[which] - bounds[:-1], sizes)], bounds)

    def to_lists(self) -> list[list[int]]:
        return [self[index].tolist() for index in range(len(self.bounds) - 1)]


class Engine(Protocol):
    def encode(self, texts: Sequence[str]) -> Encoded:
        """Encode each text, without the special ids that the recipe adds. Several threads may call this at once."""


def small_batches(texts: list[str], enough_characters: int) -> Iterator[list[str]]:
    """The texts in runs that bound an engine's working memory."""
    start = characters = 0
    for end, text in enumerate(texts, 1):
        characters += len(text)
        if characters >= enough_characters or end - start == TEXTS_AT_ONCE or end == len(texts):
            yield texts[start:end]
            start, characters = end, 0


class NotSupported(Exception):
    """The fast engine does not take this tokenizer. The message says why, as a clause."""


def inserted(ids: NDArray[Any], places: NDArray[np.int64], values: NDArray[np.integer]) -> NDArray[Any]:
    """Insert values at sorted places. `np.insert` would do, but takes a tenth of the fast engine's time."""
    if not (kernel := loading.if_loaded()):
        return np.insert(ids, places, values)
    result = np.empty(len(ids) + len(places) + 4, ids.dtype)
    arrays = {
        "raw": ids.view(np.uint8),
        "ids": result.view(np.uint8),
        "starts": places,
        "values": values.astype(np.int64),
    }
    kernel(Entry.INSERT, Frame(**arrays, size=ids.nbytes, width=ids.itemsize))
    return result[:-4]


class UnencodableText(InputError):
    """The reference engine refuses the text at `index` of a batch."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)
        self.index = index
        self.reason = reason

    def __str__(self) -> str:
        return f"the text cannot be tokenized: {self.reason}"

    @classmethod
    def explain(cls, index: int, text: str, error: Exception) -> Self:
        """Name the usual culprit, which the libraries report only as a wrong type."""
        try:
            text.encode()
        except UnicodeEncodeError as broken:
            return cls(index, f"character {broken.start} is a lone surrogate, U+{ord(text[broken.start]):04X}")
        return cls(index, str(error))


class Reference:
    def __init__(self, spec: bytes, special_tokens_as_text: bool = False) -> None:
        self.library = open_spec(spec, special_tokens_as_text)
        self.digest, self.special_tokens_as_text = xxhash.xxh3_128_hexdigest(spec), special_tokens_as_text

    def spec(self) -> bytes:
        return self.library.spec()

    def added_tokens(self) -> list[str]:
        return self.library.added_tokens()

    def encode(self, texts: Sequence[str]) -> Encoded:
        texts = list(texts)
        try:
            return Encoded.join([self._encode_at_once(batch) for batch in small_batches(texts, CHARACTERS_AT_ONCE)])
        except Exception:  # the libraries raise bare Exceptions, and do not say for which text
            for index, text in enumerate(texts):
                try:
                    self._encode_at_once([text])
                except Exception as error:
                    raise UnencodableText.explain(index, text, error) from error
            raise

    def _encode_at_once(self, texts: list[str]) -> Encoded:
        return Encoded.from_lists(self.library.encode(texts))


class PretrainedEngine:
    def __init__(self, tokenizer: Any, recipe: Recipe) -> None:
        self._ids = pretrained.ids_function(tokenizer, recipe)
        self._lock = threading.Lock()  # a call changes the tokenizer's settings

    def encode(self, texts: Sequence[str]) -> Encoded:
        rows = []
        for index, text in enumerate(texts):
            try:
                with self._lock:
                    rows.append(self._ids(text))
            except Exception as error:
                raise UnencodableText.explain(index, text, error) from error
        return Encoded.from_lists(rows)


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

    def _is_settled(self, text: str, cut: int, before: IdArray) -> bool:
        """Whether the ids before the cut stay the same when the context begins elsewhere."""
        return np.array_equal(before[-8:], self._ids(text[max(0, cut - 2 * CONTEXT - 1) : cut])[-8:])

    def _ids(self, text: str) -> IdArray:
        return self._engine.encode([text]).ids

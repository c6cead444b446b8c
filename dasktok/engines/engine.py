"""The interface of an engine: its method, its result and its errors."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.errors import InputError
from dasktok.kernel import loading
from dasktok.kernel.frame import Entry, Frame
from dasktok.tokenizers.library import Ids
from dasktok.tokens import running_total

TEXTS_AT_ONCE = 4096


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
        """Each text's ids, less those that the Recipe lists. Safe to call from several threads."""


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
    """As `np.insert` at places in order, which goes through a mask and takes a tenth of the fast engine's time."""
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

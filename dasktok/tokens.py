"""Tokens in memory: flat arrays, whatever the number of documents."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from dasktok.texts import Texts

# One row of one column: a text, a text for each sequence, or nothing (null or absent).
Cell = str | list[str] | None

IGNORED = -100  # the label of a token that is no target, as PyTorch's loss has it


@dataclass(frozen=True)
class Tokens:
    """A run of documents. A document is zero or more sequences, and a sequence is one or more ids."""

    ids: NDArray[np.integer]
    lengths: NDArray[np.int32]  # ids in each sequence
    sequences: NDArray[np.int32]  # sequences in each document

    def bounds(self) -> NDArray[np.int64]:
        """The token at which each document begins, and then the one at which the last ends."""
        return running_total(self.lengths)[running_total(self.sequences)]


def are_texts(cells: Sequence[Cell]) -> TypeGuard[Sequence[str]]:
    """Whether each is one text, as is usual. A loop in Python would cost a tiny document more than its encoding."""
    return isinstance(cells, Texts) or set(map(type, cells)) <= {str}


def filled(cells: Sequence[Cell]) -> NDArray[np.bool_]:
    """False for each that is null, an empty text or an empty list."""
    return cells.sizes > 0 if isinstance(cells, Texts) else np.fromiter(map(bool, cells), bool, len(cells))


def picked(cells: Sequence[Cell], places: NDArray[np.integer]) -> Sequence[Cell]:
    return cells[places] if isinstance(cells, Texts) else [cells[at] for at in places.tolist()]


def text_size(cells: Sequence[Any]) -> int:
    """In UTF-8. An ASCII string knows that it is one, so most need no look at their characters."""
    if isinstance(cells, Texts):
        return int(cells.sizes.sum())
    try:
        wide = list(itertools.filterfalse(str.isascii, cells))
    except TypeError:  # not every cell is one text
        return text_size([text for cell in cells for text in ([cell] if isinstance(cell, str) else cell or ())])
    return sum(map(len, cells)) + sum(len(text.encode(errors="replace")) - len(text) for text in wide)


def running_total(counts: NDArray[np.integer] | Sequence[int], start: int = 0) -> NDArray[np.int64]:
    """The boundaries of back-to-back runs: `start`, then the end of each."""
    bounds = np.empty(len(counts) + 1, np.int64)
    bounds[0] = 0
    np.cumsum(counts, dtype=np.int64, out=bounds[1:])
    bounds += start
    return bounds

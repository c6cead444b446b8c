"""Tokens in memory: flat arrays, whatever the number of documents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# One row of one column: a text, a text for each sequence, or nothing (null or absent).
Cell = str | list[str] | None


@dataclass(frozen=True)
class Tokens:
    """A run of documents. A document is zero or more sequences, and a sequence is one or more ids."""

    ids: NDArray[np.integer]
    lengths: NDArray[np.int32]  # ids in each sequence
    sequences: NDArray[np.int32]  # sequences in each document


def running_total(counts: NDArray[np.integer] | Sequence[int], start: int = 0) -> NDArray[np.int64]:
    """The boundaries of back-to-back runs: `start`, then the end of each."""
    bounds = np.empty(len(counts) + 1, np.int64)
    bounds[0] = 0
    np.cumsum(counts, dtype=np.int64, out=bounds[1:])
    bounds += start
    return bounds

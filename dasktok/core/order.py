"""The shuffled order, as a pure function of the seed and the number of documents."""

from dataclasses import dataclass

import numpy as np
import xxhash
from numpy.typing import NDArray

ROUNDS = 12
SMALLEST_HALF = 4  # bits; a network any narrower is visibly not uniform


@dataclass(frozen=True)
class Order:
    """A pseudo-random permutation of `total` documents. Datasets depend on it, so it can never change."""

    seed: int
    total: int

    def positions(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the shuffled position of each document number."""
        positions = self._permuted(numbers.astype(np.uint64))
        outside = np.flatnonzero(positions >= self.total)
        while len(outside):  # the network permutes a power of four; walking on until back in range permutes the range
            positions[outside] = self._permuted(positions[outside])
            outside = outside[positions[outside] >= self.total]
        return positions.astype(np.int64)

    def _permuted(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """A Feistel network."""
        half = np.uint64(max(SMALLEST_HALF, ((self.total - 1).bit_length() + 1) // 2))
        left, right = values >> half, values & ((np.uint64(1) << half) - np.uint64(1))
        for number in range(ROUNDS):
            mixed = scrambled(right + np.uint64(xxhash.xxh64_intdigest(b"%d %d" % (self.seed, number))))
            left, right = right, left ^ (mixed >> (np.uint64(64) - half))
        return left << half | right


def scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finalizer, without its last shift. Every bit of a value decides the high bits of its result."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)

"""One token file with its index and source rows, read on demand."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dasktok.formats import Format, Index, Vocabulary, origins
from dasktok.formats.base import Data
from dasktok.formats.origins import Origins
from dasktok.formats.output import PACKS_ENDING
from dasktok.stores import View, store_for


class TokenFile:
    """One token file with its index and source rows.

    Each of its files is opened when it is first needed. `dtype`, if it is known, saves a look at the index.
    """

    def __init__(
        self, stem: str, format: Format, vocabulary: Vocabulary | None = None, dtype: np.dtype | None = None
    ) -> None:
        self.stem, self.url, self.format = stem, stem + format.data_ending, format
        self._store, self._vocabulary, self._dtype = store_for(stem), vocabulary, dtype
        self._data: Data | None = None

    def checked(self) -> Self:
        """Raises unless the token file has the size that its index calls for."""
        self.data.check(self.index.extent.tokens)
        return self

    @cached_property
    def index(self) -> Index:
        return self.format.open_index(self.stem, self._vocabulary)

    @property
    def data(self) -> Data:
        # In Python 3.11, a cached_property has one lock for all instances, and files would open one after another.
        self._data = self._data or self.format.open_data(self.stem, self._dtype or self.index.dtype)
        return self._data

    def documents(self, start: int, stop: int) -> list[NDArray[np.integer]]:
        bounds = self.index.bounds(start, stop)
        return np.split(self.data.ids(int(bounds[0]), int(bounds[-1])), bounds[1:-1] - bounds[0])

    def mask(self, document: int) -> NDArray[np.bool_]:
        return self.data.mask(*self.index.bounds(document, document + 1).tolist())

    @cached_property
    def _packs(self) -> View:
        return self._store.view(self.stem + PACKS_ENDING)

    def starts_pack(self, start: int, stop: int) -> NDArray[np.bool_]:
        return np.frombuffer(self._packs(start, stop - start), np.uint8) != 0

    def next_pack(self, document: int) -> int:
        """The first document from this one on that starts a pack, or else the number of documents."""
        total = self.index.extent.documents
        for start in range(document, total, 4096):
            if (found := self.starts_pack(start, min(total, start + 4096))).any():
                return start + int(found.argmax())
        return total

    def document_at(self, token: int) -> int:
        low, high = 0, self.index.extent.documents
        while high - low > 4096:  # the rest takes one read
            middle = (low + high) // 2
            low, high = (middle, high) if self.index.bounds(middle, middle)[0] <= token else (low, middle)
        return low + int(np.searchsorted(self.index.bounds(low, high), token, "right")) - 1

    @cached_property
    def _origins(self) -> View:
        return self._store.view(self.stem + origins.ENDING)

    def origins(self, block: int) -> Origins:
        return next(origins.read_blocks(self._origins, self.stem + origins.ENDING, block, block + 1))

    def origins_between(self, start: int, stop: int) -> Origins:
        first, last = start // origins.BLOCK, -(-stop // origins.BLOCK)
        blocks = list(origins.read_blocks(self._origins, self.stem + origins.ENDING, first, last))
        wanted = slice(start - first * origins.BLOCK, stop - first * origins.BLOCK)
        return Origins(
            np.concatenate([block.rows for block in blocks])[wanted],
            np.concatenate([block.lines for block in blocks])[wanted],
            [row_id for block in blocks for row_id in block.row_ids or [""] * len(block.rows)][wanted],
        )

    def all_origins(self) -> Iterator[Origins]:
        blocks = -(-self.index.extent.documents // origins.BLOCK)
        for start in range(0, blocks, 128):
            yield from origins.read_blocks(self._origins, self.stem + origins.ENDING, start, min(blocks, start + 128))

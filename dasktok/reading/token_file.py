"""One token file with its index and source rows, read only where it is looked at."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dasktok.errors import DatasetError
from dasktok.formats import Format, origins
from dasktok.stores import View, store_for


class TokenFile:
    def __init__(self, stem: str, format: Format) -> None:
        self.stem, self.url = stem, stem + format.data_ending
        self.index = format.open_index(stem)
        self._data = _view(self.url, self.index.extent.tokens * self.index.dtype.itemsize)

    def ids(self, start: int, stop: int) -> NDArray[np.integer]:
        width = self.index.dtype.itemsize
        return np.frombuffer(self._data(start * width, (stop - start) * width), self.index.dtype)

    def documents(self, start: int, stop: int) -> list[NDArray[np.integer]]:
        bounds = self.index.bounds(start, stop)
        return np.split(self.ids(int(bounds[0]), int(bounds[-1])), bounds[1:-1] - bounds[0])

    @cached_property
    def _origins(self) -> View:
        return _view(self.stem + origins.ENDING)

    def origins(self, block: int) -> origins.Origins:
        return origins.read_block(self._origins, self.stem + origins.ENDING, block)


def _view(url: str, size: int | None = None) -> View:
    entry = store_for(url).stat(url)
    if not entry:
        raise DatasetError(f"{url} does not exist.")
    if size not in (None, entry.size):
        raise DatasetError(f"{url} has {entry.size:,} bytes, and its index calls for {size:,}.")
    return store_for(url).view(url, entry.size)

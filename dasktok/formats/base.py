"""What a trainer's format must say about itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dasktok.stores import Piece

# A file as the things that it is made of, in order: bytes at hand, and ranges already in the store.
Content = Sequence[bytes | Piece]


@dataclass(frozen=True, slots=True)
class Extent:
    """How much a run of documents holds; or, of all those before it, where it starts."""

    documents: int = 0
    sequences: int = 0
    tokens: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.documents + other.documents, self.sequences + other.sequences, self.tokens + other.tokens)


@dataclass(frozen=True)
class Documents:
    """All about a run of one file's documents except their ids. Rows and lines count through the whole input."""

    start: Extent
    lengths: NDArray[np.int32]
    sequences: NDArray[np.int32]
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    row_ids: list[str] | None = None


class Index(Protocol):
    """An index as it lies in the store, read only where it is looked at."""

    dtype: np.dtype
    extent: Extent

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        """The token at which each of these documents begins, then the one at which the last ends."""

    def checks(self) -> Iterable[Callable[[], None]]:
        """Calls that together go over the whole index, each in bounded memory, and raise at what is wrong."""


class Format(Protocol):
    name: str
    data_ending: str  # the file of bare ids, back to back
    index_endings: tuple[str, ...]
    keeps_empty: bool  # whether a document with no token has an entry in the index
    defaults: Mapping[str, bool]  # of the tool that owns the format, for the Job's unset switches

    def dtype(self, vocab_size: int) -> np.dtype: ...

    def index_sections(self, documents: Documents, dtype: np.dtype) -> Sequence[bytes]:
        """These documents' share of each section of the index."""

    def index_files(self, extent: Extent, dtype: np.dtype, sections: Sequence[Content]) -> Mapping[str, Content]:
        """Each index file by its ending, given every section's shares in order."""

    def cautions(self, extent: Extent) -> Sequence[str]:
        """What the trainer will not cope with in a file of this size."""

    def trainer_config(self, files: Sequence[tuple[float | None, str]], dtype: np.dtype) -> str:
        """The lines that give a trainer these stems, each with its weight, or with None for its natural share."""

    def open_index(self, stem: str) -> Index: ...

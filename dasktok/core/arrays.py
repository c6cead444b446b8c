"""Texts and tokens in memory, as flat arrays with no Python object for a row."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeGuard, overload

import numpy as np
from numpy.typing import NDArray

SLACK = 128  # bytes after the last text, as the compiled loops read and write 64 at a time

_IS_SPACE = np.array([byte < 0x80 and chr(byte).isspace() for byte in range(256)])
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FIRST_PAIRS, _LAST_PAIRS = (
    [int.from_bytes(each.encode()[own], "big") for each in _WIDE_SPACES] for own in (slice(2), slice(-2, None))
)
# One row of one column: a text, a text for each sequence, or nothing (null or absent).
Cell = str | list[str] | None
IGNORED = -100  # the label of a token that is no target, as PyTorch's loss has it


@dataclass(frozen=True, eq=False)
class Texts(Sequence[str]):
    """Texts as one buffer of valid UTF-8, with SLACK bytes to spare. They also read as a sequence of strings."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        """Pack strings into one buffer. Raises UnicodeEncodeError for a lone surrogate."""
        return texts if isinstance(texts, Texts) else cls.of_bytes(list(map(str.encode, texts)))

    @classmethod
    def of_bytes(cls, strings: Sequence[bytes]) -> Self:
        sizes = np.fromiter(map(len, strings), np.int64, len(strings))
        stops = sizes.cumsum()
        return cls(np.frombuffer(b"".join([*strings, bytes(SLACK)]), np.uint8), stops - sizes, stops)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.stops - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, key: int) -> str: ...
    @overload
    def __getitem__(self, key: slice | NDArray[Any]) -> "Texts": ...
    def __getitem__(self, key: Any) -> "str | Texts":
        if isinstance(key, slice | np.ndarray):
            return Texts(self.data, np.ascontiguousarray(self.starts[key]), np.ascontiguousarray(self.stops[key]))
        return str(self.data[self.starts[key] : self.stops[key]].data, "utf-8")

    def __iter__(self) -> Iterator[str]:
        return (str(view, "utf-8") for view in self.views())

    def views(self) -> Iterator[memoryview]:
        return map(self.data.data.__getitem__, map(slice, self.starts.data, self.stops.data))

    def stripped(self) -> "Texts":
        """Strip each text as `str.strip` does. A few ASCII spaces are cut in bulk, and other texts are decoded."""
        data, starts, stops = self.data, self.starts.copy(), self.stops.copy()
        for _ in range(3):
            starts += _IS_SPACE[data[starts]] & (starts < stops)
            stops -= _IS_SPACE[data[stops - 1]] & (starts < stops)
        first, last = (data[at].astype(np.int64) << 8 | data[at + 1] for at in (starts, stops - 2))
        is_wide = np.isin(first, _FIRST_PAIRS) | np.isin(last, _LAST_PAIRS)
        texts = Texts(data, starts, stops)
        is_left = (_IS_SPACE[data[starts]] | _IS_SPACE[data[stops - 1]] | is_wide) & (starts < stops)
        for at in np.flatnonzero(is_left).tolist():
            text = texts[at].lstrip()
            starts[at] = stops[at] - len(text.encode())
            stops[at] = starts[at] + len(text.rstrip().encode())
        return texts


@dataclass(frozen=True)
class Tokens:
    """Consecutive documents. A document is zero or more sequences, and a sequence is one or more ids."""

    ids: NDArray[np.integer]
    lengths: NDArray[np.int32]  # ids in each sequence
    sequences: NDArray[np.int32]  # sequences in each document

    def bounds(self) -> NDArray[np.int64]:
        """The token at which each document begins, and then the one at which the last ends."""
        return running_total(self.lengths)[running_total(self.sequences)]


def are_texts(cells: Sequence[Cell]) -> TypeGuard[Sequence[str]]:
    """Whether every cell is one text. A loop in Python would cost a tiny document more than its encoding."""
    return isinstance(cells, Texts) or set(map(type, cells)) <= {str}


def filled(cells: Sequence[Cell]) -> NDArray[np.bool_]:
    """Return a flag for each cell, which is false for null, an empty text or an empty list."""
    return cells.sizes > 0 if isinstance(cells, Texts) else np.fromiter(map(bool, cells), bool, len(cells))


def picked(cells: Sequence[Cell], places: NDArray[np.integer]) -> Sequence[Cell]:
    return cells[places] if isinstance(cells, Texts) else [cells[at] for at in places.tolist()]


def text_size(cells: Sequence[Any]) -> int:
    """Count the cells' bytes in UTF-8. `str.isascii` is instant, so most texts need not be encoded."""
    if isinstance(cells, Texts):
        return int(cells.sizes.sum())
    try:
        wide = list(itertools.filterfalse(str.isascii, cells))
    except TypeError:  # not every cell is one text
        return text_size([text for cell in cells for text in ([cell] if isinstance(cell, str) else cell or ())])
    return sum(map(len, cells)) + sum(len(text.encode(errors="replace")) - len(text) for text in wide)


def running_total(counts: NDArray[np.integer | np.bool_] | Sequence[int], start: int = 0) -> NDArray[np.int64]:
    """Return the boundaries of consecutive ranges with these lengths: `start`, then the end of each."""
    bounds = np.empty(len(counts) + 1, np.int64)
    bounds[0] = 0
    np.cumsum(counts, dtype=np.int64, out=bounds[1:])
    bounds += start
    return bounds

"""A column of texts as one buffer of UTF-8, which goes from a reader to the fast engine with no string for a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

SLACK = 128  # bytes after the last text, as the compiled loops read and write 64 at a time

_IS_SPACE = np.array([byte < 0x80 and chr(byte).isspace() for byte in range(256)])
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FIRST_PAIRS, _LAST_PAIRS = (
    [int.from_bytes(each.encode()[own], "big") for each in _WIDE_SPACES] for own in (slice(2), slice(-2, None))
)


@dataclass(frozen=True, eq=False)
class Texts(Sequence[str]):
    """`data` is valid UTF-8 within each text, and has SLACK bytes to spare. Any other code can read it as strings."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        """Raises UnicodeEncodeError for a lone surrogate."""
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
        """As `str.strip` of each. The usual few ASCII spaces go at once, and any other text is decoded."""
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

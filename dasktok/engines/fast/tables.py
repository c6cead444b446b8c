"""A tokenizer as the fast engine needs it: flat arrays for the loops, and the rules for what they cannot do alone.

The tables are built once and kept in the cache, and every process maps that one file.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.engines.engine import NotSupported
from dasktok.kernel import loading
from dasktok.kernel.frame import ABSENT, ARRAYS, Entry, Frame
from dasktok.texts import Texts

ALIGNMENT = 64
MOST_RANGES = 4  # of the first two bytes of added tokens, which the loops look for
MOST_ROWS = 1 << 22  # of a trie, whose keys hold a row's number and a byte in 31 bits


class Routing(msgspec.Struct, frozen=True):
    """What is done to a text in Python, or sends it to the reference."""

    suspects: bytes = b""  # a pattern: a text that holds a match goes to the reference
    normalizes: bool = False  # whether every text goes through the library's normalizer first
    nfc: bool = False
    raw_tokens: tuple[str, ...] = ()  # looked for before NFC, so a text with one that NFC changes goes to the reference
    python_knows_nfc: bool = False  # whether a text that Python takes for normalized is so to the library
    keeps_last_spaces: bool = False  # as cl100k's pattern does, which is otherwise Llama 3's
    refuses_long_spaces: bool = False  # as tiktoken does, and a row must be bad for both engines or for neither
    fused_unknown: int | None = None  # a run of this id becomes one


class _Header(msgspec.Struct):
    routing: Routing
    numbers: dict[str, int | float]
    arrays: dict[str, tuple[int, int]]  # each one's offset and length


@dataclass(frozen=True)
class Tables:
    values: Mapping[str, Any]  # for the frame
    routing: Routing

    def to_bytes(self) -> bytes:
        """The arrays, then the header, then the place of the header."""
        body, header = bytearray(), _Header(self.routing, {}, {})
        for name, value in self.values.items():
            if name in ARRAYS:
                header.arrays[name] = len(body), value.size
                body += value.astype(ARRAYS[name], copy=False).tobytes() + bytes(ALIGNMENT - value.nbytes % ALIGNMENT)
                body += bytes(-len(body) % ALIGNMENT)
            else:
                header.numbers[name] = value
        return b"".join([body, msgspec.msgpack.encode(header), len(body).to_bytes(8, "little")])

    @classmethod
    def from_bytes(cls, data: memoryview) -> Self:
        header = msgspec.msgpack.decode(data[int.from_bytes(data[-8:], "little") : -8], type=_Header)
        arrays = {name: np.frombuffer(data, ARRAYS[name], size, at) for name, (at, size) in header.arrays.items()}
        return cls(header.numbers | arrays, header.routing)


def id_width(ids: Iterable[int]) -> int:
    """The bytes that the greatest of them needs."""
    if (greatest := max(ids)) >= 1 << 31:
        raise NotSupported("its vocabulary has a huge id")
    return 2 if greatest < 1 << 16 else 4


def trie(items: Iterable[tuple[bytes, int]]) -> NDArray[np.int32]:
    """Of two equal strings the later counts."""
    if not (values := {string: value for string, value in items if string}):
        return np.empty(0, np.int32)
    strings, rows = Texts.of_bytes(list(values)), 1 << (2 * len(values)).bit_length()
    frame = Frame(text=strings.data, starts=strings.starts, stops=strings.stops, values=np.array([*values.values()]))
    while rows <= MOST_ROWS:
        frame.set(vocabulary=np.full(2 * rows, ABSENT, np.int32))
        if loading.load()(Entry.FILL_TRIE, frame) != ABSENT:
            return frame["vocabulary"]
        rows *= 2
    raise NotSupported("its vocabulary is too large")


def merge_table(merges: Sequence[tuple[int, int, int, int]]) -> NDArray[np.int64]:
    """Each merge is its left id, its right id, its rank and the id that it makes."""
    left, right, rank, joined = np.array(merges, np.int64).reshape(-1, 4).T
    table = np.full(2 << (len(merges) * 3 // 2 + 1).bit_length(), ABSENT, np.int64)
    loading.load()(Entry.FILL_MERGES, Frame(merges=table, starts=left << 32 | right, values=rank << 32 | joined))
    return table


def added_tokens(meanings: Mapping[str, int]) -> dict[str, Any]:
    """The frame's values for these tokens, each of which means an id, PLAIN_TEXT or FOR_REFERENCE."""
    strings = {token.encode(): meaning for token, meaning in meanings.items() if token}
    ranges = []
    for first in sorted({string[0] for string in strings}):
        seconds = [byte for string in strings if string[0] == first for byte in string[1:2] or (0, 255)]
        ranges.append((first, first, min(seconds), max(seconds)))
    while len(ranges) > MOST_RANGES:
        at = min(range(len(ranges) - 1), key=lambda at: ranges[at + 1][1] - ranges[at][0])
        one, other = ranges[at : at + 2]
        ranges[at : at + 2] = [(one[0], other[1], min(one[2], other[2]), max(one[3], other[3]))]
    return {"added": trie(strings.items()), "added_starts": np.array(ranges, np.uint8).ravel()}

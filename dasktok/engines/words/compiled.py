"""How the loops of this package are compiled, and the strings and tables that they work on.

numba renews a cached function only when its own file changes: after editing this one, delete `__pycache__`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from dasktok.engines.engine import NotSupported
from dasktok.tokens import running_total

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.int64]
Ids = NDArray[np.uint32]

ABSENT = -1
ROOT = 0
SPACE = 0x20

_njit: Any = numba.njit


def compiled(function: Callable[..., Any]) -> Any:
    """The function cannot allocate. In return it counts no references to arrays, which would take half its time."""
    try:
        return _njit(function, nogil=True, _nrt=False, cache=True)
    except RuntimeError:  # no folder to cache in
        return _njit(function, nogil=True, _nrt=False)


inlined = _njit(inline="always")


class Strings(NamedTuple):
    """Byte strings, back to back."""

    data: Bytes
    bounds: Numbers

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Self:
        return cls(np.frombuffer(bytearray().join(strings), np.uint8), running_total(list(map(len, strings))))

    def texts(self, indices: Numbers) -> list[str]:
        data = self.data.data
        spans = zip(self.bounds[indices].tolist(), self.bounds[indices + 1].tolist(), strict=True)
        return [str(data[start:stop], "utf-8") for start, stop in spans]


def empty_table(size: int, dtype: DTypeLike) -> Numbers:
    """A hash table with room for `size` keys, none negative. Each row is a key and its value."""
    return np.full((1 << (size + size // 2 + 1).bit_length(), 2), ABSENT, dtype)


@inlined
def row_of(table: Numbers, key: int) -> int:
    """The row that holds the key, or else the free one that would."""
    mask = len(table) - 1
    row = ((key * 0x2545F4914F6CDD1D) >> 36) & mask
    while table[row, 0] != key and table[row, 0] != ABSENT:
        row = (row + 1) & mask
    return row


@inlined
def child(edges: Numbers, node: int, byte: int) -> int:
    return edges[row_of(edges, node << 8 | byte), 1]


class Trie(NamedTuple):
    edges: Numbers  # a table from a node and a byte to the next node
    values: Numbers  # of the string that ends at each node, or ABSENT
    first_bytes: NDArray[np.bool_]

    @classmethod
    def of(cls, items: Iterable[tuple[bytes, int]]) -> Self:
        """Of two equal strings the later counts."""
        values = {string: value for string, value in items if string}
        in_order = sorted(values)
        strings = Strings.of(in_order)
        nodes = _count_nodes(*strings)
        if nodes >= 1 << 23 or max(values.values(), default=0) >= 1 << 31:
            raise NotSupported("its vocabulary is too large")
        trie = cls(empty_table(nodes, np.int32), np.full(nodes, ABSENT, np.int32), np.zeros(256, np.bool_))
        _fill(trie.edges, trie.values, *strings, np.array([values[string] for string in in_order], np.int64))
        trie.first_bytes[strings.data[strings.bounds[:-1]]] = True
        return trie


@compiled
def _count_nodes(data: Bytes, bounds: Numbers) -> int:
    """Sorted strings each add a node for every byte that they do not share with the one before."""
    nodes = 1 + len(data)
    for index in range(1, len(bounds) - 1):
        at, previous = bounds[index], bounds[index - 1]
        while previous < bounds[index] and data[at] == data[previous]:
            at, previous, nodes = at + 1, previous + 1, nodes - 1
    return nodes


@compiled
def _fill(edges: Numbers, node_values: Numbers, data: Bytes, bounds: Numbers, values: Numbers) -> None:
    nodes = 1
    for index in range(len(values)):
        node = ROOT
        for at in range(bounds[index], bounds[index + 1]):
            key = node << 8 | data[at]
            row = row_of(edges, key)
            if edges[row, 0] == ABSENT:
                edges[row, 0], edges[row, 1] = key, nodes
                nodes += 1
            node = edges[row, 1]
        node_values[node] = values[index]


@compiled
def longest_match(edges: Numbers, values: Numbers, node: int, data: Bytes, start: int, stop: int) -> tuple[int, int]:
    """The value and the end of the longest string that leads from `node` along the data. ABSENT if there is none."""
    value, end = ABSENT, start
    for at in range(start, stop):
        node = child(edges, node, data[at])
        if node == ABSENT:
            break
        if values[node] != ABSENT:
            value, end = values[node], at + 1
    return value, end


@inlined
def starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@inlined
def next_space(data: Bytes, at: int, stop: int) -> int:
    while at < stop and data[at] != SPACE:
        at += 1
    return at

"""The two kinds of hash table in which a vocabulary is kept: a trie of strings, and the merges of two ids.

Both are flat arrays of rows, each a key and its value, and their number of rows is a power of two.
"""

from dasktok.kernel.frame import ABSENT
from dasktok.kernel.machine import Bytes, Numbers, Record, Trie, byte, compiled, i32, i64, inlined, load, u8

ROOT = 0  # a node is the number of its row, plus one
SCRAMBLE = 0x2545F4914F6CDD1D


@inlined
def _edge(trie: Trie, key: int) -> tuple[int, int]:
    """The row that holds the key, or else the free one that would; and that row's content."""
    mask = (len(trie) >> 1) - 1
    row = key * SCRAMBLE >> 36 & mask
    content = load(trie, 8 * row)
    while content & 0xFFFFFFFF != key and content & 0xFFFFFFFF != 0xFFFFFFFF:
        row = row + 1 & mask
        content = load(trie, 8 * row)
    return row, content


@inlined
def child(trie: Trie, node: int, following: int) -> tuple[int, int]:
    """The node to which this byte leads, and the value of the string that ends there. Either can be ABSENT."""
    row, content = _edge(trie, node << 8 | following)
    return ABSENT if content == -1 else row + 1, content >> 32


@inlined
def longest_match(trie: Trie, text: Bytes, start: int, stop: int) -> tuple[int, int]:
    """The value and the end of the longest string with which the text begins. ABSENT if there is none."""
    node, value, end = ROOT, ABSENT, start
    for at in range(start, stop if len(trie) else start):
        node, own = child(trie, node, byte(text, at))
        if node == ABSENT:
            break
        if own != ABSENT:
            value, end = own, at + 1
    return value, end


@compiled
def fill_trie(frame: Record) -> int:
    """Enters each text with its value in `vocabulary`. Returns the number of nodes, or ABSENT if there is no room."""
    trie, text, starts, stops = i32(frame.vocabulary), u8(frame.text), i64(frame.starts), i64(frame.stops)
    nodes = 0
    for number in range(len(starts)):
        row = ROOT - 1
        for at in range(starts[number], stops[number]):
            key = row + 1 << 8 | byte(text, at)
            row, content = _edge(trie, key)
            trie[2 * row] = key
            nodes += content == -1
            if 3 * nodes > len(trie):
                return ABSENT
        trie[2 * row + 1] = i64(frame.values)[number]
    return nodes


@inlined
def merge_row(merges: Numbers, pair: int) -> int:
    """The byte at which the row begins that holds the pair, or else the free one that would."""
    mask = 8 * len(merges) - 16
    row = pair * SCRAMBLE >> 32 & mask
    while load(merges, row) != pair and load(merges, row) != ABSENT:
        row = row + 16 & mask
    return row


@compiled
def fill_merges(frame: Record) -> int:
    """`starts` has the pairs of ids, and `values` each one's rank and joined id. Of equal pairs the last counts."""
    merges, pairs, values = i64(frame.merges), i64(frame.starts), i64(frame.values)
    for number in range(len(pairs)):
        row = merge_row(merges, pairs[number]) >> 3
        merges[row], merges[row + 1] = pairs[number], values[number]
    return 0

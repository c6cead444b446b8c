"""The loops' hash tables: a trie of strings, the merges of two ids, and the memo of pieces seen so far.

Both are flat arrays of rows, each a key and its value, and their number of rows is a power of two.

A slot has 32 bytes: a key of 16, up to 14 bytes of ids, and their size. Two slots share a cache line, and a new entry
pushes the older of the two out. The key of a piece of up to 15 bytes is the piece itself, with its size.

A longer piece has a hash for its key. It lies in the arena with its ids, as does one with more ids than a slot holds,
and is compared whole. The arena is a ring: an entry is gone once the writing has come round to it.
"""

import numpy as np

from dasktok.kernel.frame import ABSENT, SLOT_BYTES
from dasktok.kernel.machine import (
    Bytes,
    Numbers,
    Record,
    Trie,
    byte,
    compiled,
    copy,
    copy16,
    first_bits,
    i32,
    i64,
    inlined,
    load,
    store,
    u8,
)

ROOT = 0  # a node is the number of its row, plus one
SCRAMBLE = 0x2545F4914F6CDD1D
PIECE, WORD = 0, 32  # added to the size in a key, as a word within a piece can have other ids than it has alone
LONGEST_KEY, MOST_IDS = 15, 14  # bytes
IN_ARENA = 255  # in place of the size of a slot's ids
LARGEST_ENTRY = 8192
# The 16 bytes from `16 - n` keep the first n of a key. Shifts would compile to a branch that cannot be foreseen.
MASKS = np.repeat(np.array([255, 0], np.uint8), 16)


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


@inlined
def merge_bit(may_merge: Bytes, pair: int) -> int:
    """The number of the pair's bit. Most pairs have no merge, and an unset bit says so without a look at the table."""
    return pair * SCRAMBLE >> 38 & 8 * len(may_merge) - 1


@compiled
def fill_merges(frame: Record) -> int:
    """`starts` has the pairs of ids, and `values` each one's rank and joined id. Of equal pairs the last counts."""
    merges, pairs, values = i64(frame.merges), i64(frame.starts), i64(frame.values)
    for number in range(len(pairs)):
        row = merge_row(merges, pairs[number]) >> 3
        merges[row], merges[row + 1] = pairs[number], values[number]
        bit = merge_bit(u8(frame.may_merge), pairs[number])
        u8(frame.may_merge)[bit >> 3] |= 1 << (bit & 7)
    return 0


@inlined
def key_of(text: Bytes, start: int, size: int, tag: int) -> tuple[int, int]:
    if size <= LONGEST_KEY:
        low, high = load(text, start) & load(MASKS, 16 - size), load(text, start + 8) & load(MASKS, 24 - size)
        return low, high | (size + tag) << 56
    digest = load(text, start + size - 8)
    for at in range(start, start + min(size, LARGEST_ENTRY) - 8, 8):
        digest = (digest ^ digest >> 29) * SCRAMBLE + load(text, at)
    return digest, size & 0xFFFFFFFF | (LONGEST_KEY + 1 + tag) << 56


@inlined
def line_of(slots: Bytes, low: int, high: int) -> int:
    """The byte at which the key's two slots begin."""
    return low * SCRAMBLE + high * 0x1E3779B97F4A7C15 >> 38 & len(slots) - 64


@inlined
def slot_of(slots: Bytes, line: int, low: int, high: int) -> tuple[int, int]:
    """The first slot whose key begins alike, and the size of its ids: more than any if it is another key."""
    slot = line + SLOT_BYTES * (load(slots, line) != low)
    differs = (load(slots, slot) ^ low | load(slots, slot + 8) ^ high) != 0
    return slot, load(slots, slot + 24) >> 48 | differs << 8


@inlined
def from_arena(frame: Record, slot: int, text: Bytes, start: int, size: int, end: int) -> int:
    """Appends the ids of the slot's entry, and returns their end. ABSENT if the entry is gone, or is another's."""
    arena, position = u8(frame.arena), load(u8(frame.slots), slot + 16)
    if frame.arena_end - position > len(arena) - 2 * LARGEST_ENTRY:
        return ABSENT
    place, differs = position & len(arena) - 1, 0
    for at in range(0, size if size > LONGEST_KEY else 0, 8):
        differs |= (load(text, start + at) ^ load(arena, place + 8 + at)) & first_bits(8 * (size - at))
    if differs:
        return ABSENT
    copy(u8(frame.ids), end, arena, place + 8 + size, load(arena, place))
    return end + load(arena, place)


@compiled
def recall(frame: Record, text: Bytes, start: int, size: int, tag: int, end: int) -> int:
    """Appends the ids that the memo has for these bytes, and returns their end. ABSENT if it has none."""
    slots = u8(frame.slots)
    low, high = key_of(text, start, size, tag)
    slot, stored = slot_of(slots, line_of(slots, low, high), low, high)
    if stored <= MOST_IDS:
        copy16(u8(frame.ids), end, slots, slot + 16)
        return end + stored
    return from_arena(frame, slot, text, start, size, end) if stored == IN_ARENA else ABSENT


@compiled
def remember(frame: Record, text: Bytes, start: int, size: int, tag: int, first: int, end: int) -> None:
    """These bytes have the ids from `first` to `end`."""
    slots, arena, ids, stored = u8(frame.slots), u8(frame.arena), u8(frame.ids), end - first
    if size + stored + 128 > LARGEST_ENTRY:
        return
    low, high = key_of(text, start, size, tag)
    line = line_of(slots, low, high)
    if load(slots, line) ^ low | load(slots, line + 8) ^ high:
        copy16(slots, line + SLOT_BYTES, slots, line)
        copy16(slots, line + SLOT_BYTES + 16, slots, line + 16)
    store(slots, line, low)
    store(slots, line + 8, high)
    if size <= LONGEST_KEY and stored <= MOST_IDS:
        store(slots, line + 16, load(ids, first))
        store(slots, line + 24, load(ids, first + 8) & first_bits(48) | stored << 48)
        return
    position = frame.arena_end
    if (position & len(arena) - 1) + LARGEST_ENTRY > len(arena):
        position = (position | len(arena) - 1) + 1
    place = position & len(arena) - 1
    store(arena, place, stored)
    copy(arena, place + 8, text, start, size)
    copy(arena, place + 8 + size, ids, first, stored)
    store(slots, line + 16, position)
    store(slots, line + 24, IN_ARENA << 48)
    frame.arena_end = position + 8 + size + stored

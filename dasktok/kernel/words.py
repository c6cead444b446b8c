"""The loops over words: they hash each word of a text, find the runs that a filter may hold, and take MinHashes."""

from dasktok.kernel.frame import ALONE, BASE, LANES, LETTER, LIGHT, MARK, PRIME, SHINGLE, SHORTEST_RUN, WEIGHT
from dasktok.kernel.machine import (
    Numbers,
    Record,
    byte,
    character,
    compiled,
    i32,
    i64,
    inlined,
    load,
    lower,
    store,
    u8,
    u32,
)

SEED, KEPT = 0x4BF29CE484222325, LETTER | LIGHT
LEAVING = (pow(BASE, SHORTEST_RUN, 1 << 64) ^ 1 << 63) - (1 << 63)  # as a signed number


@inlined
def _mixed(value: int, entry: int) -> int:
    return ((value >> 32 & 0xFFFFFFFF | value << 32) ^ entry) * PRIME


@inlined
def _take(entry: int, value: int, flags: int, hashes: Numbers, count: int) -> tuple[int, int, int]:
    """Adds a character to the word, or ends the word. No branch decides which, as the processor could not foresee it.

    `value` is the word's hash so far, and `flags` is 0 between words.
    """
    store(hashes, 8 * count, value & ~KEPT | flags & LETTER)
    goes_on = -(entry != 0)
    count += (flags != 0) & (entry == 0)
    return _mixed(value, entry) & goes_on | SEED & ~goes_on, (flags | entry) & goes_on, count


@compiled
def hash_words(frame: Record) -> int:
    """Fills `keys` and `ends`, and sets the item of `values` of each text that has an unstable character."""
    text, entries, hashes, count = u8(frame.text), i32(frame.entries), i64(frame.keys), 0
    for number in range(len(i64(frame.starts))):
        at, stop = i64(frame.starts)[number], i64(frame.stops)[number]
        value, flags, alone_until, found = SEED, 0, -1, 0
        while True:
            while at < stop and byte(text, at) < 0x80:  # a loop of its own, which is small enough for the registers
                value, flags, count = _take(entries[byte(text, at)], value, flags, hashes, count)
                at += 1
            if at >= stop:
                break
            follows_alone = at == alone_until
            point, at = character(text, at)
            entry, found = entries[point], found | byte(u8(frame.unstable), point)
            if entry & ALONE:
                value, flags, count = _take(0, value, flags, hashes, count)
                store(hashes, 8 * count, _mixed(SEED, entry) & ~KEPT | entry & KEPT)
                count, alone_until = count + 1, at
            elif follows_alone and entry & MARK:
                last, alone_until = load(hashes, 8 * count - 8), at
                store(hashes, 8 * count - 8, _mixed(last, entry) & ~KEPT | last & KEPT)
            else:
                value, flags, count = _take(entry, value, flags, hashes, count)
        value, flags, count = _take(0, value, flags, hashes, count)
        i64(frame.ends)[number], i64(frame.values)[number] = count, found
    return count


@compiled
def find_runs(frame: Record) -> int:
    """Lists in `values` the words of `keys` at which a run begins that passes the Bloom filter in `filter`."""
    hashes, table, found = i64(frame.keys), i64(frame.filter), i64(frame.values)
    count = run = 0
    for at in range(len(hashes)):
        leaving = load(hashes, 8 * (at - SHORTEST_RUN)) if at >= SHORTEST_RUN else 0
        run = run * BASE + load(hashes, 8 * at) - leaving * LEAVING
        mixed = run * PRIME
        row = load(table, 8 * (mixed >> 32 & len(table) - 1))
        if (
            row >> (mixed >> 8 & 63) & row >> (mixed >> 14 & 63) & row >> (mixed >> 20 & 63) & 1
            and at >= SHORTEST_RUN - 1
        ):
            found[count], count = at - SHORTEST_RUN + 1, count + 1
    return count


@compiled
def minhash(frame: Record) -> int:
    """Fills `values` with the hash of each band of each text. A text that has no word gets zeros.

    The words of a text are those of `keys` from its item of `starts` to its item of `stops`. It has `count` bands of
    `width` functions each. Datasets store these hashes, so they can never change.
    """
    words, factors, least, bands = i64(frame.keys), u32(frame.factors), u32(frame.least), i64(frame.values)
    for number in range(len(i64(frame.starts))):
        start, stop = i64(frame.starts)[number], i64(frame.stops)[number]
        least[:] = 0xFFFFFFFF
        for first in range(start, stop):
            shingle, weight, at = SEED, 0, first
            while weight < SHINGLE * WEIGHT and at < stop:
                word = load(words, 8 * at)
                shingle, weight, at = _mixed(shingle, word), weight + (1 if word & LIGHT else WEIGHT), at + 1
            if weight < SHINGLE * WEIGHT and first > start:
                break
            shingle = _mixed(_mixed(shingle, 0), 0)
            for offset in range(0, 4 * len(least), 4 * LANES):
                lower(least, factors, offset, shingle)
        for band in range(frame.count):
            value = SEED + band
            for function in range(band * frame.width, (band + 1) * frame.width):
                value = _mixed(_mixed(value, 0), least[function])
            bands[number * frame.count + band] = _mixed(value, 0) if stop > start else 0
    return 0

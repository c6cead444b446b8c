"""The ids of the words seen so far, in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.engines.engine import Encoded
from dasktok.engines.words.compiled import ABSENT, Bytes, Ids, Numbers, Strings, compiled, inlined
from dasktok.engines.words.machine import copy_eight, item, load_eight, prefetch
from dasktok.engines.words.splitting import Words

SLOTS = 1 << 20
MOST_BYTES = 16 << 20  # of words, ids and their bounds. Past this the memo starts afresh
_SLOTS_TRIED = 8  # then the last is taken over, and its word is new when it comes again
_AHEAD = 24  # words whose slots are on their way from memory
_SLACK = 8  # items after the end of an array, as the loops take several at a time
_FREE = 0
_SCRAMBLE = 0x2545F4914F6CDD1D


class Memo:
    """Words are numbered as they come. Not for several threads at once."""

    def __init__(self, encode_new: Callable[[Strings], Encoded]) -> None:
        self._encode_new = encode_new
        self._count = 0
        self._slots = np.zeros((SLOTS, 2), np.int64)  # a word's key and its number
        self._data, self._ids = np.empty(MOST_BYTES // 2, np.uint8), np.empty(MOST_BYTES // 4, np.uint32)
        self._bounds = np.zeros((MOST_BYTES // 16, 2), np.int64)  # where each word's bytes and its ids begin

    def _forget(self) -> None:
        self._count = 0
        self._slots[:] = _FREE

    def encode(self, words: Words) -> Encoded:
        """The ids of each text."""
        size, id_count = self._bounds[self._count]
        if size + id_count * self._ids.itemsize + self._bounds[: self._count].nbytes > MOST_BYTES:
            self._forget()
        try:
            numbers = self._learn(words)
        except BaseException:  # some words have a number and no ids
            self._forget()
            raise
        spans = np.empty_like(numbers)
        ids = np.empty(_locate(numbers, self._bounds, spans) + _SLACK, np.uint32)
        text_bounds = np.zeros_like(words.text_bounds)
        _gather(spans, words.added_ids, words.text_bounds, self._ids, ids, text_bounds)
        return Encoded(ids[:-_SLACK], text_bounds)

    def _learn(self, words: Words) -> Numbers:
        """The number of each word, once all have ids."""
        known, numbers = self._count, np.empty_like(words.added_ids)
        size, id_count = self._bounds[known]
        self._data = _with_room(self._data, size, len(words.strings.data))
        self._bounds = _with_room(self._bounds, known + 1, len(numbers))
        source = np.concatenate([words.strings.data, np.zeros(_SLACK, np.uint8)])
        self._count = _number(source, words.strings.bounds, self._slots, self._data, self._bounds, known, numbers)
        if self._count > known:
            bounds = self._bounds[known : self._count + 1]
            new = self._encode_new(Strings(self._data[size : bounds[-1, 0]], bounds[:, 0] - size))
            self._ids = _with_room(self._ids, id_count, len(new.ids))
            self._ids[id_count : id_count + len(new.ids)] = new.ids
            bounds[:, 1] = id_count + new.bounds
        return numbers


def _with_room(array: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    if used + more + _SLACK <= len(array):
        return array
    larger = np.empty((2 * (used + more) + _SLACK, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


@inlined
def _chunk(data: Bytes, at: int, length: int) -> int:
    """Up to eight bytes as one number, from the top down."""
    return load_eight(data, at) << (64 - 8 * min(length, 8))


@inlined
def _first_slot(slots: Numbers, key: int) -> int:
    return (((key ^ (key >> 32)) * _SCRAMBLE) >> 40) & (len(slots) - 1)


@compiled
def _key(data: Bytes, start: int, length: int) -> int:
    """Its lowest byte is the length of a short word, whose bytes are the rest. For a long word it is 8, in a hash."""
    if length < 8:
        return _chunk(data, start, length) | length if length else _FREE
    digest = length
    for offset in range(0, length, 8):
        digest = (digest ^ (digest >> 29) ^ _chunk(data, start + offset, length - offset)) * _SCRAMBLE
    return digest & ~0xFF | 8


@compiled
def _equal(data: Bytes, start: int, stop: int, other: Bytes, other_start: int, length: int) -> bool:
    if stop - start != length:
        return False
    difference = 0
    for offset in range(0, length, 8):
        left = length - offset
        difference |= _chunk(data, start + offset, left) ^ _chunk(other, other_start + offset, left)
    return not difference


@compiled
def _number(
    source: Bytes, source_bounds: Numbers, slots: Numbers, data: Bytes, bounds: Numbers, count: int, numbers: Numbers
) -> int:
    for word in range(len(numbers)):  # at first it holds the keys
        start = item(source_bounds, word)
        numbers[word] = _key(source, start, item(source_bounds, word + 1) - start)
    for word in range(len(numbers)):
        if word + _AHEAD < len(numbers):
            prefetch(slots, 2 * _first_slot(slots, item(numbers, word + _AHEAD)))
        key = numbers[word]
        slot = _first_slot(slots, key)
        if (item(slots, 2 * slot) == key) & (0 < key & 0xFF < 8):  # by far the commonest case
            numbers[word] = item(slots, 2 * slot + 1)
            continue
        start, length = source_bounds[word], source_bounds[word + 1] - source_bounds[word]
        for _ in range(_SLOTS_TRIED):
            if slots[slot, 0] == key or slots[slot, 0] == _FREE:
                break
            slot = (slot + 1) & (len(slots) - 1)
        number = slots[slot, 1] if length and slots[slot, 0] == key else ABSENT
        if number != ABSENT and not _equal(data, bounds[number, 0], bounds[number + 1, 0], source, start, length):
            number = ABSENT
        if length and number == ABSENT:
            number, stored = count, bounds[count, 0]
            for offset in range(length):
                data[stored + offset] = source[start + offset]
            count += 1
            slots[slot, 0], slots[slot, 1], bounds[count, 0] = key, number, stored + length
        numbers[word] = number
    return count


@compiled
def _locate(numbers: Numbers, bounds: Numbers, spans: Numbers) -> int:
    """Packs where each word's ids begin and how many they are into one number. Returns the sum of those counts."""
    total = 0
    for word in range(len(numbers)):
        if word + _AHEAD < len(numbers):
            prefetch(bounds, 2 * item(numbers, word + _AHEAD) + 1)
        number = numbers[word]
        if number == ABSENT:
            spans[word], total = ABSENT, total + 1
        else:
            start, stop = item(bounds, 2 * number + 1), item(bounds, 2 * number + 3)
            spans[word], total = start << 32 | (stop - start), total + stop - start
    return total


@compiled
def _gather(
    spans: Numbers, added_ids: Numbers, word_bounds: Numbers, known_ids: Ids, ids: Ids, id_bounds: Numbers
) -> None:
    end = 0
    for text in range(len(word_bounds) - 1):
        for word in range(word_bounds[text], word_bounds[text + 1]):
            if word + _AHEAD < len(spans):
                prefetch(known_ids, item(spans, word + _AHEAD) >> 32)
            span = item(spans, word)
            if span == ABSENT:
                ids[end] = added_ids[word]
                end += 1
                continue
            start, count, done = span >> 32, span & 0xFFFFFFFF, 0
            while done < count:  # what is too much is overwritten by the next word
                copy_eight(ids, end + done, known_ids, start + done)
                done += 8
            end += count
        id_bounds[text + 1] = end

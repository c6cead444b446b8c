"""The ids of the words seen so far, in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.engines.engine import Encoded
from dasktok.engines.words.compiled import ABSENT, Bytes, Ids, Numbers, Strings, compiled, inlined
from dasktok.engines.words.machine import load_eight, prefetch
from dasktok.engines.words.splitting import Words

SLOTS = 1 << 21
MOST_BYTES = 40 << 20  # of words, ids and their bounds. Past this the memo starts afresh
_AHEAD = 16  # words whose slots are on their way from memory
_SLOTS_TRIED = 8  # then the last is taken over, and its word is new when it comes again


class Memo:
    """Words are numbered as they come. Not for several threads at once."""

    def __init__(self, encode_new: Callable[[Strings], Encoded]) -> None:
        self._encode_new = encode_new
        self._forget()

    def _forget(self) -> None:
        self._count = 0
        self._slots = np.zeros(SLOTS, np.int32)  # a word's number plus 1
        self._data, self._ids = np.empty(0, np.uint8), np.empty(0, np.uint32)
        self._bounds = np.zeros((1, 2), np.int64)  # where each word's bytes and its ids begin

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
        ids = np.empty(_count_ids(numbers, self._bounds), np.uint32)
        text_bounds = np.zeros_like(words.text_bounds)
        _gather(numbers, words.added_ids, words.text_bounds, self._bounds, self._ids, ids, text_bounds)
        return Encoded(ids, text_bounds)

    def _learn(self, words: Words) -> Numbers:
        """The number of each word, once all have ids."""
        known, numbers = self._count, np.empty_like(words.added_ids)
        size, id_count = self._bounds[known]
        self._data = _with_room(self._data, size, len(words.strings.data) + 8)
        self._bounds = _with_room(self._bounds, known + 1, len(numbers))
        source = np.concatenate([words.strings.data, np.zeros(8, np.uint8)])  # as bytes are read eight at a time
        self._count = _number(source, words.strings.bounds, self._slots, self._data, self._bounds, known, numbers)
        if self._count > known:
            bounds = self._bounds[known : self._count + 1]
            new = self._encode_new(Strings(self._data[size : bounds[-1, 0]], bounds[:, 0] - size))
            self._ids = _with_room(self._ids, id_count, len(new.ids))
            self._ids[id_count : id_count + len(new.ids)] = new.ids
            bounds[:, 1] = id_count + new.bounds
        return numbers


def _with_room(array: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    if used + more <= len(array):
        return array
    larger = np.empty((2 * (used + more), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


@inlined
def _chunk(data: Bytes, at: int, length: int) -> int:
    """Up to eight bytes as one number."""
    return load_eight(data, at) << (64 - 8 * min(length, 8))


@compiled
def _number(
    source: Bytes, source_bounds: Numbers, slots: NDArray[np.int32], data: Bytes, bounds: Numbers, count: int,
    numbers: Numbers,
) -> int:  # fmt: skip
    mask = len(slots) - 1
    for word in range(len(numbers)):  # at first it holds each word's slot
        digest = 0
        for at in range(source_bounds[word], source_bounds[word + 1], 8):
            digest = (digest ^ (digest >> 29) ^ _chunk(source, at, source_bounds[word + 1] - at)) * 0x2545F4914F6CDD1D
        numbers[word] = (digest >> 43) & mask
    for word in range(len(numbers)):
        prefetch(slots, numbers[min(word + 2 * _AHEAD, len(numbers) - 1)])
        prefetch(bounds, 2 * slots[numbers[min(word + _AHEAD, len(numbers) - 1)]] - 2)
        start, first_slot = source_bounds[word], numbers[word]
        length = source_bounds[word + 1] - start
        numbers[word] = ABSENT
        if not length:
            continue
        for attempt in range(_SLOTS_TRIED):
            slot = (first_slot + attempt) & mask
            number = slots[slot] - 1
            if number == ABSENT:
                break
            stored = bounds[number, 0]
            if bounds[number + 1, 0] - stored == length:
                difference = 0
                for offset in range(0, length, 8):
                    left = length - offset
                    difference |= _chunk(data, stored + offset, left) ^ _chunk(source, start + offset, left)
                if not difference:
                    numbers[word] = number
                    break
        if numbers[word] == ABSENT:
            stored = bounds[count, 0]
            for offset in range(length):
                data[stored + offset] = source[start + offset]
            numbers[word] = count
            count += 1
            slots[slot], bounds[count, 0] = count, stored + length
    return count


@compiled
def _count_ids(numbers: Numbers, bounds: Numbers) -> int:
    total = 0
    for number in numbers:
        total += 1 if number == ABSENT else bounds[number + 1, 1] - bounds[number, 1]
    return total


@compiled
def _gather(
    numbers: Numbers, added_ids: Numbers, word_bounds: Numbers, bounds: Numbers, known_ids: Ids, ids: Ids,
    id_bounds: Numbers,
) -> None:  # fmt: skip
    end = 0
    for text in range(len(word_bounds) - 1):
        for word in range(word_bounds[text], word_bounds[text + 1]):
            number = numbers[word]
            if number == ABSENT:
                ids[end] = added_ids[word]
                end += 1
            else:
                for at in range(bounds[number, 1], bounds[number + 1, 1]):
                    ids[end] = known_ids[at]
                    end += 1
        id_bounds[text + 1] = end

"""BPE, on bytes or on characters: a piece is split into words, and each word's symbols are merged by rank."""

from dasktok.kernel.frame import ABSENT, Family
from dasktok.kernel.machine import (
    Bytes,
    Numbers,
    Record,
    Trie,
    byte,
    character,
    compiled,
    i32,
    i64,
    inlined,
    load,
    store,
    u8,
)
from dasktok.kernel.tables import WORD, longest_match, merge_bit, merge_row, recall, remember

BYTE_LEVEL = Family.BYTE_LEVEL.value
LOW = 0xFFFFFFFF  # two numbers share an int64
NEVER = (1 << 63) - 1
SYMBOL, BEFORE, AFTER, MERGED = range(4)  # the items that each place has in `links`
BYTE_CLASSES = 0x110000  # where `classes` goes on with those of single bytes


@inlined
def _next_merge(merges: Numbers, may_merge: Bytes, links: Trie, place: int, count: int) -> int:
    """The rank of merging this place with the next, and the place to break ties. Notes the result in MERGED."""
    after = links[4 * place + AFTER]
    if after == count:
        return NEVER
    pair = (links[4 * place] & LOW) << 32 | links[4 * after]
    bit = merge_bit(may_merge, pair)
    if not byte(may_merge, bit >> 3) >> (bit & 7) & 1:
        return NEVER
    merge = load(merges, merge_row(merges, pair) + 8)
    links[4 * place + MERGED] = merge & LOW
    return NEVER if merge == ABSENT else merge & ~LOW | place


@inlined
def _replay(ranks: Numbers, item: int, rank: int) -> None:
    store(ranks, 8 * item, rank)
    while item > 1:
        rank = min(rank, load(ranks, 8 * (item ^ 1)))
        item >>= 1
        store(ranks, 8 * item, rank)


@compiled
def merge_word(frame: Record, text: Bytes, at: int, stop: int, end: int) -> int:
    """Appends the word's ids, and returns their end. ABSENT if the vocabulary lacks one of its bytes."""
    ids, links, ranks, merges = u8(frame.ids), i32(frame.links), i64(frame.ranks), i64(frame.merges)
    may_merge, is_byte_level, count = u8(frame.may_merge), frame.family == BYTE_LEVEL, 0
    if is_byte_level:  # a word that is a token is that token, whatever the merges say
        symbol, after = longest_match(i32(frame.vocabulary), text, at, stop)
        if after == stop:
            store(ids, end, symbol)
            return end + frame.width
    while at < stop:
        symbol, after = (ABSENT, at) if is_byte_level else longest_match(i32(frame.vocabulary), text, at, stop)
        if symbol == ABSENT:  # as for the rest of this character, since none begins with a later byte
            symbol, after = i32(frame.byte_ids)[byte(text, at)], at + 1
            if symbol == ABSENT:
                return ABSENT
        links[4 * count], links[4 * count + BEFORE], links[4 * count + AFTER] = symbol, count - 1, count + 1
        at, count = after, count + 1

    # A tournament: each place's next merge is at `count + place`, and item n is the lesser of 2n and 2n + 1.
    for place in range(count):
        store(ranks, 8 * (count + place), _next_merge(merges, may_merge, links, place, count))
    for item in range(count - 1, 0, -1):
        store(ranks, 8 * item, min(load(ranks, 16 * item), load(ranks, 16 * item + 8)))
    while load(ranks, 8) != NEVER:
        place = load(ranks, 8) & LOW
        gone, left = links[4 * place + AFTER], links[4 * place + BEFORE]
        right = links[4 * gone + AFTER]
        links[4 * place], links[4 * place + AFTER], links[4 * right + BEFORE] = links[4 * place + MERGED], right, place
        own = _next_merge(merges, may_merge, links, place, count)
        if left >= 0:
            _replay(ranks, count + left, _next_merge(merges, may_merge, links, left, count))
        _replay(ranks, count + gone, NEVER)
        _replay(ranks, count + place, own)

    place = 0
    while place < count:
        store(ids, end, links[4 * place])
        place, end = links[4 * place + AFTER], end + frame.width
    return end


@inlined
def _match(frame: Record, first_state: int, on_bytes: bool, text: Bytes, at: int, stop: int) -> int:
    """Where the pattern's match from `at` ends, which is at `at` if there is none.

    A step of the automaton is the next state, doubled, plus one if a match ends before this symbol. The state 0 is
    dead, and the last symbol is the end of the text.
    """
    automata, classes, state, end = i32(frame.automata), u8(frame.classes), first_state, at
    while at < stop and state:
        point, after = (BYTE_CLASSES + byte(text, at), at + 1) if on_bytes else character(text, at)
        step = automata[state + byte(classes, point)]
        state, end, at = step >> 1, at if step & 1 else end, after
    return stop if automata[state + frame.symbols - 1] & 1 else end


@compiled
def _mark_words(frame: Record, text: Bytes, start: int, stop: int) -> None:
    """Sets `work[n]` if a word begins at the piece's byte n. Each pattern splits the words of the one before."""
    marks, splits = u8(frame.work), i64(frame.splits)
    if frame.family != BYTE_LEVEL:
        for at in range(start + 1, stop):
            marks[at - start] = not byte(u8(frame.joins), byte(text, at - 1) << 8 | byte(text, at))
    for at in range(0, stop - start if frame.family == BYTE_LEVEL else 0, 8):
        store(marks, at, 0)
    marks[stop - start] = 1
    for split in range(0, len(splits), 2):
        at = start
        while at < stop:
            word_stop = at + 1 if split else stop
            while not byte(marks, word_stop - start):
                word_stop += 1
            while at < word_stop:
                end = _match(frame, splits[split], splits[split + 1] > 0, text, at, word_stop)
                if end > at:
                    marks[at - start] = marks[end - start] = 1
                at = end if end > at else at + 1 if splits[split + 1] else character(text, at)[1]


@compiled
def encode_by_merges(frame: Record, text: Bytes, start: int, stop: int, end: int) -> int:
    """Appends the ids of a piece that the memo lacks. A new piece is mostly made of words that it knows."""
    _mark_words(frame, text, start, stop)
    at = start
    while at < stop and end != ABSENT:
        word_stop = at + 1
        while not byte(u8(frame.work), word_stop - start):
            word_stop += 1
        is_kept = 1 < word_stop - at < stop - start
        first, end = end, recall(frame, text, at, word_stop - at, WORD, end) if is_kept else ABSENT
        if end == ABSENT:
            end = merge_word(frame, text, at, word_stop, first)
            if is_kept and end != ABSENT:
                remember(frame, text, at, word_stop - at, WORD, first, end)
        at = word_stop
    return end

"""From texts to ids, for every family of tokenizer.

Almost every piece of a text has been seen before, so the work is a hash lookup and a copy. A text is cut into pieces
only where the tokenizer is sure to cut, as told from the kinds of the bytes on each side. A piece may so hold several
words. The memo does not care, and only a piece that it lacks goes through the tokenizer's own rules.
"""

from dasktok.kernel.bpe import encode_by_merges, merge_word
from dasktok.kernel.frame import ABSENT, FOR_REFERENCE, PLAIN_TEXT, WINDOW, Family, Lead
from dasktok.kernel.machine import (
    Record,
    between,
    bit_count,
    byte,
    character,
    classify,
    compiled,
    copy,
    copy16,
    first_bits,
    followed,
    i32,
    i64,
    inlined,
    load,
    lowest_bit,
    prefetch,
    store,
    u8,
)
from dasktok.kernel.subwords import encode_by_trie
from dasktok.kernel.tables import (
    IN_ARENA,
    MOST_IDS,
    PIECE,
    from_arena,
    key_of,
    line_of,
    longest_match,
    remember,
    slot_of,
)

SPACE = 0x20
CHARACTER_BPE = Family.CHARACTER_BPE.value
_, FIRST_UNSPACED, UNSPACED, ALL, FIRST = (lead.value for lead in Lead)


@compiled
def _encode_new(frame: Record, start: int, stop: int, end: int) -> int:
    """Appends the ids of a piece that the memo lacks. ABSENT if the whole text must go to the reference."""
    text = u8(frame.text)
    is_bpe = frame.family <= CHARACTER_BPE
    after = encode_by_merges(frame, text, start, stop, end) if is_bpe else encode_by_trie(frame, text, start, stop, end)
    if after == ABSENT and not is_bpe:
        questions, at = i64(frame.questions), 4 * frame.asked
        questions[at], questions[at + 1], questions[at + 2], questions[at + 3] = frame.number, end, start, stop
        frame.asked += 1
        return end
    if after != ABSENT:
        remember(frame, text, start, stop - start, PIECE, end, after)
    return after


@inlined
def _cut(frame: Record, window: int, stop: int) -> int:
    """Lists the places at which a window of the text is cut, after the first item of `cuts`. Returns their number."""
    kinds, cuts, count = u8(frame.kinds), i64(frame.cuts), 0
    cut_after, cut_before, leads, size = frame.cut_after, frame.cut_before, frame.leads, min(WINDOW, stop - window)
    text = u8(frame.text)
    for at in range(0, size + 64, 64):
        classify(kinds, at, text, window + at, leads)
    for at in range(0, size, 64):
        # A bit for a cut after each byte: by its kind and the next one's, or by those of the next two.
        after = before = 0
        for part in range(0, 64, 16):
            after |= followed(kinds, at + part, cut_after) << part
            before |= followed(kinds, at + part + 1, cut_before) << part
        bits = after & first_bits(stop - window - at - 1) | before & first_bits(stop - window - at - 2)
        place, count = count, count + bit_count(bits)
        while place < count:  # eight at a time, whether or not there are so many, to spare branches
            for _ in range(8):
                place += 1
                store(cuts, 8 * place, window + at + 1 + lowest_bit(bits))
                bits &= bits - 1
    return count


@compiled
def _encode_stretch(frame: Record, start: int, stop: int, end: int) -> int:
    """Appends the ids of a text that has no added token, and returns their end."""
    text, ids, slots, cuts, keys = u8(frame.text), u8(frame.ids), u8(frame.slots), i64(frame.cuts), i64(frame.keys)
    store(cuts, 0, start)
    for window in range(start, stop, WINDOW):
        count = _cut(frame, window, stop)
        if window + WINDOW >= stop:
            count += 1
            store(cuts, 8 * count, stop)
        for piece in range(count):
            at = load(cuts, 8 * piece)
            low, high = key_of(text, at, load(cuts, 8 * piece + 8) - at, PIECE)
            line = line_of(slots, low, high)
            prefetch(slots, line)
            store(keys, 24 * piece, low)
            store(keys, 24 * piece + 8, high)
            store(keys, 24 * piece + 16, line)
        for piece in range(count):
            low, high, line = load(keys, 24 * piece), load(keys, 24 * piece + 8), load(keys, 24 * piece + 16)
            slot, stored = slot_of(slots, line, low, high)
            if stored <= MOST_IDS:
                copy16(ids, end, slots, slot + 16)
                end += stored
                continue
            at, piece_stop = load(cuts, 8 * piece), load(cuts, 8 * piece + 8)
            after = from_arena(frame, slot, text, at, piece_stop - at, end) if stored == IN_ARENA else ABSENT
            end = _encode_new(frame, at, piece_stop, end) if after == ABSENT else after
            if end == ABSENT:
                return ABSENT
        store(cuts, 0, load(cuts, 8 * count))
    return end


@inlined
def _next_added_token(frame: Record, at: int, stop: int) -> tuple[int, int, int]:
    """Find the next added token. Returns its meaning, its start and its stop, or ABSENT if there is none."""
    text, ranges = u8(frame.text), u8(frame.added_starts)
    while at < stop and len(ranges):
        bits, resume = 0, at + 64
        for each in range(0, len(ranges), 4):
            second = between(text, at + 1, byte(ranges, each + 2), byte(ranges, each + 3))
            bits |= between(text, at, byte(ranges, each), byte(ranges, each + 1)) & second
        bits &= first_bits(stop - at)
        while bits:
            start = at + lowest_bit(bits)
            meaning, after = longest_match(i32(frame.added), text, start, stop)
            if meaning == PLAIN_TEXT:  # it still hides any token that it overlaps
                resume = after
                break
            if meaning != ABSENT:
                return meaning, start, after
            bits &= bits - 1
        at = resume
    return ABSENT, stop, stop


@inlined
def _encode_led(frame: Record, start: int, stop: int, end: int) -> tuple[int, int]:
    """Appends the ids of a stretch's first word with a space in front. Returns their end, and the word's."""
    text, work, at = u8(frame.text), u8(frame.work), start
    work[0] = SPACE
    while at < stop and byte(u8(frame.joins), byte(work, at - start) << 8 | byte(text, at)):
        work[at - start + 1] = byte(text, at)
        at += 1
    return merge_word(frame, work, 0, at - start + 1, end), at


@compiled
def _encode_text(frame: Record, first: int, stop: int, end: int) -> int:
    start, lead = first, frame.lead
    while start < stop:
        token, token_start, token_stop = _next_added_token(frame, start, stop)
        if token == FOR_REFERENCE:
            return ABSENT
        is_wanted = lead == UNSPACED or (lead == FIRST_UNSPACED and start == first)
        is_led = start < token_start and (lead == ALL or (is_wanted and byte(u8(frame.text), start) != SPACE))
        if is_led or (lead == FIRST and start == first):
            end, start = _encode_led(frame, start, token_start, end)
        if end != ABSENT:
            end = _encode_stretch(frame, start, token_start, end)
        if end == ABSENT:
            return ABSENT
        if token != ABSENT:
            store(u8(frame.ids), end, token)
            end += frame.width
        start = token_stop
    return end


@compiled
def encode_texts(frame: Record) -> int:
    """Fills `ids`, `ends` and `questions`. A text whose item of `values` is set, before or after, gets no ids."""
    starts, stops, is_routed, end = i64(frame.starts), i64(frame.stops), i64(frame.values), 0
    frame.asked = 0
    for number in range(len(starts)):
        frame.number, asked = number, frame.asked
        after = ABSENT if is_routed[number] else _encode_text(frame, starts[number], stops[number], end)
        if after == ABSENT:
            is_routed[number], frame.asked, after = 1, asked, end
        end = i64(frame.ends)[number] = after
    return end


@compiled
def learn(frame: Record) -> int:
    """Enters the reference's answers in the memo: each text is a piece, whose ids end at its item of `ends`."""
    starts, stops, ends = i64(frame.starts), i64(frame.stops), i64(frame.ends)
    for number in range(len(starts)):
        first = ends[number - 1] if number else 0
        remember(frame, u8(frame.text), starts[number], stops[number] - starts[number], PIECE, first, ends[number])
    return 0


@compiled
def insert(frame: Record) -> int:
    """Copies `size` bytes of ids from `raw` to `ids`, with each of `values` put in before its place in `starts`."""
    source, ids, places, values = u8(frame.raw), u8(frame.ids), i64(frame.starts), i64(frame.values)
    at, width = 0, frame.width
    for number in range(len(places) + 1):
        stop, shift = places[number] * width if number < len(places) else frame.size, number * width
        whole = at + (stop - at & -64)  # the source has no slack
        copy(ids, at + shift, source, at, whole - at)
        for each in range(whole, stop):
            ids[each + shift] = byte(source, each)
        store(ids, stop + shift, values[number] if number < len(places) else 0)
        at = stop
    return 0


@compiled
def find_unstable(frame: Record) -> int:
    """Sets the item of `values` of each text that NFC may change."""
    text, unstable, starts, stops = u8(frame.text), u8(frame.unstable), i64(frame.starts), i64(frame.stops)
    for number in range(len(starts)):
        found = 0
        for at in range(starts[number], stops[number], 64):
            bits = between(text, at, 0xCC, 0xFF) & first_bits(stops[number] - at)  # all below U+0300 is stable
            while bits:
                found |= byte(unstable, character(text, at + lowest_bit(bits))[0])
                bits &= bits - 1
        i64(frame.values)[number] = found
    return 0

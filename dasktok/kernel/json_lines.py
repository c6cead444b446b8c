"""Takes one text out of each JSON line, with its escapes undone.

It reads only ordinary lines: an object with one string under the key, in valid UTF-8. At any other it gives up, and the
reader takes the slow path, which defines every row. All else of each line is copied out for a JSON library to check.
"""

from dasktok.kernel.machine import (
    Bytes,
    Record,
    between,
    byte,
    compiled,
    copy64,
    i64,
    inlined,
    load,
    lowest_bit,
    store,
    u8,
)

UNUSUAL = -1
DEEPEST = 200
TAB, LF, CR, SPACE, QUOTE, COMMA, SLASH, COLON, BACKSLASH, OPEN, CLOSE, OPEN_LIST, CLOSE_LIST = b'\t\n\r ",/:\\{}[]'
B, F, N, R, T, U = b"bfnrtu"


@compiled
def _is_utf8(raw: Bytes, size: int) -> bool:
    """Check that the bytes are valid UTF-8.

    Each byte must be a continuation exactly if one of the three before it asks for one.
    """
    faults = carried = 0
    for at in range(0, size + 1, 64):
        if not between(raw, at, 0x80, 0xFF) | carried:
            continue
        two, three, four = between(raw, at, 0xC0, 0xFF), between(raw, at, 0xE0, 0xFF), between(raw, at, 0xF0, 0xFF)
        faults |= (carried | two << 1 | three << 2 | four << 3) ^ between(raw, at, 0x80, 0xBF)
        carried = two >> 63 & 1 | three >> 62 & 3 | four >> 61 & 7
        # Overlong forms, surrogates, and what lies past the last code point.
        faults |= between(raw, at, 0xC0, 0xC1) | between(raw, at, 0xF5, 0xFF)
        faults |= between(raw, at, 0xE0, 0xE0) & between(raw, at + 1, 0x80, 0x9F)
        faults |= between(raw, at, 0xED, 0xED) & between(raw, at + 1, 0xA0, 0xBF)
        faults |= between(raw, at, 0xF0, 0xF0) & between(raw, at + 1, 0x80, 0x8F)
        faults |= between(raw, at, 0xF4, 0xF4) & between(raw, at + 1, 0x90, 0xBF)
    return not faults


@inlined
def _string_stops(raw: Bytes, at: int) -> int:
    return between(raw, at, QUOTE, QUOTE) | between(raw, at, BACKSLASH, BACKSLASH) | between(raw, at, 0, 31)


@inlined
def _hex(raw: Bytes, at: int) -> int:
    """Four digits as a number, which is negative if one is no digit."""
    value = 0
    for place in range(at, at + 4):
        digit = byte(raw, place)
        is_digit = (digit >= 48) & (digit <= 57) | (digit | 32 >= 97) & (digit | 32 <= 102)
        value = value << 4 | ((digit & 15) + 9 * (digit >> 6) if is_digit else -1)
    return value


@inlined
def _unicode_escape(raw: Bytes, at: int, text: Bytes, end: int) -> tuple[int, int]:
    point, at = _hex(raw, at + 2), at + 6
    if 0xD800 <= point < 0xDC00 and load(raw, at) & 0xFFFF == U << 8 | BACKSLASH and _hex(raw, at + 2) >> 10 == 0x37:
        point, at = 0x10000 + (point - 0xD800 << 10) + _hex(raw, at + 2) - 0xDC00, at + 6
    if point < 0 or 0xD800 <= point < 0xE000:
        return UNUSUAL, end
    more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    spelt = point >> 6 * more | (0xFF80 >> more & 255 if more else 0)
    for place in range(1, more + 1):
        spelt |= (0x80 | point >> 6 * (more - place) & 63) << 8 * place
    store(text, end, spelt)
    return at, end + more + 1


@compiled
def _unescape(raw: Bytes, at: int, text: Bytes, end: int) -> tuple[int, int]:
    """Copies a string's value. Returns the places after it, in both buffers."""
    while True:
        copy64(text, end, raw, at)
        step = lowest_bit(_string_stops(raw, at))
        at, end = at + step, end + step
        if step == 64:
            continue
        while byte(raw, at) == BACKSLASH:
            sign = byte(raw, at + 1)
            if sign == U:
                at, end = _unicode_escape(raw, at, text, end)
                if at < 0:
                    return UNUSUAL, end
                continue
            # At most one of these terms is not zero, and none of them costs a branch.
            meant = sign * ((sign == QUOTE) | (sign == BACKSLASH) | (sign == SLASH))
            meant |= LF * (sign == N) | TAB * (sign == T) | CR * (sign == R) | 8 * (sign == B) | 12 * (sign == F)
            if not meant:
                return UNUSUAL, end
            store(text, end, meant)
            at, end = at + 2, end + 1
        if byte(raw, at) == QUOTE:
            return at + 1, end
        if byte(raw, at) < SPACE:
            return UNUSUAL, end


@inlined
def _copy_string(raw: Bytes, at: int, rest: Bytes, end: int, is_key: bool) -> int:
    """Copies a string as it stands, from after its opening quote. Returns its size, with the closing quote."""
    size = 0
    while True:
        copy64(rest, end + size, raw, at + size)
        step = lowest_bit(_string_stops(raw, at + size))
        size += step
        if step == 64:
            continue
        pair = load(raw, at + size)
        if pair & 255 == QUOTE:
            return size + 1
        if pair & 255 != BACKSLASH or pair >> 8 & 255 < SPACE or is_key:  # an escape may spell the wanted key
            return UNUSUAL
        store(rest, end + size, pair)
        size += 2


@inlined
def _after_blanks(raw: Bytes, at: int) -> int:
    while byte(raw, at) == SPACE or byte(raw, at) == TAB or byte(raw, at) == CR:
        at += 1
    return at


@inlined
def _equals(raw: Bytes, at: int, size: int, name: Bytes) -> bool:
    for place in range(size if size == len(name) else 0):
        if byte(raw, at + place) != byte(name, place):
            return False
    return size == len(name)


@compiled
def scan_lines(frame: Record) -> int:
    """Returns the number of lines, and counts them in `blank` or in `count`. `raw` must be followed by line ends.

    `rest` becomes a JSON array of those lines, with each text as an empty string, and `size` its size.
    """
    raw, rest, text, name, size = u8(frame.raw), u8(frame.rest), u8(frame.text), u8(frame.name), frame.size
    starts, stops, lines = i64(frame.starts), i64(frame.stops), i64(frame.values)
    if not _is_utf8(raw, size):
        return UNUSUAL
    at = end = line = count = kept = frame.blank = 0
    while at < size:
        at = _after_blanks(raw, at)
        frame.blank += byte(raw, at) == LF
        if byte(raw, at) == OPEN:
            store(rest, kept, COMMA if count else OPEN_LIST)
            kept, depth, previous, found = kept + 1, 0, 0, False
            while depth or not previous:
                sign = byte(raw, at)
                store(rest, kept, sign)
                at, kept = at + 1, kept + 1
                depth += (sign == OPEN) + (sign == OPEN_LIST) - (sign == CLOSE) - (sign == CLOSE_LIST)
                if sign == LF or depth > DEEPEST:
                    return UNUSUAL
                if sign == QUOTE:
                    is_key = (depth == 1) & ((previous == OPEN) | (previous == COMMA))
                    length = _copy_string(raw, at, rest, kept, is_key)
                    if length < 0:
                        return UNUSUAL
                    is_wanted = is_key and _equals(raw, at, length - 1, name)
                    at, kept = at + length, kept + length
                    if is_wanted:
                        colon = _after_blanks(raw, at)
                        at = _after_blanks(raw, colon + 1)
                        if found or byte(raw, colon) != COLON or byte(raw, at) != QUOTE:
                            return UNUSUAL
                        store(rest, kept, QUOTE << 16 | QUOTE << 8 | COLON)
                        kept, found, starts[count] = kept + 3, True, end
                        at, end = _unescape(raw, at + 1, text, end)
                        if at < 0:
                            return UNUSUAL
                previous = sign if sign > SPACE else previous
            if not found:
                return UNUSUAL
            stops[count], lines[count] = end, line
            at, count = _after_blanks(raw, at), count + 1
        if byte(raw, at) != LF:
            return UNUSUAL
        at, line = at + 1, line + 1
    store(rest, kept, CLOSE_LIST)
    frame.count, frame.size = count, kept + 1
    return line

"""WordPiece and Unigram: a piece is normalized a character at a time, and each of its words is looked up in a trie."""

from dasktok.kernel.frame import ABSENT, LONGEST_FORM, PLANE, Family
from dasktok.kernel.machine import Bytes, Record, byte, character, compiled, copy16, f64, i8, i32, inlined, store, u8
from dasktok.kernel.tables import ROOT, child, longest_match

WORDPIECE = Family.WORDPIECE.value
SPACE = 0x20
START, PIECE = range(2)  # the items that each place has in `links`: those of the last piece on the best way to it


@inlined
def _starts_character(value: int) -> bool:
    return value & 0xC0 != 0x80


@compiled
def _wordpiece(frame: Record, start: int, stop: int, end: int) -> int:
    """The longest piece wins, and a word that cannot be spelled is one unknown token."""
    work, at, first, characters = u8(frame.work), start, end, 0
    for place in range(start, stop if stop - start > frame.longest_word else start):
        characters += _starts_character(byte(work, place))
    while at < stop:
        piece, at = longest_match(i32(frame.vocabulary) if at == start else i32(frame.later), work, at, stop)
        if piece == ABSENT or characters > frame.longest_word:
            piece, at, end = frame.unknown, stop, first
        store(u8(frame.ids), end, piece)
        end += frame.width
    return end


@compiled
def _unigram(frame: Record, start: int, stop: int, end: int) -> int:
    """The pieces with the best total score. The word begins with the space that stands for the mark.

    Ties are common, so the scores are added in the reference's order, and the first of equals stays.
    """
    work, trie, scores = u8(frame.work), i32(frame.vocabulary), f64(frame.scores)
    best, links, unknown = f64(frame.best), i32(frame.links), frame.unknown
    for at in range(start + 1, stop + 1):
        links[2 * at + START] = ABSENT
    best[start], at = 0.0, start
    while at < stop:
        character_stop, node, reach = character(work, at)[1], ROOT, at
        while reach < stop and (node != ABSENT or reach < character_stop):
            node, piece = (ABSENT, ABSENT) if node == ABSENT else child(trie, node, byte(work, reach))
            reach += 1
            if piece != ABSENT or reach == character_stop:
                score = best[at] + (frame.unknown_score if piece == ABSENT else scores[piece])
                if links[2 * reach + START] == ABSENT or score > best[reach]:
                    best[reach], links[2 * reach + START] = score, at
                    links[2 * reach + PIECE] = unknown if piece == ABSENT else piece
        at = character_stop

    # The way back is turned round, so that each piece's start leads to its end.
    at, following, following_piece = stop, ABSENT, ABSENT
    while at > start:
        before, piece = links[2 * at + START], links[2 * at + PIECE]
        if piece == unknown:  # a run of these is one piece, which is then looked up like any other
            while before > start and links[2 * before + PIECE] == unknown:
                before = links[2 * before + START]
            found, found_stop = longest_match(trie, work, before, at)
            piece = found if found_stop == at else unknown
        links[2 * at + START], links[2 * at + PIECE] = following, following_piece
        at, following, following_piece = before, at, piece
    while following != ABSENT:
        store(u8(frame.ids), end, following_piece)
        following, following_piece, end = links[2 * following], links[2 * following + PIECE], end + frame.width
    return end


@compiled
def encode_by_trie(frame: Record, text: Bytes, at: int, stop: int, end: int) -> int:
    """Appends the ids of a piece that the memo lacks. ABSENT if it has a character that only the reference knows."""
    work, forms, sizes, size = u8(frame.work), u8(frame.forms), i8(frame.form_sizes), 1
    work[0] = SPACE
    while at < stop:
        point, at = character(text, at)
        if point >= PLANE or sizes[point] == ABSENT:
            return ABSENT
        copy16(work, size, forms, LONGEST_FORM * point)
        size += sizes[point]
    work[size], start = SPACE, 1
    for place in range(1, size + 1):
        if byte(work, place) == SPACE:
            if place > start and frame.family == WORDPIECE:
                end = _wordpiece(frame, start, place, end)
            elif place > start:
                end = _unigram(frame, start - 1, place, end)
            start = place + 1
    return end

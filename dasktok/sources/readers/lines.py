"""Finding the lines that a span owns, with no scan of the file beforehand."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import NamedTuple

from dasktok.core.arrays import SLACK
from dasktok.sources.partitions import Span
from dasktok.sources.readers.content import HEAD_BYTES, Content, without_mark
from dasktok.sources.readers.rows import BATCH_BYTES, MAX_ROW_BYTES

# Stands in for a line that is too big to hold. It is told by its identity.
OVERSIZED = b"(an oversized line)"
_PADDING = b"\n" * SLACK


class Block(NamedTuple):
    """Whole lines, followed by line ends that are no part of them, so that the compiled loops can read ahead."""

    padded: bytes

    @property
    def size(self) -> int:
        return len(self.padded) - SLACK

    def lines(self, cr_ends_lines: bool = False) -> list[bytes]:
        """With their ends."""
        if self.padded is OVERSIZED:
            return [OVERSIZED]
        data = self.padded[:-SLACK]
        # BytesIO finds line ends with memchr, several times faster than bytes.split.
        return data.splitlines(keepends=True) if cr_ends_lines and b"\r" in data else BytesIO(data).readlines()


def owned_blocks(content: Content, span: Span, cr_ends_lines: bool = False) -> Iterator[Block]:
    """The lines that start in the span, a batch at a time."""
    if content.is_plain:
        chunks = _owned_bytes(content, span)
        yield from _blocks(chunks if span.start else without_mark(chunks), cr_ends_lines)
    elif span.start == 0:
        yield from _blocks(content.whole(), cr_ends_lines)


def _owned_bytes(content: Content, span: Span) -> Iterator[bytes]:
    # The byte before the span tells whether a line starts right on the cut.
    in_earlier_line = span.start > 0
    in_own_line = False
    stored = content.stored(max(span.start - 1, 0), span.stop)
    for chunk in content.counting(stored, not span.start):
        if in_earlier_line:
            _, newline, chunk = chunk.partition(b"\n")
            in_earlier_line = not newline
        if chunk:
            in_own_line = not chunk.endswith(b"\n")
            yield chunk
    # Only the owner follows a line past its span, so a huge line is read twice at most.
    if in_own_line:
        yield from _rest_of_line(content, span.stop)


def _rest_of_line(content: Content, start: int) -> Iterator[bytes]:
    step = HEAD_BYTES
    while start < content.file.size:
        for chunk in content.stored(start, start + step):
            if end := chunk.find(b"\n") + 1:
                yield chunk[:end]
                return
            yield chunk
        start, step = start + step, step * 2


def split_lines(chunks: Iterable[bytes], *, cr_ends_lines: bool = False) -> Iterator[list[bytes]]:
    return (block.lines(cr_ends_lines) for block in _blocks(chunks, cr_ends_lines))


def _blocks(chunks: Iterable[bytes], cr_ends_lines: bool) -> Iterator[Block]:
    parts: list[bytes | memoryview] = []  # whole lines
    unfinished: list[bytes] = []
    size = pending = 0
    ends = (b"\n", b"\r") if cr_ends_lines else (b"\n",)
    for piece in _keeping_crlf_whole(_pieces(chunks)) if cr_ends_lines else _pieces(chunks):
        stop = max(map(piece.rfind, ends)) + 1
        first = min(piece.find(end) + 1 or stop for end in ends) if stop else len(piece)
        if pending <= MAX_ROW_BYTES < pending + first:
            yield from [Block(b"".join([*parts, _PADDING]))] if parts else ()
            yield Block(OVERSIZED)
            parts, unfinished, size = [], [], 0
        is_oversized = pending + first > MAX_ROW_BYTES
        if stop:
            start = first + (piece[first - 1 : first + 1] == b"\r\n") if is_oversized else 0
            parts += [*unfinished, memoryview(piece)[start:stop]] if start < stop else []
            unfinished, pending, is_oversized = [], 0, False
        unfinished += [piece[stop:]] if stop < len(piece) and not is_oversized else []
        pending += len(piece) - stop
        if (size := size + len(piece)) >= BATCH_BYTES and parts:
            yield Block(b"".join([*parts, _PADDING]))
            parts, size = [], 0
    if parts or unfinished:
        yield Block(b"".join([*parts, *unfinished, _PADDING]))


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), BATCH_BYTES):
            yield chunk[start : start + BATCH_BYTES]


def _keeping_crlf_whole(pieces: Iterable[bytes]) -> Iterator[bytes]:
    carried = b""
    for piece in pieces:
        piece, carried = (carried + piece[:-1], b"\r") if piece.endswith(b"\r") else (carried + piece, b"")
        if piece:
            yield piece
    if carried:
        yield carried

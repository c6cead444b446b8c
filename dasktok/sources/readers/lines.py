"""Finding the lines that a span owns, with no scan of the file beforehand."""

from collections.abc import Iterable, Iterator
from io import BytesIO

from dasktok.sources.partitions import Span
from dasktok.sources.readers.content import HEAD_BYTES, Content, without_mark
from dasktok.sources.readers.rows import BATCH_BYTES, MAX_ROW_BYTES

# Stands in for a line that is too big to hold. It is told by its identity.
OVERSIZED = b"(an oversized line)"


def owned_lines(content: Content, span: Span, *, cr_ends_lines: bool = False) -> Iterator[list[bytes]]:
    """The lines that start in the span, with their ends, a batch at a time."""
    if content.is_plain:
        chunks = _owned_bytes(content, span)
        yield from split_lines(chunks if span.start else without_mark(chunks), cr_ends_lines=cr_ends_lines)
    elif span.start == 0:
        yield from split_lines(content.whole(), cr_ends_lines=cr_ends_lines)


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
    batch: list[bytes] = []
    unfinished: list[bytes] = []
    size = pending = 0
    ends = (b"\n", b"\r") if cr_ends_lines else b"\n"
    for piece in _keeping_crlf_whole(_pieces(chunks)) if cr_ends_lines else _pieces(chunks):
        # BytesIO finds line ends with memchr, several times faster than bytes.split.
        lines = piece.splitlines(keepends=True) if cr_ends_lines and b"\r" in piece else BytesIO(piece).readlines()
        rest = b"" if piece.endswith(ends) else lines.pop()
        if lines and pending:
            if pending > MAX_ROW_BYTES:
                del lines[0]  # the end of a line that was given as oversized
            else:
                lines[0] = OVERSIZED if pending + len(lines[0]) > MAX_ROW_BYTES else b"".join([*unfinished, lines[0]])
            unfinished, pending = [], 0
        batch += lines
        if rest and pending <= MAX_ROW_BYTES:
            unfinished.append(rest)
            if (pending := pending + len(rest)) > MAX_ROW_BYTES:
                unfinished = []
                batch.append(OVERSIZED)
        if (size := size + len(piece)) >= BATCH_BYTES and batch:
            yield batch
            batch, size = [], 0
    if unfinished:
        batch.append(b"".join(unfinished))
    if batch:
        yield batch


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

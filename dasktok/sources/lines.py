"""Finding the lines that a span owns, with no scan of the file beforehand. Only LF ends a line."""

from collections.abc import Iterable, Iterator
from io import BytesIO

from dasktok.sources.content import HEAD_BYTES, Content
from dasktok.sources.partitions import Span
from dasktok.sources.rows import BATCH_BYTES


def owned_lines(content: Content, span: Span) -> Iterator[list[bytes]]:
    """The lines that start in the span, with their ends, a batch at a time."""
    if content.is_plain:
        yield from _split(_owned_bytes(content, span))
    elif span.start == 0:
        yield from _split(content.whole())


def _owned_bytes(content: Content, span: Span) -> Iterator[bytes]:
    # The byte before the span tells whether a line starts right on the cut.
    in_earlier_line = span.start > 0
    in_own_line = False
    for chunk in content.stored(max(span.start - 1, 0), span.stop):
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


def _split(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    unfinished: list[bytes] = []
    size = 0
    for chunk in chunks:
        # BytesIO shares the chunk and finds line ends with memchr, several times faster than bytes.split.
        stream, done = BytesIO(chunk), 0
        while lines := stream.readlines(BATCH_BYTES):
            size, done = size + stream.tell() - done, stream.tell()
            rest = [] if lines[-1].endswith(b"\n") else [lines.pop()]
            if lines and unfinished:
                lines[0] = b"".join([*unfinished, lines[0]])
                unfinished = []
            unfinished += rest
            batch += lines
            if batch and size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if unfinished:
        batch.append(b"".join(unfinished))
    if batch:
        yield batch

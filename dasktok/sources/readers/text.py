"""Plain text: a document for each file, line or paragraph."""

from collections.abc import Iterable, Iterator
from itertools import chain

from dasktok.sources.batches import BATCH_BYTES, MAX_ROW_BYTES, TOO_BIG, Batcher, ReadOptions, RowBatch, not_text
from dasktok.sources.content import OVERSIZED, Content, owned_blocks, split_lines
from dasktok.sources.files import Span

COLUMN = "text"

# A document's bytes or None for none, its first line, and the lines read so far.
Document = tuple[bytes | None, int, int]


def read(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    if reading.text_unit == "line":
        lines = (line for block in owned_blocks(content, span, cr_ends_lines=True) for line in block.lines(True))
        documents: Iterable[Document] = ((_without_end(line), at, at + 1) for at, line in enumerate(lines))
    elif span.start:
        return
    elif reading.text_unit == "paragraph":
        documents = _paragraphs(chain.from_iterable(split_lines(content.whole(), cr_ends_lines=True)))
    else:
        documents = _whole(content.whole())
    batcher, size, lines_read = Batcher(span, reading, known=[COLUMN]), 0, 0
    for data, line, lines_read in documents:
        if data is None:
            continue
        batcher.found += 1
        _add(batcher, data, line, reading)
        if (size := size + len(data) + 16) >= BATCH_BYTES:
            yield batcher.take(lines_read, content.position)
            size = 0
    yield batcher.take(lines_read, content.position)


def owned_bytes(content: Content, span: Span, reading: ReadOptions) -> int:
    return span.size if content.is_plain and reading.text_unit == "line" else span.all_or_nothing


def column_names(content: Content) -> list[str]:
    return [COLUMN]


def _add(batcher: Batcher, data: bytes, line: int, reading: ReadOptions) -> None:
    if data is OVERSIZED:
        smaller = "" if reading.text_unit == "line" else " (--text-unit line makes smaller rows)"
        batcher.reject(line, TOO_BIG + smaller)
        return
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        batcher.reject(line + data.count(b"\n", 0, error.start), not_text("the text", reading))
        return
    if reading.columns == (COLUMN,) and not (reading.whole_rows or reading.where or reading.id_column):
        batcher.append([text], line)
    else:
        batcher.add({COLUMN: text}, line)


def _without_end(line: bytes) -> bytes:
    return line if line is OVERSIZED else line.rstrip(b"\r\n")


def _whole(chunks: Iterable[bytes]) -> Iterator[Document]:
    buffer = bytearray()
    for chunk in chunks:
        if len(buffer) + len(chunk) > MAX_ROW_BYTES:
            yield OVERSIZED, 0, 1 + sum(each.count(b"\n") for each in chain([buffer, chunk], chunks))
            return
        buffer += chunk
    if data := bytes(buffer).replace(b"\r\n", b"\n").replace(b"\r", b"\n"):
        buffer.clear()
        yield data, 0, data.count(b"\n") + (not data.endswith(b"\n"))


def _paragraphs(lines: Iterable[bytes]) -> Iterator[Document]:
    buffer, first, too_big, count = bytearray(), 0, False, 0
    for count, line in enumerate(lines, 1):
        if not line.strip(b" \t\r\n"):
            yield bytes(buffer[:-1]) or None, first, count
            buffer, first, too_big = bytearray(), count, False
        elif too_big:
            continue
        elif line is OVERSIZED or len(buffer) + len(line) > MAX_ROW_BYTES:
            buffer, too_big = bytearray(), True
            yield OVERSIZED, first, count
        else:
            buffer += line.rstrip(b"\r\n")
            buffer += b"\n"
    yield bytes(buffer[:-1]) or None, first, count

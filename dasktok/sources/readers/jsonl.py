"""JSON Lines: one object a line."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

from dasktok.sources.partitions import Span
from dasktok.sources.readers import json_document, json_rows, json_texts
from dasktok.sources.readers.batching import Batcher
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.json_scanner import Broken, Scanner
from dasktok.sources.readers.json_tables import Layout, table_layout
from dasktok.sources.readers.lines import owned_blocks, split_lines
from dasktok.sources.readers.rows import Batch, Reading


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    batcher, line = Batcher(span, reading), 0
    # A file's only line belongs to its first span, so the others need not know that it is a table.
    if not span.start and (layout := table_on_one_line(content, reading, batcher.warn)):
        yield from json_document.batches(content, layout, batcher, reading)
        return
    batcher.usual_keys = json_rows.keys_by_column(lambda: chain.from_iterable(split_lines(content.again().whole())))
    for block in owned_blocks(content, span):
        if (scanned := json_texts.scan(block, reading)) and json_rows.add_scanned(batcher, scanned, line, reading):
            line += scanned.lines_read
        else:
            batcher.found += len(lines := block.lines())
            json_rows.add_rows(batcher, lines, range(line, line + len(lines)), reading, are_lines=True)
            line += len(lines)
        yield batcher.take(line, content.position)


def owned_bytes(content: Content, span: Span, reading: Reading) -> int:
    return span.size if content.is_plain else span.all_or_nothing


def column_names(content: Content) -> list[str]:
    return json_rows.column_names(chain.from_iterable(split_lines(content.whole())))


def table_on_one_line(content: Content, reading: Reading, warn: Callable[..., None]) -> Layout | None:
    if b"\n" not in content.head.strip() and not _has_own_text(content.head, reading):
        with suppress(Broken):
            return table_layout(Scanner(_only_line(content)), content.file.name, reading, warn)
    return None


def _has_own_text(head: bytes, reading: Reading) -> bool:
    """A quick answer for the usual small file, which is one row."""
    with suppress(*json_rows.FAST_DECODER_ERRORS):
        return not reading.whole_rows and isinstance(
            json_rows.fast_decoder(reading.columns)(head).get(reading.columns[0]), str
        )
    return False


def _only_line(content: Content) -> Iterator[bytes]:
    has_begun = has_ended = False
    for chunk in content.whole():
        chunk = chunk if has_begun else chunk.lstrip()
        line, end, rest = (b"", b"\n", chunk) if has_ended else chunk.partition(b"\n")
        if rest.strip():
            raise Broken("it has several lines")
        has_begun, has_ended = has_begun or bool(line), bool(end)
        yield line

"""JSON that is not one object a line: an array, indented objects, or one object that holds a table.

Only the file's start shows what is inside a string, so the first span reads all of it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from dasktok.sources.partitions import Span
from dasktok.sources.readers import json_rows
from dasktok.sources.readers.batching import Batcher
from dasktok.sources.readers.content import Content
from dasktok.sources.readers.json_scanner import Broken, Scanner
from dasktok.sources.readers.json_tables import Layout, Rows, table_layout
from dasktok.sources.readers.rows import BATCH_BYTES, Batch, Reading


def read(content: Content, span: Span, reading: Reading) -> Iterator[Batch]:
    if span.start:
        return
    batcher, scanner = Batcher(span, reading), Scanner(content.whole())
    try:
        layout = table_layout(scanner, content.file.name, reading, batcher.warn)
    except Broken as reason:
        batcher.reject(scanner.line, reason, can_skip=False)
    yield from batches(content, layout or partial(_values, reading.columns[0]), batcher, reading)


def batches(content: Content, layout: Layout, batcher: Batcher, reading: Reading) -> Iterator[Batch]:
    scanner = Scanner(content.whole())
    batcher.usual_keys = json_rows.keys_by_column(lambda: _items(layout, content.again()))
    items: list[bytes] = []
    lines: list[int] = []
    size, broken = 0, None
    try:
        for item, line in layout(scanner):
            batcher.found += 1
            items.append(item)
            lines.append(line)
            if (size := size + len(item) + 1) >= BATCH_BYTES:
                json_rows.add_rows(batcher, items, lines, reading, are_lines=False)
                yield batcher.take(scanner.line, content.position)
                items, lines, size = [], [], 0
    except Broken as error:
        broken = error  # a bad row before it comes first
    json_rows.add_rows(batcher, items, lines, reading, are_lines=False)
    if broken:
        batcher.reject(scanner.line, broken, can_skip=False)
    content.lines = 0  # its rows are not lines, and the scanner refuses whatever is left over
    yield batcher.take(scanner.line + 1, content.position)


def owned_bytes(content: Content, span: Span, reading: Reading) -> int:
    return span.all_or_nothing


def column_names(content: Content) -> list[str]:
    return json_rows.column_names(_items(partial(_values, "text"), content))


def _items(layout: Layout, content: Content) -> Iterator[bytes]:
    with suppress(Broken):
        yield from (item for item, _ in layout(Scanner(content.whole())))


def _values(column: str, scanner: Scanner) -> Rows:
    """The file's objects, or the items of its arrays, which follow each other if they were joined with cat."""
    while scanner.peek() == b"{":
        line = scanner.line
        yield scanner.value(), line
        if scanner.peek() not in b"{":
            raise Broken("what follows a JSON object is not another one")
    key, of_strings = json.dumps(column).encode(), None
    while scanner.peek() == b"[":
        if of_strings:
            raise Broken("an array of strings follows another, so each may be a row or hold many (use objects)")
        for _ in scanner.entries():
            if of_strings is False:
                yield from scanner.flat_items()
            line, item = scanner.line, scanner.value()
            of_strings = item.startswith(b'"') if of_strings is None else of_strings
            yield b"{%b:%b}" % (key, item) if of_strings else item, line
    if scanner.peek():
        raise Broken("more follows the end of the JSON array")

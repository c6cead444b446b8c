"""JSON files: one object on each line, an array, indented objects, or one object that holds a table.

JSON Lines can be cut at any line end. Other JSON is read whole by its first span, as only the file's start shows
what is inside a string.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

from dasktok.errors import InputError
from dasktok.sources.batches import BATCH_BYTES, MAX_ROW_BYTES, TOO_BIG, Batcher, ReadOptions, RowBatch
from dasktok.sources.content import Content, owned_blocks, split_lines
from dasktok.sources.files import Span, named_as_json_lines
from dasktok.sources.readers import is_json_lines, json_rows
from dasktok.sources.values import ABSENT, RowProblem, lookup, paths_of

_STRING_BODY = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_IN_STRING = re.compile(_STRING_BODY, re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"%b")*+' % _STRING_BODY, re.DOTALL)
_FLAT_ITEM = re.compile(rb"(\{%b\})([ \t\r\n]*+,[ \t\r\n]*+)" % _TO_BRACKET.pattern, re.DOTALL)
_SHORT_ITEM = 1000  # bytes
_IN_SCALAR = re.compile(rb'[^\s"\[\]{},]*+')
_BLANK = re.compile(rb"(?:[ \t\r\n]++|\xef\xbb\xbf)*+")  # files joined with cat keep their byte-order marks
_CUT_SHORT = "the JSON is cut short, or a quote or bracket never closes"
DEEPEST_TABLE = 4
# Keys under which exports and APIs put their rows. Beside any other list, an object's other keys make it a row.
WRAPPERS = {"data", "rows", "records", "items", "results", "documents", "examples", "entries", "train", "hits"}
Rows = Iterator[tuple[bytes, int]]  # each as a JSON object, with its line


class BrokenJson(Exception):
    """The JSON cannot be followed past the scanner's current line. The message says why."""


class Scanner:
    """Finds where JSON values begin and end in a stream. The decoder judges whether each value is valid.

    ijson cannot do this. It tells no line numbers, ends the whole file at a `NaN` or a stray byte in an unused field,
    turns a lone surrogate into `?`, and loses the spelling of a number, which an id must keep.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.line = 0  # of the next value
        self._chunks = filter(None, chunks)
        self._chunk, self._at = b"", 0

    def peek(self) -> bytes:
        """Move to the next byte that is not blank, and give it. At the end there is none."""
        if (byte := self._chunk[self._at : self._at + 1]) not in b" \t\r\n\xef":
            return byte
        while True:
            start, self._at = self._at, _end_of(_BLANK, self._chunk, self._at)
            self.line += self._chunk.count(b"\n", start, self._at)
            if self._at < len(self._chunk):
                return self._chunk[self._at : self._at + 1]
            self._chunk, self._at = next(self._chunks, b""), 0
            if not self._chunk:
                return b""

    def entries(self) -> Iterator[str]:
        """Enter an object or an array, and stop before each value, which the caller takes. An array's keys are ''."""
        closing = b"}" if self._take(b"{[") == b"{" else b"]"
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            key = self._key() if closing == b"}" else ""
            self.peek()
            yield key
            if self._take(b"," + closing) == closing:
                return

    def flat_items(self) -> Iterator[tuple[bytes, int]]:
        """In an array, before a value: the next short objects that nest nothing and precede a comma, with their lines.

        Only a shortcut, at a third of the cost of `value`. It leaves the scanner before a value.
        """
        while found := _FLAT_ITEM.match(self._chunk, self._at, self._at + _SHORT_ITEM):
            line, self._at = self.line, found.end()
            self.line += found[0].count(b"\n")
            yield found[1], line
        self.peek()

    def value(self) -> bytes:
        if (first := self.peek()) in b",]}":
            raise BrokenJson(f"the JSON has no value before {first.decode()!r}" if first else _CUT_SHORT)
        chunk, start, at = self._chunk, self._at, self._at
        parts: list[bytes] = []
        size, depth, in_string, is_scalar = 0, 0, False, first not in b'"[{'
        while True:
            if at >= len(chunk):
                parts.append(chunk[start:])
                if (size := size + len(chunk) - start) > MAX_ROW_BYTES:
                    raise BrokenJson(TOO_BIG)
                chunk, start, at = next(self._chunks, b""), 0, at - len(chunk)
                if not chunk:
                    raise BrokenJson(_CUT_SHORT)
            at = _end_of(_IN_STRING if in_string else _TO_BRACKET if depth else _IN_SCALAR, chunk, at)
            if at == len(chunk):
                continue
            if is_scalar:
                break
            byte, at = chunk[at : at + 1], at + 1
            if byte == b'"':
                in_string = not in_string
            elif byte == b"\\":
                at += 1  # what it escapes is in the next chunk
            else:
                depth += 1 if byte in b"[{" else -1
            if not (depth or in_string):
                break
        if size + at - start > MAX_ROW_BYTES:
            raise BrokenJson(TOO_BIG)
        value = b"".join([*parts, chunk[start:at]])
        self._chunk, self._at, self.line = chunk, at, self.line + value.count(b"\n")
        return value

    def _key(self) -> str:
        try:
            key = json.loads(self.value().decode(errors="replace"))
        except (ValueError, RecursionError):
            key = None
        if not isinstance(key, str):
            raise BrokenJson("a key of the JSON object is not a string")
        self._take(b":")
        return key

    def _take(self, allowed: bytes) -> bytes:
        if not (byte := self.peek()):
            raise BrokenJson(_CUT_SHORT)
        if byte not in allowed:
            raise BrokenJson(f"the JSON lacks {' or '.join(map(repr, allowed.decode()))} here")
        self._at += 1
        return byte


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    match = pattern.match(data, start)
    return match.end() if match else start


Layout = Callable[[Scanner], Rows]


def read(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    return (_read_lines if is_json_lines(content.head) else _read_document)(content, span, reading)


def _read_lines(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    batcher, line = Batcher(span, reading), 0
    # A file's only line belongs to its first span, so the others need not know that it is a table.
    if not span.start and (layout := table_on_one_line(content, reading, batcher.warn)):
        yield from _document_batches(content, layout, batcher, reading)
        return
    batcher.usual_keys = json_rows.keys_by_column(lambda: chain.from_iterable(split_lines(content.again().whole())))
    for block in owned_blocks(content, span):
        if (scanned := json_rows.scan(block, reading)) and json_rows.add_scanned(batcher, scanned, line, reading):
            line += scanned.lines_read
        else:
            batcher.found += len(lines := block.lines())
            json_rows.add_rows(batcher, lines, range(line, line + len(lines)), reading, are_lines=True)
            line += len(lines)
        yield batcher.take(line, content.position)


def owned_bytes(content: Content, span: Span, reading: ReadOptions) -> int:
    return span.size if content.is_plain and is_json_lines(content.head) else span.all_or_nothing


def column_names(content: Content) -> list[str]:
    if is_json_lines(content.head):
        return json_rows.keys_of(chain.from_iterable(split_lines(content.whole())))
    return json_rows.keys_of(_items(partial(_values, "text"), content))


def table_on_one_line(content: Content, reading: ReadOptions, warn: Callable[..., None]) -> Layout | None:
    if b"\n" not in content.head.strip() and not _has_own_text(content.head, reading):
        with suppress(BrokenJson):
            return table_layout(Scanner(_only_line(content)), content.file.name, reading, warn)
    return None


def _has_own_text(head: bytes, reading: ReadOptions) -> bool:
    """Whether the head is one object with a text. This spares the usual one-row file the search for a table."""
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
            raise BrokenJson("it has several lines")
        has_begun, has_ended = has_begun or bool(line), bool(end)
        yield line


def _read_document(content: Content, span: Span, reading: ReadOptions) -> Iterator[RowBatch]:
    if span.start:
        return
    batcher, scanner = Batcher(span, reading), Scanner(content.whole())
    try:
        layout = table_layout(scanner, content.file.name, reading, batcher.warn)
    except BrokenJson as reason:
        batcher.reject(scanner.line, reason, can_skip=False)
    yield from _document_batches(content, layout or partial(_values, reading.columns[0]), batcher, reading)


def _document_batches(content: Content, layout: Layout, batcher: Batcher, reading: ReadOptions) -> Iterator[RowBatch]:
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
    except BrokenJson as error:
        broken = error  # a bad row before it comes first
    json_rows.add_rows(batcher, items, lines, reading, are_lines=False)
    if broken:
        batcher.reject(scanner.line, broken, can_skip=False)
    content.lines = 0  # its rows are not lines, and the scanner refuses whatever is left over
    yield batcher.take(scanner.line + 1, content.position)


def _items(layout: Layout, content: Content) -> Iterator[bytes]:
    with suppress(BrokenJson):
        yield from (item for item, _ in layout(Scanner(content.whole())))


def _values(column: str, scanner: Scanner) -> Rows:
    """The file's objects, or the items of its arrays, which follow each other if they were joined with cat."""
    while scanner.peek() == b"{":
        line = scanner.line
        yield scanner.value(), line
        if scanner.peek() not in b"{":
            raise BrokenJson("what follows a JSON object is not another one")
    key, of_strings = json.dumps(column).encode(), None
    while scanner.peek() == b"[":
        if of_strings:
            raise BrokenJson("an array of strings follows another, so each may be a row or hold many (use objects)")
        for _ in scanner.entries():
            if of_strings is False:
                yield from scanner.flat_items()
            line, item = scanner.line, scanner.value()
            of_strings = item.startswith(b'"') if of_strings is None else of_strings
            yield b"{%b:%b}" % (key, item) if of_strings else item, line
    if scanner.peek():
        raise BrokenJson("more follows the end of the JSON array")


@dataclass(frozen=True)
class _Shape:
    opening: bytes
    length: int = 0
    keys: int = 0  # a hash of them
    is_numbered: bool = False


def table_layout(scanner: Scanner, name: str, reading: ReadOptions, warn: Callable[..., None]) -> Layout | None:
    """Find the rows of a file that is one object holding a table. Returns None if the file holds plain rows.

    A transform, or --chat, is always given the object as it is.
    """
    column = reading.columns[0]
    if reading.whole_rows or scanner.peek() != b"{":
        return None
    survey, members = _TableSearch(scanner, reading), {}
    for key in scanner.entries():
        if key == column and scanner.peek() not in b"[{":
            return None
        members[key] = survey.shape((key,))
    if scanner.peek() or survey.has_own_text:
        return None
    if len(survey.tables) > 1:
        keys = ", ".join(repr(".".join(path)) for path in survey.tables[:5])
        raise InputError(f"{name} has rows with {column!r} under several keys: {keys}. Save each as a file of its own.")
    if survey.tables:
        (top, *_), is_lines = survey.tables[0], (reading.input_format or named_as_json_lines(name)) in ("jsonl", True)
        if reading.input_format != "json" and (is_lines or (len(members) > 1 and top.lower() not in WRAPPERS)):
            raise InputError(
                f"{name} is one object with no {column!r}, but the items of its list {'.'.join(survey.tables[0])!r} "
                "have one. If those items are the rows, give --input-format json. If the object is a row, name its "
                "text with --columns, or make the text with --transform."
            )
        return partial(_under, survey.tables[0])
    own, is_even = members.get(column) or members.get(column.partition(".")[0]), len(set(members.values())) == 1
    if not own:
        is_indexed = members and all(_is_number(key) and each.opening == b"{" for key, each in members.items())
        return partial(_under, ()) if is_indexed else None
    if own.opening == b"{" and is_even and (own.is_numbered or (column in members and len(members) > 1)):
        return partial(_by_column, reading)
    if own.opening == b"[" and own.length > 1 and column in members and reading.input_format != "jsonl":
        if is_even and len(members) > 1 and not named_as_json_lines(name):
            raise InputError(
                f"{name} is one object of lists, so {column!r} may be {own.length:,} documents or the parts of one. "
                "For a table, write an object for each row. For one document, give --input-format jsonl."
            )
        warn("%s is one row, so the %d items of %r make one document.", name, own.length, column)
    return None


class _TableSearch:
    """Walks values without keeping them, and notes the lists whose objects have the column."""

    def __init__(self, scanner: Scanner, reading: ReadOptions) -> None:
        self._scanner, self._reading = scanner, reading
        self.tables: list[tuple[str, ...]] = []
        self.has_own_text = False

    def shape(self, path: tuple[str, ...]) -> _Shape:
        scanner, opening = self._scanner, self._scanner.peek()
        if len(path) > 1 and ".".join(path) == self._reading.columns[0]:
            self.has_own_text = True
        if opening not in (b"[", b"{") or len(path) > DEEPEST_TABLE:
            scanner.value()
            return _Shape(b"")
        length, keys, is_numbered, is_table = 0, 0, True, False
        for key in scanner.entries():
            length, keys, is_numbered = length + 1, hash((keys, key)), is_numbered and _is_number(key)
            if opening == b"{":
                self.shape((*path, key))
            elif (item := scanner.value()).startswith(b"{") and not is_table:
                is_table = self._has_column(item)
        # A list under a row's number is a cell of that row.
        if is_table and not any(map(_is_number, path)):
            self.tables.append(path)
        return _Shape(opening, length, keys, is_numbered)

    def _has_column(self, item: bytes) -> bool:
        with suppress(RowProblem):
            return lookup(json_rows.decode_carefully(item, ReadOptions(())), self._reading.columns[0]) is not ABSENT
        return False


def _is_number(key: str) -> bool:
    return key.removeprefix("-").isdecimal()


def _under(path: tuple[str, ...], scanner: Scanner) -> Rows:
    for key in scanner.entries():
        if not path:
            line = scanner.line
            yield scanner.value(), line
        elif key == path[0] and scanner.peek() in b"[{":
            yield from _under(path[1:], scanner)
        else:
            _skip(scanner)


def _skip(scanner: Scanner) -> None:
    """Skip a value one entry at a time, as the whole may be bigger than a row can be."""
    for _ in scanner.entries() if scanner.peek() in b"[{" else [""]:
        scanner.value()


def _by_column(reading: ReadOptions, scanner: Scanner) -> Rows:
    """Read pandas' default layout: an object for each column, which maps a row's label to its cell."""
    wanted = {path[0] for column in (*reading.needed, *reading.fields) for path in paths_of(column)}
    lines: list[int] = []
    columns, size = [], 0
    for name in scanner.entries():
        if name not in wanted:
            _skip(scanner)
            continue
        cells, lines, key = [], [], json.dumps(name).encode()
        for _ in scanner.entries():
            lines.append(scanner.line)
            cells.append(b"%b:%b" % (key, scanner.value()))
            if (size := size + len(cells[-1])) > MAX_ROW_BYTES:
                raise BrokenJson(f"a table by columns cannot pass {MAX_ROW_BYTES >> 20} MiB (write it as JSON Lines)")
        columns.append(cells)
    for line, *row in zip(lines, *columns, strict=True):
        yield b"{%b}" % b",".join(row), line

"""Which reader a file needs, from its first bytes and else from its name."""

import json
import re

from dasktok.errors import InputError
from dasktok.sources.files import format_named
from dasktok.sources.readers.content import SNIFFED_BYTES

# Each format's readers, the usual one first.
READERS = {
    "jsonl": ("jsonl", "json_document"),
    "json": ("jsonl", "json_document"),
    "parquet": ("parquet",),
    "arrow": ("arrow", "feather"),
    "csv": ("delimited",),
    "tsv": ("delimited",),
    "text": ("text",),
}

# Beginnings that overrule a name. Prose and tables can begin with a bracket too, so that alone does not.
SURE_SIGNS = {
    "parquet": rb"PAR1[\0-\x08\x0e-\x1f]",
    "arrow": rb"\xff\xff\xff\xff",
    "feather": rb"ARROW1\0",
    "jsonl": rb'\s*\{\s*"[^"\n]*"\s*:',
    "json_document": rb'\s*\[\s*\{\s*"[^"\n]*"\s*:',
}
HINTS = {"jsonl": rb"\s*(\{|\Z)", "json_document": rb"\s*\["}

REFUSED = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull` in its repository",
    rb"PK\x03\x04|(?s:.{257})ustar(\x0000|  \0)": "an archive or a spreadsheet. Unpack it, or save it as CSV",
    rb"FEA1[\0-\x08]": "a Feather file of version 1. Write it again with a current pyarrow",
    rb"([^\0]\0){6}|(\0[^\0]){6}": "probably UTF-16 with no byte-order mark. Give --encoding utf-16-le or utf-16-be",
}
# Kinds with no reader. Read as text, their markup would be tokenized too.
FOREIGN = {
    rb"WARC/\d": "a WARC or WET file",
    rb"\s*<[?!a-zA-Z]": "XML or HTML",
    rb"%PDF|[^\0]*\0": "a binary file",
}

_COMPILED = [
    [(meaning, re.compile(sign).match) for meaning, sign in signs]
    for signs in (zip(REFUSED.values(), REFUSED, strict=True), SURE_SIGNS.items(), HINTS.items())
]
_DECODER = json.JSONDecoder(parse_int=str)


def reader_name(name: str, head: bytes, input_format: str | None) -> str:
    refused, sure, hinted = ([meaning for meaning, begins in signs if begins(head)] for signs in _COMPILED)
    if refused:
        raise InputError(f"{name} is {refused[0]}.")
    named = READERS.get(format_named(name) or "", ())[:1]
    if input_format:
        allowed = READERS[input_format]
        kinds = [*(kind for kind in sure + hinted if kind in allowed), allowed[0]] if head else ["jsonl"]
    elif named in (("text",), ("delimited",)):
        kinds = [*(kind for kind in sure if kind not in READERS["json"] or _is_json(head)), *named]
    else:
        kinds = [*sure, *hinted, *named]
    if not kinds:
        raise InputError(_unknown(name, head))
    return "json_document" if kinds[0] == "jsonl" and _ignores_lines(head) else kinds[0]


def has_sure_sign(head: bytes) -> bool:
    kinds = [kind for kind, sign in SURE_SIGNS.items() if re.match(sign, head)]
    return any(kind not in READERS["json"] or _is_json(head) for kind in kinds)


def _unknown(name: str, head: bytes) -> str:
    for beginning, kind in FOREIGN.items():
        if re.match(beginning, head):
            return f"{name} is {kind}, which dasktok does not read. Extract its text to JSON Lines, or --exclude it."
    return (
        f"Neither its name nor its start, {head[:24]!r}, tells what kind of file {name} is. "
        "Give --input-format text for plain text or csv for a table, or leave it out with --exclude."
    )


def _is_json(head: bytes) -> bool:
    """Whether it is all JSON values, or JSON Lines with a few broken rows, rather than prose that opens like JSON."""
    text, at = head.decode(errors="replace").strip(), 0
    while at < len(text):
        at, is_whole = _reach(text, at)
        if not is_whole:
            is_cut = len(head) > SNIFFED_BYTES - 4 and at > len(text) - 12  # such as inside `true` or an escape
            return at == len(text) or is_cut or _has_object_lines(head)
    return True


def _ignores_lines(head: bytes) -> bool:
    """Whether LF does not divide its objects: the first goes on past its line and is no broken row, or CR ends it."""
    text = head.decode(errors="replace").strip()
    second_line = re.search(r"\n\s*", text)
    if not text.startswith("{"):
        return False
    if not second_line:
        return bool(re.search(r"\}\r+\{", text))
    return _reach(text, 0)[0] > second_line.end() and not _has_object_lines(head)


def _reach(text: str, start: int) -> tuple[int, bool]:
    """How far the value at `start` is valid, with the blanks after it, and whether it is whole."""
    try:
        end = _DECODER.raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        return len(text) if error.msg.startswith("Unterminated") else error.pos, False
    except RecursionError:
        return start, False
    return len(text) - len(text[end:].lstrip()), True


def _has_object_lines(head: bytes) -> bool:
    lines = [line.rstrip() for line in head.splitlines() if line.strip()]
    return 2 * sum(line.startswith(b"{") and line.endswith(b"}") for line in lines) > len(lines)

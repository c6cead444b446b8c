"""The table of input formats. To add one, write its module in `sources/readers/` and add a line here.

The table lies below the readers so that `--input-format` can list its choices without importing them.
"""

from typing import NamedTuple


class InputFormat(NamedTuple):
    reader: str  # the name of its module in `sources/readers/`
    endings: tuple[str, ...] = ()
    magic: bytes | None = None  # a regular expression for the first bytes. A match overrules the file's ending


INPUT_FORMATS = {
    "jsonl": InputFormat("json", (".jsonl", ".ndjson", ".json"), rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:'),
    "json": InputFormat("json"),
    "parquet": InputFormat("parquet", (".parquet", ".pq"), rb"PAR1[\0-\x08\x0e-\x1f]"),
    "arrow": InputFormat("arrow", (".arrow", ".arrows", ".feather"), rb"\xff\xff\xff\xff|ARROW1\0"),
    "csv": InputFormat("csv", (".csv", ".tsv")),
    "tsv": InputFormat("csv"),
    "text": InputFormat("text", (".txt", ".text", ".md")),
}

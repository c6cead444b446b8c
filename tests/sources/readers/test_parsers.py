"""The project's own parsers against the standard library, on random input cut into random chunks."""

import csv
import io
import json
import random
import re
from unittest.mock import patch

import pyarrow as pa
import pytest

from dasktok.errors import InputError
from dasktok.sources import content
from dasktok.sources.readers import arrow
from dasktok.sources.readers import json as json_reader
from dasktok.sources.readers.csv import Dialect, records
from tests.sources.reading import read_all, resolve, write


def some_text(chance, alphabet='aé東🙂 \n\r"\\{}[],;\t\u2028\x85\x0c', longest=12):
    return "".join(chance.choices(alphabet, k=chance.randrange(longest)))


def damaged(chance, text, alphabet):
    for _ in range(chance.choice([0, 0, 1, 2])):
        at = chance.randint(0, len(text))
        text = text[:at] + some_text(chance, alphabet, 3) + text[at + chance.randrange(3) :]
    return text


def read_in_chunks(chance, path, **options):
    """A small head and small pieces put a boundary anywhere."""
    step, stored = chance.randint(1, 40), content.Content.stored

    def chopped(*arguments):
        return (chunk[at : at + step] for chunk in stored(*arguments) for at in range(0, len(chunk), step))

    with patch.object(content.Content, "stored", chopped), patch.object(json_reader, "BATCH_BYTES", step):
        return read_all(resolve(path), size=chance.randint(10, 300), **options)


def line_splitter(chance, folder):
    data, cr, limit = some_text(chance, "aaaa\n\r", 80).encode(), chance.random() < 0.5, chance.randint(6, 30)
    with patch.object(content, "BATCH_BYTES", chance.randint(1, 5)), patch.object(content, "MAX_ROW_BYTES", limit):
        found = [line for batch in content.split_lines([data], cr_ends_lines=cr) for line in batch]
    expected = data.splitlines(keepends=True) if cr else io.BytesIO(data).readlines()
    assert found == [line if len(line) <= limit else content.OVERSIZED for line in expected]


def json_items(chance, folder):
    rows = [
        {"text": some_text(chance), some_text(chance): [{"a": some_text(chance)}, 1.5]}
        for _ in range(chance.randrange(5))
    ]
    text = json.dumps(rows, indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5)
    text = "[" + damaged(chance, text[1:], '"\\{}[],: \n')
    try:
        expected = [row.get("text") for row in json.loads(text)]
        assert all(isinstance(cell, str | None) or cell == [] for cell in expected)
        expected = [cell and re.sub("[\ud800-\udfff]", "\ufffd", cell) for cell in expected]
    except (ValueError, AttributeError, AssertionError):
        expected = None
    try:
        found = read_in_chunks(chance, write(folder / "a.json", text.encode())).cells[0]
    except InputError:
        found = None
    assert found == expected or (expected is None and re.search(r"\]\s*\[", text))  # joined arrays are allowed


def csv_rows(chance, folder):
    separator, written = chance.choice(",;\t"), io.StringIO(newline="")
    writer = csv.writer(written, delimiter=separator, quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    writer.writerows([some_text(chance), some_text(chance)] for _ in range(chance.randrange(5)))
    text = damaged(chance, written.getvalue(), '"\n\r,;\ta')
    try:
        expected = [row or [""] for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)]
    except csv.Error:
        expected = None
    parsed = list(records(text.encode().splitlines(keepends=True), Dialect(separator)))
    found = None if any(record.problem for record in parsed) else [record.cells or [""] for record in parsed]
    assert found == expected
    if text == written.getvalue():
        path = write(folder / "a.csv", f"id{separator}text\n{text}".encode(chance.choice(["utf-8-sig", "utf-16"])))
        assert read_in_chunks(chance, path, input_format="csv").cells[0] == [row[1] for row in expected]


def text_units(chance, folder):
    text, encoding = some_text(chance, "aé東 \n\n\r\u2028\x0c", 60), chance.choice(["utf-8", "utf-8-sig", "gb18030"])
    path, plain = write(folder / "a.txt", text.encode(encoding)), io.StringIO(text, newline=None).read()
    expected = {
        "file": [plain] if plain else [],
        "line": [line.removesuffix("\n") for line in io.StringIO(plain)],
        "paragraph": [found.removesuffix("\n") for found in re.findall(r"(?m)(?:^ *[^ \n].*\n?)+", plain)],
    }
    for unit, documents in expected.items():
        assert read_in_chunks(chance, path, text_unit=unit, encoding=encoding).cells[0] == documents


def arrow_messages(chance, folder):
    rows, path = [], folder / f"{chance.getrandbits(64)}.arrow"
    schema = pa.schema({"text": chance.choice([pa.string(), pa.dictionary(pa.int32(), pa.string())])})
    options = pa.ipc.IpcWriteOptions(compression=chance.choice([None, "zstd"]))
    with pa.ipc.new_stream(path, schema.with_metadata({"notes": "x" * chance.randrange(2000)}), options=options) as out:
        for _ in range(chance.randrange(6)):
            more = [some_text(chance) for _ in range(chance.randrange(4))]
            out.write_batch(pa.record_batch({"text": more}, schema))
            rows += more
    source = resolve(path)
    assert len(arrow.messages(source.files[0])) == len(list(pa.ipc.MessageReader.open_stream(path.read_bytes())))
    assert read_all(source, size=chance.randint(100, 3000)).cells[0] == rows
    path.unlink()


PROPERTIES = [line_splitter, json_items, csv_rows, text_units, arrow_messages]


@pytest.mark.parametrize("agrees", PROPERTIES)
def test_a_parser_agrees_with_the_reference(tmp_path, agrees):
    for seed in range(100):
        agrees(random.Random(seed), tmp_path)

"""JSON in other layouts than one object a line."""

import gzip
import json

import pytest

from dasktok import sources
from dasktok.errors import InputError
from tests.sources.reading import jsonl, read_all, resolve, texts, write

TEXTS = ["Oak }]", "é東\n🙂", "x" * 70_000, 'The "last"']
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
LAYOUTS = {
    "under a key": {"version": float("nan"), "tags": [{"name": "a"}], "data": ROWS, "count": 4},
    "under two keys": {"result": {"rows": ROWS}},
    "by column": {name: {str(9 - row["id"]): row[name] for row in ROWS} for name in ROWS[0]},
    "by column, with labels": {name: {f"r{row['id']}": row[name] for row in ROWS} for name in ROWS[0]},
    "by number": dict(enumerate(ROWS)),
}


@pytest.mark.parametrize("size", [9_000, 1 << 30])
@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_object_that_holds_a_table_gives_its_rows(tmp_path, layout, indent, size):
    data = json.dumps(LAYOUTS[layout], indent=indent).encode() + b"\n"
    for path in (write(tmp_path / "a.json", data), write(tmp_path / "a.json.gz", gzip.compress(data))):
        result = read_all(resolve(path), size=size, id_column="id")
        assert (result.cells, result.ids) == ([TEXTS], ["0", "1", "2", "3"])


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.txt"])
@pytest.mark.parametrize(("indent", "between"), [(2, "\n"), ("\t", ""), (0, "\r\n\ufeff"), (None, "\r")])
def test_objects_that_are_not_one_a_line_are_rows(tmp_path, name, indent, between):
    data = between.replace("\ufeff", "\ufeff" * (name != "a.txt")).join(json.dumps(row, indent=indent) for row in ROWS)
    assert texts(write(tmp_path / name, data.encode()), size=9_000) == TEXTS


def test_an_array_of_strings_is_a_column(tmp_path):
    assert texts(write(tmp_path / "a.json", json.dumps([*TEXTS, None]).encode()), "body") == [*TEXTS, None]


@pytest.mark.parametrize(
    ("data", "column", "expected"),
    [
        (b'{"replies": [{"text": "no"}], "text": "own"}', "text", ["own"]),
        (b'{"replies": [{"a": {"b": "no"}}], "a": {"b": "own"}}', "a.b", ["own"]),
        (b'{"replies": [{"text": "%b"}]}\n{"text": "b", "replies": []}' % (b"x" * 70_000), "text", [None, "b"]),
    ],
    ids=range(3),
)
def test_a_row_is_not_taken_for_a_table(tmp_path, data, column, expected):
    assert texts(write(tmp_path / "a.json", data), column) == expected


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", b'{"data": [{"text": "a"}, {"text": "b"}]}\n'),
        ("a.json", b'{"id": 7, "comments": [{"text": "a"}, {"text": "b"}]}'),
        ("a.json", b'{\n"body": "A post.",\n"thread": {"replies": [{"text": "a"}, {"text": "b"}]}}'),
    ],
)
def test_one_row_that_holds_a_list_of_objects_is_a_table_only_if_that_is_said(tmp_path, name, data):
    with pytest.raises(InputError, match="If those items are the rows, give --input-format json"):
        texts(write(tmp_path / name, data))
    assert read_all(resolve(tmp_path / name), input_format="json").cells == [["a", "b"]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"id": [1, 2], "text": ["a", "b"]}', "2 documents or the parts of one.*--input-format jsonl"),
        (b'{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several keys: 'train', 'test'"),
        (b'["a", "b"]\n["c", "d"]\n', "line 2: an array of strings follows another"),
        (b'{"data": [{"Text": "a"}]}', r"Did you mean --columns Text\?"),
        (b'{"Text": {"0": "a", "1": "b"}}', r"Did you mean --columns Text\?"),
        (b'{\n "data": [\n  {"text": "a"},\n  {"text": "b', "line 4: .*cut short"),
        (b'{\n "text": "a"\n}\n{\n "text": 5\n}', "line 4: .*a number"),
    ],
)
def test_an_ambiguous_or_broken_document_is_refused_with_its_cause(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        sources.check(resolve(write(tmp_path / "a.json", data)), sources.ReadOptions(("text",)))


def test_one_object_of_lists_is_one_document_if_it_is_said_to_be_a_row(tmp_path, warned):
    data = b'{"id": [1, 2], "text": ["a", "b"]}'
    assert read_all(resolve(write(tmp_path / "a.json", data)), input_format="jsonl").cells == [[["a", "b"]]]
    assert warned() == ""
    assert texts(write(tmp_path / "a.jsonl", data)) == [["a", "b"]]
    assert "make one document" in warned()


@pytest.mark.parametrize("first", [b'{"id": 1,', b'{"text":', b'{"a": [', b'{"text": "cut'])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_json_lines_with_a_broken_first_row_are_still_json_lines(tmp_path, name, first):
    result = read_all(resolve(write(tmp_path / name, first + b"\n" + jsonl("a", "b"))), on_bad_row="skip")
    assert (result.cells, len(result.skipped)) == ([["a", "b"]], 1)


@pytest.mark.parametrize("text", ['{"a": 1} is an object.', '{"title": "Oak"}\n\nIt grows.\n', '[{"a": 1}] and more'])
def test_prose_that_opens_like_json_is_text(tmp_path, text):
    assert texts(write(tmp_path / "a.txt", text.encode())) == [text]

import io
import json
import pickle
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dasktok import sources
from dasktok.errors import InputError
from dasktok.sources import content
from dasktok.sources.readers import json_rows
from dasktok.sources.values import lookup
from dasktok.stores import Store
from tests.sources.reading import jsonl, read_all, resolve, texts, write

BOM = b"\xef\xbb\xbf"

any_text = st.text(st.sampled_from('aé東🙂 \n\r"\\{}\0\u2028\x85\x0c'), max_size=12)
any_cell = st.none() | any_text | any_text.map(lambda text: text * 30) | st.lists(any_text, max_size=3)
any_row = st.fixed_dictionaries({}, optional={"text": any_cell, "other": st.floats() | any_text}).filter(
    lambda row: "text" in row or not isinstance(row.get("other"), str)  # or it could be a bad row
)
any_line = st.sampled_from(["", " \t"]) | st.builds(json.dumps, any_row, ensure_ascii=st.booleans())


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    content_lines=st.lists(any_line, max_size=10),
    end=st.sampled_from(["\n", "\r\n"]),
    ends_last_line=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    size=st.integers(1, 300),
    buffer=st.integers(4, 100),
)
def test_any_cut_gives_the_standard_librarys_rows(
    tmp_path_factory, content_lines, end, ends_last_line, encoding, size, buffer
):
    text = end.join(content_lines) + end * ends_last_line
    path = write(tmp_path_factory.getbasetemp() / "cut.jsonl", text.encode(encoding))
    with (
        patch.object(content, "HEAD_BYTES", buffer),
        patch.object(content, "BATCH_BYTES", buffer),
    ):
        result = read_all(resolve(path), size=max(size, path.stat().st_size // 100))

    expected = io.StringIO(text, newline="\n").readlines()
    assert result.cells[0] == [json.loads(line).get("text") for line in expected if line.strip()]
    assert result.places == list(enumerate(number for number, line in enumerate(expected) if line.strip()))
    assert result.lines_read == len(expected)


fragments = st.sampled_from(
    [
        *(
            b'"a"',
            b'"b"',
            b'"a.b"',
            b'"\\u0061"',
            b'"x"',
            b'"\xff"',
            b'"\\ud800"',
            b'"\\x"',
            b'"\t"',
            b'"\xed\xa0\x80"',
        ),
        *(b"null", b"1", b"01", b"-", b"1.", b"1e999", b"NaN", b"true", b"", b'"\\ud83d\\ude42"'),
    ]
)
keys = st.sampled_from([b'"a"', b'"b"', b'"a.b"', b'"\\u0061"', b'"x"', b'"\xff"'])


def objects(values):
    return st.lists(st.tuples(keys, values).map(b":".join), max_size=3).map(lambda items: b"{%b}" % b",".join(items))


def arrays(values):
    return st.lists(values, max_size=2).map(lambda items: b"[%b]" % b",".join(items))


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    line=objects(st.recursive(fragments, lambda values: objects(values) | arrays(values), max_leaves=4)),
    columns=st.sampled_from([("a",), ("a.b",), ("a", "a.b"), ("b", "a.b.x")]),
)
def test_the_careful_decoder_agrees_with_all_that_the_fast_one_accepts(line, columns):
    try:
        fast = json_rows.fast_decoder(columns)(line)
    except json_rows.FAST_DECODER_ERRORS:
        return
    careful = json_rows.decode_carefully(line, sources.ReadOptions(columns))
    assert [lookup(careful, name) for name in columns] == [lookup(fast, name) for name in columns]


@pytest.mark.parametrize(
    ("line", "cell", "repaired"),
    [
        (rb'{"text": "a\ud83db \ud83d\ude42"}', "a\ufffdb 🙂", 1),
        (rb'{"text": ["\udc80", "b"]}', ["\ufffd", "b"], 1),
        (rb'{"text": "\\ud83d", "other": "\ud83d"}', "\\ud83d", 0),
        (b'{"text": "a", "other": [NaN, -Infinity, 1e999, %b]}' % (b"7" * 5000), "a", 0),
        (b'{"text": "a", "other": "\xff"}', "a", 0),
        (b'{"text": "a", "other": "\xff", "score": NaN}', "a", 0),
        (b'{"text": 1, "text": "last"}', "last", 0),
        (BOM + b'{"text": "joined with cat"}', "joined with cat", 0),
    ],
    ids=range(8),
)
def test_an_odd_row_is_read(tmp_path, line, cell, repaired):
    result = read_all(resolve(write(tmp_path / "a.jsonl", jsonl("before") + line + b"\n" + jsonl("after"))))
    assert (result.cells[0], result.repaired) == (["before", cell, "after"], repaired)


@pytest.mark.parametrize("size", [200, 1 << 20])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": 3}', "a number"),
        (b'{"text": true}', "a boolean"),
        (b'{"text": {"a": "b"}}', "an object"),
        (b'{"text": ["a", null]}', "a list with null"),
        (b'{"text": "\xff"}', "UTF-8"),
        (b'{"text": "\xed\xa0\x80"}', "UTF-8"),
        (b'{"text": "a"} {"text": "b"}', "Extra data"),
        (b'{"text":\n"a"}', "not one whole JSON value"),
        (b"null", "not a JSON object"),
        (b'{"other": %b%b}' % (b"[" * 50_000, b"]" * 50_000), "nested too deeply"),
    ],
    ids=range(10),
)
def test_a_bad_row_is_named_by_file_line_and_cause(tmp_path, line, cause, size):
    path = write(tmp_path / "a.jsonl", (jsonl("fine") + b"\n") * 20 + line + b"\n{broken too\n")
    with pytest.raises(InputError, match=f"a.jsonl, line 41: .*{cause}"):
        texts(path, size=size)


def test_a_bad_row_survives_the_trip_from_a_worker(tmp_path):
    [part] = sources.partition(resolve(write(tmp_path / "a.jsonl", b'\n{"text": 1}')), 100)
    with pytest.raises(sources.BadRow) as raised:
        list(sources.read(part.spans[0], sources.ReadOptions(("text",))))
    bad = pickle.loads(pickle.dumps(raised.value))
    assert (bad.span, bad.row, bad.line) == (part.spans[0], 0, 1)
    assert "line 12:" in str(bad.located(5, 10))


def test_a_dotted_column_is_a_key_first_and_then_a_path(tmp_path):
    rows = [{"a": {"b": "path"}, "c": "1"}, {"a.b": "key", "a": {"b": "no"}}, {"a.b": "key", "a": 1}, {"a": None}, {}]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)).encode())
    assert read_all(resolve(path), ("a.b", "c")).cells == [["path", "key", "key", None, None], ["1", *[None] * 4]]


def test_a_path_through_a_list_is_a_bad_row_and_not_an_empty_one(tmp_path):
    with pytest.raises(InputError, match=r"line 1: .* through a list"):
        texts(write(tmp_path / "a.jsonl", b'{"messages": [{"content": "hello"}]}'), "messages.content")


def test_a_long_line_is_not_read_again_by_each_span_that_it_covers(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl("x" * 8_000_000, "end"))
    fetched, stream = [], Store.stream

    def counting(*arguments):
        for chunk in stream(*arguments):
            fetched.append(len(chunk))
            yield chunk

    with patch.object(Store, "stream", counting):
        assert list(map(len, texts(path, size=200_000))) == [8_000_000, 3]
    assert 0 < sum(fetched) < 2.1 * path.stat().st_size


@pytest.mark.parametrize(("listed", "now"), [(20_000, 10_000), (2, 1), (0, 1)])
def test_a_file_that_changed_size_is_an_error(tmp_path, listed, now):
    source = resolve(write(tmp_path / "a.jsonl", jsonl("row") * listed))
    write(tmp_path / "a.jsonl", jsonl("row") * now)
    with pytest.raises(InputError, match="changed during the run"):
        read_all(source)


def test_a_column_and_an_id_outside_ascii_are_read_by_a_real_worker(tmp_path, tokenize):
    rows = '{"正文": "a", "nº": 1}\n{"正文": "b", "nº": 2, "x": NaN}\n{"正文": "c", "nº": 3, "": "no"}\n'
    data = tokenize(write(tmp_path / "a.jsonl", rows.encode()), columns="正文", id_column="nº")
    assert [(data.text(at)[0], data.row_id(at)) for at in range(3)] == [("a", "1"), ("b", "2"), ("c", "3")]


any_key = st.text(st.sampled_from('aé文🙂."\\ \n'), max_size=3)
any_value = st.recursive(any_cell | st.integers(), lambda values: st.dictionaries(any_key, values, max_size=2))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(column=any_key, value=any_value, others=st.dictionaries(any_key, any_value, max_size=3), escaped=st.booleans())
def test_both_decoders_find_any_key(column, value, others, escaped):
    line = json.dumps(others | {column: value}, ensure_ascii=escaped).encode()
    column = column.encode().decode()  # a new string, of which Python has kept no UTF-8 form
    try:
        fast = json_rows.fast_decoder.__wrapped__((column,))(line)
    except json_rows.FAST_DECODER_ERRORS:
        return
    assert (
        lookup(fast, column)
        == lookup(json_rows.decode_carefully(line, sources.ReadOptions((column,))), column)
        == value
    )


def test_a_nested_key_may_hold_a_dot(tmp_path):
    rows = b'{"a": {"b": {"c": "1"}}}\n{"a": {"b.c": "2"}}\n{"a.b": {"c": "3"}, "x": NaN}\n'
    assert texts(write(tmp_path / "a.jsonl", rows), "a.b.c") == ["1", "2", "3"]


@pytest.mark.parametrize(("other", "lacking"), [(b'{"n": 1}\n', 4), (b'{"text": null}\n', 0)])
def test_rows_without_the_column_are_counted_apart_from_null_ones(tmp_path, other, lacking):
    notes = read_all(resolve(write(tmp_path / "a.jsonl", jsonl("a") * 6 + other * 4))).notes
    assert notes["rows that lack text"] == notes["of those, rows with n"] == lacking

"""What holds for every kind of input alike."""

import bz2
import gzip
import lzma
import random
from unittest.mock import patch

import pytest
import zstandard

from dasktok import sources
from dasktok.errors import InputError
from dasktok.sources import content
from dasktok.sources.readers import arrow, text
from dasktok.sources.readers import csv as csv_reader
from dasktok.sources.readers import json as json_reader
from dasktok.stores import Store
from tests.sources.reading import encoded, jsonl, read_all, resolve, write

TABLES = ["jsonl", "json", "csv", "tsv", "parquet", "arrow", "feather"]
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, 1),
    "zst": zstandard.compress,
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}


def save(folder, rows, kind):
    return write(folder / f"a.{kind}", encoded(rows, kind))


def test_every_kind_and_compression_gives_the_same_token_files(tmp_path, tokenize):
    chance, words = random.Random(0), ["tide", " ", "é東🙂", '"', ",", "\t", "\\", "}]", "\u2028", "NA"]
    rows = [{"id": number, "text": "".join(chance.choices(words, k=number % 9))} for number in range(10_000)]
    paths = [save(tmp_path, rows, kind) for kind in (*TABLES, "txt")]
    for kind, (ending, compress) in zip(("jsonl", "json", "csv", "txt"), COMPRESSORS.items(), strict=True):
        paths.append(write(tmp_path / f"a.{kind}.{ending}", compress(encoded(rows, kind))))
    outputs = set()
    for number, path in enumerate(paths):
        for parts in (1, 3) if len(path.suffixes) == 1 else (2,):
            prefix = tmp_path / "out" / f"{number}-{parts}" / "p"
            tokenize(path, output_prefix=prefix, text_unit="line", partition_size=path.stat().st_size // parts + 1)
            outputs.add(tuple(next(prefix.parent.glob(f"*.{ending}")).read_bytes() for ending in ("bin", "idx")))
    assert len(outputs) == 1


@pytest.mark.parametrize("kind", TABLES)
def test_a_transform_sees_whole_rows_and_can_drop_or_spoil_them(tmp_path, kind):
    def transform(row):
        return {"keep": row["title"] + "!", "drop": None, "number": 3}[row["action"]]

    actions = ["keep", "drop", "unknown", "number", "keep"]
    rows = [{"id": f"r{at}", "title": f"t{at}", "action": action} for at, action in enumerate(actions)]
    source, options = resolve(save(tmp_path, rows, kind)), {"transform": transform, "id_column": "id"}
    sources.check(source, sources.ReadOptions(("text",), **options))
    result = read_all(source, size=100, on_bad_row="skip", **options)
    assert (result.cells, result.ids, result.filtered) == ([["t0!", "t4!"]], ["r0", "r4"], 1)
    assert [row for row, _ in result.places] == [0, 4]
    assert [row for row, _, _ in result.skipped] == [2, 3]
    with pytest.raises(InputError, match="The transform raised KeyError: 'unknown'"):
        read_all(source, **options)


@pytest.mark.parametrize("kind", [*TABLES, "txt"])
def test_check_reports_an_id_column_that_is_not_there(tmp_path, kind):
    with pytest.raises(InputError, match=r"no column 'key'.*--id-column"):
        sources.check(resolve(save(tmp_path, [{"id": 1, "text": "a"}], kind)), sources.ReadOptions(("text",), "key"))


def test_ids_are_spelt_as_in_the_source(tmp_path):
    spellings = ["7", "1.50", "1e3", "123456789012345678901234567890", "true"]
    data = "".join(f'{{"text": "a", "m": {{"id": {value}}}}}\n' for value in [*spellings, '"x"', "null"]) + "{}"
    result = read_all(resolve(write(tmp_path / "a.jsonl", data.encode())), id_column="m.id")
    assert result.ids == [*spellings, "x", "", ""]


@pytest.mark.parametrize("kind", [*TABLES, "txt"])
@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch, kind, unit):
    for module in (arrow, csv_reader, json_reader, content, text):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(content, "BATCH_BYTES", 100)
    path = save(tmp_path, [{"text": "a"}, {"text": "x" * 2000}, {"text": "b"}], kind)
    with pytest.raises(InputError, match=r"(line \d|row 1 .*): the row is bigger than the limit"):
        read_all(resolve(path), text_unit=unit)


@pytest.mark.parametrize(
    ("name", "data"), [("a.json", b'[{"text": "a}, {"text": "b}, {"text": "c"}]'), ("a.csv", b'text\n"a\nb\n"c"\n')]
)
def test_a_row_that_may_have_swallowed_others_is_never_skipped(tmp_path, name, data):
    with pytest.raises(InputError, match="cannot be skipped"):
        read_all(resolve(write(tmp_path / name, data)), on_bad_row="skip")


def test_a_csv_header_is_found_below_a_title_whatever_its_case(tmp_path):
    path = write(tmp_path / "a.csv", "Export, May\r\n\r\nid; Text \r\n1;café, tea\r\n2;a;b\r\n3;NA".encode("cp1252"))
    result = read_all(resolve(path), encoding="cp1252", on_bad_row="skip")
    assert (result.cells, result.places) == ([["café, tea", "NA"]], [(0, 3), (2, 5)])
    assert [(row, line) for row, line, _ in result.skipped] == [(1, 4)]


def test_a_damaged_column_name_is_a_damaged_file(tmp_path):
    path = write(tmp_path / "a.arrow", encoded([{"text": "a"}], "arrow").replace(b"text", b"t\xffxt"))
    with pytest.raises(InputError, match="damaged Arrow file"):
        read_all(resolve(path))


def test_files_with_different_columns_are_pointed_to_a_blend(tmp_path):
    write(tmp_path / "a.jsonl", jsonl("a"))
    write(tmp_path / "b.jsonl", b'{"content": "b"}')
    with pytest.raises(InputError, match=r"b\.jsonl has no column.*one job for each.*dasktok info A B"):
        sources.check(resolve(tmp_path), sources.ReadOptions(("text",)))


@pytest.mark.parametrize("kind", [*TABLES, "txt"])
def test_a_tiny_file_takes_one_request(tmp_path, kind):
    source = resolve(save(tmp_path, [{"text": "a"}], kind))
    with (
        patch.object(Store, "read", autospec=True, side_effect=Store.read) as read,
        patch.object(Store, "stream", side_effect=AssertionError),
        patch.object(Store, "open", side_effect=AssertionError),
    ):
        assert read_all(source, text_unit="line").cells == [["a"]]
    assert read.call_count == 1

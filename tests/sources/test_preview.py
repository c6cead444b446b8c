import gzip
import subprocess
import sys
import tracemalloc

import pytest

from dasktok import sources
from dasktok.errors import InputError, StoreError
from dasktok.sources import preview
from tests.sources.reading import encoded, jsonl, resolve, texts, write

OTHER_COLUMNS = b'{"Text": "%b", "meta": {"url": "a"}}\n' % (b"x" * 1000) * 5000


def check(path):
    sources.check(resolve(path), sources.ReadOptions(("text",)))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("a.csv", b"PK\x03\x04", "an archive"),
        ("a.py", b"import os\n", "--input-format"),
        ("a.txt", "No mark here.".encode("utf-16-le"), "--encoding utf-16-le"),
        ("a.csv", b"id,text\n1,caf\xe9\n", "line 2: .*--encoding"),
        ("a.json", b'[{"text": "a"},\n{"text": "b', "line 2: .*cut short"),
        ("a.jsonl", b"a stray heading\n" + jsonl("a"), "line 1: "),
        ("a.jsonl", OTHER_COLUMNS, r"'Text', 'meta.url'. Did you mean --columns Text\?"),
    ],
    ids=range(8),
)
def test_check_says_what_is_wrong_with_a_file(tmp_path, name, data, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        check(write(tmp_path / name, data))


def test_a_column_that_comes_late_is_no_error(tmp_path):
    path = write(tmp_path / "a.jsonl", (b'{"n": 1}' + b" " * 1000 + b"\n") * 4000 + jsonl(None))
    check(path)
    [part] = sources.partition(resolve(path), 1 << 30)
    seen = [batch.has_column[0] for batch in sources.read(part.spans[0], sources.ReadOptions(("text",)))]
    assert (seen[0], seen[-1]) == (False, True)


def test_a_search_that_runs_out_of_time_only_warns(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(preview, "SEARCH_SECONDS", -1)
    monkeypatch.setattr(preview.log, "warning", lambda message, *arguments: warnings.append(message % arguments))
    check(write(tmp_path / "a.jsonl", OTHER_COLUMNS))
    assert "Did you mean --columns Text" in warnings[0]


def test_a_broken_link_is_not_an_empty_file(tmp_path):
    write(tmp_path / "a.jsonl", jsonl("a"))
    (tmp_path / "b.jsonl").symlink_to(tmp_path / "gone")
    with pytest.raises(StoreError, match=r"b\.jsonl"):
        check(tmp_path)


def test_importing_the_sources_loads_no_heavy_library():
    code = "import sys, dasktok.sources; print(sorted({'pyarrow', 'datasets'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "txt", "parquet", "arrow", "feather", "jsonl.gz"])
def test_check_leaves_a_huge_first_row_to_the_workers(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(preview, "DRIVER_LIMIT", 1 << 20)
    data = encoded([{"text": "x" * 20_000_000}], kind.removesuffix(".gz"))
    path = write(tmp_path / f"a.{kind}", gzip.compress(data, 1) if kind.endswith(".gz") else data)
    tracemalloc.start()
    try:
        check(path)
        assert tracemalloc.get_traced_memory()[1] < (50 if kind.endswith(".gz") else 10) * 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "data", "kind"), [("a.wet", b"WARC/1.0\r\nWARC-Type: warcinfo\r\n", "WET"), ("a.xml", b"<?xml ", "XML")]
)
def test_markup_is_not_advised_to_be_read_as_text(tmp_path, name, data, kind):
    for path in (write(tmp_path / name, data), tmp_path):
        with pytest.raises(InputError, match=kind) as raised:
            check(path)
        assert "--input-format" not in str(raised.value)


def test_the_advice_for_json_with_an_odd_ending_gives_its_texts(tmp_path):
    write(tmp_path / "a.jl", jsonl("a"))
    with pytest.raises(InputError, match=r"--include '\*\.jl'\.$"):
        check(tmp_path)
    assert texts(tmp_path, include=("*.jl",)) == ["a"]

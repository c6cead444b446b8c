import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dasktok.errors import InputError
from dasktok.sources import DatasetOrigin
from dasktok.stores import Access, store_for
from tests.sources.reading import jsonl, read_all, resolve, texts, write
from tests.support.hub import TOKEN

CARD = """---
configs:
- config_name: en
  data_files:
  - split: train
    path: [en/z.jsonl, en/a 1.jsonl]
  - split: test
    path: en/test.jsonl
- config_name: fr
  data_files: fr/*.jsonl
---
"""
FILES = {
    "README.md": CARD.encode(),
    "en/z.jsonl": jsonl("first"),
    "en/a 1.jsonl": jsonl("second", "third"),
    "en/test.jsonl": jsonl("held out"),
    "fr/a.jsonl": jsonl("premier"),
}


def card(**options):
    return f"---\nconfigs:\n- {json.dumps({'config_name': 'default', **options})}\n---\n"


@pytest.fixture(params=["hub", "folder"])
def dataset(request, hub, tmp_path):
    if request.param == "hub":
        hub.publish("tests/carded", FILES)
        return "tests/carded"
    for name, data in FILES.items():
        write(tmp_path / name, data)
    return tmp_path


def test_a_config_and_split_give_their_files_in_the_cards_order(call, dataset):
    assert call(texts, dataset, dataset_config="en", size=20) == ["first", "second", "third"]
    assert call(texts, dataset, dataset_config="en", split="test") == ["held out"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "has several configs. Choose one with --dataset-config: 'en', 'fr'.$"),
        ({"dataset_config": "de"}, "has no config 'de'. Choose one with --dataset-config: 'en', 'fr'.$"),
        ({"dataset_config": "en", "split": "dev"}, "--split: train, test"),
    ],
)
def test_a_wrong_config_or_split_lists_the_choices(call, dataset, options, message):
    with pytest.raises(InputError, match=message):
        call(resolve, dataset, **options)


def test_a_dataset_folder_does_not_take_in_the_jobs_own_output(call, tmp_path, tokenize):
    tokenize(write(tmp_path / "a.jsonl", jsonl("a.jsonl")), output_prefix=tmp_path / "out")
    write(tmp_path / "out.shards/plan.json", jsonl("plan"))
    assert call(texts, tmp_path, split="train", output_prefix=tmp_path / "out") == ["a.jsonl"]


def test_parquet_on_the_hub_is_pinned_to_a_commit_and_read_in_place(call, hub):
    rows, stored = [f"row {number}" for number in range(9)], io.BytesIO()
    pq.write_table(pa.table({"text": rows}), stored, row_group_size=2)
    commit = hub.publish("tests/tables", {"data/train-00000-of-00001.parquet": stored.getvalue()})
    source = call(resolve, "tests/tables")
    assert source.dataset == DatasetOrigin("tests/tables", "default", "train", commit)
    assert commit in source.files[0].url
    assert call(texts, "tests/tables", size=400) == rows


def test_resolving_makes_no_request_for_each_file(call, hub):
    hub.publish("tests/many", {f"data/train-{number:02}.jsonl.gz": gzip.compress(jsonl("a")) for number in range(60)})
    before = len(hub.requests)
    assert len(call(resolve, "tests/many").files) == 60
    assert len(hub.requests) - before < 30


def test_an_empty_file_on_the_hub_has_no_rows(call, hub):
    hub.publish("tests/sparse", {"a.jsonl": jsonl("only"), "b.jsonl": b""})
    assert call(texts, "tests/sparse") == ["only"]


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("absent", None, "neither a path that exists nor a dataset"),
        ("gated", {"README.md": "", "a.jsonl": jsonl("a")}, "gated.*hf auth login"),
        ("scripted", {"scripted.py": "", "a.jsonl": jsonl("a")}, "loading script"),
        ("tilde", {"README.md": card(data_files="a.csv", sep="~"), "a.csv": "text~n\na~1\n"}, "option 'sep'"),
        ("ended", {"README.md": card(data_files="a.txt", keep_linebreaks=True), "a.txt": "a"}, "'keep_linebreaks'"),
        (
            "wrapped",
            {"README.md": "---\nconfigs:\n- {config_name: a, data_files: a.json, field: rows}\n---\n", "a.json": "{}"},
            "option 'field'",
        ),
    ],
)
def test_a_dataset_that_cannot_be_read_says_why(call, hub, name, files, message):
    if files:
        hub.publish(f"tests/{name}", files, gated=name == "gated")
    with pytest.raises(InputError, match=message):
        call(resolve, f"tests/{name}")


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        ("sheets", {"a.csv": 'n,text\n1,NA\n2,"a,b"\n'}, ["NA", "a,b"]),
        ("tabs", {"a.tsv": "n\ttext\n1\ta,b\n"}, ["a,b"]),
        ("lines", {"a.txt": '{"text": "a"}\n\nb\n'}, ['{"text": "a"}', "", "b"]),
        ("whole", {"README.md": card(data_files="a.txt", sample_by="document"), "a.txt": "a\nb"}, ["a\nb"]),
        ("latin", {"README.md": card(data_files="a.txt", encoding="latin-1"), "a.txt": b"caf\xe9\n"}, ["café"]),
    ],
)
def test_csv_and_text_datasets_are_read_as_their_cards_say(call, hub, name, files, expected):
    hub.publish(f"tests/{name}", files)
    assert call(texts, f"tests/{name}") == expected


def test_slices_sums_and_data_files_choose_rows(call, dataset):
    assert call(texts, dataset, dataset_config="en", split="test+train[-1:]") == ["held out", "third"]
    assert call(texts, dataset, dataset_config="en", split="all") == ["first", "second", "third", "held out"]
    assert call(texts, dataset, data_files=("fr/*", "en/z.jsonl")) == ["premier", "first"]
    with pytest.raises(InputError, match="--data-files finds no data"):
        call(resolve, dataset, data_files=("de/a.jsonl",))


def test_a_revision_gives_that_commits_rows(call, hub):
    old = hub.publish("tests/edited", {"a.jsonl": jsonl("old")})
    new = hub.publish("tests/edited", {"a.jsonl": jsonl("new")})
    assert call(texts, "tests/edited", revision=old) == ["old"]
    assert call(resolve, "tests/edited", revision=old).dataset.commit == old
    assert (
        call(resolve, "hf://datasets/tests/edited/*.jsonl").files[0].url == f"hf://datasets/tests/edited@{new}/a.jsonl"
    )
    with pytest.raises(InputError, match="no revision 'v9'"):
        call(resolve, "tests/edited", revision="v9")


def test_reading_asks_nothing_of_the_api(call, hub):
    hub.publish("tests/direct", {"a #1.jsonl": jsonl("a", "b")})
    source, before = call(resolve, "tests/direct"), len(hub.requests)
    assert call(read_all, source).cells == [["a", "b"]]
    assert {(method, "/resolve/" in path) for method, path in hub.requests[before:]} == {("GET", True)}


@pytest.mark.parametrize("piece", ["api/datasets/tests/busy", "/tree/", "a.jsonl"])
def test_the_rate_limit_is_waited_out(call, hub, piece):
    hub.publish("tests/busy", {"a.jsonl": jsonl(piece)})
    hub.limited = {piece: 2}
    assert call(texts, "tests/busy") == [piece]
    assert hub.limited == {piece: 0}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from datasets import Dataset, DatasetDict

    folder = tmp_path_factory.mktemp("parent") / "saved"
    splits = {"train": Dataset.from_dict({"text": ["a", "b", "c"]}), "test": Dataset.from_dict({"text": ["d"]})}
    DatasetDict(splits).save_to_disk(folder, num_shards={"train": 2, "test": 1})
    write(folder / "train/cache-0123.arrow", next(folder.glob("test/*.arrow")).read_bytes())
    return folder


def test_a_saved_dataset_gives_its_listed_files_and_never_its_caches(saved):
    assert texts(saved) == texts(saved / "train", size=100) == ["a", "b", "c"]
    assert texts(saved, split="test") == ["d"]


def test_a_saved_dataset_is_not_read_as_loose_files(saved):
    with pytest.raises(InputError, match="Name that folder itself"):
        resolve(saved.parent)


def read_ranges(url, token):
    with Access.fixed({"token": token}, [url]).applied():
        return [store_for(url).read(url, start, start + 2) for start in (0, 2, 4)]


def test_only_a_files_first_range_counts_against_the_rate_limit(call, hub):
    url = f"hf://datasets/tests/ranges@{hub.publish('tests/ranges', {'a.parquet': 'aabbcc'}, gated=True)}/a.parquet"
    for _ in ("at first", "after the signature has expired"):
        before, hub.signature = len(hub.requests), hub.signature + 1
        assert call(read_ranges, url, TOKEN) == [b"aa", b"bb", b"cc"]
        assert sum("?signed" not in path for _, path in hub.requests[before:]) == 1
    assert {token for host, token in hub.tokens_seen if host.startswith("localhost")} == {None}

"""Mixes that remember: draws by content, `--after`, and what a mix knows of its sources."""

import collections
import json
import shutil
from pathlib import Path

import pytest

import dasktok
from dasktok.errors import DatasetError, UsageError
from tests.support.jobs import make_texts, write_jsonl

TEXTS = {"web": make_texts(400, 1), "code": [f"code {own}" for own in make_texts(100, 2)]}
SOURCES = ["here/web", "here/code"]


@pytest.fixture
def source(tokenize):
    def make(name, texts, **options):
        rows = write_jsonl(f"{name}.jsonl", [{"id": own, "text": own} for own in texts])
        return tokenize(rows, output_prefix=f"here/{name}", overwrite=True, id_column="id", **options)

    for name, texts in TEXTS.items():
        make(name, texts)
    return make


@pytest.fixture
def mix(client, source):
    def draw(prefix, datasets=SOURCES, **options):
        data = dasktok.merge(datasets, output_prefix=prefix, client=client, **options)
        return collections.Counter(data.row_id(n) for n in range(len(data)))

    return draw


def test_taking_three_rows_out_changes_a_handful_of_documents(source, mix):
    options = {"weights": [3, 1], "train_tokens": 6000}
    before = mix("here/mix", **options)
    gone = [own for own in TEXTS["web"] if own in before][:3]
    assert dasktok.info("here/mix").changed_sources == []
    source("code", TEXTS["code"])  # made again, and the same
    source("web", [own for own in TEXTS["web"] if own not in gone])
    shutil.copytree("here", "copy")
    for folder in ("here", "copy"):
        info = dasktok.info(f"{folder}/mix")
        assert [each["state"] for each in info.merged] == ["changed", "unchanged"] and "stale" in str(info)
    after = mix("here/mix", overwrite=True, **options)
    assert set(before - after) == set(gone) and (after - before).total() <= 8 < after.total() // 10
    assert dasktok.info("here/mix").changed_sources == [] != dasktok.info("copy/mix").changed_sources


def test_mixes_share_no_document_until_a_source_runs_out(mix):
    code = dasktok.open("here/code").tokens
    options = {"weights": [1, 1], "train_tokens": code * 8 // 10}
    first = mix("m1", **options)
    second = mix("m2", after="m1", **options)
    assert not first & second
    with pytest.raises(UsageError, match=r"here/code.*have used.*largest that fits"):
        mix("m3", after="m2", **options)
    assert not Path("m3.shards").exists()
    third = mix("m3", after="m2", max_epochs=[1, 2], **options)
    everything = first + second + third
    assert {everything[own] for own in TEXTS["code"]} == {1, 2} and max(map(everything.__getitem__, TEXTS["web"])) == 1
    rest = mix("rest", after=["m1", "m2"])
    assert first + second + rest == collections.Counter([*TEXTS["web"], *TEXTS["code"]])


def test_after_follows_a_source_through_a_take_down_a_new_name_and_a_mix_that_left_it_out(mix):
    first = mix("m1", train_tokens=8000)
    second = mix("m2", "here/code", after="m1", train_tokens=300)
    Path("ids.txt").write_text("\n".join([own for own in first if own.isprintable()][:5]))
    mix("here/clean", "here/web", drop_ids="ids.txt")
    third = mix("m3", ["here/code", "here/clean"], after="m2", train_tokens=3000, max_length=16, pack=True)
    assert not (first + second) & third and third.keys() & set(TEXTS["web"])


def test_equal_documents_are_drawn_one_by_one(tokenize, mix):
    rows = write_jsonl("same.jsonl", [{"id": at, "text": "the same"} for at in range(5000)])
    length = len(tokenize(rows, id_column="id", output_prefix="same", partition_size="30kB")[0])
    assert set(mix("m1", "same", train_tokens=4200 * length)) == set(map(str, range(4200)))
    assert set(mix("m2", "same", after="m1", train_tokens=10 * length)) == set(map(str, range(4200, 4210)))


def test_what_after_cannot_follow_is_refused_before_any_work(source, mix):
    mix("m1", train_tokens=3000)
    mix("joined")
    refusals = [
        ({"after": "m1", "seed": 1}, "seed=1234"),
        ({"after": "joined"}, "does not record"),
        ({"after": "nothing"}, "There is no dataset"),
        ({"after": "m1", "max_length": 9, "too_long": "truncate"}, "another way"),
        ({"max_epochs": [1, 2, 3]}, "gives 3 for 2"),
    ]
    for options, words in refusals:
        with pytest.raises((UsageError, DatasetError), match=words):
            mix("m2", **options)
    source("web", TEXTS["web"], strip=True)
    with pytest.raises(DatasetError, match="another way"):
        mix("m2", after="m1")
    assert not list(Path().glob("m2*"))


def test_a_mixs_manifest_gives_each_sources_own_options(source, mix):
    source("code", TEXTS["code"], where="len(text) > 20", dedup=True)
    mix("m", weights=[1, 1])
    web, code = (each["options"] for each in json.loads(Path("m.manifest.json").read_text())["merged"])
    assert (code["where"], code["dedup"], code["input"]) == ("len(text) > 20", True, ["code.jsonl"])
    assert "where" not in web and web["append_eod"]


def test_after_follows_each_source_into_a_join_and_out_of_it(source, mix):
    source("code", TEXTS["code"], where="len(text) > 20")
    mix("here/all")
    parts = mix("m1", weights=[1, 3], train_tokens=2000)
    assert not parts & mix("m2", "here/all", after="m1", train_tokens=2000)
    joined = mix("m3", "here/all", train_tokens=4000)
    assert not joined & mix("m4", "here/code", after="m3", train_tokens=1000)


def test_another_tools_dataset_has_one_order_whatever_it_is_mixed_with(mix, client):
    for ending in (".bin", ".idx"):
        shutil.copy(f"here/web_text_document{ending}", f"theirs{ending}")
    first = dasktok.merge(["theirs", "here/code"], output_prefix="m1", train_tokens=4000, client=client)
    second = dasktok.merge("theirs", output_prefix="m2", after="m1", train_tokens=4000, client=client)
    assert not set(map(first.source, range(len(first)))) & set(map(second.source, range(len(second))))

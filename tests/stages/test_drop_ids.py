"""Taking rows out: `--drop-ids`, and `show --id`."""

import codecs
import gzip
import json
from pathlib import Path

import pytest

import dasktok
from dasktok.errors import DasktokError, DatasetError, UsageError
from tests.stages.test_near_dedup import dropped, text
from tests.support.jobs import digests, make_texts, write_jsonl

ROWS = [{"id": at, "text": own} for at, own in enumerate(make_texts(40))]


def ids_of(prefix, split=None):
    data = dasktok.open(prefix, split=split)
    return [data.row_id(n) for n in range(len(data))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", b"3\n17\n"),
        ("ids", b"\n17\n\n3\n3"),
        ("ids.csv", codecs.BOM_UTF8 + b"3\r\n17\r\n"),
        ("ids.txt", "3 \r\n\t17\r\n".encode("utf-16")),
        ("ids.txt", b"3\r17\r"),
        ("ids.txt.gz", gzip.compress(b"3\n17\n", mtime=0)),
    ],
    ids=range(6),
)
def test_a_list_as_people_save_it(tokenize, name, content):
    Path(name).write_bytes(content)
    data = tokenize(write_jsonl("rows.jsonl", ROWS), id_column="id", drop_ids=name)
    assert ids_of("out/data") == [str(at) for at in range(40) if at not in (3, 17)]
    assert data.report.dropped == {"listed": 2} and data.report.listed["unmatched"] == 0
    assert [(each["row"], each["id"], each["reason"]) for each in dropped()] == [
        (3, "3", "listed"),
        (17, "17", "listed"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("ids.txt", None, "does not exist"),
        ("ids.json", b'["3"]', "named as a json"),
        ("ids.txt", b'["3", "17"]', "line 1: it looks like JSON"),
        ("ids.txt", b'{"id": 3}\n', "line 1: it looks like JSON"),
        ("ids.csv", b"3\n17,asked by mail\n", "line 2: it has several cells"),
        ("ids.txt", b"3\ncaf\xe9\n", "line 2.*UTF-8"),
    ],
    ids=range(6),
)
def test_a_bad_list_is_refused_before_any_work(tokenize, name, content, words):
    if content:
        Path(name).write_bytes(content)
    with pytest.raises(DasktokError, match=words):
        tokenize(write_jsonl("rows.jsonl", ROWS), id_column="id", drop_ids=name)
    assert not Path("out").exists()


def test_it_is_refused_where_there_are_no_ids(tokenize, client):
    Path("ids.txt").write_text("3\n")
    with pytest.raises(UsageError, match=r"needs .id.column"):
        tokenize(source := write_jsonl("rows.jsonl", make_texts(9)), drop_ids="ids.txt")
    with pytest.raises(DasktokError, match="No row has an id"):
        tokenize(source, drop_ids="ids.txt", format="olmo")
    tokenize(source)
    with pytest.raises(UsageError, match="has no ids"):
        dasktok.merge("out/data", drop_ids="ids.txt", output_prefix="merged/data", client=client)
    with pytest.raises(UsageError, match="has no ids"):
        dasktok.show("out/data", id="3")


def test_no_copy_of_a_removed_row_comes_back_nor_shows_in_the_report(tokenize):
    def write(name, **texts):
        write_jsonl(f"in/{name}.jsonl", [{"id": key, "text": own} for key, own in texts.items()])

    Path("ids.txt").write_text("gone\ncopy\nlate\nnever\n")
    made = {"near_dedup": True, "id_column": "id", "drop_ids": "ids.txt"}
    write("a", gone=text(0), kept=text(1), copy=text(0), twin=text(0, " x"))
    assert tokenize("in", **made).report.listed["first_unmatched"] == ("late", "never")
    write("b", again=text(0), near=text(0, " y"), late=text(2), new=text(3))
    grown, whole = tokenize("in", append=True, **made), tokenize("in", output_prefix="whole/data", **made)
    assert ids_of("out/data") == ["kept", "new"] and grown.report.dropped == whole.report.dropped
    assert Path("out/data.unmatched.txt").read_text() == "never\n" and "No row has 'never'" in str(grown.report)
    for prefix in ("out/data", "whole/data"):
        manifest = json.loads(Path(f"{prefix}.manifest.json").read_text())
        assert [group["first"]["text"] for group in manifest["near_duplicates"]["groups"]] == [""]
        assert not manifest["near_duplicates"]["pairs"]


def test_a_changed_list_is_another_job_and_a_moved_one_is_not(tokenize):
    made = {"input": write_jsonl("rows.jsonl", ROWS), "id_column": "id"}
    Path("ids.txt").write_text("3\n4\n")
    tokenize(**made, drop_ids="ids.txt")
    Path("moved.txt").write_text("4\n3\n")
    assert tokenize(**made, drop_ids="moved.txt").report.already_finished
    Path("ids.txt").write_text("3\n5\n")
    with pytest.raises(DatasetError, match="the list has changed"):
        tokenize(**made, drop_ids="ids.txt")


def test_a_merge_in_place_takes_out_every_piece_of_a_row_on_either_side(tokenize, client):
    made = {"input": write_jsonl("rows.jsonl", ROWS), "id_column": "id", "validation": 0.3, "max_length": 10}
    tokenize(**made)
    listed = [ids_of("out/data", split)[0] for split in ("train", "valid")]
    for row_id, split in zip(listed, ("train", "valid"), strict=True):
        shown = dasktok.show("out/data", id=row_id)
        assert {each.split for each in shown.documents} == {split} and f"Id {row_id}:" in str(shown)
        assert len(shown.documents) == ids_of("out/data", split).count(row_id) > 1
    Path("ids.txt").write_text("\n".join(listed))
    dasktok.merge("out/data", drop_ids="ids.txt", output_prefix="out/data", overwrite=True, client=client)
    tokenize(**made, drop_ids="ids.txt", output_prefix="direct/data")
    ours, direct = (
        {name: own for name, own in digests(each).items() if "document" in name} for each in ("out/data", "direct/data")
    )
    assert ours == direct
    with pytest.raises(DatasetError, match="No document"):
        dasktok.show("out/data", id=listed[1])

"""What cannot be cut still streams, and is still shared among the workers."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream

from dasktok import DasktokError
from tests.support.jobs import digests, make_texts, write_jsonl

TEXTS = make_texts(4000, words=600)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    write_jsonl(folder / "plain.jsonl", [{"text": text, "id": n} for n, text in enumerate(TEXTS)])
    (folder / "one.jsonl.gz").write_bytes(packed := gzip.compress((folder / "plain.jsonl").read_bytes(), 1))
    (folder / "misnamed.jsonl").write_bytes(packed)
    pq.write_table(pa.table({"text": TEXTS, "id": range(len(TEXTS))}), folder / "group.parquet")
    return folder


@pytest.mark.parametrize("name", ["one.jsonl.gz", "misnamed.jsonl", "group.parquet"])
def test_one_huge_piece_becomes_several_shards_on_both_workers(tokenize, client, inputs, name):
    tokenize(inputs / "plain.jsonl", output_prefix="right/data", id_column="id")
    with get_task_stream(client) as stream:
        data = tokenize(inputs / name, partition_size="200kB", id_column="id")
    assert data.report.shards_written >= 4
    assert len({task["worker"] for task in stream.data if task["key"][0].startswith("tokenize")}) == 2
    assert digests("out/data") == digests("right/data")
    assert (data.source(3999).row, data.row_id(3999)) == (3999, "3999")
    assert not Path("out/data.shards").exists()


@pytest.mark.parametrize("count", [1, 4])
def test_a_lost_shard_of_a_spool_is_unpacked_again_and_the_others_are_kept(tokenize, inputs, monkeypatch, count):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("dasktok.stages.write.stage.merge", lambda *_: 1 / 0)
        tokenize(inputs / "one.jsonl.gz", partition_size="200kB")
    assert not list(Path("out").rglob("*.spool"))
    lost = list(Path("out").rglob("*.ids"))[:count]
    for path in lost:
        path.unlink()
    monkeypatch.setattr("dasktok.run.runner.ATTEMPTS", 2)  # however many are lost
    data = tokenize(inputs / "one.jsonl.gz")
    assert data.report.shards_written == len(lost) and data.report.shards_reused >= 4 - count
    assert [data.text(n).removesuffix("<eod>") for n in range(0, 4000, 97)] == TEXTS[::97]


def test_a_wrong_checksum_at_the_very_end_publishes_nothing(tokenize, inputs):
    data = bytearray((inputs / "one.jsonl.gz").read_bytes())
    data[-6] ^= 1
    Path("bad.jsonl.gz").write_bytes(data)
    for _ in range(2):
        with pytest.raises(DasktokError, match=r"bad\.jsonl\.gz is damaged"):
            tokenize("bad.jsonl.gz", partition_size="200kB")
    assert not Path("out/data.manifest.json").exists()


def test_bad_rows_keep_their_lines_through_a_spool(tokenize, inputs):
    lines = (inputs / "plain.jsonl").read_bytes().splitlines(keepends=True)
    lines[3500:3500] = [b"\n", b"{broken\n"]
    Path("in.jsonl.gz").write_bytes(gzip.compress(b"".join(lines), 1))
    with pytest.raises(DasktokError, match="line 3502: "):
        tokenize("in.jsonl.gz", partition_size="200kB")
    assert tokenize("in.jsonl.gz", on_bad_row="skip").source(3500).row == 3501
    assert json.loads(Path("out/data.skipped.jsonl").read_text())["line"] == 3502

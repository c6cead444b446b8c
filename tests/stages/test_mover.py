"""On a disk, token files grow while shards are made. The bytes are the same, and a rerun can use all that moved."""

import os
from pathlib import Path

import pytest

import dasktok
from dasktok.display.tracker import Tracker
from dasktok.stages.write import mover
from dasktok.stores import Disk
from tests.support.jobs import digests, make_texts, write_jsonl

WORK = Path("out/data.shards")


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setattr(mover, "SMALLEST_PART", 9000)
    monkeypatch.setattr(mover, "ALIGNMENT", 512)
    return write_jsonl("in.jsonl", make_texts(400))


@pytest.fixture
def joined_at_the_end(tokenize, source, monkeypatch):
    def run(**options):
        with monkeypatch.context() as patch:
            patch.setattr(Disk, "can_grow", lambda *_: False)
            tokenize(source, output_prefix="right/data", **options)
        return digests("right/data")

    return run


@pytest.fixture
def stop_at(tokenize, source, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    def run(function="dasktok.run.runner.publish", **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(function, interrupt)
            tokenize(source, partition_size="10kB", **options)

    return run


def test_shards_move_before_the_last_is_made(tokenize, source, monkeypatch):
    finish_task, growing = Tracker.finish_task, []

    def looking(*arguments):
        growing.append(any(WORK.glob("growing/*")))
        finish_task(*arguments)

    monkeypatch.setattr(Tracker, "finish_task", looking)
    tokenize(source, partition_size="3kB")
    assert growing[-1] and not growing[0]


def test_the_ids_lie_in_one_place_only(stop_at):
    stop_at()
    assert not list(WORK.rglob("*.ids")) and len(list(WORK.glob("growing/*"))) == 1


@pytest.mark.parametrize(
    "options", [{"tokens_per_file": 3000, "validation": 0.2}, {"format": "llmc"}, {"shuffle": True}], ids=str
)
def test_a_rerun_with_other_options_takes_what_has_moved(tokenize, source, stop_at, joined_at_the_end, options):
    stop_at(format=options.get("format", "megatron"), tokens_per_file=7000, validation=options.get("validation"))
    assert tokenize(source, **options).report.shards_written == 0
    assert digests("out/data") == joined_at_the_end(**options) and not WORK.exists()


@pytest.mark.parametrize("damaged", ["growing/*", "*/000002-*.moved"])
def test_damage_to_what_has_moved_costs_one_shard(tokenize, source, stop_at, joined_at_the_end, damaged):
    stop_at()
    data = bytearray((path := next(WORK.glob(damaged))).read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert tokenize(source).report.shards_written == 1
    assert digests("out/data") == joined_at_the_end()


def test_a_shard_that_comes_out_longer_the_second_time_spoils_no_other(tokenize, source, stop_at, tmp_path):
    (more := tmp_path / "more.txt").write_text("")
    options = {"transform": lambda row: row["text"] + more.read_text()}
    stop_at(**options)
    next(WORK.glob("*/records/000001.json")).unlink()
    more.write_text(" and more")
    data = tokenize(source, **options)
    assert [data.text(n).removesuffix("<eod>").removesuffix(" and more") for n in range(400)] == make_texts(400)
    assert dasktok.verify("out/data")


def test_a_file_that_was_shown_is_never_written_to(tokenize, source, stop_at, joined_at_the_end):
    stop_at()
    os.link(next(WORK.glob("growing/*")), "shown.bin")
    os.truncate("shown.bin", size := os.path.getsize("shown.bin") - 100)
    tokenize(source)
    assert os.path.getsize("shown.bin") == size and digests("out/data") == joined_at_the_end()

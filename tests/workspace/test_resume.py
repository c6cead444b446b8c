"""A run that stops, at any stage, goes on where it stopped and never mixes in what does not belong."""

import contextvars
import errno
import itertools
import json
import os
import pkgutil
import re
import threading
from pathlib import Path

import pytest
from distributed import Client

import dasktok
from dasktok import DasktokError
from dasktok.display.scope import current_run
from dasktok.display.tracker import Tracker
from dasktok.stores.disk import Disk
from dasktok.workspace import Workspace, sealed
from dasktok.workspace.lease import Holder, Lease, holding
from tests.support.jobs import cli, digests, loopback_cluster, make_texts, write_jsonl


@pytest.fixture
def source(tokenize):
    path = write_jsonl("in.jsonl", make_texts(600))
    tokenize(path, output_prefix="right/data")
    return path


@pytest.fixture(scope="module")
def in_process():
    """A cluster whose worker sees the test's patches."""
    cluster = loopback_cluster(n_workers=1, processes=False, protocol="tcp")
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def stop_at(tokenize, monkeypatch):
    """Runs a job of small partitions, and interrupts it when it calls the named function."""

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    def run(function, source, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(function, interrupt)
            tokenize(source, partition_size="10kB", **options)
        return len(list(Path().glob("out/data.shards/*/records/*.json")))

    return run


TOKENIZED, MERGING = "dasktok.stages.write.stage.layout", "dasktok.stages.write.stage.merge"


@pytest.mark.parametrize(
    "function", [MERGING, "dasktok.stores.disk.Disk.commit_join", "dasktok.display.tracker.Tracker.finish_task"]
)
def test_a_rerun_on_another_cluster_reuses_every_recorded_shard(tokenize, source, stop_at, in_process, function):
    recorded = stop_at(function, source)
    assert os.listdir("out") == ["data.shards"]
    report = tokenize(source, client=in_process, partition_size="3kB").report
    assert report.shards_reused >= recorded > 0
    assert digests("out/data") == digests("right/data")
    assert not os.path.exists("out/data.shards")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: os.truncate(path, 10)])
def test_a_damaged_shard_is_made_again(tokenize, source, stop_at, damage):
    recorded = stop_at(TOKENIZED, source)
    for pattern in "000002-*.ids", "000003-*.table", "records/000004.json":
        damage(*Path("out/data.shards").glob(f"*/{pattern}"))
    report = tokenize(source).report
    assert (report.shards_reused, report.shards_written) == (recorded - 3, 3)
    assert digests("out/data") == digests("right/data")


def test_damage_between_tokenizing_and_merging_is_mended_in_the_same_run(tokenize, source, capsys):
    from dasktok.stages.write import stage as stages

    def damage_once(*arguments):
        monkeypatch.undo()
        flip(*Path("out/data.shards").glob("*/000001-*.ids"))
        return stages.layout(*arguments)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(stages, "layout", damage_once)
        tokenize(source, partition_size="10kB")
    assert digests("out/data") == digests("right/data")
    assert "partition 1 was damaged" in capsys.readouterr().err  # a worker's warning, on the driver's console


@pytest.mark.parametrize("change", ["input", "option", "tokenizer"])
def test_shards_of_another_job_are_never_mixed_in(tokenize, source, stop_at, small_tokenizer, change):
    spec = json.loads(Path(small_tokenizer).read_text())
    Path("tokenizer.json").write_text(json.dumps(spec))
    options = {"tokenizer": "tokenizer.json", "eod_token": "<eod>"}
    stop_at(MERGING, source, **options)
    if change == "input":
        Path(source).write_bytes(Path(source).read_bytes().replace(b"harbour", b"HARBOUR"))
    elif change == "tokenizer":
        spec["model"]["merges"] = spec["model"]["merges"][:20]
        Path("tokenizer.json").write_text(json.dumps(spec))
    else:
        options["strip"] = True
    assert tokenize(source, **options).report.shards_reused == 0
    tokenize(source, output_prefix="fresh/data", **options)
    assert digests("out/data") == digests("fresh/data") != digests("right/data")
    assert not os.path.exists("out/data.shards")


def test_another_layout_reuses_the_shards(tokenize, source, stop_at):
    recorded = stop_at(MERGING, source)
    assert tokenize(source, tokens_per_file=2000).report.shards_reused == recorded


def test_the_old_dataset_stays_whole_until_the_new_one_is(tokenize, source, stop_at):
    tokenize(source)
    stop_at("dasktok.run.runner.publish", source, strip=True, overwrite=True)
    assert digests("out/data") == digests("right/data") and dasktok.verify("out/data")
    assert tokenize(source).report.already_finished
    assert tokenize(source, strip=True, overwrite=True).report.shards_written == 0


@pytest.mark.parametrize("before", ["tokenize.stage.Driver", "write.stage.merge"])
def test_an_input_that_changes_during_the_run_is_noticed(tokenize, source, monkeypatch, before):
    stage = pkgutil.resolve_name(f"dasktok.stages.{before}")

    def after_a_change(*arguments):
        write_jsonl(source, make_texts(700))
        return stage(*arguments)

    monkeypatch.setattr(f"dasktok.stages.{before}", after_a_change)
    with pytest.raises(DasktokError, match=r"in\.jsonl changed during the run"):
        tokenize(source)
    assert not os.path.exists("out/data.manifest.json")


def test_a_full_disk_is_explained_and_resumable(tokenize, source, in_process, monkeypatch):
    monkeypatch.setattr("dasktok.workspace.lease.LAPSE_SECONDS", 2)  # a full disk cannot note that the hold has ended
    fsync, calls = os.fsync, iter(range(12))

    def full_soon(descriptor):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(DasktokError, match=r"No space left.*run the same call"):
        patch.setattr(os, "fsync", full_soon)
        tokenize(source, client=in_process, partition_size="10kB")
    assert tokenize(source).report.shards_reused > 0
    assert digests("out/data") == digests("right/data")


def elsewhere():
    return Holder("0" * 12, "job", "plan", "ada", "node17", 4242, 1.0, "another machine")


def test_a_second_run_is_told_who_holds_the_prefix(tokenize, source, tmp_path):
    with holding(Workspace(f"{tmp_path}/out/data"), elsewhere(), Tracker().progress):
        with pytest.raises(DasktokError, match="ada on node17, process 4242"):
            tokenize(source)
        assert json.loads(cli("status", "out/data", "--json").stdout)["alive"]


def test_a_silent_hold_lapses_and_its_run_cannot_publish(tokenize, source, tmp_path, monkeypatch):
    monkeypatch.setattr("dasktok.workspace.lease.LAPSE_SECONDS", 0.5)
    stalled = Lease(Workspace(f"{tmp_path}/out/data"), elsewhere())
    tokenize(source)
    stalled.beat(Tracker().progress())
    with pytest.raises(DasktokError, match="no longer holds"):
        stalled.confirm()
    assert not os.path.exists("out/data.shards")


@pytest.mark.parametrize("method", ["withdraw", "commit_join"])
@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_driver_that_stalls_while_publishing_leaves_its_successor_alone(
    tokenize, source, monkeypatch, method, calls_before
):
    tokenize(source, strip=True)
    original, calls, beat = getattr(Disk, method), itertools.count(), Lease.beat
    stalled = []

    def stalling(*arguments):
        if next(calls) == calls_before:
            stalled.append(current_run())
            contextvars.Context().run(tokenize, source, overwrite=True)
        return original(*arguments)

    monkeypatch.setattr("dasktok.workspace.lease.LAPSE_SECONDS", 0.5)
    monkeypatch.setattr(Lease, "beat", lambda own, *a, **k: own.holder.run_id in stalled or beat(own, *a, **k))
    monkeypatch.setattr(Disk, method, stalling)
    with pytest.raises(DasktokError, match="no longer holds"):
        tokenize(source, add_special_tokens=False, bos_token="<eod>", overwrite=True)
    assert digests("out/data") == digests("right/data") and dasktok.verify("out/data")


def test_a_heartbeat_that_stalled_cannot_bring_its_hold_back(tokenize, source, tmp_path, monkeypatch):
    monkeypatch.setattr("dasktok.workspace.lease.LAPSE_SECONDS", 0.5)
    stalled = Lease(workspace := Workspace(f"{tmp_path}/out/data"), elsewhere())
    tokenize(source)
    workspace.store.write(workspace.lease(stalled.generation), [sealed(stalled.holder)])
    assert not stalled.is_held()


def test_of_many_runs_that_start_together_one_gets_the_prefix(tmp_path):
    workspace, outcomes, all_tried = Workspace(f"{tmp_path}/data"), [], threading.Barrier(6, timeout=60)

    def compete(number):
        try:
            with holding(workspace, Holder.here(f"{number:012}", "job", "plan"), Tracker().progress):
                outcomes.append("held")
                all_tried.wait()
        except DasktokError:
            outcomes.append("refused")
            all_tried.wait()

    threads = [threading.Thread(target=compete, args=(number,)) for number in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted(outcomes) == ["held"] + ["refused"] * 5


def test_status_follows_a_run_from_nothing_to_finished(tokenize, source, stop_at):
    with pytest.raises(DasktokError, match=r"No run has written .* yet\. .* detached run"):
        dasktok.status("out/data")
    recorded = stop_at(MERGING, source)
    next(Path("out/data.shards").glob("*/records/000000.json")).unlink()
    stopped = dasktok.status("out/data")
    assert (stopped.state, stopped.partitions_done, stopped.partitions) == ("stopped", recorded - 1, recorded)
    assert 0.5 < stopped.share < 1 and "Run the same command again" in str(stopped)
    tokenize(source)
    assert (dasktok.status("out/data").state, dasktok.status("out/data").documents) == ("finished", 600)


def test_status_gives_the_error_even_of_a_run_that_recorded_nothing(tokenize, source):
    write_jsonl("bad.jsonl", [*make_texts(5), "poison"])
    with pytest.raises(DasktokError) as error:
        tokenize("bad.jsonl", transform=lambda row: row["text"].split()[1])
    status = dasktok.status("out/data")
    assert (status.state, status.error) == ("stopped", str(error.value)) and "line 6" in str(status)
    tokenize(source)
    assert (dasktok.status("out/data").state, dasktok.status("out/data").error) == ("finished", None)
    assert not os.path.exists("out/data.shards")


def test_overwrite_mends_a_damaged_output_and_resumes_if_it_is_cut_off(tokenize, source, stop_at):
    tokenize(source)
    flip(Path("out/data_text_document.bin"))
    recorded = stop_at(MERGING, source, overwrite=True)
    assert dasktok.status("out/data").state == "stopped"
    assert tokenize(source).report.already_finished
    assert tokenize(source, overwrite=True).report.shards_reused == recorded > 1
    assert digests("out/data") == digests("right/data")


def test_overwrite_takes_in_an_edited_file_even_beside_leftover_shards(tokenize, source, stop_at, tmp_path):
    (note := tmp_path / "note.txt").write_text("old")
    options = {"transform": lambda row: note.read_text()}
    stop_at("dasktok.workspace.Workspace.clear", source, **options)
    assert dasktok.open("out/data").text(0) == "old<eod>"
    note.write_text("new")
    data = tokenize(source, overwrite=True, **options)
    assert {data.text(n) for n in range(len(data))} == {"new<eod>"}


def test_a_record_with_one_wrong_digit_is_not_believed(tokenize, source, stop_at):
    stop_at(MERGING, source)
    (path,) = Path("out/data.shards").glob("*/records/000001.json")
    path.write_text(re.sub(r'"came_in":\d+', '"came_in":1', path.read_text()))
    assert tokenize(source).report.shards_written == 1
    assert digests("out/data") == digests("right/data")


def test_a_successor_ends_the_old_hold_before_it_does_anything(tmp_path, monkeypatch):
    monkeypatch.setattr("dasktok.workspace.lease.LAPSE_SECONDS", 0.1)
    stalled = Lease(workspace := Workspace(f"{tmp_path}/data"), elsewhere())
    assert stalled.is_held()
    assert Lease(workspace, Holder.here("1" * 12, "job", "plan")).is_held() and not stalled.is_held()

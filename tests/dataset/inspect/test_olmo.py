import gzip
import json
import os
import pickle
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import yaml

import dasktok
from dasktok import DasktokError
from dasktok.dataset.inspect.examples import repeated_share
from tests.support.jobs import cli, write_jsonl

COUNT, LENGTH, BATCH = 50, 4, 4


@pytest.fixture
def config(tmp_path, small_tokenizer):
    """Each example's ids are its own number, plus one."""
    np.repeat(np.arange(1, COUNT + 1), LENGTH).astype("<u2").tofile("data.npy")
    return {
        "seed": 3,
        "global_train_batch_size": BATCH,
        "max_duration": 100,
        "model": {"max_sequence_length": LENGTH, "eos_token_id": 0},
        "tokenizer": {"identifier": small_tokenizer},
        "data": {"paths": [str(tmp_path / "data.npy")], "drop_last": True},
    }


def save(folder, config, state=None, name="train/rank0.pt"):
    (path := Path("run", folder, name)).parent.mkdir(parents=True, exist_ok=True)
    Path("run", folder, "config.yaml").write_text(yaml.safe_dump(config))
    if state is not None:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("rank0/data.pkl", pickle.dumps(state, 2))


def state(step, seen, epoch=0, **more):
    return {"global_step": step, "global_train_examples_seen_this_epoch": seen, "epoch": epoch, "world_size": 1, **more}


def numbers(step, rank=0, **options):
    return [example.ids[0] - 1 for example in dasktok.inspect("run", rank, step, **options)]


def batch_at(position, epoch=0):
    return np.random.Generator(np.random.PCG64(3 + epoch)).permutation(COUNT)[position : position + BATCH].tolist()


def test_data_indices_of_a_live_restarted_run(config):
    save(".", config)
    Path("run/data-indices").mkdir()
    for rank in (0, 1):
        live = zlib.compressobj(wbits=31)
        lines = live.compress(f"7\t{rank}\t9\n8\t{rank + 4}\t5\n9\t1".encode()) + live.flush(zlib.Z_SYNC_FLUSH)
        Path(f"run/data-indices/rank{rank}.tsv.gz").write_bytes(gzip.compress(b"6\t2\t3\n7\t30\t31\n") + lines)
    assert numbers([8, 6, 7], rank=1) == [2, 3, 1, 9, 5, 5]
    printed = cli("inspect", "run", -1, 7)
    assert printed.stderr.startswith("4 examples, from 1 step and 2 ranks.\nMost repetitive")
    assert printed.stdout.split("\n\n")[2] == '[step=7, rank=1, example=0] "' + '"' * 4 + '"'
    for options, message in [({"step": 9}, "holds steps 6 to 8"), ({"step": 7, "world_size": 4}, "of 2 ranks")]:
        with pytest.raises(DasktokError, match=message):
            numbers(**options)


def test_a_restart_that_skipped_batches_is_followed_and_never_added_twice(config):
    resumed = config | {"load_path": "/old/step4-unsharded", "fast_forward_batches": 2}
    save("step2", config, {"global_step": 2, "global_data_step": 2}, "rank0.pt")
    save("step6-unsharded", resumed, state(6, 32), "train.pt")
    save("step8-tmp", resumed, state(8, 0))
    save("step9", resumed)
    assert [numbers(step) for step in (4, 5, 6, 7, 10)] == [batch_at(seen) for seen in (12, 24, 28, 32, 44)]
    assert numbers(11) == batch_at(0, epoch=1)
    assert cli("inspect", "run", 0, 7, "--checkpoint_num", 6).stdout.startswith(
        "[step=7, rank=0, example=0, masked=False]"
    )
    with pytest.raises(DasktokError, match="Leave out `checkpoint_num`"):
        numbers(7, checkpoint_num=2)


def test_what_the_files_cannot_tell_is_not_guessed(config):
    save("step2", config, state(2, 8))
    save("step6", config | {"load_path": "/old/latest"}, state(6, 32))
    with pytest.raises(DasktokError, match="between steps 2 and 6, and no file says when"):
        numbers(4)
    persistent = config["data"] | {"persistent_workers": True, "num_workers": 2}
    save("step6", config | {"load_path": "/old/step2", "data": persistent}, state(6, 24))
    assert numbers(12) == batch_at(44)
    with pytest.raises(DasktokError, match="persistent_workers"):
        numbers(13)


def test_a_checkpoints_pickle_never_runs(config, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save("step1", config, state(1, 4, extra=Planted()))
    assert numbers(2) == batch_at(4)
    save("step1", config, state(1, Planted()))
    with pytest.raises(DasktokError, match="not a whole number"):
        numbers(2)
    Path("run/step1/train/rank0.pt").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(DasktokError, match="not a trainer state"):
        numbers(2)
    assert not (tmp_path / "ran").exists()


def test_references_and_mounts(config, tmp_path, monkeypatch):
    monkeypatch.setenv("CORPUS", "/mnt/far")
    data = {"datasets": {"web": "${path.glob:${oc.env:CORPUS}/d*.npy}"}, "seed": "${base}", "drop_last": True}
    save("step0", config | {"base": 3, "seed": 99, "data": data, "unused": "${nothing:here}"}, state(0, 0))
    assert numbers(1, mount=[("/nowhere", "/other"), (tmp_path, "/mnt/far/"), ("/nowhere", "/mnt")]) == batch_at(0)
    with pytest.raises(DasktokError, match="`mount`"):
        numbers(1)
    for no_pairs in ((tmp_path, "/mnt/far/"), ("a/", "b/"), "/mnt/far/", [("a", "b", "c")]):
        with pytest.raises(dasktok.UsageError, match=r"list of \(source, target\) pairs"):
            numbers(1, mount=no_pairs)


def test_a_run_and_its_data_in_a_bucket(config, s3):
    save("step1", config | {"data": config["data"] | {"paths": [s3.url("data.npy")]}}, state(1, 4))
    for path in [Path("data.npy"), *(path for path in Path("run").rglob("*") if path.is_file())]:
        s3.put(str(path), path.read_bytes())
    assert [example.ids[0] - 1 for example in dasktok.inspect(s3.url("run"), 0, 2)] == batch_at(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 0}, "count from 1"),
        ({"step": "5-3"}, "goes upward"),
        ({"step": 101}, "outside the run"),
        ({"step": 2, "rank": 1}, "no rank 1"),
        ({"step": 2, "world_size": 3}, "does not match"),
        ({"step": 2, "checkpoint_num": 7}, "no such checkpoint"),
    ],
)
def test_a_wrong_request_is_explained(config, options, message):
    save("step1", config, state(1, 4))
    with pytest.raises(DasktokError, match=message):
        numbers(**options)


def test_other_folders_are_refused_by_name(config):
    Path("run").mkdir()
    with pytest.raises(DasktokError, match="no training run"):
        numbers(1)
    save("step1", config, state(1, 4))
    Path("run/step1/config.json").write_text(json.dumps({"data_loader": {"_CLASS_": "a.ComposableDataLoaderConfig"}}))
    with pytest.raises(DasktokError, match="OLMo-core run with ComposableDataLoaderConfig"):
        numbers(2)


def test_find_leads_to_the_input_row_and_the_view_keeps_text_as_text(config, tokenize, tmp_path):
    rows = [{"text": f"row {n} " * 9, "key": f"k{n}"} for n in range(40)]
    rows[17]["text"] = "<script>spike</script>" * 30
    data = tokenize(write_jsonl("in.jsonl", rows), shuffle=True, id_column="key")
    file = next(name for name in data.report.files if name.endswith(".bin"))
    save("step0", config | {"model": {"max_sequence_length": 128}, "data": {"paths": [file]}}, state(0, 0))
    found = dasktok.inspect("run", -1, range(1, data.tokens // 128 // BATCH + 1), find="spike", sources=True)
    worst = max(found, key=lambda example: example.repeats)
    assert all(any(passage.row == 17 for passage in example.documents) for example in found)
    assert worst.repeats > 0.7 and f"from {tmp_path}/in.jsonl, row 17, id k17" in str(worst)
    assert "<script>" not in found._repr_html_() and "&lt;script&gt;spike" in found._repr_html_()


def test_the_share_of_repeats():
    assert repeated_share(np.arange(100)) == 0
    assert repeated_share(np.tile(np.arange(10), 11)[:107]) == pytest.approx(0.9)

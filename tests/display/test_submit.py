import logging
import signal
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import dasktok
from dasktok.errors import Cancelled
from tests.support.jobs import cli, digests, loopback_cluster, make_texts, write_jsonl
from tests.support.slurm import wait_until


@pytest.fixture
def job(small_tokenizer):
    write_jsonl("in.jsonl", make_texts(300))
    return {"tokenizer": small_tokenizer, "append_eod": True, "eod_token": "<eod>", "partition_size": "4kB"}


def gated(gate, name="", row_number=200):
    """A transform that waits at one row until the file `gate` exists."""

    def transform(row):
        if row["text"].startswith(f"{row_number} "):
            Path(f"{gate}-reached{name}").touch()
            wait_until(Path(gate).exists)
            dasktok.log.info("word from %s", name, rank=-1)
        return row["text"]

    return transform


def test_a_cancelled_run_resumes_to_the_same_bytes(job, client, tokenize, tmp_path, monkeypatch):
    job |= {"transform": gated(str(tmp_path / "gate")), "client": client}
    run = dasktok.submit("in.jsonl", output_prefix="out/run", **job)
    assert wait_until(Path("gate-reached").exists)
    with pytest.raises(TimeoutError):
        run.result(timeout=0.01)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as interrupt:
        patch.setattr(run._ended, "wait", lambda timeout: signal.default_int_handler(signal.SIGINT, None))
        run.result()
    assert interrupt.value._render_traceback_()[0].startswith("Interrupted. The run goes on")
    assert run.status == "running" and run.dashboard_link.endswith("/dasktok")
    assert run.cancel() and run.status == "cancelled"
    with pytest.raises(Cancelled):
        run.result()
    Path("gate").touch()
    again = dasktok.submit("in.jsonl", output_prefix="out/run", **job)
    assert again.result().report.shards_reused and again.status == "finished" and not again.cancel()
    tokenize("in.jsonl")
    assert digests("out/run") == digests("out/data")


def test_a_wrong_option_raises_at_once_and_a_failure_at_result(job, client):
    with pytest.raises(dasktok.UsageError, match="colums"):
        dasktok.submit("in.jsonl", output_prefix="out/run", colums="text", **job)
    run = dasktok.submit("absent.jsonl", output_prefix="out/run", client=client, **job)
    with pytest.raises(dasktok.DasktokError, match="absent"):
        run.result()
    assert run.status == "failed"


def test_two_runs_at_once_keep_their_logs_apart_and_leave_no_handler(job, client, tmp_path):
    runs = []
    for name in ("alpha", "omega"):
        write_jsonl(f"{name}.jsonl", make_texts(3))
        own = {"output_prefix": f"out/{name}", "log_dir": name, "transform": gated(str(tmp_path / "gate"), name, 1)}
        runs.append(dasktok.submit(f"{name}.jsonl", client=client, **own, **job))
        assert wait_until(Path(f"gate-reached{name}").exists)
    Path("gate").touch()
    assert [len(run.result()) for run in runs] == [3, 3]
    for name, other in (("alpha", "omega"), ("omega", "alpha")):
        logs = "".join(path.read_text() for path in Path(name).iterdir())
        assert f"word from {name}" in logs and f"{name}.jsonl" in logs and other not in logs

    def state():
        return len((logger := logging.getLogger("dasktok")).handlers), logger.level, logger.propagate

    assert {state(), *client.run(state).values()} == {(0, logging.NOTSET, True)}


def test_a_script_that_ends_before_its_run_leaves_quietly(job):
    script = f"""import dasktok, pathlib, time
def slow(row):
    pathlib.Path("began").touch()
    time.sleep(0.01)
    return row["text"]
dasktok.submit("in.jsonl", output_prefix="out/run", workers=1, transform=slow, **{job!r})
while not pathlib.Path("began").exists():
    time.sleep(0.05)
"""
    assert "Error" not in cli(program=["-c", script], timeout=60).stderr
    assert not Path("out/run.manifest.json").exists()


def test_a_kept_cluster_serves_several_runs_until_it_is_closed(job):
    with dasktok.cluster("local", workers=1) as cluster:
        assert len(dasktok.tokenize("in.jsonl", output_prefix="out/a", cluster=cluster, **job)) == 300
        workers = cluster.client.nthreads()
        assert len(dasktok.submit("in.jsonl", output_prefix="out/b", client=cluster, **job).result()) == 300
        assert cluster.client.nthreads() == workers and "1 connected" in cluster._repr_html_()
    with pytest.raises(dasktok.UsageError, match="closed"):
        dasktok.tokenize("in.jsonl", output_prefix="out/c", cluster=cluster, **job)


def test_behind_jupyterhub_the_link_goes_through_the_proxy(job, client, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    run = dasktok.submit("in.jsonl", output_prefix="out/run", client=client, **job)
    run.result()
    assert run.dashboard_link == f"/user/ada/proxy/{client.scheduler_info()['services']['dashboard']}/dasktok"


def test_a_job_runs_the_same_on_a_cluster_with_no_dashboard(tokenize, job):
    bare = {"n_workers": 1, "processes": False, "protocol": "tcp://"}
    with (
        loopback_cluster(**bare, scheduler_kwargs={"dashboard": False}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert len(tokenize("in.jsonl", client=client)) == 300


@pytest.mark.parametrize("scheduler", ["sync", "threads", "distributed"])
def test_the_bags_hold_the_datasets_texts_and_tokens_on_any_scheduler(job, client, tokenize, scheduler):
    texts = [*make_texts(300), "", ["two", "sequences"]]
    write_jsonl("in.jsonl", texts)
    scheduler = client if scheduler == "distributed" else scheduler
    parts = dasktok.partitions("in.jsonl", partition_size="4kB")
    read = parts.map(lambda part: part.read()).flatten().compute(scheduler=scheduler)
    assert parts.npartitions > 1 and [text for each in read for text in each.columns["text"]] == texts
    arrays = dasktok.token_arrays("in.jsonl", **job).compute(scheduler=scheduler)
    documents = [ids.tolist() for each in arrays for ids in np.split(each.ids, each.offsets[1:-1])]
    assert documents == [ids.tolist() for ids in tokenize("in.jsonl")]


def test_the_bag_of_tokens_names_a_bad_row_or_lists_it(job):
    Path("in.jsonl").write_text('{"text": "a"}\n{"text": \n{"text": "c"}\n')
    with pytest.raises(dasktok.DasktokError, match=r"in\.jsonl, line 2"):
        dasktok.token_arrays("in.jsonl", **job).compute(scheduler="sync")
    arrays = dasktok.token_arrays("in.jsonl", on_bad_row="skip", **job).compute(scheduler="sync")
    assert [(each.rows.tolist(), each.skipped.tolist()) for each in arrays if len(each.rows)] == [([0, 2], [1])]


def test_the_same_job_joins_the_run_that_is_under_way_and_another_is_refused(job, client, tmp_path):
    job |= {"client": client, "output_prefix": "out/run"}
    run = dasktok.submit("in.jsonl", transform=gated(str(tmp_path / "gate")), **job)
    assert dasktok.submit("in.jsonl", transform=gated(str(tmp_path / "gate")), **job) is run
    with pytest.raises(dasktok.UsageError, match=r"differs in .*transform.*shuffle"):
        dasktok.submit("in.jsonl", transform=gated(str(tmp_path / "gate"), row_number=1), shuffle=True, **job)
    Path("gate").touch()
    assert len(run.result()) == 300
    again = dasktok.submit("in.jsonl", transform=gated(str(tmp_path / "gate")), **job)
    assert again is not run and again.result().report.already_finished

"""Workers that are unfit, absent or dying, on clusters with no batch queue."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from distributed import Client, KilledWorker, UploadFile

from dasktok.clusters import base as plugins
from dasktok.clusters import local, worker_check
from dasktok.errors import ClusterError
from tests.support.jobs import digests, loopback_cluster, make_texts, write_jsonl
from tests.support.slurm import wait_until

OLD_LIBRARY = "from dasktok.clusters.worker_check import versions\nversions()['tokenizers'] = '0.1'\n"


def test_an_unfit_worker_is_set_aside_also_when_it_joins_late(tokenize, capfd):
    source = write_jsonl("in.jsonl", make_texts(2000))
    tokenize(source, output_prefix="out/expected")
    with loopback_cluster(n_workers=0) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.new_spec["options"]["preload"] = [OLD_LIBRARY]
        with ThreadPoolExecutor() as pool:
            run = pool.submit(tokenize, source, client=client, partition_size="10kB")
            assert wait_until(lambda: cluster.scheduler.tasks)
            cluster.scale(1)
            with pytest.raises(ClusterError, match=r"No worker can do this job.*has tokenizers 0\.1"):
                run.result(60)
        assert "no workers yet" in capfd.readouterr().err
        assert not list(Path("out").glob("data.shards/*/records/*"))
        (unfit,) = client.nthreads()

        cluster.new_spec["options"] = cluster.new_spec["options"] | {"preload": []}
        cluster.scale(2)
        client.wait_for_workers(2, timeout=120)
        tokenize(source, client=client, partition_size="10kB")
        assert "set aside" in capfd.readouterr().err
        assert digests("out/data") == digests("out/expected")
        assert client.submit(abs, -1, workers=[unfit]).result(10) == 1


@pytest.mark.parametrize(
    ("lease", "size", "message"),
    [("absent", 3, "one node's own disk"), ("in", 3, "one node's own disk"), ("lease", 4, "does not see the same")],
)
def test_a_worker_that_sees_other_files_fails_its_check(client, monkeypatch, lease, size, message):
    monkeypatch.setattr(worker_check, "PATIENCE_SECONDS", 0)
    Path("in").write_text("abc")
    Path("lease").write_text(run_id := os.urandom(6).hex())
    plugin = worker_check.WorkerCheck(run_id, os.path.abspath(lease), {os.path.abspath("in"): size})
    client.register_plugin(plugin)
    try:
        assert wait_until(lambda: len(client.get_events(plugin.name)) == 2)
    finally:
        client.unregister_worker_plugin(plugin.name)
    assert message in client.get_events(plugin.name)[0][1]["fault"]


def test_the_partition_that_kills_its_worker_is_named(tokenize):
    source = write_jsonl("in.jsonl", [*make_texts(1000), "poison", *make_texts(1000)])
    driver = os.getpid()

    def crash(row):
        return os._exit(1) if row["text"] == "poison" and os.getpid() != driver else row["text"]

    with pytest.raises(ClusterError, match=r"keep dying on partition \d+ \(.*in.jsonl, bytes") as error:
        tokenize(source, client=None, workers=1, transform=crash, partition_size="20kB")
    start, stop = (int(at.replace(",", "")) for at in re.search(r"bytes (\S+) to ([\d,]+)", str(error.value)).groups())
    assert start <= Path(source).read_bytes().index(b'{"text": "poison"') < stop


def test_a_local_run_keeps_within_its_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "500")
    assert local.allowance() == (1, 500 << 20)
    assert local.Local(None).size == 1


@pytest.mark.parametrize("trouble", ["frozen", "frozen and removed", "hung"])
def test_a_local_worker_is_replaced_and_a_frozen_one_does_not_outlive_the_cluster(trouble, monkeypatch):
    monkeypatch.setattr(plugins, "ANSWER_SECONDS", 0.2)
    with contextlib.closing(local.Local(1)) as cluster:
        cluster.request(1)
        client = cluster.client
        client.wait_for_workers(1, timeout=120)
        ((address, pid),) = client.run(os.getpid).items()
        stuck = client.submit(time.sleep, 600)
        assert wait_until(lambda: client.processing()[address])
        if "frozen" in trouble:
            os.kill(pid, signal.SIGSTOP)
        if "removed" in trouble:
            client.sync(client.cluster.scheduler.remove_worker, address, stimulus_id="test")
        cluster.replace(address)
        assert address not in client.nthreads()
        assert isinstance(stuck.exception(10), KilledWorker)
        new_pid = client.submit(os.getpid).result(40)
        assert new_pid != pid and not psutil.pid_exists(pid)
        with plugins.plugged_in(client, UploadFile(write_jsonl("note", []))):  # as at the end of a run
            os.kill(new_pid, signal.SIGSTOP)
    assert not psutil.pid_exists(new_pid)

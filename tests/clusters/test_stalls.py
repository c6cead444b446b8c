"""Workers that are frozen, hung or only slow. A time-out of 2 s stands for the usual 45."""

import os
import re
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

import dasktok
from dasktok.core import process as heartbeat
from dasktok.errors import ClusterError
from tests.support.jobs import digests, make_texts, write_jsonl

TEXTS = make_texts(900)
ODD = TEXTS[500]


@pytest.fixture(scope="module")
def workers():
    with dasktok.cluster("local", workers=2) as workers:
        yield workers


def pids(workers):
    workers.client.wait_for_workers(2, timeout=120)
    return set(workers.client.run(os.getpid).values())


@pytest.fixture
def run(tokenize, workers):
    """Runs a job whose transform calls `trouble` on one row, and checks its bytes."""
    source = write_jsonl("in.jsonl", TEXTS)
    pids(workers)
    # On a busy machine, a worker's first imports can silence it for longer than this time-out.
    tokenize(source, client=workers, output_prefix="right/data", partition_size="10kB")

    def run(trouble, once=False, at=lambda text: text == ODD, **options):
        mark = os.path.abspath("met")

        def transform(row):
            if at(row["text"]) and not (once and os.path.exists(mark)):
                Path(mark).write_text(str(os.getpid()))
                trouble()
            return row["text"]

        options = {"partition_size": "10kB", "stall_timeout": 2, **options}
        tokenize(source, client=workers, transform=transform, **options)
        assert digests("out/data") == digests("right/data")

    return run


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def spin():
    while True:
        pass


def odd_row_named_in(message):
    row, byte = re.search(r"row (\d+) \(from 0\) after byte ([\d,]+) of \S*in\.jsonl", message).groups()
    starts_before = 1 + Path("in.jsonl").read_bytes()[: int(byte.replace(",", "")) - 1].count(b"\n")
    return TEXTS[starts_before + int(row)] == ODD


def test_a_frozen_worker_is_named_and_replaced(run, capfd):
    run(lambda: (time.sleep(1.2), freeze()), once=True)
    warnings = re.findall(r"Worker \d on \S+ has not answered.* at row .*", errors := capfd.readouterr().err)
    assert any(map(odd_row_named_in, warnings)) and "died" not in errors
    assert not psutil.pid_exists(int(Path("met").read_text()))


def test_a_worker_that_froze_before_the_run_does_not_hold_it_up(run, workers):
    os.kill(frozen := min(pids(workers)), signal.SIGSTOP)
    run(lambda: None)
    assert not psutil.pid_exists(frozen)


def test_a_task_that_hangs_once_is_done_by_another_worker(run, workers, capfd):
    run(lambda: time.sleep(600), once=True)
    assert odd_row_named_in(re.search(r"has made no progress.*Another worker", capfd.readouterr().err)[0])
    hung = int(Path("met").read_text())
    assert hung in pids(workers)
    run(lambda: time.sleep(0.02), at=bool, overwrite=True)  # long enough to find the worker stuck for good
    assert not psutil.pid_exists(hung)


def test_a_task_that_hangs_everywhere_ends_the_job_with_its_place(run, workers):
    with pytest.raises(ClusterError, match=r"`transform` does not return.*`stall_timeout`") as error:
        run(spin)
    assert odd_row_named_in(str(error.value))
    for address in workers.client.nthreads():  # the second has not been stuck for long enough to be replaced
        workers.client.restart_workers([address], raise_for_error=False)


def test_a_task_that_freezes_every_worker_ends_the_job(run, monkeypatch):
    monkeypatch.setattr("dasktok.clusters.executor.MOST_FROZEN", 2)
    with pytest.raises(ClusterError, match=r"Every worker freezes in partition \d+ \(\S*in\.jsonl, bytes"):
        run(freeze)


def test_slow_rows_are_no_stall_and_one_very_slow_row_costs_no_worker(run, workers, capfd):
    before = pids(workers)
    run(lambda: time.sleep(0.1), at=lambda text: int(text.split()[0]) < 60, partition_size="1MB")
    assert "progress" not in capfd.readouterr().err
    run(lambda: time.sleep(4.5), overwrite=True)
    assert "has made no progress" in capfd.readouterr().err
    assert pids(workers) == before


def test_a_huge_document_may_silence_its_worker_for_long(tokenize, workers, capfd):
    def hold_the_lock(row):
        import ctypes

        ctypes.PyDLL(None).sleep(5)
        return "short"

    before = pids(workers)
    tokenize(write_jsonl("in.jsonl", ["x" * 9_000_000]), client=workers, transform=hold_the_lock, stall_timeout=2)
    assert pids(workers) == before and "has not answered" not in capfd.readouterr().err


def test_computing_and_requests_count_as_progress_except_in_a_transform(monkeypatch):
    monkeypatch.setattr(heartbeat, "BUSY_SECONDS", 0.01)

    def idle_after(action, in_user_code=False):
        own = heartbeat.Heartbeat()
        own.in_user_code = in_user_code
        return action(own)[2]

    def computing(own):
        began = time.process_time()
        while time.process_time() - began < 0.05:
            pass
        return own.read()

    def requesting(own):
        with own.waiting():
            threading.Event().wait(0.05)
            return own.read()

    assert idle_after(computing) == idle_after(requesting) == 0
    assert min(idle_after(computing, True), idle_after(requesting, True)) >= 0.04

import io
import logging
import re
import socket
import time
from pathlib import Path

import pytest

import dasktok
from dasktok.display.ranks import Ranks, is_shown
from tests.support.jobs import cli, loopback_cluster, write_jsonl

FIVE_WORKERS = [("a", "node1"), ("b", "node2"), ("c", "node1"), ("d", "node2"), ("e", "node1")]


@pytest.mark.parametrize(
    ("chosen", "asked", "shown"),
    [
        (None, None, [0]),
        (None, 3, [3]),
        (None, -1, [0, 1, 2, 3, 4]),
        ("rank0_only", -1, [0]),
        ("local_rank0_only", None, [0, 1]),
        ("all_ranks", None, [0, 1, 2, 3, 4]),
        ("all_ranks", 0, [0]),
        ("1,4", None, [1, 4]),
        ("local:1,2", None, [2, 3, 4]),
    ],
)
def test_each_filter_picks_its_ranks_across_nodes(chosen, asked, shown):
    ranks = Ranks()
    workers = [ranks.of(*worker) for worker in FIVE_WORKERS]
    assert [rank.global_rank for rank in workers if is_shown(rank, chosen, asked)] == shown
    assert [rank.node_rank for rank in workers] == [0, 1, 0, 1, 0]


def chatty(row):
    dasktok.log.info("saw %s", row["text"], rank=-1)
    dasktok.log.warning("odd \x1b[2J row")
    time.sleep(0.02)
    return row["text"]


@pytest.fixture
def source():
    return write_jsonl("in.jsonl", [f"r{n:02}" for n in range(12)])


@pytest.mark.parametrize(
    ("chosen", "ranks"),
    [("rank0_only", {0}), ("local_rank0_only", {0}), ("all_ranks", {0, 1}), ("1,5", {1}), ("local:1", {1})],
)
def test_the_console_shows_exactly_its_ranks_and_the_files_hold_everything(
    tokenize, source, capsys, monkeypatch, chosen, ranks
):
    monkeypatch.setenv("LOG_FILTER_TYPE", chosen)
    tokenize(source, transform=chatty, partition_size=16, log_dir="logs")
    console = capsys.readouterr().err
    assert {int(rank) for rank in re.findall(r"\d \[rank (\d+)\] saw", console)} == ranks
    counts = re.findall(r"Warning: \[rank \d\] odd \\x1b\[2J row \((\d+) (?:more )?times?", console)
    assert sum(map(int, counts)) == 12 and len(counts) <= 2
    files = [Path(f"logs/rank-{rank}.log").read_text() for rank in (0, 1)]
    assert sorted(re.findall(r"saw (r\d\d)", "".join(files))) == [f"r{n:02}" for n in range(12)]
    assert f"[rank 1 {socket.gethostname()} node 0 local 1] Began partition" in files[1]
    assert "Tokenizer" in Path("logs/driver.log").read_text()


def test_a_handler_of_ones_own_gets_records_with_ranks_and_workers_are_left_as_they_were(tokenize, source, client):
    records, handler, logger = [], logging.Handler(), logging.getLogger("dasktok")
    handler.emit = records.append
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        tokenize(source, log_filter="all_ranks")
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
    places = {(record.host, record.node_rank, record.local_rank, record.global_rank) for record in records}
    host = socket.gethostname()
    assert places == {(host, None, None, None), (host, 0, 0, 0), (host, 0, 1, 1)}
    state = client.run(lambda: (len((found := logging.getLogger("dasktok")).handlers), found.level, found.propagate))
    assert set(state.values()) == {(0, logging.NOTSET, True)}


def test_importing_changes_no_logging():
    check = "import logging, dasktok; dasktok.open\n"
    check += "print(logging.root.handlers, logging.root.level, dasktok.log.hasHandlers())"
    assert cli(program=["-c", check]).stdout == "[] 30 False\n"


def test_clusters_that_overlap_leave_a_handler_that_dask_shares_as_it_was(monkeypatch):
    handler = logging.StreamHandler(stream := io.StringIO())
    for name in ("distributed", "dasktok"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [handler])
    with dasktok.cluster("local", workers=1):
        users = loopback_cluster(n_workers=0)  # Dask changes the handler's level, and later restores what it found
        dasktok.log.warning("heard meanwhile")
        logging.getLogger("distributed.scheduler").error("hushed")
    users.close()
    logging.getLogger("distributed.scheduler").error("heard after")
    assert re.findall("heard .*|hushed", stream.getvalue()) == ["heard meanwhile", "heard after"]
    assert (handler.level, handler.filters) == (logging.NOTSET, [])

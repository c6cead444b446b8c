from dataclasses import replace

from dasktok.display import view
from dasktok.display.figures import Effort, Progress
from dasktok.display.terminal import line
from dasktok.display.tracker import Tracker


def test_a_partition_counts_once_however_its_reports_arrive():
    tracker = Tracker()
    tracker.begin("tokenize", 100)
    tracker.report_task("0", 30, 3, 300)
    tracker.report_task("0", 10, 1, 100)  # its worker died, and another began again
    assert tracker.progress().done == 10
    tracker.finish_task("0", 50, 5, 500, reused=False)
    tracker.report_task("0", 40, 4, 400)  # late
    now = tracker.progress()
    assert (now.share, now.documents, now.tokens) == (0.5, 5, 500)


def test_a_line_has_readable_units():
    now = Progress("tokenize", 25 * 10**9, 10**11, documents=6_200_000, tokens=10_500_000_000, rate=2.5e8, seconds=9)
    assert line(now) == "tokenize    25%  6.20M docs, 10.5B tokens, 250 MB/s, 5 min 00 s left"


def test_the_time_left_covers_the_stages_ahead():
    tracker = Tracker()
    tracker.begin("tokenize", 100)
    tracker.finish_task("0", 50, 5, 10**9, reused=False)
    tracker.ahead = ["write"]
    plain = tracker.progress().seconds_ahead
    tracker.ahead = ["shuffle", "write"]
    now = replace(tracker.progress(), rate=50.0)
    assert now.seconds_left == 1 + now.seconds_ahead and now.seconds_ahead > plain > 0


def test_one_quiet_worker_shows_after_ten_seconds_while_the_others_work():
    tracker = Tracker()
    tracker.begin("tokenize", 100)
    tracker.report_task("0", 30, 3, 300)
    for address in "abc":
        tracker.report_effort(address, address, "node", Effort(10, encoding=1))
    tracker.report_workers({"a": 9.0, "b": 11.0, "c": None}, (), ())
    run = tracker.state()
    assert run.headline == "running" and line(run.now).endswith("1 worker quiet")
    assert "1 worker quiet" in view.summary(run) and view.details(run).count("quiet for") == 1

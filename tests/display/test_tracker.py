from dasktok.display.figures import Progress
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

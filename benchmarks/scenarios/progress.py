"""What progress reporting costs.

Two runs' wall times differ by more than that, so this measures processor time instead: of a real run's worth of
reports, sent through a real cluster and shown in every view, against that of the real run's tokenize stage.
"""

import io
import time
from collections.abc import Callable, Iterator

from distributed import Client, LocalCluster
from rich.console import Console

from benchmarks.bench import WORKERS, Bench, Finding
from dasktok.progress import dashboard, notebook, terminal, view
from dasktok.progress.activity import MOST_POINTS, Effort
from dasktok.progress.events import REPORT_SECONDS, Reporter, listening
from dasktok.progress.tracker import Tracker

LIMIT = 0.02
TIMES = 300
PAUSE_SECONDS = 0.01  # real events come too far apart to share a message
BATCH_BYTES = 500_000  # less than a real batch, which overstates their number
TERMINAL_FRAMES = 4  # a second


def cost_of_progress(bench: Bench) -> Iterator[Finding]:
    run, tracker = bench.dasktok(bench.mixed), Tracker("benchmark")
    seconds, tasks = run.steady_seconds, run.report["shards_written"]
    console = Console(file=io.StringIO(), force_terminal=True)
    tracker.begin("tokenize", 10**9)
    for second in range(MOST_POINTS):  # the chart at its fullest
        tracker._timeline.note(second - MOST_POINTS, second)
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **addresses) as cluster, Client(cluster) as client:

        def cost(work: Callable[[], object]) -> float:
            """Seconds of the driver, the scheduler and the worker for one of the TIMES that `work` does something."""
            before = time.process_time() + sum(client.run(time.process_time).values())
            work()
            return (time.process_time() + sum(client.run(time.process_time).values()) - before) / TIMES

        def report(send: bool, pause: float = 0.0) -> None:
            with listening(client, tracker):
                client.submit(_report, tracker.run_id, send, pause, pure=False).result()

        def repeated(work: Callable[[], object]) -> Callable[[], object]:
            return lambda: [work() for _ in range(TIMES)]

        report(send=False)  # the worker's imports
        # A cluster spends time while it waits too, on heartbeats and profiling.
        event = cost(lambda: report(True, PAUSE_SECONDS)) - cost(lambda: report(False, PAUSE_SECONDS))
        each_and_number = {
            "counting batches": (cost(lambda: report(send=False)), run.report["input_bytes"] / BATCH_BYTES),
            "workers' events": (event, WORKERS * seconds / REPORT_SECONDS + tasks),
            "the dashboard's page": (
                cost(repeated(lambda: dashboard._post(client, tracker))),
                seconds / dashboard.POST_SECONDS,
            ),
            "the terminal's bar": (
                cost(repeated(lambda: console.print(terminal._bar(tracker.snapshot(), 120)))),
                seconds * TERMINAL_FRAMES,
            ),
            "drawing the notebook's view": (
                cost(repeated(lambda: view.summary(tracker.picture()))),
                seconds / notebook.UPDATE_SECONDS,
            ),
        }
    for what, (each, number) in each_and_number.items():
        yield Finding(what, f"{number:,.0f} times {each * 1e6:,.0f} µs")
    share = sum(each * number for each, number in each_and_number.values()) / (WORKERS * seconds)
    yield Finding("all, as a share of the workers' time", f"{share:.2%}", f"under {LIMIT:.0%}", share < LIMIT)


def _report(run_id: str, send: bool, pause: float) -> None:
    reporter = Reporter(run_id, "share", interval=3600)
    for _ in range(TIMES):
        reporter.advance(Effort(BATCH_BYTES, 0.001, 0.01), 100, 100_000)
        if send:
            reporter.send()
        if pause:
            time.sleep(pause)

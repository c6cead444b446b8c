"""What a second worker adds, and what a tiny job costs."""

import statistics
import sys
from collections.abc import Iterator

from benchmarks.bench import Bench, Finding
from benchmarks.measure import measure

BARE_CLUSTER = """
from distributed import LocalCluster
addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=2, threads_per_worker=1, **addresses):
    pass
"""


def second_worker(bench: Bench) -> Iterator[Finding]:
    one, two = bench.dasktok(bench.mixed, workers=1), bench.dasktok(bench.mixed)
    one.token_file.unlink()
    ratio = one.steady_seconds / two.steady_seconds
    yield Finding("2 workers against 1, steady rate", f"{ratio:.2f}x", "1.8x or more", ratio >= 1.8)


def small_file(bench: Bench) -> Iterator[Finding]:
    def seconds(code: str) -> float:
        return statistics.median(measure([sys.executable, "-c", code]).seconds for _ in range(bench.repeats))

    floor = seconds("import transformers") + seconds(BARE_CLUSTER)
    ours = bench.dasktok(bench.head(bench.mixed, 1_000_000)).measured.seconds
    yield Finding("importing transformers, and a bare LocalCluster", f"{floor:.1f} s")
    yield Finding("the whole command on 1 MB", f"{ours:.1f} s", "no longer", ours <= floor)

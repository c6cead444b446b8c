"""What a second worker adds, and what a tiny job costs."""

import operator
import sys
from collections.abc import Iterator

from benchmarks.bench import Bench, Finding
from benchmarks.measure import measure
from benchmarks.scenarios.engine import bare_loop_seconds

BARE_CLUSTER = """
from distributed import LocalCluster
addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=2, threads_per_worker=1, **addresses):
    pass
"""


def second_worker(bench: Bench) -> Iterator[Finding]:
    one, _, ratio = bench.in_turns(
        lambda: bench.once(bench.mixed, workers=1),
        lambda: bench.once(bench.mixed),
        lambda one, two: one.steady_seconds / two.steady_seconds,
    )
    one.token_file.unlink()
    yield Finding("2 workers against 1, steady rate", f"{ratio:.2f}x", "1.8x or more", ratio >= 1.8)
    *_, ratio = bench.in_turns(
        lambda: bare_loop_seconds(bench, 1), lambda: bare_loop_seconds(bench, 2), operator.truediv
    )
    yield Finding("the same for a bare loop that writes nothing", f"{ratio:.2f}x")


def small_file(bench: Bench) -> Iterator[Finding]:
    ours, floor, _ = bench.in_turns(
        lambda: bench.once(bench.head(bench.mixed, 1_000_000)).measured.seconds,
        lambda: sum(measure([sys.executable, "-c", code]).seconds for code in ("import transformers", BARE_CLUSTER)),
        operator.truediv,
    )
    yield Finding("importing transformers, and a bare LocalCluster", f"{floor:.1f} s")
    yield Finding("the whole command on 1 MB", f"{ours:.1f} s", "no longer", ours <= floor)

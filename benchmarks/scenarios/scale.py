"""What would limit a thousand workers: the driver's time and memory for 100,000 partitions. It needs 25 GB of disk."""

import json
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.bench import Bench, Finding
from benchmarks.measure import Measurement, measure

PARTITIONS = 100_000


def many_partitions(bench: Bench) -> Iterator[Finding]:
    (small, _), (large, found) = _idle_run(bench, PARTITIONS // 10), _idle_run(bench, PARTITIONS)
    a_task = (found["cpu_before_index"] - found["cpu_before_tokenize"]) / PARTITIONS
    yield Finding(f"start and planning, {PARTITIONS:,} files", f"{found['start']:.0f} s")
    yield Finding("graph, for each task", f"{found['graph_bytes_a_task']:,.0f} bytes")
    yield Finding("CPU of the driver and scheduler, for each task", f"{a_task * 1000:.1f} ms")
    yield Finding("tasks a second, with the workers on the same cores", f"{PARTITIONS / found['tokenize']:.0f}")
    low, high = small.driver_bytes / 1e6, large.driver_bytes / 1e6
    memory = f"{low:.0f} MB, {high:.0f} MB"
    yield Finding("driver, at a tenth and at all", memory, "under 1 GB, at most linear", high < min(1000, 10 * low))
    yield Finding(
        f"index of {found['sequences']:,} sequences", f"{found['index']:.0f} s, {found['merge']:.0f} s to join"
    )
    worker = large.largest_child_bytes / 1e6
    yield Finding("  largest worker", f"{worker:.0f} MB", "under 600 MB", worker < 600)
    yield Finding("  its last document and source", "right" if found["right"] else "wrong", "right", found["right"])


def _idle_run(bench: Bench, partitions: int) -> tuple[Measurement, dict[str, Any]]:
    folder = bench.scratch / "idle"
    measured = measure([sys.executable, "-m", "benchmarks.idle_run", folder, partitions, bench.tokenizer_json])
    shutil.rmtree(folder)
    return measured, json.loads(measured.stdout)

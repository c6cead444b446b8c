"""Peak resident memory, which should not grow with the input."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Finding

WORKER_LIMIT_BYTES = 10**9
DRIVER_GROWTH_LIMIT = 0.10


def peak_memory(bench: Bench) -> Iterator[Finding]:
    small, large = bench.dasktok(bench.prose).measured, bench.dasktok(bench.mixed).measured
    for file, measured in ((bench.prose, small), (bench.mixed, large)):
        worker = measured.largest_child_bytes
        yield Finding(f"{file.name}: driver", f"{measured.driver_bytes / 1e6:.0f} MB")
        yield Finding(
            f"{file.name}: largest worker",
            f"{worker / 1e6:.0f} MB",
            f"under {WORKER_LIMIT_BYTES / 1e9:.0f} GB",
            0 < worker < WORKER_LIMIT_BYTES,
        )
    growth = large.driver_bytes / small.driver_bytes - 1
    yield Finding(
        "the driver's growth", f"{growth:+.1%}", f"under {DRIVER_GROWTH_LIMIT:.0%}", growth < DRIVER_GROWTH_LIMIT
    )

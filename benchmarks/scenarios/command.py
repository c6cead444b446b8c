"""The whole command, from the interpreter's start to its exit."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Finding


def whole_command(bench: Bench) -> Iterator[Finding]:
    for file in (bench.prose, bench.mixed):
        run = bench.dasktok(file)
        seconds, engine = run.measured.seconds, run.report["engine"]
        yield Finding(f"{file.name}: wall time", f"{seconds:.1f} s, {file.stat().st_size / 1e6 / seconds:.1f} MB/s")
        for stage, stage_seconds in run.report["stage_seconds"].items():
            yield Finding(f"  {stage}", f"{stage_seconds:.1f} s")
        yield Finding("  engine", engine, "the fast path", engine != "reference")
    rate = bench.rates["dasktok"] = bench.dasktok(bench.mixed).steady_rate
    yield Finding("  steady rate", f"{rate / 1e6:.0f} MB/s")

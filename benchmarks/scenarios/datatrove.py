"""datatrove, timed on the head of the corpus and projected to all of it, with its start-up counted once."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import WORKERS, Bench, Finding
from benchmarks.measure import Measurement, measure
from benchmarks.peers.environment import peer_python

REQUIREMENTS = ("datatrove==0.10.1", "tokenizers<1", "orjson", "regex")
SAMPLE_BYTES = 60_000_000  # long enough for its word cache to be warm for most of the time
TARGET_RATIO, STEADY_TARGET = 35, 75


@dataclass(frozen=True)
class PeerRun:
    measured: Measurement
    input_bytes: int
    ids: bytes


def against_datatrove(bench: Bench) -> Iterator[Finding]:
    size = bench.mixed.stat().st_size
    start_up = min(_run(bench, 1).measured.seconds for _ in range(2))  # the first also compiles its imports

    def rate_of(run: PeerRun) -> float:
        return run.input_bytes / (run.measured.seconds - start_up)

    ours, sample, steady_ratio = bench.in_turns(
        lambda: bench.once(bench.mixed),
        lambda: _run(bench, min(SAMPLE_BYTES, size) // WORKERS),
        lambda ours, theirs: ours.steady_rate / rate_of(theirs),
    )
    rate = bench.rates["datatrove"] = rate_of(sample)
    projected = start_up + size / rate
    ratio = projected / ours.measured.seconds
    with ours.token_file.open("rb") as written:
        same = bool(sample.ids) and written.read(len(sample.ids)) == sample.ids

    yield Finding("start-up", f"{start_up:.1f} s")
    yield Finding(f"steady rate, {WORKERS} tasks on {sample.input_bytes / 1e6:.0f} MB", f"{rate / 1e6:.1f} MB/s")
    yield Finding("largest worker", f"{sample.measured.largest_child_bytes / 1e6:.0f} MB")
    yield Finding(f"projected to {bench.mixed.name}", f"{projected:.0f} s")
    yield Finding(
        "dasktok's steady rate", f"{steady_ratio:.1f}x", f"{STEADY_TARGET}x or more", steady_ratio >= STEADY_TARGET
    )
    yield Finding("dasktok's whole command", f"{ratio:.1f}x", f"{TARGET_RATIO}x or more", ratio >= TARGET_RATIO)
    yield Finding("ids of the sample", "equal" if same else "different", "equal", same)


def _run(bench: Bench, bytes_a_task: int) -> PeerRun:
    """datatrove never splits a file, so each task gets its own, with at least one row."""
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    source, target = folder / "in", folder / "out"
    source.mkdir()
    with bench.mixed.open("rb") as corpus:
        sizes = [(source / f"{n}.jsonl").write_bytes(b"".join(corpus.readlines(bytes_a_task))) for n in range(WORKERS)]
    script = Path(peers.__file__).with_name("run_datatrove.py")
    measured = measure([peer_python("datatrove", REQUIREMENTS), script, source, target, bench.tokenizer_json])
    return PeerRun(measured, sum(sizes), b"".join(file.read_bytes() for file in sorted(target.glob("*.ds"))))

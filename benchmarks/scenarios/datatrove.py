"""datatrove, timed on the head of the corpus and projected to all of it, with its start-up counted once."""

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
    ours, size = bench.dasktok(bench.mixed), bench.mixed.stat().st_size
    _run(bench, "warm-up", 1)
    start_up = _run(bench, "start-up", 1).measured.seconds
    sample = _run(bench, "sample", min(SAMPLE_BYTES, size) // WORKERS)
    rate = sample.input_bytes / (sample.measured.seconds - start_up)
    bench.rates["datatrove"] = rate
    projected = start_up + size / rate
    ratio = projected / ours.measured.seconds
    steady_ratio = size / ours.steady_seconds / rate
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


def _run(bench: Bench, name: str, bytes_a_task: int) -> PeerRun:
    """datatrove never splits a file, so each task gets its own, with at least one row."""
    source, target = bench.scratch / f"datatrove-{name}-in", bench.scratch / f"datatrove-{name}-out"
    source.mkdir()
    with bench.mixed.open("rb") as corpus:
        sizes = [(source / f"{n}.jsonl").write_bytes(b"".join(corpus.readlines(bytes_a_task))) for n in range(WORKERS)]
    script = Path(peers.__file__).with_name("run_datatrove.py")
    measured = measure([peer_python("datatrove", REQUIREMENTS), script, source, target, bench.tokenizer_json])
    return PeerRun(measured, sum(sizes), b"".join(file.read_bytes() for file in sorted(target.glob("*.ds"))))

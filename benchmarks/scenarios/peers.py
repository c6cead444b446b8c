"""`datasets.map`, and the two fastest plain scripts that we know of."""

import statistics
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import TOKENIZER, Bench, Finding, Run
from benchmarks.measure import measure
from benchmarks.peers.environment import peer_python

SCRIPTS = Path(peers.__file__).parent
DATASETS_BYTES = 40_000_000
GPT2_EOD = 50256


def against_datasets(bench: Bench) -> Iterator[Finding]:
    def seconds(size: int) -> tuple[float, int]:
        head = bench.head(bench.mixed, size)
        done = measure([sys.executable, SCRIPTS / "run_datasets.py", head, bench.scratch / f"cache-{size}", TOKENIZER])
        return float(done.stdout), head.stat().st_size

    (start_up, _), (total, size) = seconds(50_000), seconds(DATASETS_BYTES)
    rate = bench.rates["datasets.map"] = size / (total - start_up)
    ratio = bench.mixed.stat().st_size / bench.dasktok(bench.mixed).steady_seconds / rate
    yield Finding(f"steady rate, 2 processes on {size / 1e6:.0f} MB", f"{rate / 1e6:.1f} MB/s")
    yield Finding("dasktok's steady rate", f"{ratio:.1f}x", "55x or more", ratio >= 55)


def against_gigatoken(bench: Bench) -> Iterator[Finding]:
    ours, target = bench.dasktok(bench.mixed), bench.scratch / "gigatoken.bin"
    python = peer_python("gigatoken", ("gigatoken==0.10.0",))
    command = [python, SCRIPTS / "run_gigatoken.py", bench.mixed, target, bench.tokenizer_json]
    theirs = sorted((measure(command) for _ in range(bench.repeats)), key=lambda run: run.seconds)[bench.repeats // 2]
    ratio, memory = theirs.seconds / ours.measured.seconds, ours.measured.total_bytes / theirs.total_bytes
    yield Finding("whole script", f"{theirs.seconds:.1f} s, {theirs.total_bytes / 1e9:.1f} GB")
    yield Finding("dasktok's whole command", f"{ratio:.2f}x", "faster", ratio > 1)
    yield Finding("dasktok's memory, all processes", f"{memory:.0%}", "under a quarter", memory < 0.25)
    yield _same_ids(ours, [target])


def against_tokenizers(bench: Bench) -> Iterator[Finding]:
    ours = bench.dasktok(bench.mixed)
    seconds, files = time_tokenizers(bench, bench.mixed, bench.tokenizer_json, GPT2_EOD, "uint16")
    bench.rates["a script around tokenizers 1.0"] = bench.mixed.stat().st_size / seconds
    ratio = seconds / ours.steady_seconds
    yield Finding("GPT-2: steady rate, 2 processes", f"{bench.mixed.stat().st_size / 1e6 / seconds:.0f} MB/s")
    yield Finding("GPT-2: dasktok's steady rate", f"{ratio:.2f}x", "1.25x or more", ratio >= 1.25)
    yield _same_ids(ours, files)


def time_tokenizers(bench: Bench, file: Path, tokenizer_json: object, eod: int, dtype: str) -> tuple[float, list[Path]]:
    python, target = peer_python("tokenizers", ("tokenizers==1.0.0", "numpy", "msgspec")), bench.scratch / "tokenizers"
    command = [python, SCRIPTS / "run_tokenizers.py", file, target, tokenizer_json, eod, dtype]
    seconds = statistics.median(float(measure(command).stdout) for _ in range(bench.repeats))
    return seconds, [target.with_suffix(f".{number}") for number in range(2)]


def take_crc(files: list[Path]) -> str:
    """Of the files joined, which are then removed."""
    crc = 0
    for path in files:
        with path.open("rb") as file:
            while data := file.read(1 << 24):
                crc = zlib.crc32(data, crc)
        path.unlink()
    return f"{crc:08x}"


def _same_ids(ours: Run, files: list[Path]) -> Finding:
    same = take_crc(files) == ours.crc
    return Finding("ids", "equal" if same else "different", "equal", same)

"""`datasets.map`, and the two fastest plain scripts that we know of."""

import sys
import tempfile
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
        head, cache = bench.head(bench.mixed, size), tempfile.mkdtemp(dir=bench.scratch)
        done = measure([sys.executable, SCRIPTS / "run_datasets.py", head, cache, TOKENIZER])
        return float(done.stdout), head.stat().st_size

    start_up, _ = seconds(50_000)
    _, (total, size), ratio = bench.in_turns(
        lambda: bench.once(bench.mixed),
        lambda: seconds(DATASETS_BYTES),
        lambda ours, theirs: ours.steady_rate * (theirs[0] - start_up) / theirs[1],
    )
    rate = bench.rates["datasets.map"] = size / (total - start_up)
    yield Finding(f"steady rate, 2 processes on {size / 1e6:.0f} MB", f"{rate / 1e6:.1f} MB/s")
    yield Finding("dasktok's steady rate", f"{ratio:.1f}x", "55x or more", ratio >= 55)


def against_gigatoken(bench: Bench) -> Iterator[Finding]:
    python, target = peer_python("gigatoken", ("gigatoken==0.10.0",)), bench.scratch / "gigatoken.bin"

    def beside(given: str, *flags: str, **options: str) -> Iterator[Finding]:
        ours, theirs, ratio = bench.in_turns(
            lambda: bench.once(bench.mixed, *flags, **options),
            lambda: measure([python, SCRIPTS / "run_gigatoken.py", bench.mixed, target, bench.tokenizer_json]),
            lambda ours, theirs: theirs.seconds / ours.measured.seconds,
        )
        seconds = f"{theirs.seconds:.1f} s, {ours.measured.seconds:.1f} s"
        memory = ours.measured.total_bytes / theirs.total_bytes
        yield Finding(f"the script; dasktok given {given}", f"{seconds}: {ratio:.2f}x", "faster", ratio > 1)
        yield Finding("  the script's memory", f"{theirs.total_bytes / 1e9:.1f} GB")
        yield Finding("  dasktok's memory, all processes", f"{memory:.0%}", "under a quarter", memory < 0.25)
        yield _same_ids(ours, [target])

    # The script is handed the file. A name also costs dasktok the hub's answers and the import of transformers.
    yield from beside("a hub name")
    yield from beside("the same tokenizer.json", "--eod-token", "<|endoftext|>", tokenizer=bench.tokenizer_json)


def against_tokenizers(bench: Bench) -> Iterator[Finding]:
    ours, (seconds, files), ratio = bench.in_turns(
        lambda: bench.once(bench.mixed),
        lambda: time_tokenizers(bench, bench.mixed, bench.tokenizer_json, GPT2_EOD, "uint16"),
        lambda ours, theirs: theirs[0] / ours.steady_seconds,
    )
    bench.rates["a script around tokenizers 1.0"] = bench.mixed.stat().st_size / seconds
    yield Finding("GPT-2: steady rate, 2 processes", f"{bench.mixed.stat().st_size / 1e6 / seconds:.0f} MB/s")
    yield Finding("GPT-2: dasktok's steady rate", f"{ratio:.2f}x", "1.25x or more", ratio >= 1.25)
    yield _same_ids(ours, files)


def time_tokenizers(bench: Bench, file: Path, tokenizer_json: object, eod: int, dtype: str) -> tuple[float, list[Path]]:
    python, target = peer_python("tokenizers", ("tokenizers==1.0.0", "numpy", "msgspec")), bench.scratch / "tokenizers"
    command = [python, SCRIPTS / "run_tokenizers.py", file, target, tokenizer_json, eod, dtype]
    return float(measure(command).stdout), [target.with_suffix(f".{number}") for number in range(2)]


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

"""What shuffling, sampling and sentences cost, against the plain run."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Finding, Run


def order_and_sentences(bench: Bench) -> Iterator[Finding]:
    def beside_plain(file: Path, flag: str) -> tuple[Run, Run, float]:
        return bench.in_turns(
            lambda: bench.once(file),
            lambda: bench.once(file, flag),
            lambda plain, other: other.measured.seconds / plain.measured.seconds,
        )

    _, shuffled, ratio = beside_plain(bench.mixed, "--shuffle")
    shuffled.token_file.unlink()
    memory = shuffled.measured.largest_child_bytes
    yield Finding("--shuffle, against the plain run", f"{ratio:.2f}x", "1.5x or less", ratio <= 1.5)
    yield Finding("  largest worker", f"{memory / 1e6:.0f} MB", "under 512 MB", memory < 512e6)
    *_, ratio = beside_plain(bench.prose, "--split-sentences")
    yield Finding("--split-sentences on prose.jsonl", f"{ratio:.2f}x", "3x or less", ratio <= 3)
    share = bench.dasktok(bench.mixed, "--count", 1000).report["input_bytes"] / bench.mixed.stat().st_size
    yield Finding("--count 1000: share of the input read", f"{share:.1%}", "under 2%", share < 0.02)

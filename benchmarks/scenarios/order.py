"""What shuffling, sampling and sentences cost, against the plain run."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Finding


def order_and_sentences(bench: Bench) -> Iterator[Finding]:
    plain, shuffled = bench.dasktok(bench.mixed), bench.dasktok(bench.mixed, "--shuffle")
    shuffled.token_file.unlink()
    ratio, memory = shuffled.measured.seconds / plain.measured.seconds, shuffled.measured.largest_child_bytes
    yield Finding("--shuffle, against the plain run", f"{ratio:.2f}x", "1.5x or less", ratio <= 1.5)
    yield Finding("  largest worker", f"{memory / 1e6:.0f} MB", "under 512 MB", memory < 512e6)
    plain, sentences = bench.dasktok(bench.prose), bench.dasktok(bench.prose, "--split-sentences")
    ratio = sentences.measured.seconds / plain.measured.seconds
    yield Finding("--split-sentences on prose.jsonl", f"{ratio:.2f}x", "3x or less", ratio <= 3)
    share = bench.dasktok(bench.mixed, "--count", 1000).report["input_bytes"] / bench.mixed.stat().st_size
    yield Finding("--count 1000: share of the input read", f"{share:.1%}", "under 2%", share < 0.02)

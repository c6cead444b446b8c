"""The same text in other kinds of file, ten times as much of it, and how well `plan` foresees a run."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import zstandard

from benchmarks.bench import TOKENIZER, Bench, Finding
from benchmarks.measure import measure

LEAST_SHARE = {"mixed.parquet": 1.0, "mixed.arrow": 1.0, "mixed.jsonl.zst": 0.7}


def other_kinds(bench: Bench) -> Iterator[Finding]:
    for path in _convert(bench.mixed, bench.scratch):
        plain, run, share = bench.in_turns(
            lambda: bench.once(bench.mixed),
            partial(bench.once, path),
            lambda plain, other: plain.steady_seconds / other.steady_seconds,
        )
        least = LEAST_SHARE[path.name]
        yield Finding(f"{path.name}: steady rate against JSONL", f"{share:.0%}", f"{least:.0%} or more", share >= least)
        yield Finding("  whole command", f"{plain.measured.seconds / run.measured.seconds:.0%}")
        yield Finding("  ids", "equal" if run.crc == plain.crc else "DIFFERENT", "equal", run.crc == plain.crc)
        run.token_file.unlink()
        path.unlink()


def _convert(source: Path, folder: Path) -> Iterator[Path]:
    table = pyarrow.json.read_json(source, pyarrow.json.ReadOptions(block_size=16 << 20))
    pq.write_table(table, folder / "mixed.parquet", row_group_size=1000)
    with pa.ipc.new_stream(str(folder / "mixed.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)
    del table
    with source.open("rb") as plain, (folder / "mixed.jsonl.zst").open("wb") as packed:
        zstandard.ZstdCompressor(threads=-1).copy_stream(plain, packed)
    return (folder / name for name in LEAST_SHARE)


def ten_times(bench: Bench) -> Iterator[Finding]:
    once, ten = bench.dasktok(bench.mixed), bench.once(bench.mixed, copies=10)
    ten.token_file.unlink()
    change = 10 * once.steady_seconds / ten.steady_seconds - 1
    yield Finding("steady rate on mixed.jsonl ten times over", f"{change:+.0%}", "no more than 10% less", change > -0.1)
    small, large = once.measured.largest_child_bytes / 1e6, ten.measured.largest_child_bytes / 1e6
    level = large < 600 and large < 1.2 * small
    yield Finding("largest worker, at 1x and at 10x", f"{small:.0f} MB, {large:.0f} MB", "under 600 MB, level", level)
    twice = bench.once(bench.mixed, copies=2)
    twice.token_file.unlink()
    yield Finding(
        "  at 2x, where the engine's word cache is full", f"{twice.measured.largest_child_bytes / 1e6:.0f} MB"
    )


def forecasts(bench: Bench) -> Iterator[Finding]:
    for file in (bench.prose, bench.mixed):
        flags = ["--tokenizer", TOKENIZER, "--append-eod", "--output-prefix", bench.scratch / "plan", "--json"]
        planned = json.loads(measure([sys.executable, "-m", "dasktok", "plan", "--input", file, *flags]).stdout)
        run = bench.dasktok(file)
        error = planned["tokens"] / run.report["tokens"] - 1
        yield Finding(f"{file.name}: error in tokens", f"{error:+.1%}", "within 10%", abs(error) <= 0.1)
        yield Finding("  seconds foreseen, and taken", f"{planned['seconds']:.0f}, {run.measured.seconds:.0f}")

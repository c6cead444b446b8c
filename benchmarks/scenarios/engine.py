"""The ceiling: fastokens alone on one core, with only its own calls timed."""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.bench import WORKERS, Bench, Finding
from benchmarks.measure import measure

BATCH_BYTES = 2_000_000


def against_engine_alone(bench: Bench) -> Iterator[Finding]:
    written = bench.dasktok(bench.mixed).token_file
    _, (seconds, same), share = bench.in_turns(
        lambda: bench.once(bench.mixed),
        lambda: _engine_alone(bench, written),
        lambda ours, engine: engine[0] / WORKERS / ours.steady_seconds,
    )
    megabytes = bench.mixed.stat().st_size / 1e6
    yield Finding("fastokens on texts in memory, one core", f"{megabytes / seconds:.0f} MB/s")
    yield Finding(f"dasktok's steady rate, against {WORKERS} such cores", f"{share:.0%}", "60% or more", share >= 0.6)
    yield Finding("ids of the whole corpus", "equal" if same else "different", "equal", same)
    _, seconds, share = bench.in_turns(
        lambda: bench.once(bench.mixed),
        lambda: bare_loop_seconds(bench, WORKERS),
        lambda ours, bare: bare / ours.steady_seconds,
    )
    yield Finding("a bare loop that reads, parses and writes nothing", f"{megabytes / seconds:.0f} MB/s")
    yield Finding("dasktok's steady rate against that", f"{share:.0%}")


def bare_loop_seconds(bench: Bench, processes: int) -> float:
    command = [sys.executable, "-m", "benchmarks.peers.run_fastokens", bench.mixed, bench.tokenizer_json, processes]
    return float(measure(command).stdout)


def _engine_alone(bench: Bench, token_file: Path) -> tuple[float, bool]:
    """Its seconds, and whether the file holds its ids."""
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    import fastokens

    with open(bench.tokenizer_json, "rb") as file:
        spec = json.load(file)
    engine = fastokens.Tokenizer.from_json_str(json.dumps({**spec, "post_processor": None}))
    eod = engine.token_to_id("<|endoftext|>")

    seconds, same = 0.0, True
    with bench.mixed.open("rb") as corpus, token_file.open("rb") as written:
        while lines := corpus.readlines(BATCH_BYTES):
            texts = [msgspec.json.decode(line)["text"] for line in lines]
            started = time.perf_counter()
            ids, offsets = engine.encode_batch_flat(texts)
            seconds += time.perf_counter() - started
            ends = np.unique(np.frombuffer(offsets, "<i8"))[1:]  # an empty text gets no EOD
            expected = np.insert(np.frombuffer(ids, "<u4").astype("<u2"), ends, eod).tobytes()
            same &= written.read(len(expected)) == expected
        same &= not written.read(1)
    return seconds, same

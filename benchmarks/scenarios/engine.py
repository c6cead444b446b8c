"""The ceiling: fastokens alone on one core, with only its own calls timed."""

import json
import os
import time
from collections.abc import Iterator

import msgspec
import numpy as np

from benchmarks.bench import WORKERS, Bench, Finding

BATCH_BYTES = 2_000_000


def against_engine_alone(bench: Bench) -> Iterator[Finding]:
    run = bench.dasktok(bench.mixed)
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    import fastokens

    with open(bench.tokenizer_json, "rb") as file:
        spec = json.load(file)
    engine = fastokens.Tokenizer.from_json_str(json.dumps({**spec, "post_processor": None}))
    eod = engine.token_to_id("<|endoftext|>")

    seconds, same = 0.0, True
    with bench.mixed.open("rb") as corpus, run.token_file.open("rb") as written:
        while lines := corpus.readlines(BATCH_BYTES):
            texts = [msgspec.json.decode(line)["text"] for line in lines]
            started = time.perf_counter()
            ids, offsets = engine.encode_batch_flat(texts)
            seconds += time.perf_counter() - started
            ends = np.unique(np.frombuffer(offsets, "<i8"))[1:]  # an empty text gets no EOD
            expected = np.insert(np.frombuffer(ids, "<u4").astype("<u2"), ends, eod).tobytes()
            same &= written.read(len(expected)) == expected
        same &= not written.read(1)

    megabytes, ideal_seconds = bench.mixed.stat().st_size / 1e6, seconds / WORKERS
    yield Finding("fastokens on texts in memory, one core", f"{megabytes / seconds:.0f} MB/s")
    share = ideal_seconds / run.steady_seconds
    yield Finding(f"dasktok's steady rate, against {WORKERS} such cores", f"{share:.0%}", "60% or more", share >= 0.6)
    yield Finding("ids of the whole corpus", "equal" if same else "different", "equal", same)

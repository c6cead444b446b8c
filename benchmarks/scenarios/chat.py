"""Conversations, masked and packed, against TRL's own preparation."""

from collections.abc import Iterator
from pathlib import Path

import dasktok
from benchmarks.bench import Bench, Run, projecting
from benchmarks.derived import conversations
from benchmarks.findings import Finding, Spread, memory
from benchmarks.measure import measure
from benchmarks.scenarios.peers import SCRIPTS, against_slow_peer
from tests.support.oracles import LOADERS, PYTHON

TOKENIZER, LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 4096
WHOLE_BYTES, PART_BYTES = 200_000_000, 15_000_000


def against_trl(bench: Bench) -> Iterator[Finding]:
    source, runs = conversations(bench.mixed, bench.scratch / "chats.jsonl", WHOLE_BYTES), list[Run]()

    def ours() -> Run:
        runs.append(bench.run(source, "--chat", "--pack", "--max-length", LENGTH, tokenizer=TOKENIZER))
        return runs[-1]

    def seconds_on(part: Path) -> float:
        return measure([PYTHON, SCRIPTS / "run_trl.py", part, bench.new_folder(), TOKENIZER, LENGTH, LOADERS]).seconds

    bench.run(few_rows := bench.head(source, 50_000), "--chat", tokenizer=TOKENIZER)
    theirs = projecting(seconds_on, few_rows, bench.head(source, PART_BYTES), source)
    yield from against_slow_peer(bench, "TRL on 200 MB", ours, theirs, 12)
    info = dasktok.info(runs[-1].prefix)
    yield Spread([info.tokens / (info.packs or 1) / LENGTH], "{:.2%}").at_least(0.99, "packs are full")
    yield memory("largest worker", (run.worker_bytes for run in runs))

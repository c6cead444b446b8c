"""Tokenizers other than GPT-2: the makers' own files."""

import gzip
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import WORKERS, Bench, Run
from benchmarks.findings import MULTIPLE, RATE, SHARE, Finding, Spread, memory
from benchmarks.makers import MAKERS
from benchmarks.measure import measure
from benchmarks.scenarios.peers import SCRIPTS

SCRIPT_BYTES = 20_000_000  # the script would take minutes on the whole file
# The least share of GPT-2's rate, and the least multiple of the script's.
TARGETS = {"Llama 3": (0.6, 5), "Qwen": (0.6, 5), "Tekken": (0.6, 5), "Mistral": (None, 7)}


def makers_files(bench: Bench) -> Iterator[Finding]:
    part, spec = bench.part(bench.mixed, SCRIPT_BYTES), bench.scratch / "spec.json"

    def both(name: str) -> tuple[Run, float]:
        run = bench.run(bench.mixed, tokenizer=MAKERS[name])
        spec.write_bytes(gzip.decompress(run.prefix.with_suffix(".tokenizer.json.gz").read_bytes()))
        seconds = float(measure([sys.executable, SCRIPTS / "run_makers.py", part, spec, WORKERS]).stdout)
        return run, part.stat().st_size / 1e6 / seconds

    gpt2, *others = zip(*bench.in_turns(bench.plain, *(partial(both, name) for name in TARGETS)), strict=True)
    for (name, (least_share, least_multiple)), rounds in zip(TARGETS.items(), others, strict=True):
        runs = [run for run, _ in rounds]
        yield Spread((run.steady_rate for run in runs), RATE).shown(
            f"{name}, on {runs[0].report['engine']}: steady rate"
        )
        if least_share:
            shares = (run.steady_rate / plain.steady_rate for run, plain in zip(runs, gpt2, strict=True))
            yield Spread(shares, SHARE).at_least(least_share, "  against GPT-2's")
        multiples = Spread((run.steady_rate / theirs for run, theirs in rounds), MULTIPLE)
        yield multiples.at_least(least_multiple, "  against a script around its library")
        yield memory("  largest worker", (run.worker_bytes for run in runs))

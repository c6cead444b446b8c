"""For each family, compare the fast engine with the reference on every row of some files. Fails if a row differs."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.bench import TOKENIZER
from benchmarks.configurations import CONFIGURATIONS
from benchmarks.families import PUBLISHED, TRAINED, configuration_tokenizer, family_tokenizers
from benchmarks.makers import MAKERS
from dasktok.engines import with_engine
from dasktok.engines.choice import FAST
from dasktok.engines.engine import PiecewiseEngine, Reference
from dasktok.engines.fast import FastEngine
from dasktok.options import TextOptions
from dasktok.tokenizers import load_tokenizer

BATCH_BYTES = 1_000_000
FAMILIES = ["GPT-2", TRAINED, *PUBLISHED, *MAKERS, *CONFIGURATIONS]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    parser.add_argument("corpus", type=Path, metavar="DIR", help="holds prose.jsonl and mixed.jsonl")
    parser.add_argument("--files", nargs="+", default=["prose.jsonl", "mixed.jsonl"], help="which to read (both)")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=FAMILIES, help="which to compare (all)")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take one megabyte in N (1)")
    arguments = parser.parse_args()

    different = 0
    for family in arguments.only:
        tokenizer = _tokenizer(family, arguments.corpus)
        for name in arguments.files:
            tally = _compare(tokenizer, _batches(arguments.corpus / name, arguments.every))
            megabytes = tally["bytes"] / 1e6
            print(
                f"{family}, {name}: {tally['different']:,} of {tally['rows']:,} rows differ ({megabytes:.0f} MB); "
                f"{megabytes / tally['fast']:.1f} against {megabytes / tally['reference']:.1f} MB for a CPU second",
                flush=True,
            )
            different += tally["different"]
    return int(different > 0)


def _tokenizer(family: str, corpus: Path) -> Path | str:
    if family == "GPT-2":
        return TOKENIZER
    if family in CONFIGURATIONS:
        return configuration_tokenizer(family, corpus / "mixed.jsonl")
    return MAKERS.get(family) or dict(family_tokenizers(corpus / "prose.jsonl"))[family]


def _batches(file: Path, every: int) -> Iterator[list[bytes]]:
    with file.open("rb") as data:
        for number, lines in enumerate(iter(lambda: data.readlines(BATCH_BYTES), [])):
            if number % every == 0:
                yield lines


def _compare(tokenizer: Path | str, batches: Iterator[list[bytes]]) -> Counter:
    loaded = with_engine(load_tokenizer(TextOptions(tokenizer=str(tokenizer), append_eod=False)), "auto")
    if loaded.engine != FAST:
        sys.exit(f"{tokenizer}: {loaded.reason}")
    reference = Reference(loaded.spec, loaded.recipe.special_tokens_as_text)
    fast = PiecewiseEngine(FastEngine(reference))
    tally: Counter = Counter()
    for lines in batches:
        texts = [msgspec.json.decode(line)["text"] for line in lines]
        started = time.process_time()
        ours = fast.encode(texts)
        between = time.process_time()
        right = reference.encode(texts)
        tally.update(fast=between - started, reference=time.process_time() - between)
        different = sum(not np.array_equal(ours[row], right[row]) for row in range(len(texts)))
        tally.update(different=different, rows=len(texts), bytes=sum(map(len, lines)))
    return tally


if __name__ == "__main__":
    sys.exit(main())

"""`--near-dedup`: its cost, its verdicts beside datatrove's MinHash, and how it grows."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

import dasktok
from benchmarks.bench import WORKERS, Bench, files_of, projecting
from benchmarks.derived import near_copies, neighbours, split, tiny_documents
from benchmarks.findings import Finding, Spread, memory
from benchmarks.measure import measure
from benchmarks.peers.environment import peer_python
from benchmarks.scenarios.peers import DATATROVE, PART_BYTES, SCRIPTS, against_slow_peer

SHORT_DOCUMENTS, COPIES = 20_000_000, 1_000_000


def _datatrove(bench: Bench, source: Path, seed: int = 1, *more: str) -> tuple[float, Path]:
    python, output = peer_python("datatrove", DATATROVE), bench.new_folder()
    command = [python, SCRIPTS / "run_datatrove.py", source, output, bench.tokenizer_json, "minhash", seed, *more]
    return measure(command).seconds, output


def cost_of_near_dedup(bench: Bench) -> Iterator[Finding]:
    ours = functools.partial(bench.run, bench.mixed, "--near-dedup")
    rounds = bench.in_turns(bench.plain, ours)
    yield Spread(near.seconds / plain.seconds for plain, near in rounds).at_most(3, "against the plain run")
    yield memory("  largest worker", (near.worker_bytes for _, near in rounds))
    few_rows, part = (split(bench.mixed, bench.new_folder(), WORKERS, size) for size in (20_000, PART_BYTES // 2))
    theirs = projecting(lambda source: _datatrove(bench, source)[0], few_rows, part, bench.mixed)
    yield from against_slow_peer(bench, "datatrove's MinHash, then tokenizing", ours, theirs, 50)


def agreement(bench: Bench) -> Iterator[Finding]:
    """Two sets of dropped documents agree by the share of their union that both hold."""
    related = neighbours(bench.mixed, bench.scratch / "related.jsonl", PART_BYTES)
    folder = split(related, bench.new_folder(), WORKERS)
    data = dasktok.open(bench.run(folder, "--near-dedup", "--id-column", "id").prefix)
    ours = _ids(files_of(folder)) - set(map(data.row_id, range(len(data))))
    yield Finding("dropped by dasktok", f"{len(ours):,}")
    for name, more in {"datatrove": (), "datatrove, with numbers left as they are": ("numbers",)}.items():
        one, two = (_ids(files_of(_datatrove(bench, folder, seed, *more)[1] / "removed")) for seed in (1, 2))
        yield Finding(f"dropped by {name}, two seeds", f"{len(one):,} and {len(two):,}")
        yield Finding("  the two seeds agree", f"{len(one & two) / len(one | two):.1%}")
        yield Spread((len(ours & own) / len(ours | own) for own in (one, two)), "{:.1%}").shown("  dasktok agrees")


def _ids(files: list[Path]) -> set[str]:
    return {json.loads(line)["id"] for file in files for line in file.read_bytes().splitlines()}


def growth(bench: Bench) -> Iterator[Finding]:
    kinds = {"short documents": (tiny_documents, SHORT_DOCUMENTS), "near copies of one": (near_copies, COPIES)}
    for name, (make, count) in kinds.items():
        source = make(bench.mixed, bench.scratch / "many.jsonl", count)
        quarter = bench.head(source, source.stat().st_size // 4)
        part, whole = (bench.run(each, "--near-dedup") for each in (quarter, source))
        for file in (source, quarter):
            file.unlink()
        yield Finding(f"{count:,} {name}", f"{whole.seconds:.0f} s, {whole.report['documents']:,} kept")
        yield Spread([whole.seconds / part.seconds]).at_most(5, "  against a quarter of them")
        yield memory("  largest worker", [whole.worker_bytes])

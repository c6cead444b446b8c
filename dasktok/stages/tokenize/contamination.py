"""What `--decontaminate` found: `P.dropped.jsonl`, and the report on each benchmark."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from dasktok.formats import Content
from dasktok.formats.manifest import TOP_PATTERNS, Overlap
from dasktok.row_steps.benchmarks import Benchmarks, Hit
from dasktok.stages.base import Runtime
from dasktok.stages.tokenize.lists import RowList
from dasktok.stores import Piece, store_for
from dasktok.tokens import running_total


@dataclass
class _Found:
    by_pattern: Counter[int] = field(default_factory=Counter)  # documents
    documents: Counter[int] = field(default_factory=Counter)  # these two: by benchmark
    tokens: Counter[int] = field(default_factory=Counter)


def contamination(benchmarks: Benchmarks, lists: Sequence[RowList], run: Runtime) -> tuple[Content, list[Overlap]]:
    """The pieces of the list, and the reports. Workers make both, as they have the patterns at hand."""
    scratch, total = run.workspace.scratch(), _Found()
    calls = [(benchmarks, each, f"{scratch}/{number}.dropped") for number, each in enumerate(lists)]
    (results,) = run.executor.call_groups("list", _write_list, [calls])
    for _, found in results:
        for name, counts in vars(found).items():
            getattr(total, name).update(counts)
    ((overlaps,),) = run.executor.call_groups("report", _overlaps, [[(benchmarks, total)]])
    return [piece for piece, _ in results], overlaps


def _write_list(benchmarks: Benchmarks, hits: RowList, url: str) -> tuple[Piece, _Found]:
    (sets, patterns), found, entries = benchmarks.loaded(), _Found(), []
    firsts = running_total([len(each.items) for each in sets])
    for file, hit in hits.entries(Hit):
        items = {pattern: patterns.items_of(pattern).tolist() for pattern in hit.patterns}
        shares = Counter(item for among in items.values() for item in among)
        owners = set((np.searchsorted(firsts, list(shares), "right") - 1).tolist())
        found.by_pattern.update(hit.patterns)
        found.documents.update(owners)
        found.tokens.update(dict.fromkeys(owners, hit.tokens))
        # Many items may begin with one instruction. The one that was copied has the most patterns in the document.
        ((item, _),) = shares.most_common(1)
        owner = int(np.searchsorted(firsts, item, "right")) - 1
        benchmark, at = sets[owner], item - firsts[owner]
        entry = hits.place(file, hit.row, hit.line) | {
            "id": hit.row_id or None,
            "reason": "benchmark",
            "benchmark": benchmark.name,
            "benchmark_row": benchmark.rows[at],
            "benchmark_id": benchmark.ids[at],
            "words": patterns.words(next(pattern for pattern, among in items.items() if item in among)),
        }
        entries.append({key: value for key, value in entry.items() if value is not None})
    return store_for(url).write(url, [msgspec.json.Encoder().encode_lines(entries)]), found


def _overlaps(benchmarks: Benchmarks, found: _Found) -> list[Overlap]:
    (sets, patterns), overlaps = benchmarks.loaded(), []
    firsts = running_total([len(each.items) for each in sets]).tolist()
    items = {pattern: patterns.items_of(pattern).tolist() for pattern in found.by_pattern}
    for number, benchmark in enumerate(sets):
        own = range(firsts[number], firsts[number + 1])
        hit = {pattern: [item for item in among if item in own] for pattern, among in items.items()}
        # One for each item, or else the top would be one sentence, shifted word by word.
        best: dict[int, int] = {}
        for pattern in sorted(filter(hit.get, hit), key=lambda pattern: (-found.by_pattern[pattern], pattern)):
            best.setdefault(hit[pattern][0], pattern)
        leaked = sorted({benchmark.rows[item - own.start] for among in hit.values() for item in among})
        overlap = Overlap(
            benchmark=benchmark.name,
            items=len(own),
            items_too_short=int(patterns.is_too_short[own.start : own.stop].sum()),
            items_found=len(leaked),
            found=tuple(leaked),
            documents=found.documents[number],
            tokens=found.tokens[number],
            top_patterns=tuple((patterns.words(at), found.by_pattern[at]) for at in list(best.values())[:TOP_PATTERNS]),
            unicode_version=unicodedata.unidata_version,
        )
        overlaps.append(overlap)
    return overlaps

"""From the patterns that documents hold to the report on each benchmark."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dasktok.core.arrays import running_total
from dasktok.formats.manifest import TOP_PATTERNS, Overlap
from dasktok.sources.eval_sets import Benchmark
from dasktok.stages.tokenize.decontaminate import Patterns


@dataclass
class Matches:
    by_pattern: Counter[int] = field(default_factory=Counter)  # documents
    documents: Counter[int] = field(default_factory=Counter)  # these two: by benchmark
    tokens: Counter[int] = field(default_factory=Counter)

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(self.by_pattern + other.by_pattern, self.documents + other.documents, self.tokens + other.tokens)

    def add(self, sets: Sequence[Benchmark], patterns: Patterns, held: Sequence[int], tokens: int) -> dict[str, Any]:
        """Count a document that holds these patterns, and describe the item that it matches best."""
        firsts = running_total([len(benchmark.items) for benchmark in sets])
        items = {pattern: patterns.items_of(pattern).tolist() for pattern in held}
        shares = Counter(item for among in items.values() for item in among)
        owners = set((np.searchsorted(firsts, list(shares), "right") - 1).tolist())
        self.by_pattern.update(held)
        self.documents.update(owners)
        self.tokens.update(dict.fromkeys(owners, tokens))
        # Many items may begin with one instruction. The one that was copied has the most patterns in the document.
        ((item, _),) = shares.most_common(1)
        owner = int(np.searchsorted(firsts, item, "right")) - 1
        benchmark, at = sets[owner], item - firsts[owner]
        return {
            "benchmark": benchmark.name,
            "benchmark_row": benchmark.rows[at],
            "benchmark_id": benchmark.ids[at],
            "words": patterns.words(next(pattern for pattern, among in items.items() if item in among)),
        }


def overlaps_of(sets: Sequence[Benchmark], patterns: Patterns, found: Matches) -> list[Overlap]:
    overlaps = []
    firsts = running_total([len(benchmark.items) for benchmark in sets]).tolist()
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

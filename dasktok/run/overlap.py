"""`find --benchmark`: the documents of a finished dataset that `--decontaminate` would drop."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dasktok.core.arrays import running_total
from dasktok.core.markup import Shown
from dasktok.core.units import counted
from dasktok.dataset.dataset import Dataset
from dasktok.dataset.find import RUN_TOKENS, Range, check_limit, ranges_of
from dasktok.dataset.findings import overlap_lines
from dasktok.errors import DasktokError, UsageError, one_line
from dasktok.formats.manifest import Overlap
from dasktok.options import make_job
from dasktok.sources.eval_sets import Benchmark, read_benchmarks
from dasktok.stages.tokenize.decontaminate import Patterns
from dasktok.stages.tokenize.overlaps import Matches, overlaps_of
from dasktok.stages.words import with_escapes_undone


@dataclass(frozen=True)
class Match:
    """A document that holds a benchmark's words. `source`, `row` and `row_id` are None where nothing records them."""

    document: int
    split: str | None
    source: str | None
    row: int | None
    row_id: str | None
    benchmark: str
    benchmark_row: int
    benchmark_id: str | None
    words: str

    def __str__(self) -> str:
        origin = f", from {self.source}, row {self.row:,}" if self.source else ""
        place = f"Document {self.document:,}{f' of {self.split}' if self.split else ''}{origin}"
        item = f"  row {self.benchmark_row:,} of {self.benchmark}: {self.words}"
        return "\n".join(map(one_line, [place + (f", id {self.row_id}" if self.row_id else ""), item]))


@dataclass(frozen=True)
class Contaminated(Shown):
    """The fields are the keys of `--json`. `documents` covers all of the dataset, and `hits` are the first."""

    documents: int
    benchmarks: list[dict[str, Any]]
    hits: list[Match]

    def __str__(self) -> str:
        report = map(one_line, overlap_lines([Overlap(**each) for each in self.benchmarks], None))
        more = [f"... {self.documents - len(self.hits):,} more"] if self.documents > len(self.hits) else []
        title = f"{counted(self.documents, 'document')} with a benchmark's words"
        return "\n".join([title, *report, *map(str, self.hits), *more])


@dataclass
class _Tally:
    matches: Matches = field(default_factory=Matches)
    documents: int = 0
    first: list[tuple[int, int, dict[str, Any]]] = field(default_factory=list)  # each one's side, number and best match


@dataclass(frozen=True)
class BenchmarkSearch:
    sides: Sequence[Sequence[Dataset]]  # each side's columns
    benchmarks: Sequence[Benchmark]
    limit: int

    def __post_init__(self) -> None:
        check_limit(self.limit)
        if any(len(column) != len(side[0]) for side in self.sides for column in side):
            raise UsageError("The columns of this dataset do not hold the same rows. Search each, with --column.")

    @property
    def datasets(self) -> list[Dataset]:
        return [column for side in self.sides for column in side]

    @property
    def is_quick(self) -> bool:
        return self.sides[0][0]._decoder.token_bytes is not None

    def with_datasets(self, change: Callable[[Dataset], Dataset]) -> "BenchmarkSearch":
        return dataclasses.replace(self, sides=[list(map(change, side)) for side in self.sides])

    def ranges(self, count: int) -> list[Range]:
        return [(at, *own) for at, side in enumerate(self.sides) for own in ranges_of(side[0], count)]

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns([item for benchmark in self.benchmarks for item in benchmark.items])

    def tally(self, wanted: Range, checkpoint: Callable[[], None] = lambda: None) -> _Tally:
        (side, start, stop), tally = wanted, _Tally()
        first, *others = self.sides[side]
        for before, bounds, ids in first._joined(start, stop, RUN_TOKENS):
            checkpoint()
            rest = (column[before : before + len(bounds) - 1] for column in others)
            columns = [(bounds, ids), *((running_total(list(map(len, own))), np.concatenate(own)) for own in rest)]
            found = self._patterns.found_in_rows([self._texts(first, *column) for column in columns])
            for at, patterns in sorted(found.items()):
                tokens = sum(int(own[at + 1] - own[at]) for own, _ in columns)
                best = tally.matches.add(self.benchmarks, self._patterns, patterns, tokens)
                tally.documents += 1
                tally.first += [(side, before + at, best)] * (len(tally.first) < self.limit)
        return tally

    def _texts(self, data: Dataset, bounds: np.ndarray, ids: np.ndarray) -> Sequence[str]:
        location = data._location
        texts = data._decoder.texts(ids, bounds, location.recipe.separators if location.recipe else ())
        is_chat = location.manifest and location.manifest.holds_conversations
        return list(map(with_escapes_undone, texts)) if is_chat else texts

    def found(self, tallies: Sequence[_Tally]) -> Contaminated:
        overlaps = overlaps_of(self.benchmarks, self._patterns, sum((each.matches for each in tallies), Matches()))
        hits = list(itertools.islice(self._hits(tallies), self.limit))
        return Contaminated(sum(each.documents for each in tallies), list(map(dataclasses.asdict, overlaps)), hits)

    def _hits(self, tallies: Sequence[_Tally]) -> Iterator[Match]:
        for side, document, best in (first for tally in tallies for first in tally.first):
            data = self.sides[side][0]
            if data._location.manifest:
                yield Match(
                    document, data._location.parts()[0][1], *data.source(document), data.row_id(document), **best
                )
            else:
                yield Match(document, None, None, None, None, **best)


def benchmark_search(
    sides: Sequence[Sequence[Dataset]], names: Sequence[str], columns: Sequence[str], limit: int
) -> BenchmarkSearch:
    try:
        return BenchmarkSearch(
            sides, read_benchmarks(names, columns, make_job({}, (), ["stage_dir"]).input.stage_dir), limit
        )
    except DasktokError as error:
        raise type(error)(str(error).replace("--decontaminate", "--benchmark")) from None

"""Searching a dataset for a phrase. It is the text that is searched: one phrase can have many runs of ids."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dasktok.core.markup import Shown
from dasktok.core.units import counted
from dasktok.dataset.dataset import Dataset
from dasktok.errors import UsageError, one_line

CONTEXT = 60  # characters on each side of a hit
RUN_TOKENS = 1 << 21  # read at once
Range = tuple[int, ...]  # the documents that one task searches


@dataclass(frozen=True)
class Hit:
    """One place where the phrase was found. `source` and `row` are None where nothing records them."""

    document: int
    source: str | None
    row: int | None
    context: str
    start: int  # of the phrase, in `context`


@dataclass(frozen=True)
class Found(Shown):
    """The fields are the keys of `--json`. `count` and `documents` cover all of the dataset; `hits` are the first."""

    phrase: str
    count: int
    documents: int
    hits: list[Hit]

    def __str__(self) -> str:
        lines = [f"{self.phrase!r}: {counted(self.count, 'time')}, in {counted(self.documents, 'document')}"]
        for document, hits in itertools.groupby(self.hits, lambda hit: hit.document):
            first, *others = hits
            lines.append(
                f"Document {document:,}" + (f", from {first.source}, row {first.row:,}" if first.source else "")
            )
            lines += (f"  {self._marked(hit)}" for hit in (first, *others))
        more = [f"... {self.count - len(self.hits):,} more"] if self.count > len(self.hits) else []
        return "\n".join(map(one_line, [*lines, *more]))

    def _marked(self, hit: Hit) -> str:
        return f"{hit.context[: hit.start]}▶{self.phrase}◀{hit.context[hit.start + len(self.phrase) :]}"


@dataclass(frozen=True)
class SearchCounts:
    """What a search found in one range of documents."""

    count: int
    documents: int
    first: list[int]  # the first that hold the phrase


def check_limit(limit: object) -> None:
    if not isinstance(limit, int) or limit < 0:
        raise UsageError(f"--limit cannot be {limit!r}: expected a whole number, 0 or more.")


def ranges_of(data: Dataset, count: int) -> Iterator[tuple[int, int]]:
    """Cut the documents into at most `count` ranges with about equal numbers of tokens."""
    cuts = (data.document_at(data.tokens * number // count) for number in range(1, count if data.tokens else 0))
    return itertools.pairwise(sorted({0, *cuts, len(data)}))


@dataclass(frozen=True)
class Search:
    data: Dataset
    phrase: str
    limit: int

    def __post_init__(self) -> None:
        if not isinstance(self.phrase, str) or not self.phrase or re.search("[\ud800-\udfff]", self.phrase):
            raise UsageError("Give the phrase as some text, in UTF-8.")
        check_limit(self.limit)

    @property
    def datasets(self) -> list[Dataset]:
        return [self.data]

    def with_datasets(self, change: Callable[[Dataset], Dataset]) -> "Search":
        return replace(self, data=change(self.data))

    @property
    def is_quick(self) -> bool:
        """Whether the ids' bytes can be joined in place of decoding, which turns a broken character into U+FFFD."""
        return "\ufffd" not in self.phrase and self.data._decoder.token_bytes is not None

    def ranges(self, count: int) -> list[Range]:
        return list(ranges_of(self.data, count))

    def tally(self, wanted: Range, checkpoint: Callable[[], None] = lambda: None) -> SearchCounts:
        start, stop = wanted
        count, documents, first = 0, 0, list[int]()
        for before, bounds, ids in self.data._joined(start, stop, RUN_TOKENS):
            checkpoint()
            for number, times in self._in_bytes(ids, bounds) if self.is_quick else self._in_texts(ids, bounds):
                count, documents = count + times, documents + 1
                if len(first) < self.limit:
                    first.append(before + number)
        return SearchCounts(count, documents, first)

    def _in_texts(self, ids: NDArray[np.integer], bounds: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
        counts = (self.data.decode(own).count(self.phrase) for own in np.split(ids, bounds[1:-1]))
        return ((number, times) for number, times in enumerate(counts) if times)

    def _in_bytes(self, ids: NDArray[np.integer], bounds: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
        text, offsets = self.data._decoder.joined_bytes(ids)
        phrase, ends, at = self.phrase.encode(), offsets[bounds[1:]], 0
        while (at := text.find(phrase, at)) >= 0:
            number = int(ends.searchsorted(at, "right"))
            if times := text.count(phrase, at, end := int(ends[number])):  # none, if it ran into the next document
                yield number, times
            at = end

    def found(self, tallies: Sequence[SearchCounts]) -> Found:
        hits = (hit for tally in tallies for document in tally.first for hit in self._hits(document))
        totals = sum(each.count for each in tallies), sum(each.documents for each in tallies)
        return Found(self.phrase, *totals, list(itertools.islice(hits, self.limit)))

    def _hits(self, document: int) -> Iterator[Hit]:
        text = self.data.text(document)
        source, row = self.data.source(document) if self.data._location.manifest else (None, None)
        for found in re.finditer(re.escape(self.phrase), text):
            start = max(0, found.start() - CONTEXT)
            yield Hit(document, source, row, text[start : found.end() + CONTEXT], found.start() - start)

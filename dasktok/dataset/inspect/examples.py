"""What `inspect` gives back and how it is shown, with a measure of repetition in an example."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.core.markup import render
from dasktok.core.units import counted
from dasktok.errors import continued, one_line

NGRAM = 8
SHOWN_IN_A_NOTEBOOK = 64
SHOWN_IN_A_SUMMARY = 5


@dataclass(frozen=True)
class RepetitionFilter:
    """OLMo's filter, which masks an example that repeats a short run of ids many times in a row."""

    min_period: int = 1
    max_period: int = 0  # which masks nothing
    max_count: int = 32

    @classmethod
    def of(cls, settings: Mapping[str, Any] | None) -> Self:
        if settings is None:
            return cls()
        defaults = {"min_period": 1, "max_period": 13, "max_count": 32}
        return cls(**{name: int(settings.get(f"repetition_{name}", value)) for name, value in defaults.items()})

    def masks(self, ids: NDArray[np.integer]) -> bool:
        for period in range(max(1, self.min_period), min(self.max_period, len(ids) // 3) + 1):
            breaks = np.flatnonzero(np.concatenate([[True], ids[:-period] != ids[period:], [True]]))
            longest = int(np.diff(breaks).max()) - 1
            if (longest + period) // period >= max(3, self.max_count):
                return True
        return False


def repeated_share(ids: NDArray[np.integer]) -> float:
    """The share of an example's n-grams that repeat an earlier one."""
    if len(ids) <= NGRAM:
        return 0.0
    grams = np.ascontiguousarray(np.lib.stride_tricks.sliding_window_view(ids, NGRAM))
    return 1 - len(np.unique(grams.view(f"V{NGRAM * ids.itemsize}"))) / len(grams)


@dataclass(frozen=True)
class Passage:
    """The part of one document that lies in an example: `ids[start:stop]`. Unrecorded fields are None."""

    start: int
    stop: int
    file: str  # the token file
    doc: int | None = None  # its number in that file
    source: str | None = None
    row: int | None = None
    row_id: str | None = None

    @property
    def place(self) -> str:
        document = self.file if self.doc is None else f"document {self.doc} of {self.file}"
        return f"tokens {self.start}-{self.stop - 1}: {document}"

    def _repr_html_(self) -> str:
        return render("passage.html", passage=self)

    def __str__(self) -> str:
        origin = f", from {self.source}, row {self.row}" if self.source else ""
        return one_line(f"{self.place}{origin}{f', id {self.row_id}' if self.row_id else ''}")


@dataclass(frozen=True)
class Example:
    """One training example. `masked` is None if unknown, and `documents` is None unless sources were asked for."""

    step: int
    rank: int
    example: int
    ids: list[int] = field(repr=False)
    text: str
    masked: bool | None
    repeats: float  # the share of its 8-grams that repeat an earlier one
    documents: list[Passage] | None
    _passages: Sequence[str] = field(default=(), repr=False, compare=False)  # its text, a document at a time

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None and name[0] != "_"}

    def __str__(self) -> str:
        masked = "" if self.masked is None else f", masked={self.masked}"
        head = f'[step={self.step}, rank={self.rank}, example={self.example}{masked}] "{self.text}"'
        return "\n".join([continued(head), *(f"  {passage}" for passage in self.documents or ())])

    def _repr_html_(self) -> str:
        return render("examples.html", title=counted(len(self.ids), "token"), examples=[self], opened=self)


def summary(examples: Sequence[Example], is_partial: bool = False) -> str:
    """A few lines on the examples: how many there are, which of them repeat most, and which files they come from."""
    if not examples:
        return "No examples."
    steps, ranks = len({each.step for each in examples}), len({each.rank for each in examples})
    head = f"{counted(len(examples), 'example')}, from {counted(steps, 'step')} and {counted(ranks, 'rank')}"
    masked = sum(bool(each.masked) for each in examples)
    lines = [f"{'The first ' if is_partial else ''}{head}{f'; {masked:,} masked' if masked else ''}."]
    lines.append(f"Most repetitive, by the share of their {NGRAM}-grams that repeat:")
    for each in sorted(examples, key=lambda each: -each.repeats)[:SHOWN_IN_A_SUMMARY]:
        place = f"step {each.step}, rank {each.rank}, example {each.example}"
        lines.append(f"  {each.repeats:4.0%}  {place}: {each.text[:50]!r}{'...' if each.text[50:] else ''}")
    files = collections.Counter(part.source or part.file for each in examples for part in each.documents or ())
    if files:
        lines.append(f"Documents from {counted(len(files), 'file')}, the commonest first:")
        lines += [f"  {count:>4,}  {file}" for file, count in files.most_common(SHOWN_IN_A_SUMMARY)]
    return "\n".join(map(one_line, lines))


@dataclass(frozen=True)
class Inspection(Sequence[Example]):
    """The examples, by step, rank and place in the rank's batch."""

    examples: list[Example]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: Any) -> Any:
        return self.examples[index]

    def __str__(self) -> str:
        return "\n\n".join([summary(self.examples), *map(str, self.examples)])

    def _repr_html_(self) -> str:
        by_repeats = sorted(range(len(self)), key=lambda number: -self[number].repeats)[:SHOWN_IN_A_NOTEBOOK]
        some = f"; the {len(by_repeats)} with the most are shown" if len(by_repeats) < len(self) else ""
        title = f"{counted(len(self), 'example')}, with their share of repeated {NGRAM}-grams{some}"
        shown = [self[number] for number in sorted(by_repeats)]
        return render("examples.html", title=title, examples=shown, opened=self[by_repeats[0]] if shown else None)

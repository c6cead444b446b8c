"""`--split`: splits, slices of them and sums of those, as `datasets` spells them, to files and ranges of their rows."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dasktok.core.units import counted
from dasktok.errors import InputError, UsageError
from dasktok.sources.files import InputFile
from dasktok.sources.readers.kinds import count_rows
from dasktok.sources.readers.rows import Reading
from dasktok.stores import ThreadPool

log = logging.getLogger(__name__)

COUNTING_THREADS = 8
_BOUND = r"\s*(?:(-?[0-9][0-9_]*)(%?))?\s*"
_TERM = re.compile(rf"\s*([^\s\[\]]+)(?:\[{_BOUND}:{_BOUND}\])?\s*")

Files = Sequence[InputFile]


@dataclass(frozen=True)
class Term:
    split: str
    start: int | None
    stop: int | None
    in_percent: bool

    @property
    def needs_total(self) -> bool:
        return self.in_percent or min(self.start or 0, self.stop or 0) < 0

    def bounds(self, total: int) -> tuple[int, int]:
        start, stop = (
            round(bound * total / 100) if bound and self.in_percent else bound for bound in (self.start, self.stop)
        )
        return slice(start, stop).indices(total)[:2]


def parse(expression: str) -> list[Term]:
    terms = []
    for part in expression.split("+"):
        if not (match := _TERM.fullmatch(part)):
            raise UsageError(
                f"--split cannot be {expression!r}. Give a split's name, a slice in rows or whole percents such as "
                "train[:1000] or train[-5%:], or a sum such as train+test."
            )
        start, stop = (int(bound.replace("_", "")) if bound else None for bound in (match[2], match[4]))
        term = Term(match[1], start, stop, bool(match[3] or match[5]))
        if term.in_percent and max(abs(start or 0), abs(stop or 0)) > 100:
            raise UsageError(f"--split {part.strip()} goes past 100%. A slice is all in rows or all in percents.")
        if start is not None and stop is not None and (start < 0) == (stop < 0) and stop < start:
            raise UsageError(f"--split {part.strip()} ends before it starts. Swap its bounds.")
        terms.append(term)
    return terms


def select(
    expression: str, splits: Mapping[str, Callable[[], Files]], dataset: str, reading: Reading
) -> tuple[InputFile, ...]:
    """The files that hold the expression's rows, in its order. `splits` lists each split's files on demand."""
    terms = parse("+".join(splits) if expression == "all" and "all" not in splits else expression)
    for term in terms:
        if term.split not in splits:
            raise InputError(f"{dataset} has no split {term.split!r}. Choose one with --split: {', '.join(splits)}.")
    if files := tuple(file for term in terms for file in _files_of(term, splits[term.split](), reading)):
        return files
    raise InputError(f"--split {expression} takes no rows of {dataset}. Choose another split or a wider slice.")


def _files_of(term: Term, files: Files, reading: Reading) -> Iterator[InputFile]:
    known: list[int] = []
    start, stop = term.start or 0, term.stop
    if term.needs_total:
        log.info("Slice      counting the rows of %s in %s", term.split, counted(len(files), "file"))
        with ThreadPool(COUNTING_THREADS) as pool:
            known = list(pool.map(lambda file: count_rows(file, reading), files))
        start, stop = term.bounds(sum(known))
    # From here on, both bounds count from the first row of the file in hand.
    for number, file in enumerate(files):
        if stop is not None and stop <= start:
            return
        if not start and stop is None:
            yield file
            continue
        rows = known[number] if known else count_rows(file, reading, math.inf if stop is None else stop)
        end = rows if stop is None else min(rows, stop)
        if start < end:
            yield file if end - start == rows else replace(file, rows=(start, end))
        start, stop = max(0, start - rows), None if stop is None else stop - rows

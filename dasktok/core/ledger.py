"""The ledger: for each stage of a run, what came in, what went out, and what was dropped or added, by reason.

The three are counted apart, so that they can disagree. A run in which they do has lost something, and stops.
Every view of a run or a dataset prints its counts from here.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dasktok.errors import BrokenLaw

# The reasons, in the order of the steps. A name that is not here is shown as it is.
LABELS = {
    "bad": "bad, and skipped",
    "where": "not matching --where",
    "transform": "dropped by --transform",
    "filter": "filtered out",
    "turns": "more, for turns that the template rewrites",
    "benchmark": "overlapping a benchmark",
    "too_long": "too long",
    "too_short": "too short",
    "duplicate": "duplicates",
    "near_duplicate": "near duplicates",
    "listed": "listed in --drop-ids",
    "pieces": "more, for the pieces of those that were cut",
    "no_target": "with no target",
    "repeats": "more, for further epochs",
    "mix": "not drawn for the mix",
    "count": "beyond --count",
    "files": "in token files that were not merged",
    "remainder": "after the last full pack",
    "empty": "empty, and left out",
}
UNUSED = ("mix", "count", "files", "remainder")  # nothing is wrong with these documents: they were not needed
NOT_FILTERED = ("bad", "empty")  # a manifest has keys of their own for these

# Prefixes of the names of notes. A dataset's address, a column's name or a key's name follows.
COPIES_OF, TWINS_OF = "duplicates of ", "near duplicates of "
LACKING, KEY = "rows that lack ", "of those, rows with "

Account = list[tuple[str, int]]  # the first and the last are totals; the others lead from one to the other


@dataclass(frozen=True, slots=True)
class Changes:
    """What a stage did to the documents that it was given."""

    dropped: Mapping[str, int] = field(default_factory=dict)
    added: Mapping[str, int] = field(default_factory=dict)  # documents beyond the first of their row
    notes: Mapping[str, int] = field(default_factory=dict)  # counts that change no total, such as of truncations

    def __add__(self, other: "Changes") -> "Changes":
        """Add the counts by reason, leaving out any that is zero."""
        return Changes(_sum(self.dropped, other.dropped), _sum(self.added, other.added), _sum(self.notes, other.notes))

    @property
    def growth(self) -> int:
        return sum(self.added.values()) - sum(self.dropped.values())

    @property
    def filtered(self) -> dict[str, int]:
        """The counts of documents that a filtering option dropped, by reason."""
        return {name: count for name, count in self.dropped.items() if name not in (*UNUSED, *NOT_FILTERED)}

    @property
    def unused(self) -> dict[str, int]:
        return {name: count for name, count in self.dropped.items() if name in UNUSED}

    def reasons(self) -> str:
        return ", ".join(
            f"{count:,} {LABELS.get(name, f'dropped as `{name}`')}" for name, count in self.dropped.items()
        )


@dataclass(frozen=True, slots=True)
class StageCounts:
    stage: str
    came_in: int
    went_out: int
    changes: Changes

    def __add__(self, other: "StageCounts") -> "StageCounts":
        came_in, went_out = self.came_in + other.came_in, self.went_out + other.went_out
        return StageCounts(self.stage, came_in, went_out, self.changes + other.changes)

    @property
    def is_balanced(self) -> bool:
        return self.came_in + self.changes.growth == self.went_out

    def checked(self, law: str = "No row is lost", place: str = "") -> "StageCounts":
        if not self.is_balanced:
            added = sum(self.changes.added.values())
            raise BrokenLaw(
                law,
                f"The stage `{self.stage}` took in {self.came_in:,}{place}, dropped {self.changes.reasons() or 'none'}"
                f"{f', added {added:,}' if added else ''}, and gave out {self.went_out:,}.",
            )
        return self


@dataclass(frozen=True, slots=True)
class Ledger:
    """The counts of each stage in order, from rows to documents. Each takes in what the one before gave out."""

    stages: tuple[StageCounts, ...] = ()

    @classmethod
    def of(cls, stage: str, came_in: int, went_out: int, changes: Changes, place: str = "") -> "Ledger":
        """A ledger of one stage. Raises if its counts do not agree, and then `place` says where they are from."""
        return cls((StageCounts(stage, came_in, went_out, changes + Changes()).checked(place=place),))

    def then(self, stage: str, went_out: int, changes: Changes, place: str = "") -> "Ledger":
        """The ledger with one more stage, whose output was counted as `went_out`."""
        return Ledger(self.stages + self.of(stage, self.went_out, went_out, changes, place).stages)

    def __add__(self, other: "Ledger") -> "Ledger":
        """The ledger of two parts of an input. If they went through different stages, those are summed as one."""
        if not (self.stages and other.stages):
            return self if self.stages else other
        if [counts.stage for counts in self.stages] != [counts.stage for counts in other.stages]:
            return self.as_one("sources") + other.as_one("sources")
        return Ledger(tuple(map(StageCounts.__add__, self.stages, other.stages)))

    def as_one(self, stage: str) -> "Ledger":
        return Ledger((StageCounts(stage, self.came_in, self.went_out, self.changes),))

    def leaving(self, documents: int) -> "Ledger":
        """Adapt the ledger to a later column, which differs only in the empty documents that its files leave out."""
        *earlier, last = self.stages
        changes = Changes({"empty": self.went_out - documents + last.changes.dropped.get("empty", 0)})
        others = replace(last.changes, dropped={**last.changes.dropped, "empty": 0})
        return Ledger((*earlier, replace(last, went_out=documents, changes=others + changes)))

    @property
    def came_in(self) -> int:
        return self.stages[0].came_in if self.stages else 0

    @property
    def went_out(self) -> int:
        return self.stages[-1].went_out if self.stages else 0

    @property
    def changes(self) -> Changes:
        return sum((counts.changes for counts in self.stages), Changes())

    @property
    def is_balanced(self) -> bool:
        return all(counts.is_balanced for counts in self.stages) and self.as_one("").stages[0].is_balanced

    def account(self) -> Account:
        """List the rows that were read, each reason that changed their number, and the documents kept."""
        changes = self.changes
        steps = {name: -count for name, count in changes.dropped.items()} | dict(changes.added)
        in_order = ((LABELS.get(name, name), steps[name]) for name in sorted(steps, key=[*LABELS, *steps].index))
        return [("rows read", self.came_in), *in_order, ("documents kept", self.went_out)]


def _sum(counts: Mapping[str, int], more: Mapping[str, int]) -> Mapping[str, int]:
    return dict(Counter(counts) + Counter(more)) if counts or more else counts

"""What one stage hands to the next. It holds descriptions only, and lives on the driver."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dasktok.core.ledger import Changes, Ledger
from dasktok.core.stored import fingerprint
from dasktok.errors import BrokenLaw, InputError
from dasktok.formats import Content, Extent
from dasktok.formats.manifest import Provenance
from dasktok.stages.shards.documents import Documents, joined
from dasktok.stages.shards.fields import NUMBER
from dasktok.stages.shards.shard import PlacedShard, size_of

Pair = Sequence[PlacedShard]


def pairs(shards: Sequence[PlacedShard]) -> list[Pair]:
    found: list[list[PlacedShard]] = []
    for each in shards:
        if each.shard.paired:
            found[-1].append(each)
        else:
            found.append([each])
    return list(found)


def read_pair(pair: Pair) -> Documents:
    documents = joined([each.read() for each in pair])
    return documents.pick(np.argsort(documents[NUMBER])) if pair[1:] else documents


def numbered_through(shards: Sequence[PlacedShard]) -> tuple[list[PlacedShard], int]:
    """For shards whose every pair is numbered from 0: the same with no number twice or unused, and their total."""
    placed, total = [], 0
    for pair in pairs(shards):
        placed += [dataclasses.replace(each, numbers_before=total) for each in pair]
        total += sum(each.shard.extents[0].documents for each in pair)
    return placed, total


@dataclass(frozen=True, kw_only=True)
class ShardSet:
    shards: Sequence[PlacedShard]  # in the order of their documents
    numbered: int  # every document's NUMBER is below this
    drawn: int | None = None  # with --count and --shuffle: their positions in the shuffled order are below this
    before_draw: Mapping[int, Extent] = field(default_factory=dict)  # of sources drawn from as they loaded
    validation: float | None  # the share by which they are on their sides
    ledger: Ledger  # of the stages so far
    # The first stage's report, which the others pass on.
    provenance: Provenance
    tokenizer: bytes  # its spec; empty if that is not known
    tokenizer_config: Mapping[str, Any] = field(default_factory=dict)  # for `P.tokenizer/`
    lists: Mapping[str, Content]  # of the rows that were skipped or dropped, by the ending of their file
    written: int  # shards that the first stage made in this run
    reused: int

    @property
    def documents(self) -> int:
        return sum(each.shard.extents[0].documents for each in self.shards)

    def changed(self, shards: Sequence[PlacedShard]) -> Self:
        """With other shards, each pair of which is numbered from 0."""
        placed, total = numbered_through(shards)
        after = replace(self, shards=placed, numbered=total)
        sizes = zip(self.provenance.merged, map(size_of, after.by_source()), strict=True)
        merged = tuple(replace(each, documents=size.documents, tokens=size.tokens) for each, size in sizes)
        return replace(after, provenance=replace(self.provenance, merged=merged))

    def by_source(self) -> list[list[PlacedShard]]:
        """The shards of each dataset of a merge."""
        sources: list[list[PlacedShard]] = [[] for _ in self.provenance.merged]
        for each in self.shards if sources else ():
            sources[each.source].append(each)
        return sources

    def booked(self, stage: str, before: "ShardSet", changes: Changes) -> Self:
        """With the stage that made these shards from `before` in the ledger. Raises if it has broken a law."""
        ledger = before.ledger.then(stage, self.documents, changes)
        if not self.shards:
            raise InputError(f"No document is left: {ledger.changes.reasons()}. Change those options.")
        # An empty document that was dropped for another reason than that no longer counts as an empty row.
        left_out = changes.dropped.get("empty", 0)
        columns = tuple(
            replace(column, rows_empty=max(0, column.rows_empty - before._empty(at) + self._empty(at) + left_out))
            for at, column in enumerate(self.provenance.columns)
        )
        return replace(self, ledger=ledger, provenance=replace(self.provenance, columns=columns))

    def check_sides(self, stage: str, before: "ShardSet") -> None:
        """A stage may drop held-out tokens or repeat training ones, but no stage does both."""
        gained, lost = self._tokens(False) - before._tokens(False), before._tokens(True) - self._tokens(True)
        if gained > 0 and lost > 0:
            raise BrokenLaw(
                "Nothing crosses", f"The stage `{stage}` moved {lost:,} held-out tokens to the training side."
            )

    def _tokens(self, held_out: bool) -> int:
        return size_of([each for each in self.shards if each.shard.held_out == held_out]).tokens

    def _empty(self, column: int) -> int:
        return sum(each.shard.empty[column] for each in self.shards)

    @property
    def fingerprint(self) -> str:
        """Of these very files. A shard that is made again has another name."""
        return fingerprint([(each.folder.rpartition("/")[2], each.shard.table) for each in self.shards], self.numbered)

"""What one stage hands to the next. It holds descriptions only, and lives on the driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from dasktok.errors import InputError
from dasktok.formats import Content, Extent
from dasktok.formats.manifest import Provenance
from dasktok.shards.pairs import numbered_through
from dasktok.shards.shard import PlacedShard, size_of
from dasktok.stored import fingerprint
from dasktok.tally import Tally


@dataclass(frozen=True, kw_only=True)
class ShardSet:
    shards: Sequence[PlacedShard]  # in the order of their documents
    numbered: int  # every document's NUMBER is below this
    drawn: int | None = None  # with --count and --shuffle: their positions in the shuffled order are below this
    before_draw: Mapping[int, Extent] = field(default_factory=dict)  # of sources drawn from as they loaded
    validation: float | None  # the share by which they are on their sides
    tally: Tally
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

    def changed(self, shards: Sequence[PlacedShard], tally: Tally) -> Self:
        """With other shards, each pair of which is numbered from 0, and the report of the stage that made them."""
        placed, total = numbered_through(shards)
        after = replace(self, shards=placed, numbered=total)
        sizes = zip(self.provenance.merged, map(size_of, after.by_source()), strict=True)
        merged = tuple(replace(each, documents=size.documents, tokens=size.tokens) for each, size in sizes)
        return replace(after, provenance=replace(self.provenance, merged=merged)).counting(tally, self)

    def by_source(self) -> list[list[PlacedShard]]:
        """The shards of each dataset of a merge."""
        sources: list[list[PlacedShard]] = [[] for _ in self.provenance.merged]
        for each in self.shards if sources else ():
            sources[each.source].append(each)
        return sources

    def counting(self, tally: Tally, before: "ShardSet") -> Self:
        """An empty document that was dropped since `before` counts as dropped, and no longer as empty."""
        if not self.shards:
            raise InputError(f"No document is left: {(self.tally + tally).reasons()}. Change those options.")
        columns = tuple(
            replace(column, rows_empty=max(0, column.rows_empty - before._empty(at) + self._empty(at)))
            for at, column in enumerate(self.provenance.columns)
        )
        return replace(self, tally=self.tally + tally, provenance=replace(self.provenance, columns=columns))

    def _empty(self, column: int) -> int:
        return sum(each.shard.empty[column] for each in self.shards)

    @property
    def fingerprint(self) -> str:
        """Of these very files. A shard that is made again has another name."""
        return fingerprint([(each.folder.rpartition("/")[2], each.shard.table) for each in self.shards], self.numbered)

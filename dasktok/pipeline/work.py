"""What a tokenize task is given."""

from dataclasses import dataclass

from dasktok.engines import Recipe, Splitter
from dasktok.pipeline.selection import Drawn, First
from dasktok.pipeline.shards import Spool
from dasktok.pipeline.workspace import Workspace
from dasktok.sources import Partition, Reading


@dataclass(frozen=True)
class Work:
    """The same for every task of a run. The tokenizer itself is big, so it waits in the workspace."""

    run_id: str
    plan_id: str
    workspace: Workspace
    reading: Reading
    recipe: Recipe
    engine: str
    dtype: str
    unpack_above: int  # a partition that turns out to own more stored bytes than this is spooled and shared
    spool_size: int
    report_seconds: float = 0.5
    validation: float | None = None
    splitter: Splitter | None = None

    @property
    def folder(self) -> str:
        return self.workspace.shards(self.plan_id)

    def record_url(self, name: str) -> str:
        return self.workspace.record(self.plan_id, name)


@dataclass(frozen=True, slots=True)
class Share:
    """One task's input: a partition, or one spool of a partition that was unpacked."""

    partition: Partition
    spool: Spool | None = None
    selection: First | Drawn | None = None

    @property
    def name(self) -> str:
        first = f"-first{self.selection.count}" if isinstance(self.selection, First) else ""
        return self.spool.name if self.spool else f"{self.partition.index:06}{first}"

    def __str__(self) -> str:
        first, others = self.partition.spans[0], len(self.partition.spans) - 1
        place = f"{first.file.name}, bytes {first.start:,} to {first.stop:,}"
        return f"partition {self.partition.index} ({place}{f', and {others:,} more files' if others else ''})"

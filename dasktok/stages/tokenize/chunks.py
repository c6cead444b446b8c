"""What a tokenize task is given."""

import secrets
from dataclasses import dataclass

from dasktok.row_steps import RowSteps
from dasktok.sources import Partition, Reading
from dasktok.stages.split import Split
from dasktok.stages.tokenize.selection import Drawn, First
from dasktok.stages.tokenize.stats import Spool
from dasktok.tokenizers import Recipe


@dataclass(frozen=True)
class TaskConfig:
    """The same for every task of a run."""

    run_id: str
    folder: str
    reading: Reading
    recipe: Recipe
    engine: str
    steps: RowSteps
    renumbers: bool  # whether rows and documents differ, so that each pair of shards is numbered from 0
    split: Split
    unpack_above: int
    spool_size: int
    report_seconds: float

    @property
    def tokenizer_url(self) -> str:
        """The tokenizer is big, so it waits in the store and not in each task."""
        return f"{self.folder}/tokenizer.json"


@dataclass(frozen=True, slots=True)
class Chunk:
    """One task's input: a partition, or one spool of a partition that was unpacked."""

    partition: Partition
    spool: Spool | None = None
    selection: First | Drawn | None = None

    @property
    def name(self) -> str:
        suffix = self.selection.suffix if self.selection else ""
        return self.spool.name if self.spool else f"{self.partition.index:06}{suffix}"

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise name the chunk's task by a slow look at each of its files."""
        return secrets.token_hex(16)

    def __str__(self) -> str:
        first, others = self.partition.spans[0], len(self.partition.spans) - 1
        place = f"{first.file.name}, bytes {first.start:,} to {first.stop:,}"
        return f"partition {self.partition.index} ({place}{f', and {others:,} more files' if others else ''})"

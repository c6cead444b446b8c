"""`--validation`: each document's side follows from a hash of its text, so it stays there when the corpus grows."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.core.arrays import Cell, Texts
from dasktok.core.ledger import Changes
from dasktok.options import Job
from dasktok.stages.base import Runtime, changed_pairs
from dasktok.stages.shards import Documents, ShardSet, pairs
from dasktok.stages.shards.fields import HELD_OUT, TEXT_HASH


@dataclass(frozen=True)
class Split:
    """Assigns each document its side. Tokenizing calls `assign` itself, so `run` works only if the share changes."""

    name: ClassVar[str] = "split"
    version: ClassVar[int] = 1
    validation: float | None
    is_chat: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """A merge has no such stage, as finished datasets keep their sides."""
        return None if job.datasets else cls(job.selection.validation, job.chat.enabled)

    @property
    def options(self) -> Mapping[str, Any]:
        return {"validation": self.validation} | ({"by": "rendered text"} if self.is_chat and self.validation else {})

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        if shards.validation == self.validation:
            return shards, Changes()
        work = [(self._reassigned, pair) for pair in pairs(shards.shards)]
        placed, _ = changed_pairs(self.name, work, runtime.folder(self, shards), runtime, renumber=False)
        return dataclasses.replace(shards, shards=placed, validation=self.validation), Changes()

    def _reassigned(self, documents: Documents) -> tuple[Documents, Changes]:
        return self.assign(documents), Changes()

    def assign(self, documents: Documents) -> Documents:
        if not self.validation:
            return documents | {HELD_OUT: np.zeros(len(documents), bool)}
        return documents | {HELD_OUT: documents[TEXT_HASH] < self.validation * 2.0**64}


def text_hashes(cells: Sequence[Cell]) -> NDArray[np.uint64]:
    """Hash each text without the whitespace at its ends, so that `--strip` changes no text's side."""
    texts = cells.stripped().views() if isinstance(cells, Texts) else map(str.encode, map(_stripped, cells))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(cells))


def _stripped(cell: Cell) -> str:
    return "\0".join(map(str.strip, cell)) if isinstance(cell, list) else (cell or "").strip()

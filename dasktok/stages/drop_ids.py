"""`--drop-ids`, as two stages around de-duplication.

The listed ids are looked for before it, so that one whose row is a duplicate does not count as missing. Their rows are
dropped after it, so that no copy of such a row takes its place.
"""

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from dasktok.core.ledger import Changes
from dasktok.core.stored import fingerprint
from dasktok.core.units import counted
from dasktok.errors import InputError, UsageError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import UNMATCHED_ENDING, Listed
from dasktok.options import Job
from dasktok.sources.id_list import read_ids
from dasktok.stages.base import FirstStage, Runtime, subfolder
from dasktok.stages.dedup import Dedup
from dasktok.stages.dropping import Dropping, SourceRows, after_dropping
from dasktok.stages.load.stage import Load
from dasktok.stages.shards import Pair, ShardSet, Stored, TaskRecord, fields, pairs, read_pair, read_piece, recorded
from dasktok.stores import Piece, redacted

log = logging.getLogger(__name__)

SHOWN_IDS = 10
NO_IDS = "so --drop-ids could match no row. Tokenize with --id-column."


class MatchIds:
    name: ClassVar[str] = "match-ids"
    version: ClassVar[int] = 1

    def __init__(self, job: Job, file: str) -> None:
        self._file = file
        self._reads_ids = bool(job.input.id_column) or FORMATS[job.output.format].names_rows

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(job, job.selection.drop_ids) if job.selection.drop_ids else None

    @cached_property
    def _ids(self) -> list[str]:
        if not (ids := read_ids(self._file)):
            log.warning("%s lists no id, so no row is taken out.", redacted(self._file))
        return sorted(ids)

    @cached_property
    def options(self) -> Mapping[str, Any]:
        return {"ids": fingerprint(self._ids)}

    def check(self, first: FirstStage) -> None:
        if not isinstance(first, Load):
            if not self._reads_ids:
                raise UsageError("--drop-ids needs --id-column, the column that holds each row's id.")
            return
        members = first.survey.members
        lacking = [redacted(each.prefix) for each in members if not (each.manifest and each.manifest.row_ids)]
        if len(lacking) == len(members):
            raise UsageError(f"{lacking[0]} has no ids, {NO_IDS}")
        if lacking:
            log.warning("%s has no ids, so --drop-ids takes nothing out of it.", " and ".join(lacking))

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        # An id is a whole line. Spaces around it are more often a slip than a part of it, so it matches either way.
        forms = frozenset(form for line in self._ids for form in (line, line.strip()))
        folder = runtime.folder(self, shards)
        stored = Stored.of(forms, frozenset[str], folder)
        matches = runtime.map(self.name, _matches, [(stored, pair) for pair in pairs(shards.shards)])
        if all(own is None for own in matches):
            raise InputError(f"No row has an id, {NO_IDS}")
        found = set[str]().union(*filter(None, matches))
        unmatched = [line for line in self._unmatched_so_far(shards) if found.isdisjoint((line, line.strip()))]
        listed = Listed(len(self._ids), len(unmatched), tuple(unmatched[:SHOWN_IDS]))
        if unmatched:
            log.warning("%s of --drop-ids matched no row, such as %r.", counted(len(unmatched), "id"), unmatched[0])
        lines = ["".join(f"{line}\n" for line in unmatched).encode()] if unmatched else []
        return dataclasses.replace(
            shards,
            provenance=dataclasses.replace(shards.provenance, listed=listed),
            lists={**shards.lists, UNMATCHED_ENDING: lines},
            listed_ids=Stored.of(frozenset(found), frozenset[str], folder) if found else None,
        ), Changes()

    def _unmatched_so_far(self, shards: ShardSet) -> list[str]:
        """All of the ids, or with `--append`, those that the earlier files did not have."""
        if not shards.provenance.listed:
            return self._ids
        pieces = (piece for piece in shards.lists[UNMATCHED_ENDING] if isinstance(piece, Piece))
        return b"".join(map(read_piece, pieces)).decode().split("\n")[:-1]


def _matches(listed: Stored[frozenset[str]], pair: Pair) -> frozenset[str] | None:
    """The listed ids that these documents have, or None if they have no ids at all."""
    ids = [row_id for placed in pair for row_id in placed.read(with_tokens=False).fields.get(fields.ROW_ID, ())]
    return listed.loaded().intersection(ids) if any(ids) else None


class DropIds:
    name: ClassVar[str] = "drop-ids"
    version: ClassVar[int] = 1
    options: ClassVar[Mapping[str, Any]] = {"on": True}

    def __init__(self, job: Job) -> None:
        self._dedup = Dedup(job) if job.selection.dedups and not job.datasets else None

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(job) if job.selection.drop_ids else None

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        if not (listed := shards.listed_ids):
            return shards, Changes()
        folder, runs = subfolder(runtime.folder(self, shards), listed.fingerprint), pairs(shards.shards)
        sources = Stored.of(SourceRows.of(shards.provenance.inputs), SourceRows, folder)
        dropping = Dropping("listed", sources, self._dedup.hashing(shards) if self._dedup else None)
        calls = [(dropping, listed, pair, folder, number, runtime.id) for number, pair in enumerate(runs)]
        records = runtime.map(self.name, _drop, calls, output=folder)
        return after_dropping(shards, [pair[0].source for pair in runs], records, folder)


def _drop(
    dropping: Dropping, listed: Stored[frozenset[str]], pair: Pair, folder: str, number: int, run_id: str
) -> TaskRecord[Changes]:
    def make() -> TaskRecord[Changes]:
        documents = read_pair(pair)
        places = np.flatnonzero(list(map(listed.loaded().__contains__, documents.fields.get(fields.ROW_ID, ()))))
        shards, lists, changes = dropping.write(documents, places, itertools.repeat({}), folder, number)
        return TaskRecord(name, run_id, changes, shards, lists)

    return recorded(folder, name := f"{number:06}", TaskRecord[Changes], make)

"""The driver's side. Only keys are sorted, at 24 bytes a document; tokens are read to be hashed, and to be copied."""

import collections
import functools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

from dasktok.formats import FORMATS
from dasktok.job import Job
from dasktok.ledger import Changes
from dasktok.shards import Pair, ShardSet, pairs, write_blob
from dasktok.stages.base import FirstStage, Runtime
from dasktok.stages.dedup import keys
from dasktok.stages.dedup.keys import Hashing
from dasktok.stages.dedup.references import Making, check_comparable, check_reference, survey_reference, truncation_of
from dasktok.stages.load import ranges
from dasktok.stages.load.stage import Load
from dasktok.stages.load.survey import Survey
from dasktok.stages.load.task import TaskConfig
from dasktok.stages.mapping import changed_pairs
from dasktok.stages.sort.passes import external_sort, groups
from dasktok.stored import fingerprint
from dasktok.stores import Piece, redacted
from dasktok.tokens import running_total

RANGE_BYTES = 64_000_000  # of a reference, for one task
WORKING_SPACE = 3  # times the size of the keys


class Dedup:
    name: ClassVar[str] = "dedup"
    version: ClassVar[int] = 1

    def __init__(self, job: Job) -> None:
        self._against, self._columns = job.selection.dedup_against, (job.datasets or job.input).columns
        self._packs, self._most = bool(job.lengths.pack), truncation_of(job.recorded())

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(job) if job.selection.dedup or job.selection.dedup_against else None

    @cached_property
    def _references(self) -> list[Survey]:
        return [survey_reference(name, self._columns) for name in self._against]

    @property
    def options(self) -> Mapping[str, Any]:
        options = {"against": [each.members[0].contents for each in self._references], "packs": self._packs}
        return options | ({"most": self._most} if self._most and self._against else {})

    def check(self, first: FirstStage) -> None:
        own = list(map(Making.of, first.survey.members)) if isinstance(first, Load) else [Making.of_job(first)]
        for reference in self._references:
            check_reference(reference, first.output, *first.tokenizer)
        theirs = [Making.of(each.members[0]) for each in self._references]
        check_comparable([*own, *theirs], self._most, "--dedup-against" if theirs else "--dedup")

    def run(self, shards: ShardSet, run: Runtime) -> tuple[ShardSet, Changes]:
        folder, runs = run.folder(self, shards), pairs(shards.shards)
        vocab_size, format = shards.provenance.recipe["vocab_size"], FORMATS[shards.provenance.options["format"]]
        hashing = Hashing.of(vocab_size, format.keeps_empty and not self._packs, self._most)
        theirs = {
            redacted(each.members[0].prefix): _reference_keys(each, hashing, vocab_size, _step(folder, at), run)
            for at, each in enumerate(self._references)
        }
        own = keys_of(runs, hashing, folder, run)
        later, found = later_keys(theirs, own, folder, run, within=True)
        work = [
            (functools.partial(keys.without_copies, hashing, own[at], later[at]), pair) for at, pair in enumerate(runs)
        ]
        kept, dropped = changed_pairs(self.name, work, folder, run)
        return shards.changed(kept), dropped + found


def keys_of(runs: Sequence[Pair], hashing: Hashing, folder: str, run: Runtime) -> list[Piece]:
    """A file of keys for each run of documents."""
    folder = _step(folder, "hash")
    records = run.each("hash", keys.hash_pair, [(hashing, pair, folder, at, run.id) for at, pair in enumerate(runs)])
    return [record.attachments[0].piece(folder) for record in records]


def later_keys(
    theirs: Mapping[str, Sequence[Piece]], own: Sequence[Piece], folder: str, run: Runtime, within: bool
) -> tuple[dict[int, list[Piece]], Changes]:
    """For each of `own`, the files that list its keys which came earlier. One sort finds them, and one deals them."""
    files = [*(piece for pieces in theirs.values() for piece in pieces), *own]
    starts = running_total([piece.length // keys.KEY.itemsize for piece in files])
    ends = starts[running_total(list(map(len, theirs.values())))].tolist()
    numbered = list(zip(files, starts.tolist(), strict=False))
    sizes = [WORKING_SPACE * piece.length for piece in files]
    sources = [functools.partial(keys.read_keys, group) for group in groups(numbered, sizes)]
    compared, write = (
        _step(folder, "compare"),
        functools.partial(keys.write_later, list(zip(theirs, ends[1:], strict=True)), within),
    )
    records = list(external_sort("compare", sources, keys.MARKS, write, compared, run))
    found, later = sum((record.stats for record in records), Changes()), collections.defaultdict[int, list[Piece]](list)
    if not within and not found.notes:
        return later, found

    dealt = _step(folder, "deal")
    firsts = write_blob(dealt, 0, keys.ENDING, [starts[-len(own) - 1 : -1].tobytes()]).piece(dealt)
    lists = [functools.partial(keys.read_later, record.attachments[0].piece(compared)) for record in records]
    marks = range(ends[-1], int(starts[-1]) + 1)
    for record in external_sort("compare", lists, marks, functools.partial(keys.deal_later, firsts), dealt, run):
        for blob in record.attachments:
            later[blob.task].append(blob.piece(dealt))
    return later, found


def _step(folder: str, step: object) -> str:
    """A folder beside the stage's, for one of its steps."""
    parent, _, name = folder.rpartition("/")
    return f"{parent}/{fingerprint(name, step)[:12]}"


def _reference_keys(reference: Survey, hashing: Hashing, vocab_size: int, folder: str, run: Runtime) -> list[Piece]:
    config = TaskConfig(run.id, folder, reference.format, reference.dtype, vocab_size)
    wanted = list(ranges.ranges(reference, ranges.cuts(reference, RANGE_BYTES)))
    records = run.each("hash", keys.hash_range, [(hashing, config, each) for each in wanted])
    ranges.check_ids(wanted, records)
    return [blob.piece(folder) for record in records for blob in record.attachments]

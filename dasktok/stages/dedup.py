"""The two stages that find equal documents by sorting their hashes: `Dedup` and `Holdout`.

Only keys are sorted, at 24 bytes a document. Copies within one pair of shards share a key, which keeps the sort even:
however often a text occurs, it has at most one key for each pair.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.core.ledger import COPIES_OF, Changes
from dasktok.formats import FORMATS
from dasktok.formats.manifest import HASHES_ENDING
from dasktok.options import Job
from dasktok.stages.base import FirstStage, Runtime, changed_pairs, files_of_pairs, subfolder
from dasktok.stages.hashing import KEY, MARKS, Hashing, firsts
from dasktok.stages.lengths import keeping, truncation_of
from dasktok.stages.load.stage import Load, files_of_ranges, reading_of
from dasktok.stages.load.survey import Survey
from dasktok.stages.references import (
    TokenizationRules,
    check_comparable,
    check_reference,
    survey_reference,
)
from dasktok.stages.shards import (
    Documents,
    Pair,
    ShardSet,
    fields,
    joined,
    pairs,
    read_piece,
    read_table,
    write_table,
)
from dasktok.stages.sort import SortOutput, dealt, external_sort, groups
from dasktok.stores import Piece, ThreadPool, redacted

# In the sorts, a key's own number is its ROW.
LOW = fields.Field("hash_low", "document")
COPIES = fields.Field("copies", "document")
Flag = Callable[[Documents], NDArray[np.bool_]]
WORKING_SPACE = 3  # times the size of the keys


def read_keys(files: Sequence[tuple[Piece, int]]) -> Documents:
    """Read files of keys as documents to sort by hash. Each file comes with the number of its first key."""

    def read(piece: Piece, first: int) -> Documents:
        keys = np.frombuffer(read_piece(piece), KEY)
        numbers = first + np.arange(len(keys))
        return Documents({fields.ROW: numbers, fields.NUMBER: keys["high"], LOW: keys["low"], COPIES: keys["copies"]})

    with ThreadPool(8) as pool:
        return joined(list(pool.map(read, *zip(*files, strict=True))))


def write_later(
    references: Sequence[tuple[str, int]], within: bool, keys: Documents, folder: str, task: int
) -> SortOutput:
    """Lists the input's keys that equal one of a reference, or if `within`, an earlier one of the input.

    Each reference comes with the number at which its keys end.
    """
    numbers, ends = keys[fields.ROW], [0, *(end for _, end in references)]
    earliest = numbers[firsts(keys[fields.NUMBER], keys[LOW], numbers)]
    is_later = (earliest < numbers) & (numbers >= ends[-1]) & (within | (earliest < ends[-1]))
    counts = np.bincount(np.searchsorted(ends[1:], earliest[is_later], "right"), keys[COPIES][is_later])
    notes = {COPIES_OF + name: int(count) for (name, _), count in zip(references, counts, strict=False) if name}
    later = Documents(dict.fromkeys((fields.ROW, fields.NUMBER), numbers[is_later]))
    return SortOutput(
        attachments=[write_table(folder, task, later)],
        changes=Changes() + Changes(notes=notes),
    )


def _listed(later: Sequence[Piece]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *(read_table(piece)[fields.NUMBER] for piece in later)])


def are_first(hashing: Hashing, keys: Piece, later: Sequence[Piece], documents: Documents) -> NDArray[np.bool_]:
    """Flag the documents that equal no earlier one."""
    places = np.frombuffer(read_piece(keys), KEY)["place"]
    is_first = ~hashing.counted(documents)
    is_first[np.delete(places, _listed(later))] = True
    return is_first


def _without_copies(flag: Flag, documents: Documents) -> tuple[Documents, Changes]:
    return keeping(documents, flag(documents), "duplicate")


def holding_out(
    hashing: Hashing, keys: Piece, later: Sequence[Piece], documents: Documents
) -> tuple[Documents, Changes]:
    """Moves to the validation side every document whose key is listed in `later`."""
    listed = np.frombuffer(read_piece(keys), KEY)[_listed(later)]
    high, low = hashing.hashes(documents).T
    moves = np.isin(high, listed["high"]) & np.isin(low, listed["low"]) & ~documents[fields.HELD_OUT]
    return documents | {fields.HELD_OUT: documents[fields.HELD_OUT] | moves}, Changes(notes={"moved": int(moves.sum())})


class Dedup:
    """`--dedup` and `--dedup-against`: drops each document that equals an earlier one, or one of a reference."""

    name: ClassVar[str] = "dedup"
    version: ClassVar[int] = 1

    def __init__(self, job: Job) -> None:
        self._against, self._columns = job.selection.dedup_against, (job.datasets or job.input).columns
        self._packs, self._most = bool(job.lengths.pack), truncation_of(job.recorded())

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """With `--near-dedup`, that stage does this one's work too, so that the shards are written only once."""
        return cls(job) if job.selection.dedups and not job.selection.near_dedup else None

    @cached_property
    def references(self) -> list[Survey]:
        return [survey_reference(name, self._columns) for name in self._against]

    @property
    def options(self) -> Mapping[str, Any]:
        options = {"against": [reference.members[0].contents for reference in self.references], "packs": self._packs}
        return options | ({"most": self._most} if self._most and self._against else {})

    def check(self, first: FirstStage) -> None:
        own = (
            list(map(TokenizationRules.of, first.survey.members))
            if isinstance(first, Load)
            else [TokenizationRules.of_job(first)]
        )
        for reference in self.references:
            check_reference(reference, first.output, *first.tokenizer)
        theirs = [TokenizationRules.of(reference.members[0]) for reference in self.references]
        check_comparable([*own, *theirs], self._most, "--dedup-against" if theirs else "--dedup")

    def hashing(self, shards: ShardSet) -> Hashing:
        vocab_size, format = shards.provenance.recipe["vocab_size"], FORMATS[shards.provenance.options["format"]]
        return Hashing.of(vocab_size, format.keeps_empty and not self._packs, self._most)

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        flags, found = self.compared(shards, runtime)
        changes = (functools.partial(_without_copies, flag) for flag in flags)
        work = list(zip(changes, pairs(shards.shards), strict=True))
        kept, dropped = changed_pairs(self.name, work, runtime.folder(self, shards), runtime, is_output=True)
        return shards.changed(kept), dropped + found

    def compared(self, shards: ShardSet, runtime: Runtime) -> tuple[list[Flag], Changes]:
        """For each pair of shards, a function that flags its documents to keep; and the copies of each reference."""
        folder, runs, hashing = runtime.folder(self, shards), pairs(shards.shards), self.hashing(shards)
        theirs = {}
        for at, reference in enumerate(self.references):
            reading = reading_of(reference, subfolder(folder, at), runtime)
            files = files_of_ranges("hash", hashing.write_keys, *reading, runtime)
            theirs[redacted(reference.members[0].prefix)] = [piece for own in files for piece in own]
        # What the dataset that is appended to dropped in a later stage. Its copies are duplicates within the input.
        theirs[""] = [piece for piece in shards.lists.get(HASHES_ENDING, ()) if isinstance(piece, Piece)]
        own = keys_of(runs, hashing, folder, runtime)
        later, found = later_keys(theirs, own, folder, runtime, within=True)
        return [functools.partial(are_first, hashing, keys, later[at]) for at, keys in enumerate(own)], found


def keys_of(runs: Sequence[Pair], hashing: Hashing, folder: str, runtime: Runtime) -> list[Piece]:
    """Hash the documents, and return a file of keys for each pair of shards."""
    return [piece for (piece,) in files_of_pairs("hash", hashing.write_keys, runs, subfolder(folder, "hash"), runtime)]


def later_keys(
    theirs: Mapping[str, Sequence[Piece]], own: Sequence[Piece], folder: str, runtime: Runtime, within: bool
) -> tuple[dict[int, list[Piece]], Changes]:
    """For each file in `own`, list its keys that occurred earlier. One sort finds them, and another groups them."""
    files = [*(piece for pieces in theirs.values() for piece in pieces), *own]
    starts = running_total([piece.length // KEY.itemsize for piece in files])
    ends = starts[running_total(list(map(len, theirs.values())))].tolist()
    numbered = list(zip(files, starts.tolist(), strict=False))
    sizes = [WORKING_SPACE * piece.length for piece in files]
    sources = [functools.partial(read_keys, group) for group in groups(numbered, sizes)]
    compared, write = (
        subfolder(folder, "compare"),
        functools.partial(write_later, list(zip(theirs, ends[1:], strict=True)), within),
    )
    records = list(external_sort("compare", sources, MARKS, write, compared, runtime))
    found = sum((record.stats for record in records), Changes())
    if not within and not found.notes:
        return {}, found
    tables = [record.attachments[0].piece(compared) for record in records]
    return dealt("compare", tables, starts[-len(own) - 1 :].tolist(), compared, runtime), found


@dataclass(frozen=True)
class Holdout:
    """Holds out each training document whose ids equal a held-out one's, so that no document is on both sides.

    Equal texts of one run get the same side anyway. This finds the rest: texts that the tokenizer cannot tell apart or
    that were truncated to the same start, and the datasets of a merge that held out different texts.
    """

    name: ClassVar[str] = "holdout"
    version: ClassVar[int] = 1
    unlike: tuple[TokenizationRules, ...] = ()  # the datasets of a merge, if they were not split in the same way

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """The stage is not needed with `--dedup`, after which no two documents are equal."""
        selection = job.selection
        return cls() if selection.validation and not selection.dedups else None

    @classmethod
    def of_merge(cls, load: Load) -> Self | None:
        """Return the stage if a merge needs it. Pieces and packs of datasets that were split alike keep their sides."""
        datasets = tuple(map(TokenizationRules.of, load.survey.members))
        if not load.survey.is_split_alike:
            return cls(datasets)
        is_whole = not load.keeps_packs and not any(dataset.has_pieces for dataset in datasets)
        may_meet = datasets[1:] or truncation_of(load.job.recorded())
        return cls() if load.output.validation and is_whole and may_meet else None

    @property
    def options(self) -> Mapping[str, Any]:
        return {"unlike": True} if self.unlike else {}

    def check(self, first: FirstStage) -> None:
        if self.unlike:
            check_comparable(self.unlike, None, "this merge of datasets with different --validation")

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        folder, runs = runtime.folder(self, shards), pairs(shards.shards)
        hashing = Hashing.of(shards.provenance.recipe["vocab_size"], keeps_empty=False, columns=1)
        held_out = [[placed] for placed in shards.shards if placed.shard.held_out]
        training = [at for at, pair in enumerate(runs) if not pair[0].shard.held_out]
        if not (held_out and training):
            return shards, Changes()
        keys = keys_of([*held_out, *(runs[at][:1] for at in training)], hashing, folder, runtime)
        theirs, own = keys[: len(held_out)], keys[len(held_out) :]
        later, _ = later_keys({"valid": theirs}, own, folder, runtime, within=False)
        work = [
            (functools.partial(holding_out, hashing, own[at], later[at]), runs[training[at]]) for at in sorted(later)
        ]
        placed, changes = changed_pairs(self.name, work, folder, runtime, renumber=False) if work else ([], Changes())
        for at, pair in zip(sorted(later), pairs(placed), strict=True):
            runs[training[at]] = pair
        return dataclasses.replace(shards, shards=[placed for pair in runs for placed in pair]), changes

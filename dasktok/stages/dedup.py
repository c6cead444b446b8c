"""The two stages that find equal documents by sorting their hashes: `Dedup` and `Holdout`.

Only keys are sorted, at 24 bytes a document. Copies within one pair of shards share a key, which keeps the sort even:
however often a text occurs, it has at most one key for each pair.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total
from dasktok.core.ledger import COPIES_OF, Changes
from dasktok.core.stored import fingerprint
from dasktok.formats import FORMATS
from dasktok.options import Job
from dasktok.stages.base import FirstStage, Runtime, changed_pairs
from dasktok.stages.lengths import keeping
from dasktok.stages.load import stage as ranges
from dasktok.stages.load.stage import Load
from dasktok.stages.load.survey import Survey
from dasktok.stages.load.task import DocumentRange, LoadConfig, LoadRecord, read_range
from dasktok.stages.references import (
    TokenizationRules,
    check_comparable,
    check_reference,
    survey_reference,
    truncation_of,
)
from dasktok.stages.shards import (
    Blob,
    Documents,
    Pair,
    ShardSet,
    TaskRecord,
    fields,
    joined,
    pairs,
    read_pair,
    read_piece,
    recorded,
    write_blob,
)
from dasktok.stages.shards.documents import concatenated, views
from dasktok.stages.shards.shard import pack_table, unpack
from dasktok.stages.sort import SortOutput, external_sort, groups
from dasktok.stores import Piece, ThreadPool, redacted

KEY = np.dtype([("high", "<i8"), ("low", "<i8"), ("place", "<u4"), ("copies", "<u4")])
MARKS = range(-(1 << 63), 1 << 63, 1 << 24)  # of `high`
ENDING = ".keys"
# In the sorts, a key's own number is its ROW.
LOW = fields.Field("hash_low", "document")
COPIES = fields.Field("copies", "document")
RANGE_BYTES = 64_000_000  # of a reference, for one task
WORKING_SPACE = 3  # times the size of the keys


@dataclass(frozen=True)
class Hashing:
    dtype: str  # so that a hash does not depend on the format
    keeps_empty: bool  # if not, a row with no tokens is no document, and so no copy of one
    most: int | None = None  # how many tokens of a document are hashed, if the job truncates
    columns: int | None = None  # how many of the first columns are hashed

    @classmethod
    def of(cls, vocab_size: int, keeps_empty: bool, most: int | None = None, columns: int | None = None) -> Self:
        return cls("<u2" if 0 < vocab_size <= 1 << 16 else "<u4", keeps_empty, most, columns)

    def counted(self, documents: Documents) -> NDArray[np.bool_]:
        filled = np.any([documents[fields.sequences(column)] for column in documents.columns[: self.columns]], axis=0)
        return filled | self.keeps_empty

    def write_keys(self, documents: Documents, folder: str, task: int) -> Blob:
        places = np.flatnonzero(self.counted(documents))
        high, low = self.hashes(documents)[places].T
        copies = np.bincount(_firsts(high, low, places))
        own = np.flatnonzero(copies)
        keys = np.rec.fromarrays([high[own], low[own], places[own], copies[own]], dtype=KEY)
        return write_blob(folder, task, ENDING, [keys.tobytes()])

    def hashes(self, documents: Documents) -> NDArray[np.int64]:
        """The high and the low half of each document's hash."""
        columns = []
        for column in documents.columns[: self.columns]:
            ids, bounds = documents[fields.ids(column)].astype(self.dtype, copy=False), documents.bounds(column)[1]
            stops = np.minimum(bounds[1:], bounds[:-1] + self.most) if self.most else bounds[1:]
            columns.append(map(xxhash.xxh3_128_digest, views(ids, bounds[:-1], stops)))
        rows = map(xxhash.xxh3_128_digest, map(b"".join, zip(*columns, strict=True))) if columns[1:] else columns[0]
        return np.frombuffer(concatenated(rows), "<i8").reshape(-1, 2)


def _firsts(high: NDArray[np.int64], low: NDArray[np.int64], ranks: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return, for each hash, the index of the equal hash that has the lowest rank."""
    order = np.argsort(high)
    ties = np.flatnonzero(np.diff(high[order]) == 0)
    tied = order[np.union1d(ties, ties + 1)]
    tied = tied[np.lexsort((ranks[tied], low[tied], high[tied]))]
    is_first = np.append(True, np.diff(high[tied]) | np.diff(low[tied]))[: len(tied)] != 0
    firsts = np.arange(len(high))
    firsts[tied] = tied[is_first][np.cumsum(is_first) - 1]
    return firsts


def hash_pair(hashing: Hashing, pair: Pair, folder: str, number: int, run_id: str) -> TaskRecord[None]:
    def make() -> TaskRecord[None]:
        return TaskRecord(name, run_id, None, attachments=(hashing.write_keys(read_pair(pair), folder, number),))

    return recorded(folder, name := f"{number:06}", TaskRecord[None], make)


def hash_range(hashing: Hashing, config: LoadConfig, wanted: DocumentRange) -> LoadRecord:
    """Write the keys of a range of a finished dataset, without copying its tokens."""

    def make() -> LoadRecord:
        blobs, read = read_range(config, wanted, lambda own, _: [hashing.write_keys(own, config.folder, wanted.number)])
        return TaskRecord(wanted.name, config.run_id, read, attachments=tuple(blobs))

    return recorded(config.folder, wanted.name, LoadRecord, make)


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
    earliest = numbers[_firsts(keys[fields.NUMBER], keys[LOW], numbers)]
    is_later = (earliest < numbers) & (numbers >= ends[-1]) & (within | (earliest < ends[-1]))
    counts = np.bincount(np.searchsorted(ends[1:], earliest[is_later], "right"), keys[COPIES][is_later])
    notes = {COPIES_OF + name: int(count) for (name, _), count in zip(references, counts, strict=False)}
    later = Documents(dict.fromkeys((fields.ROW, fields.NUMBER), numbers[is_later]))
    return SortOutput(
        attachments=[write_blob(folder, task, ".table", [pack_table([later])])],
        changes=Changes() + Changes(notes=notes),
    )


def read_later(piece: Piece) -> Documents:
    return unpack(read_piece(piece))


def distribute_later(starts: Piece, later: Documents, folder: str, task: int) -> SortOutput:
    """Write the copies' keys to one file for each pair of shards that has any. `starts` has each pair's first key."""
    firsts, numbers = np.frombuffer(read_piece(starts), "<i8"), np.sort(later[fields.NUMBER])
    runs, cuts = np.unique(np.searchsorted(firsts, numbers, "right") - 1, return_index=True)
    blobs = []
    for run, own in zip(runs.tolist(), np.split(numbers, cuts[1:]), strict=False):
        checkpoint()
        blobs.append(write_blob(folder, run, ENDING, [(own - firsts[run]).tobytes()]))
    return SortOutput(attachments=blobs)


def without_copies(
    hashing: Hashing, keys: Piece, later: Sequence[Piece], documents: Documents
) -> tuple[Documents, Changes]:
    places = np.frombuffer(read_piece(keys), KEY)["place"]
    is_kept = ~hashing.counted(documents)
    is_kept[np.delete(places, np.frombuffer(b"".join(map(read_piece, later)), "<i8"))] = True
    return keeping(documents, is_kept, "duplicate")


def holding_out(
    hashing: Hashing, keys: Piece, later: Sequence[Piece], documents: Documents
) -> tuple[Documents, Changes]:
    """Moves to the validation side every document whose key is listed in `later`."""
    listed = np.frombuffer(read_piece(keys), KEY)[np.frombuffer(b"".join(map(read_piece, later)), "<i8")]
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
        return cls(job) if job.selection.dedup or job.selection.dedup_against else None

    @cached_property
    def _references(self) -> list[Survey]:
        return [survey_reference(name, self._columns) for name in self._against]

    @property
    def options(self) -> Mapping[str, Any]:
        options = {"against": [reference.members[0].contents for reference in self._references], "packs": self._packs}
        return options | ({"most": self._most} if self._most and self._against else {})

    def check(self, first: FirstStage) -> None:
        own = (
            list(map(TokenizationRules.of, first.survey.members))
            if isinstance(first, Load)
            else [TokenizationRules.of_job(first)]
        )
        for reference in self._references:
            check_reference(reference, first.output, *first.tokenizer)
        theirs = [TokenizationRules.of(reference.members[0]) for reference in self._references]
        check_comparable([*own, *theirs], self._most, "--dedup-against" if theirs else "--dedup")

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        folder, runs = runtime.folder(self, shards), pairs(shards.shards)
        vocab_size, format = shards.provenance.recipe["vocab_size"], FORMATS[shards.provenance.options["format"]]
        hashing = Hashing.of(vocab_size, format.keeps_empty and not self._packs, self._most)
        theirs = {
            redacted(each.members[0].prefix): _reference_keys(
                each, hashing, vocab_size, _subfolder(folder, at), runtime
            )
            for at, each in enumerate(self._references)
        }
        own = keys_of(runs, hashing, folder, runtime)
        later, found = later_keys(theirs, own, folder, runtime, within=True)
        work = [(functools.partial(without_copies, hashing, own[at], later[at]), pair) for at, pair in enumerate(runs)]
        kept, dropped = changed_pairs(self.name, work, folder, runtime)
        return shards.changed(kept), dropped + found


def keys_of(runs: Sequence[Pair], hashing: Hashing, folder: str, runtime: Runtime) -> list[Piece]:
    """Hash the documents, and return a file of keys for each pair of shards."""
    folder = _subfolder(folder, "hash")
    records = runtime.map("hash", hash_pair, [(hashing, pair, folder, at, runtime.id) for at, pair in enumerate(runs)])
    return [record.attachments[0].piece(folder) for record in records]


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
        _subfolder(folder, "compare"),
        functools.partial(write_later, list(zip(theirs, ends[1:], strict=True)), within),
    )
    records = list(external_sort("compare", sources, MARKS, write, compared, runtime))
    found, later = sum((record.stats for record in records), Changes()), collections.defaultdict[int, list[Piece]](list)
    if not within and not found.notes:
        return later, found

    distributed = _subfolder(folder, "deal")
    firsts = write_blob(distributed, 0, ENDING, [starts[-len(own) - 1 : -1].tobytes()]).piece(distributed)
    lists = [functools.partial(read_later, record.attachments[0].piece(compared)) for record in records]
    marks = range(ends[-1], int(starts[-1]) + 1)
    for record in external_sort(
        "compare", lists, marks, functools.partial(distribute_later, firsts), distributed, runtime
    ):
        for blob in record.attachments:
            later[blob.task].append(blob.piece(distributed))
    return later, found


def _subfolder(folder: str, step: object) -> str:
    """Name a folder beside the stage's, for one of its steps."""
    parent, _, name = folder.rpartition("/")
    return f"{parent}/{fingerprint(name, step)[:12]}"


def _reference_keys(reference: Survey, hashing: Hashing, vocab_size: int, folder: str, runtime: Runtime) -> list[Piece]:
    config = LoadConfig(runtime.id, folder, reference.format, reference.dtype, vocab_size)
    wanted = list(ranges.ranges(reference, ranges.cuts(reference, RANGE_BYTES)))
    records = runtime.map("hash", hash_range, [(hashing, config, document_range) for document_range in wanted])
    ranges.check_ids(wanted, records)
    return [blob.piece(folder) for record in records for blob in record.attachments]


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
        return cls() if selection.validation and not (selection.dedup or selection.dedup_against) else None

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

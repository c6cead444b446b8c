"""Shards, which hold documents in the store; the records of finished tasks; and the set that stages pass on.

A shard is a table, and one file for each per-token field. A file of ids holds nothing else, so the merge joins it as it
is. On a disk, those bytes may move into a growing token file. A `.moved` note then says where they are, so that a rerun
with any options can still check and read the shard.
"""

import dataclasses
import functools
import logging
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np

from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes, Ledger
from dasktok.core.stored import fingerprint
from dasktok.errors import BrokenLaw, InputError
from dasktok.formats import Content, Extent
from dasktok.formats.manifest import Provenance
from dasktok.stages.shards.documents import Documents, joined
from dasktok.stages.shards.fields import LINE, NUMBER, ROW, Field, sequences
from dasktok.stores import Disk, Missing, Piece, ThreadPool, crc32, store_for
from dasktok.workspace import load_sealed, sealed

Buffer = bytes | memoryview
_Table = list[tuple[Field, str, bytes | list[str]]]  # each field with its numpy type and its values
ENDING = ".moved"
log = logging.getLogger(__name__)
Stats = TypeVar("Stats")
T = TypeVar("T")


def token_fields(documents: Documents) -> list[Field]:
    return sorted(field for field in documents.fields if field.per == "token")


def pack_tokens(parts: Sequence[Documents], field: Field) -> list[memoryview]:
    """One per-token field of the parts, back to back, without a copy."""
    return [np.ascontiguousarray(part[field]).view(np.uint8).data for part in parts]


def pack_table(parts: Sequence[Documents]) -> bytes:
    table: _Table = []
    for field, first in parts[0].fields.items():
        values = first[:0] if field.per == "token" else np.concatenate([part[field] for part in parts])
        table.append((field, values.dtype.str, values.tolist() if values.dtype == object else values.tobytes()))
    return msgspec.msgpack.encode(table)


def unpack(table: Buffer, tokens: Sequence[Buffer] = ()) -> Documents:
    """Decode a shard's table. `tokens` has the bytes of each of the `token_fields`, which are otherwise empty."""
    documents = Documents(
        {
            field: np.array(values, object) if isinstance(values, list) else np.frombuffer(values, dtype)
            for field, dtype, values in msgspec.msgpack.decode(table, type=_Table)
        }
    )
    given = zip(token_fields(documents), tokens, strict=bool(tokens))
    return documents | {field: np.frombuffer(data, documents[field].dtype) for field, data in given}


@dataclass(frozen=True)
class _Note:
    places: list[Piece]  # named from the work folder, which may be mounted elsewhere for the next run


def current_locations(piece: Piece) -> Sequence[Piece]:
    """The ranges that hold what was written as `piece`, in order."""
    note = load_sealed(piece.url + ENDING, _Note) if isinstance(store_for(piece.url), Disk) else None
    return [dataclasses.replace(place, url=_root(piece) + place.url) for place in note.places] if note else [piece]


def note_move(piece: Piece, places: Sequence[Piece]) -> None:
    """Note where a piece's bytes now are, and then delete it. They must already be safely in those places."""
    store, root = store_for(piece.url), _root(piece)
    relative = [dataclasses.replace(place, url=place.url.removeprefix(root)) for place in places]
    store.write(piece.url + ENDING, [sealed(_Note(relative))])
    store.delete([piece.url])


def _root(piece: Piece) -> str:
    return piece.url.rsplit("/", 2)[0] + "/"


class Damaged(Missing):
    """A file of the work folder is not as it was written."""


@dataclass(frozen=True, slots=True)
class Blob:
    """A file in a stage's folder."""

    name: str
    size: int
    crc: int

    @property
    def task(self) -> int:
        return int(self.name.partition("-")[0])

    def piece(self, folder: str) -> Piece:
        return Piece(f"{folder}/{self.name}", 0, self.size, self.crc)


@dataclass(frozen=True, slots=True)
class Shard:
    table: Blob
    tokens: tuple[Blob, ...]  # one for each per-token field
    extents: tuple[Extent, ...]  # this and `empty`: one for each column
    empty: tuple[int, ...]  # documents with no sequence
    held_out: bool
    paired: bool = False  # whether its documents lay among those of the shard before it


@dataclass(frozen=True, slots=True)
class PlacedShard:
    """A shard with its folder, and with the rows, lines and documents that come before its partition."""

    shard: Shard
    folder: str
    rows_before: int = 0
    lines_before: int = 0
    numbers_before: int = 0
    source: int = 0  # in a merge, the number of its dataset, until documents are shuffled or packed

    def piece(self, field: Field) -> Piece:
        """The file of a per-token field, as it was written. `current_locations` tells if it has moved since."""
        return next(blob for blob in self.shard.tokens if blob.name.endswith(_ending(field))).piece(self.folder)

    def read(self, with_tokens: bool = True) -> Documents:
        places = (current_locations(blob.piece(self.folder)) for blob in self.shard.tokens if with_tokens)
        tokens = [b"".join(map(read_piece, own)) for own in places]
        documents = unpack(read_piece(self.shard.table.piece(self.folder)), tokens)
        offsets = {ROW: self.rows_before, LINE: self.lines_before, NUMBER: self.numbers_before}
        return documents | {field: documents[field] + offset for field, offset in offsets.items()}


def size_of(shards: Sequence[PlacedShard]) -> Extent:
    """Count the shards' documents, and their tokens in all columns."""
    extents = [placed.shard.extents for placed in shards]
    return Extent(sum(own[0].documents for own in extents), 0, sum(each.tokens for own in extents for each in own))


def _ending(field: Field) -> str:
    return f".{field.column}.{field.name}"


def write_shards(folder: str, task: int, batches: Sequence[Documents], renumber: bool = False) -> list[Shard]:
    """The batches as one shard, or as one for each side, the training side first. `renumber` counts them from 0."""
    sides: dict[bool, list[Documents]] = {}
    for batch, first in zip(batches, running_total(list(map(len, batches))), strict=False):
        batch = batch | {NUMBER: first + np.arange(len(batch))} if renumber else batch
        for side, documents in batch.sides().items():
            sides.setdefault(side, []).append(documents)
    shards = [_write_shard(folder, _new_name(task), sides[side], side) for side in sorted(sides)]
    return [*shards[:1], *(replace(shard, paired=True) for shard in shards[1:])]


def _write_shard(folder: str, name: str, parts: Sequence[Documents], held_out: bool) -> Shard:
    columns = parts[0].columns
    with ThreadPool(4) as pool:  # each write mostly waits for the store
        tokens = [
            pool.submit(_write, folder, name + _ending(field), pack_tokens(parts, field))
            for field in token_fields(parts[0])
        ]
        return Shard(
            _write(folder, f"{name}.table", [pack_table(parts)]),
            tuple(each.result() for each in tokens),
            tuple(sum((part.extent(column) for part in parts), Extent()) for column in columns),
            tuple(sum(int((part[sequences(column)] == 0).sum()) for part in parts) for column in columns),
            held_out,
        )


def write_blob(folder: str, task: int, ending: str, chunks: Iterable[Buffer]) -> Blob:
    return _write(folder, _new_name(task) + ending, chunks)


def _new_name(task: int) -> str:
    """Name a file. Each attempt has its own names, so two workers on one task cannot spoil each other's files."""
    return f"{task:06}-{secrets.token_hex(8)}"


def _write(folder: str, name: str, chunks: Iterable[Buffer]) -> Blob:
    piece = store_for(folder).write(f"{folder}/{name}", chunks)
    return Blob(name, piece.length, piece.crc)


def read_piece(piece: Piece) -> bytes:
    data = store_for(piece.url).read_exactly(piece.url, piece.offset, piece.length)
    if crc32(data) != piece.crc:
        raise Damaged(f"{piece.url} does not match its checksum.")
    return data


def write_table(folder: str, task: int, table: Documents) -> Blob:
    return write_blob(folder, task, ".table", [pack_table([table])])


def read_table(piece: Piece) -> Documents:
    return unpack(read_piece(piece))


def blob_ending(ending: str) -> str:
    """The ending of the parts of an output file, such as `.dropped` for `.dropped.jsonl`."""
    return "." + ending.split(".")[-2]


@dataclass(frozen=True)
class Stored(Generic[T]):
    """A value that is too big to send with each task. A worker reads it from the store, once."""

    piece: Piece
    kind: Any
    fingerprint: str

    @classmethod
    def of(cls, value: T, kind: Any, folder: str) -> "Stored[T]":
        data = msgspec.msgpack.encode(value, order="deterministic")
        return cls(write_blob(folder, 0, ".table", [data]).piece(folder), kind, fingerprint(data))

    def loaded(self) -> T:
        return _loaded(self.piece, self.kind)


@functools.lru_cache(maxsize=3)
def _loaded(piece: Piece, kind: Any) -> Any:
    return msgspec.msgpack.decode(read_piece(piece), type=kind)


@dataclass(frozen=True, slots=True)
class TaskRecord(Generic[Stats]):
    """Marks a task as done, and lists its files. It is written last, and the first one written is kept."""

    name: str  # begins with the task's number
    run_id: str
    stats: Stats
    shards: tuple[Shard, ...] = ()
    attachments: tuple[Blob, ...] = ()  # other files that must stay whole


def pieces_named(ending: str, records: Iterable[TaskRecord], folder: str) -> list[Piece]:
    """The parts of the output file with this ending that the tasks wrote."""
    blobs = (blob for record in records for blob in record.attachments)
    return [blob.piece(folder) for blob in blobs if blob.name.endswith(blob_ending(ending))]


def record_url(folder: str, name: str) -> str:
    return f"{folder}/records/{name}.json"


def recorded(folder: str, name: str, kind: Any, make: Callable[[], TaskRecord[Stats]]) -> TaskRecord[Stats]:
    """Return the stored record if its files are sound, or else make one. `kind` is the record's full type."""
    store, url = store_for(folder), record_url(folder, name)
    if store.stat(url):
        if record := sound_record(folder, name, kind):
            return record
        log.warning("The shard of partition %d was damaged, and is being made again.", int(name.partition("-")[0]))
        store.delete([url])
    record = make()
    return record if store.create(url, sealed(record)) else load_sealed(url, kind) or record


def sound_record(folder: str, name: str, kind: Any) -> TaskRecord | None:
    """The stored record, if every file that it lists still holds what was written."""
    record: TaskRecord | None = load_sealed(record_url(folder, name), kind)
    if not record or record.name != name:
        return None
    pieces = [blob.piece(folder) for blob in (*record.attachments, *(shard.table for shard in record.shards))]
    tokens = [blob.piece(folder) for shard in record.shards for blob in shard.tokens]
    return record if all(map(store_for(folder).holds, pieces)) and all(map(_is_somewhere, tokens)) else None


def _is_somewhere(piece: Piece) -> bool:
    """Whether a piece's bytes are intact, wherever they are. It looks again if they moved meanwhile."""
    holds, places = store_for(piece.url).holds, current_locations(piece)
    return all(map(holds, places)) or (current_locations(piece) != places and _is_somewhere(piece))


# The shards that one batch of documents was written to: one, or a training shard and then a held-out one.
Pair = Sequence[PlacedShard]


def pairs(shards: Sequence[PlacedShard]) -> list[Pair]:
    found: list[list[PlacedShard]] = []
    for placed in shards:
        if placed.shard.paired:
            found[-1].append(placed)
        else:
            found.append([placed])
    return list(found)


def read_pair(pair: Pair, with_tokens: bool = True) -> Documents:
    documents = joined([placed.read(with_tokens) for placed in pair])
    return documents.pick(np.argsort(documents[NUMBER])) if pair[1:] else documents


def numbered_through(shards: Sequence[PlacedShard]) -> tuple[list[PlacedShard], int]:
    """Number documents consecutively through pairs that each count from 0. Returns the shards and the total."""
    placed, total = [], 0
    for pair in pairs(shards):
        placed += [dataclasses.replace(placed, numbers_before=total) for placed in pair]
        total += sum(placed.shard.extents[0].documents for placed in pair)
    return placed, total


@dataclass(frozen=True, kw_only=True)
class ShardSet:
    """What one stage passes to the next. It only describes the shards, and stays on the driver."""

    shards: Sequence[PlacedShard]  # in the order of their documents
    numbered: int  # every document's NUMBER is below this
    drawn: int | None = None  # with --count and --shuffle: their positions in the shuffled order are below this
    draws: Sequence[Any] = ()  # in a mix, each dataset's `Draw`, if loading has made them
    listed_ids: Stored[frozenset[str]] | None = None  # those of --drop-ids that some row has
    validation: float | None  # the --validation share that decided their sides
    ledger: Ledger  # of the stages so far
    # The first stage's report, which the others pass on.
    provenance: Provenance
    tokenizer: bytes  # the tokenizer's spec; empty if that is not known
    tokenizer_config: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for `P.tokenizer/`
    lists: Mapping[str, Content]  # the files beside the tokens, such as the list of skipped rows, by their endings
    written: int  # shards that the first stage made in this run
    reused: int

    @property
    def documents(self) -> int:
        return sum(placed.shard.extents[0].documents for placed in self.shards)

    def changed(self, shards: Sequence[PlacedShard]) -> Self:
        """Return the set with other shards, each pair of which is numbered from 0."""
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

    def with_ledger_entry(self, stage: str, before: "ShardSet", changes: Changes) -> Self:
        """Add to the ledger the stage that made these shards from `before`. Raises if the counts do not agree."""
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
        """Raise if held-out tokens moved to the training side.

        No stage both drops those and repeats training tokens.
        """
        gained, lost = self._tokens(False) - before._tokens(False), before._tokens(True) - self._tokens(True)
        if gained > 0 and lost > 0:
            raise BrokenLaw(
                "Nothing crosses", f"The stage `{stage}` moved {lost:,} held-out tokens to the training side."
            )

    def _tokens(self, held_out: bool) -> int:
        return size_of([placed for placed in self.shards if placed.shard.held_out == held_out]).tokens

    def _empty(self, column: int) -> int:
        return sum(placed.shard.empty[column] for placed in self.shards)

    @property
    def fingerprint(self) -> str:
        """A hash of these very files. A shard that is made again has another name, and so changes it."""
        return fingerprint(
            [(placed.folder.rpartition("/")[2], placed.shard.table) for placed in self.shards], self.numbered
        )

"""What a tokenize task counts, the sums of those counts, and the warnings that they can give cause for."""

import itertools
import logging
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple

from dasktok.core.arrays import Tokens
from dasktok.core.ledger import Ledger
from dasktok.stages.shards import Blob, TaskRecord
from dasktok.tokenizers import Recipe

log = logging.getLogger(__name__)

UNKNOWN_SHARE = 0.01  # of the tokens
DOUBLED_SHARE = 0.1  # of the documents
ENOUGH_TOKENS = 20_000
MOST_WARNINGS = 20  # of the readers, that a record and a manifest keep

T = TypeVar("T")


def doubled_ends(tokens: Tokens, eod_id: int | None) -> int:
    """How many documents end in two end tokens."""
    if eod_id is None:
        return 0
    bounds = tokens.bounds()
    return int((tokens.ids[bounds[1:][bounds[1:] - bounds[:-1] > 1] - 2] == eod_id).sum())


@dataclass
class TokenWarnings:
    """Collects token counts, and gives each warning once, as soon as it has seen enough tokens."""

    recipe: Recipe
    documents: int = 0
    tokens: int = 0
    unknown: int = 0
    doubled: int = 0
    _given: set[str] = field(default_factory=set)

    def add(self, documents: int, tokens: int, unknown: int, doubled: int) -> None:
        self.documents, self.tokens = self.documents + documents, self.tokens + tokens
        self.unknown, self.doubled = self.unknown + unknown, self.doubled + doubled

    def warn(self, is_final: bool = True) -> None:
        if not is_final and self.tokens < ENOUGH_TOKENS:
            return
        for kind, message in self.messages().items():
            if kind not in self._given:
                self._given.add(kind)
                log.warning("%s", message)

    def messages(self) -> dict[str, str]:
        messages = {}
        if self.unknown > UNKNOWN_SHARE * self.tokens:
            messages["unknown"] = (
                f"About {self.unknown / self.tokens:.1%} of the tokens are the unknown token of {self.recipe.tokenizer}"
                ", so that text is lost. Choose a --tokenizer that covers it: a byte-level one, or one with byte "
                "fallback, loses nothing."
            )
        if self.doubled > DOUBLED_SHARE * self.documents:
            cause = "the texts end with it already. Drop --append-eod"
            if self.recipe.suffix_ids[-1:] == (self.recipe.eod_id,):
                cause = "the tokenizer adds it by itself. Drop --append-eod, or add --no-add-special-tokens"
            share = self.doubled / self.documents
            messages["doubled"] = f"{share:.0%} of the documents end in two end tokens ({self.recipe.eod_id}): {cause}."
        return messages


class Counts(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one file holds. What became of its rows is in the ledger. The tuples have an entry for each column."""

    file: int
    stored_bytes: int = 0
    rows: int = 0
    lines: int = 0
    repaired: int = 0
    numbered: int = 0
    present: tuple[int, ...] = ()  # batches in which some row had the column
    fields: tuple[int, ...] = ()  # the same, for the fields of --where
    empty: tuple[int, ...] = ()
    text_bytes: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    unknown: tuple[int, ...] = ()  # these two stay empty where the engine cannot tell
    special: tuple[int, ...] = ()
    doubled: int = 0  # documents, of all columns, that end in two end tokens
    blank: int = 0  # under --count, rows that are sure to give no document

    def __add__(self, other: "Counts") -> "Counts":
        return summed([self, other], self.file)


def summed(counts: Iterable[Counts], file: int = -1) -> Counts:
    """Sum counts a field at a time, which for many files is several times as fast as adding them in pairs."""
    total, rest = astuple(Counts(file)), map(astuple, counts)
    while some := list(itertools.islice(rest, 4096)):
        total = tuple(
            tuple(map(sum, itertools.zip_longest(*own, fillvalue=0))) if isinstance(own[0], tuple) else sum(own)
            for own in zip(total, *some, strict=True)
        )
    return Counts(file, *total[1:])


@dataclass(frozen=True, slots=True)
class Spool:
    """A temporary file of parsed rows. A partition too big for one task is unpacked into spools, one for each task."""

    name: str
    blob: Blob
    stored_bytes: int  # of the input


@dataclass(frozen=True, slots=True)
class Stats:
    engine: str
    ledger: Ledger
    counts: Sequence[Counts] = ()
    warnings: tuple[str, ...] = ()  # from the readers
    spools: tuple[Spool, ...] = ()  # if the partition was unpacked; the spools' records then hold the counts

    @property
    def total(self) -> Counts:
        return summed(self.counts)


TokenizeRecord = TaskRecord[Stats]  # its attachments list its skipped rows, and those that a benchmark dropped


class Packed(Sequence[T]):
    """Values that are kept as bytes and decoded on use, since the driver has some for every partition and file."""

    def __init__(self, items: Iterable[bytes], unpack: Callable[[bytes], T]) -> None:
        self._items, self._unpack = tuple(items), unpack

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, at: Any) -> Any:
        return self._unpack(self._items[at])


_packed, _unpacked = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Counts).decode


def pack_record(record: TokenizeRecord) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(record), 1)


def unpack_record(data: bytes) -> TokenizeRecord:
    return msgspec.msgpack.decode(zlib.decompress(data), type=TokenizeRecord)


def as_one_record(unpacked: TokenizeRecord, spooled: Sequence[TokenizeRecord]) -> TokenizeRecord:
    """An unpacked partition's record, as if one task had done it all."""
    by_file = itertools.groupby((each for record in spooled for each in record.stats.counts), lambda each: each.file)
    return TaskRecord(
        unpacked.name,
        unpacked.run_id,
        Stats(
            spooled[-1].stats.engine,
            ledger_of(spooled),
            tuple(summed(own, file) for file, own in by_file),
            tuple(warning for record in spooled for warning in record.stats.warnings),
        ),
        tuple(shard for record in spooled for shard in record.shards),
        tuple(blob for record in spooled for blob in record.attachments),
    )


def ledger_of(records: Iterable[TokenizeRecord]) -> Ledger:
    return sum((record.stats.ledger for record in records), Ledger())


def counts_by_file(files: int, columns: int, records: Iterable[TokenizeRecord]) -> Sequence[Counts]:
    zeros = (0,) * columns
    totals = [b""] * files
    for counts in (each for record in records for each in record.stats.counts):
        before = totals[counts.file]
        totals[counts.file] = _packed(_unpacked(before) + counts if before else counts)
    empty = (_packed(Counts(at, present=zeros, empty=zeros, text_bytes=zeros, tokens=zeros)) for at in range(files))
    return Packed((own or blank for own, blank in zip(totals, empty, strict=True)), _unpacked)

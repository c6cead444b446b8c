"""`P.manifest.json`: what a finished dataset holds and how it was made. It is written last, so it marks the finish."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec

from dasktok.core.ledger import Changes, Ledger, StageCounts
from dasktok.core.stored import Unreadable, decode, encode, hashed
from dasktok.errors import DatasetError, StoreError
from dasktok.stores import Missing, redacted, store_for

ENDING = ".manifest.json"
TOKENIZER_ENDING = ".tokenizer.json.gz"
SKIPPED_ENDING = ".skipped.jsonl"
DROPPED_ENDING = ".dropped.jsonl"
CARD_ENDING = ".card.md"  # a build writes it after the manifest
LIST_ENDINGS = SKIPPED_ENDING, DROPPED_ENDING
UNMATCHED_ENDING = ".unmatched.txt"  # the ids of `--drop-ids` that no row has
# For `--append`: the MinHash of every document that was compared, and the hash of each one dropped after `--dedup`.
MINHASH_ENDING, HASHES_ENDING = ".minhash.keys", ".hashes.keys"
SIDE_ENDINGS = *LIST_ENDINGS, UNMATCHED_ENDING, MINHASH_ENDING, HASHES_ENDING
WITH_PATHS = ".csv.gz", ".ds.metadata"  # index files that name inputs or the tokenizer, and so differ between machines
FORMAT_VERSION = 2  # a dataset with no mask, packs or folder has 1, so that earlier versions read it too
UNLIKE_SPLITS = "unlike_splits"  # the note of a merge whose sides do not follow from one share
MOST_LEFT_OUT = 1000
TOP_PATTERNS = 5
SHOWN_GROUPS, SHOWN_PAIRS = 5, 3
_STORE_AND_PATH = re.compile(r"([^/]*//[^/]*|)(.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Input:
    source: str
    size: int
    version: str
    rows: int
    lines: int
    tokens: tuple[int, ...]  # for each column
    marks: tuple[tuple[int, int], ...] = ()  # a few (byte, rows before it), at which reading can begin
    row_range: tuple[int, int] | None = None  # the start and stop of a slice; `rows` counts only those within it
    options: tuple[tuple[str, str], ...] = ()  # how its dataset says to read it
    crc32: str | None = None  # a build takes it of a file on a disk, whose version does not survive a copy

    @property
    def first_row(self) -> int:
        return self.row_range[0] if self.row_range else 0


@dataclass(frozen=True, kw_only=True)
class Column:
    """The first stage gives `rows_empty`, `text_bytes` and the last two. Writing fills in the rest."""

    name: str
    rows_with_text: int = 0
    rows_empty: int
    rows_filtered: int = 0
    rows_skipped: int = 0
    text_bytes: int = 0
    documents: int = 0
    sequences: int = 0
    tokens: int = 0
    unknown_tokens: int | None = None
    special_tokens_in_text: int | None = None


@dataclass(frozen=True)
class Output:
    """One token file with its index. Its files are named `stem` and an ending."""

    stem: str
    column: str
    documents: int
    sequences: int
    tokens: int
    split: str | None = None  # `train` or `valid`, with --validation
    target_tokens: int | None = None  # with a mask
    packs: int | None = None


@dataclass(frozen=True)
class File:
    name: str  # from the manifest's folder
    size: int
    crc32: str
    runs: tuple[tuple[int, str], ...] = ()  # (length, CRC-32) of its successive parts, which narrow down any damage


@dataclass(frozen=True)
class Link:
    """Names another dataset, so that it is found after both have moved, and so that a change to it shows."""

    address: str
    relative: str | None  # from the folder of the manifest, if both are in one store
    checksum: str

    @classmethod
    def of(cls, dataset: str, checksum: str, prefix: str) -> Self:
        (store, path), (own_store, own_path) = (
            _STORE_AND_PATH.findall(redacted(each))[0] for each in (dataset, prefix)
        )
        relative = posixpath.relpath(path, posixpath.dirname(own_path)) if store == own_store else None
        return cls(redacted(dataset), relative, checksum)

    def places(self, prefix: str) -> list[str]:
        """Where the dataset may be, as seen from the manifest at `prefix`, with the likelier place first."""
        store, path = _STORE_AND_PATH.findall(redacted(prefix))[0]
        beside = self.relative and store + posixpath.normpath(posixpath.join(posixpath.dirname(path), self.relative))
        return list(dict.fromkeys(filter(None, (beside, self.address))))

    def moved(self, old_prefix: str, prefix: str) -> Self:
        """The link for another manifest."""
        return replace(self.of(self.places(old_prefix)[0], self.checksum, prefix), address=self.address)

    def is_of(self, other: "Link", prefix: str) -> bool:
        return self.checksum == other.checksum or other.address in self.places(prefix)


@dataclass(frozen=True, order=True)
class Place:
    """A place in a dataset's order of drawing: before the documents with this hash, from this position on."""

    epoch: int = 0
    hash: int = 0
    position: int = 0


@dataclass(frozen=True)
class DrawEnd:
    """Where the draws of one dataset ended, in a mix and in those that it came after."""

    link: Link
    lineages: tuple[str, ...]  # which a dataset that is made from it, or from the same rows, shares
    tokenized: str  # a hash of what decided its documents' ids, and so their order
    seed: int
    vocab_size: int  # its own, which decides how its ids are hashed. It is 0 for another tool's dataset
    place: Place = Place()
    used: int = 0  # the tokens before that place, when its training side had `tokens`
    tokens: int = 0


@dataclass(frozen=True)
class Merged:
    """One of the datasets that `dasktok merge` joined."""

    dataset: str
    size: int
    documents: int  # of each column. These two are what it gave, and in a mix, to the training side
    tokens: int
    tokens_asked: int | None = None  # these two: in a mix
    epochs: float | None = None
    options: dict[str, Any] | None = None  # those that made it, without the defaults
    link: Link | None = None


@dataclass(frozen=True)
class Built:
    """Which recipe built the dataset, and from what."""

    recipe: Link
    name: str
    key: str  # a hash of all that the dataset depends on
    options: dict[str, Any]  # as the recipe gave them
    needs: dict[str, str]  # a hash of each other dataset, benchmark or list that it read


@dataclass(frozen=True)
class Excerpt:
    file: str
    row: int
    text: str  # empty if it cannot be shown


@dataclass(frozen=True)
class TwinGroup:
    first: Excerpt
    dropped: int  # the documents whose earliest twin it is


@dataclass(frozen=True)
class TwinPair:
    earlier: Excerpt  # both begin shortly before their first difference
    dropped: Excerpt
    similarity: float | None  # Jaccard's, of their shingles


@dataclass(frozen=True)
class NearDuplicates:
    """What `--near-dedup` shows of its work: the largest groups, and pairs from groups that were picked at random."""

    groups: tuple[TwinGroup, ...]
    pairs: tuple[TwinPair, ...]

    def after(self, earlier: "NearDuplicates | None") -> "NearDuplicates":
        """Join this report to that of the dataset that is appended to. A group is counted where it is listed."""
        groups: dict[tuple[str, int], TwinGroup] = {}
        for group in (*(earlier.groups if earlier else ()), *self.groups):
            known = groups.get(key := (group.first.file, group.first.row))
            groups[key] = replace(known, dropped=known.dropped + group.dropped) if known else group
        largest = sorted(groups.values(), key=lambda group: -group.dropped)[:SHOWN_GROUPS]
        return NearDuplicates(tuple(largest), (*self.pairs, *(earlier.pairs if earlier else ()))[:SHOWN_PAIRS])


@dataclass(frozen=True)
class Listed:
    """What `--drop-ids` was given."""

    ids: int
    unmatched: int
    first_unmatched: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """What `--decontaminate` found of one benchmark."""

    benchmark: str
    items: int
    items_too_short: int
    items_found: int
    documents: int  # these two were dropped. A document counts for each benchmark that it matches
    tokens: int
    top_patterns: tuple[tuple[str, int], ...]  # with their documents
    unicode_version: str
    found: tuple[int, ...]  # the numbers of the items found, counted through the benchmark


def combined_overlaps(overlaps: Iterable[Overlap]) -> tuple[Overlap, ...]:
    """Combine the reports into one for each benchmark. A pattern is counted only in the reports that list it."""
    combined: dict[tuple[str, int], Overlap] = {}
    for each in overlaps:
        if other := combined.get((each.benchmark, each.items)):
            found = tuple(sorted({*other.found, *each.found}))
            patterns = Counter(dict(other.top_patterns)) + Counter(dict(each.top_patterns))
            each = replace(each, documents=other.documents + each.documents, tokens=other.tokens + each.tokens)
            top = tuple(patterns.most_common(TOP_PATTERNS))
            each = replace(each, found=found, items_found=len(found), top_patterns=top)
        combined[each.benchmark, each.items] = each
    return tuple(combined.values())


@dataclass(frozen=True, kw_only=True)
class Contents:
    """The part of a manifest that says what its files hold."""

    format_version: int = 1
    dasktok_version: str
    created: str
    fingerprint: str
    format: str
    dtype: str
    documents: int  # this and `tokens` are sums over the columns
    tokens: int
    target_tokens: int | None = None  # with a mask
    packs: int | None = None
    pack_length: int | None = None  # the most tokens in one
    ledger: Ledger = Ledger()  # noqa: RUF009 - of the first column. The next seven are its sums
    rows_read: int
    rows_skipped: int
    rows_filtered: int  # the sum of the next two
    dropped: dict[str, int] = field(default_factory=dict)
    unused: dict[str, int] = field(default_factory=dict)
    added: dict[str, int] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)
    outputs: tuple[Output, ...]
    files: tuple[File, ...]  # in the order of publishing: data before indexes


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The part that says what was read, and how it became tokens."""

    bytes_read: int  # of the inputs as stored; less than their sizes with --count
    rows_repaired: int
    engine: str
    options: dict[str, Any]
    recipe: dict[str, Any]
    columns: tuple[Column, ...]
    sentence_splitter: str | None = None
    dataset: dict[str, Any] | None = None
    row_ids: bool = False  # whether the source rows have ids
    merged: tuple[Merged, ...] = ()
    one_recipe: bool = True  # whether `recipe` and `options` are true of every document
    warnings: tuple[str, ...] = ()
    listing: StageCounts | None = None  # the files under the input: those found, left out by reason, and read
    files_left_out: int = 0
    left_out: tuple[str, ...] = ()  # the first of them
    chat: dict[str, str] | None = None  # a hash of the template with its variables, and the time that it was told
    benchmarks: tuple[Overlap, ...] = ()
    near_duplicates: NearDuplicates | None = None
    listed: Listed | None = None
    built: Built | None = None
    draws: tuple[DrawEnd, ...] = ()  # in a mix, the first are those of `merged`
    lineages: tuple[str, ...] = ()  # in a merge, of each tokenized dataset that went into it
    inputs: tuple[Input, ...]


@dataclass(frozen=True, kw_only=True)
class Manifest(Provenance, Contents):
    def __post_init__(self) -> None:
        """Brings what an earlier version stored up to date."""
        if not self.ledger.stages and self.columns:
            object.__setattr__(self, "ledger", self._ledger_of_sums())
        if not self.options.get("max_length") or self.options.get("pack") == "concat":
            self.options["too_long"] = None

    def _ledger_of_sums(self) -> Ledger:
        """Build a ledger from the totals of a manifest that stores none.

        Such a manifest does not count the empty documents that its format left out, and may give no reasons.
        """
        reasons = {"bad": self.rows_skipped, **self.dropped, **self.unused}
        reasons["filter"] = self.rows_filtered - sum(self.dropped.values()) - sum(self.unused.values())
        changes, documents = Changes() + Changes(reasons, self.added, self.notes), self.columns[0].documents
        rest = self.rows_read + changes.growth - documents
        return Ledger.of("tokenize", self.rows_read, documents, changes + Changes({"empty": rest}, {"more": -rest}))

    @property
    def has_own_ledger(self) -> bool:
        """Whether the run that made it checked the laws."""
        return self.ledger.stages[-1].stage == "write"

    @property
    def masked(self) -> bool:
        return self.target_tokens is not None

    @property
    def holds_conversations(self) -> bool:
        """Whether it may. A merge records only its first dataset's options, but keeps the mask of any."""
        return self.masked or bool(self.options.get("chat"))

    @property
    def token_files(self) -> list[File]:
        """The files that hold the documents: all but the tokenizer's, and the lists beside them."""
        others = (*SIDE_ENDINGS, TOKENIZER_ENDING)
        return [file for file in self.files if not file.name.endswith(others) and ".tokenizer/" not in file.name]

    @property
    def checksum(self) -> str:
        """A hash of the documents, which stays the same when the dataset is moved or made again."""
        return hashed([(file.size, file.crc32) for file in self.token_files if not file.name.endswith(WITH_PATHS)])

    def outdated_options(self) -> list[str]:
        """Return the options of an older dataset that can give another result today."""
        cut_copies = ["dedup"] if self.options.get("too_long") == "split" else []
        names = [
            "chat",
            "where",
            "decontaminate",
            "dedup_against",
            "weights",
            "train_tokens",
            "max_epochs",
            *cut_copies,
        ]
        return [] if self.has_own_ledger else list(filter(self.options.get, names))

    def split_share(self, column: str) -> float | None:
        """The share of `--validation`, if that and a text in this column tell the text's side. Otherwise None."""
        # A manifest with no ledger of its own split conversations by how they were stored, and merged any splits.
        is_older = not self.has_own_ledger and (self.options.get("chat") or self.merged[1:])
        is_by_text = (
            column == self.columns[0].name and not is_older and not self.notes.keys() & {"moved", UNLIKE_SPLITS}
        )
        return self.options.get("validation") if is_by_text else None

    def ledger_of(self, column: str) -> Ledger:
        return self.ledger.leaving(next(each.documents for each in self.columns if each.name == column))

    def to_json(self) -> bytes:
        return encode(self, indent=1)


def beside(prefix: str, name: str) -> str:
    """The address of one of a manifest's files."""
    if {"", ".", ".."} & set(name.split("/")):
        raise DatasetError(f"{prefix}{ENDING} names {name}, which is not a file beside it.")
    return f"{prefix.rpartition('/')[0]}/{name}"


def read_manifest(prefix: str) -> Manifest | None:
    url = prefix + ENDING
    try:
        data = store_for(url).read(url)
    except Missing:
        return None
    manifest = decode(data, Manifest, url, FORMAT_VERSION)
    if wrong := _contradicted(manifest):
        raise Unreadable(f"{url} is damaged, or was not written by dasktok: its `{wrong}` cannot be right.")
    return manifest


class _Named(msgspec.Struct):
    name: str


class _Files(msgspec.Struct):
    """What the manifest of every version has."""

    dasktok_version: str
    files: list[_Named]


def files_of(prefix: str) -> set[str]:
    """The addresses of the manifest at this prefix and of its files. It is empty if there is no such manifest."""
    try:
        listed = msgspec.json.decode(store_for(prefix).read(prefix + ENDING), type=_Files)
    except (StoreError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return set()
    return {
        prefix + ENDING,
        prefix + CARD_ENDING,
        *(f"{prefix.rpartition('/')[0]}/{file.name}" for file in listed.files),
    }


def _contradicted(manifest: Manifest) -> str | None:
    """Return the first key whose value has the right type but contradicts the rest of the manifest."""
    outputs, columns = manifest.outputs, manifest.columns
    sound = {
        "dtype": manifest.dtype in ("uint16", "int32", "uint32"),
        "recipe": isinstance(manifest.recipe.get("vocab_size"), int),
        "outputs": outputs and sum(each.tokens for each in outputs) == manifest.tokens,
        "packs": all(bool(each.packs) == bool(manifest.pack_length) for each in outputs),
        "target_tokens": all((each.target_tokens is None) == (manifest.target_tokens is None) for each in outputs),
        "columns": {each.name for each in columns} == {each.column for each in outputs},
        "ledger": manifest.ledger.is_balanced,
        "inputs": manifest.inputs and all(len(each.tokens) == len(columns) for each in manifest.inputs),
    }
    return next((key for key, is_sound in sound.items() if not is_sound), None)

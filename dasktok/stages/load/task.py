"""What a worker does in a merge: a range of a dataset's documents becomes ordinary shards and a record."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import Tokens, running_total
from dasktok.dataset.token_file import TokenFile
from dasktok.errors import DatasetError
from dasktok.formats import FORMATS, Vocabulary, origins
from dasktok.formats.manifest import File, beside
from dasktok.formats.origins import Origins
from dasktok.stages.base import WriteFiles
from dasktok.stages.draw import Draw
from dasktok.stages.load.survey import TokenFileInfo, unaligned
from dasktok.stages.shards import (
    Blob,
    Documents,
    Shard,
    TaskRecord,
    blob_ending,
    fields,
    recorded,
    write_blob,
    write_shards,
)
from dasktok.stores import combined_crc, crc32, store_for

T = TypeVar("T")
BATCH_DOCUMENTS = 32 * origins.BLOCK
BATCH_BYTES = 48 << 20


@dataclass(frozen=True)
class LoadConfig:
    """The settings that every task of a merge shares."""

    run_id: str
    folder: str
    format: str
    dtype: str
    vocab_size: int  # 0 if it is not known
    has_ids: bool = False  # whether any dataset has row ids, as then every row needs one
    masked: bool = False  # whether any dataset has a mask, as then every document needs one
    keeps_packs: bool = False
    carried: tuple[tuple[str, int], ...] = ()  # the endings of the files to copy, with the size of their parts
    renumbers: bool = False  # whether each shard is numbered from 0, and not from its range's start


@dataclass(frozen=True)
class DocumentRange:
    """One task's input. It lies within one token file of each column."""

    number: int
    member: int
    prefix: str
    starts: tuple[tuple[TokenFileInfo, int], ...]  # for each column: its file, and the first document there
    first: int  # the number of that document in its split
    documents: int
    held_out: bool
    vocabulary: Vocabulary | None
    lists: tuple[File, ...]  # a dataset's first range also copies the files beside its tokens
    masked: bool
    draw: Draw | None = None

    @property
    def name(self) -> str:
        return f"{self.number:06}"

    @property
    def size(self) -> int:
        return sum(token_file.size * self.documents // token_file.extent.documents for token_file, _ in self.starts)

    def __str__(self) -> str:
        token_file, start = self.starts[0]
        return f"documents {start:,} to {start + self.documents:,} of {token_file.url}"


@dataclass(frozen=True, slots=True)
class ColumnRead:
    crc: int  # this and `size` describe the ids that were read
    size: int
    joined: int  # documents whose sequences became one


LoadRecord = TaskRecord[tuple[ColumnRead, ...]]  # its attachments are its dataset's lists


def load_range(config: LoadConfig, wanted: DocumentRange) -> LoadRecord:
    return recorded(config.folder, wanted.name, LoadRecord, functools.partial(_load, config, wanted))


def _load(config: LoadConfig, wanted: DocumentRange) -> LoadRecord:
    def write(documents: Documents, first: int) -> list[Shard]:
        kept = wanted.draw.of(documents, first) if wanted.draw else documents
        return write_shards(config.folder, wanted.number, [kept], config.renumbers)

    shards, read = read_range(config, wanted, write)
    carried = ((file, step) for file in wanted.lists for ending, step in config.carried if file.name.endswith(ending))
    lists = tuple(blob for file, step in carried for blob in _copied(wanted, file, step, config.folder))
    return TaskRecord(wanted.name, config.run_id, read, tuple(shards), lists)


def write_of_range(write: WriteFiles, config: LoadConfig, wanted: DocumentRange) -> LoadRecord:
    """Call `write` on each batch of the range, without copying its tokens. Its files are the record's attachments."""

    def make() -> LoadRecord:
        blobs, read = read_range(config, wanted, lambda own, _: list(write(own, config.folder, wanted.number)))
        return TaskRecord(wanted.name, config.run_id, read, attachments=tuple(blobs))

    return recorded(config.folder, wanted.name, LoadRecord, make)


def read_document(config: LoadConfig, wanted: DocumentRange, place: int) -> Documents:
    starts = tuple((token_file, start + place) for token_file, start in wanted.starts)
    return read_range(config, dataclasses.replace(wanted, starts=starts, documents=1), lambda own, _: [own])[0][0]


def read_range(
    config: LoadConfig, wanted: DocumentRange, use: Callable[[Documents, int], list[T]]
) -> tuple[list[T], tuple[ColumnRead, ...]]:
    """Read the range, and call `use` with each batch and the number of its first document in its split."""
    columns = [_Column(token_file, start, wanted.vocabulary) for token_file, start in wanted.starts]
    results: list[T] = []
    for start, stop in _batches(columns, wanted.documents, config.keeps_packs):
        checkpoint()
        found, *others = (column.origins(start, stop) for column in columns)
        if not all(np.array_equal(found.rows, other.rows) for other in others):
            raise unaligned(wanted.prefix)
        per_document = {
            fields.ROW: found.rows,
            fields.LINE: found.lines,
            fields.NUMBER: np.arange(start, stop),
            fields.HELD_OUT: np.full(stop - start, wanted.held_out),
        }
        if config.has_ids:
            per_document[fields.ROW_ID] = np.array(found.row_ids or [""] * (stop - start), object)
        if config.keeps_packs:
            per_document[fields.STARTS_PACK] = columns[0].starts_pack(start, stop)
        documents = Documents.of([column.tokens(start, stop, config) for column in columns], per_document)
        for number, column in enumerate(columns if config.masked else ()):
            documents |= {fields.mask(number): column.mask(start, stop, wanted.masked, config.keeps_packs)}
        results += use(documents, wanted.first + start)
    return results, tuple(ColumnRead(column.crc, column.size, column.joined) for column in columns)


def _batches(columns: Sequence["_Column"], documents: int, keeps_packs: bool) -> Iterator[tuple[int, int]]:
    """Cut the range into batches. A pack belongs to the range and the batch in which it starts."""

    def whole(place: int) -> int:
        return columns[0].file.next_pack(columns[0].first + place) - columns[0].first if keeps_packs else place

    start, documents = whole(0), whole(documents)
    while start < documents:
        stop = min(documents, start + BATCH_DOCUMENTS)
        bounds = [column.file.index.bounds(column.first + start, column.first + stop) for column in columns]
        sizes = 4 * np.sum(bounds, axis=0)  # at the widest
        stop = whole(start + max(1, int(np.searchsorted(sizes, sizes[0] + BATCH_BYTES, "right")) - 1))
        yield start, stop
        start = stop


def _copied(wanted: DocumentRange, file: File, step: int, folder: str) -> list[Blob]:
    url, blobs = beside(wanted.prefix, file.name), []
    for start in range(0, file.size, step):
        checkpoint()
        data = store_for(url).read(url, start, min(file.size, start + step))
        blobs.append(write_blob(folder, wanted.number, blob_ending(file.name), [data]))
    require_checksum(url, file, combined_crc((blob.crc, blob.size) for blob in blobs), sum(blob.size for blob in blobs))
    return blobs


def require_checksum(url: str, file: File, crc: int, size: int) -> None:
    if (f"{crc:08x}", size) != (file.crc32, file.size):
        raise DatasetError(f"{url} does not match its checksum. `dasktok verify` tells where it is damaged.")


class _Column:
    """Reads a range of one token file in order, and keeps the checksum of the ids that it has read."""

    def __init__(self, token_file: TokenFileInfo, first: int, vocabulary: Vocabulary | None) -> None:
        self.info, self.first = token_file, first
        self.crc = self.size = self.joined = 0
        format = FORMATS[token_file.format]
        # A file's first range checks the files whose checksums cannot be combined from those of the ids.
        for file in () if first else token_file.files[format.is_bare :]:
            url = token_file.url_of(file)
            require_checksum(url, file, *store_for(url).checksum(url))
        self.file = TokenFile(token_file.url, format, vocabulary).checked()

    def starts_pack(self, start: int, stop: int) -> NDArray[np.bool_]:
        return self.file.starts_pack(self.first + start, self.first + stop)

    def mask(self, start: int, stop: int, is_stored: bool, packed: bool) -> NDArray[np.bool_]:
        bounds = self.file.index.bounds(self.first + start, self.first + stop)
        if is_stored:
            return self.file.data.mask(int(bounds[0]), int(bounds[-1]))
        mask = np.ones(bounds[-1] - bounds[0], bool)
        mask[bounds[:-1][np.diff(bounds) > 0] - bounds[0]] = not packed
        return mask

    def origins(self, start: int, stop: int) -> Origins:
        start, stop = self.first + start, self.first + stop
        if not self.info.files:
            return Origins(np.arange(start, stop), np.arange(start, stop), None)
        return self.file.origins_between(start, stop)

    def tokens(self, start: int, stop: int, config: LoadConfig) -> Tokens:
        start, stop, url = self.first + start, self.first + stop, self.file.url
        bounds = self.file.index.bounds(start, stop)
        lengths, sequences = self.file.index.structure(start, stop)
        if (lengths < 0).any() or not np.array_equal(
            running_total(lengths, int(bounds[0]))[running_total(sequences)], bounds
        ):
            raise DatasetError(f"The index of {url} contradicts itself between documents {start:,} and {stop:,}.")
        if not FORMATS[config.format].keeps_sequences:
            self.joined += int((sequences > 1).sum())
            lengths, sequences = np.diff(bounds)[np.diff(bounds) > 0], (np.diff(bounds) > 0).astype(np.int64)
        if len(lengths) and lengths.max() >= 2**31:
            raise DatasetError(f"{url} has a document of {lengths.max():,} tokens, and 2^31 - 1 is the most.")
        ids = self._ids(int(bounds[0]), int(bounds[-1]))
        limit = config.vocab_size or np.iinfo(config.dtype).max + 1
        if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < limit:
            at = int(ids.argmin() if ids.min() < 0 else ids.argmax())
            raise DatasetError(
                f"{url} has the id {ids[at]} at token {int(bounds[0]) + at:,}, which is outside 0 to {limit - 1:,}. "
                "It is damaged, or was made with another tokenizer."
            )
        return Tokens(ids.astype(config.dtype, copy=False), lengths.astype(np.int32), sequences.astype(np.int32))

    def _ids(self, start: int, stop: int) -> NDArray[np.integer]:
        if not self.file.format.is_bare:
            return self.file.data.ids(start, stop)
        url, dtype = self.file.url, self.file.index.dtype
        data = store_for(url).read_exactly(url, start * dtype.itemsize, (stop - start) * dtype.itemsize)
        self.crc, self.size = crc32(data, self.crc), self.size + len(data)
        return np.frombuffer(data, dtype)

"""A finished dataset as a sequence of documents. It notices when its files are replaced while it is open."""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex, TypeVar, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.core.units import counted, readable_count
from dasktok.dataset.info import describe
from dasktok.dataset.locate import Location
from dasktok.dataset.report import Report
from dasktok.dataset.token_file import TokenFile
from dasktok.dataset.windows import Windows
from dasktok.errors import DatasetError
from dasktok.formats import RowFormat, origins
from dasktok.formats.manifest import ENDING, Manifest, read_manifest
from dasktok.stores import Access, Entry, Missing, current_access, store_for
from dasktok.stores.access import MOST_THREADS, in_parallel
from dasktok.tokenizers import Decoder
from dasktok.workspace import Workspace

HEAD_BYTES = 512  # a manifest's date and fingerprint lie within these
T = TypeVar("T")
Ids = NDArray[np.integer]
# Token files. Each holds a few of the 65,530 mappings that Linux allows a process, and one with rows also memory.
MOST_OPEN, MOST_OPEN_WITH_ROWS = 2048, 128


@dataclass
class ReplacementCheck:
    """Notices when an open dataset is replaced, by checking its manifest after each read.

    Publishing removes the manifest first.

    For another tool's files, the token file stands in for the manifest.
    """

    location: Location
    seen: Entry | bytes | None = None

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Wrap a block that reads the dataset's files, and raise if the dataset was replaced meanwhile."""
        if self.location.is_on_disk or not (self.seen or self.location.manifest):
            self._confirm()  # to touch a mapped file that was cut short would kill the process
        try:
            yield
        finally:
            self._confirm()

    def _confirm(self) -> None:
        if (stamp := self._stamp()) and stamp == self.seen:
            return
        if not (self._stands(self.location.manifest, stamp) if self.location.manifest else not self.seen):
            raise DatasetError(f"{self.location.prefix} was replaced after it was opened. Open it again.")
        self.seen = stamp

    def _stamp(self) -> Entry | bytes | None:
        location, store = self.location, store_for(self.location.prefix)
        if not location.manifest:
            return store.stat(location.stems[0] + location.format.data_ending)
        if location.is_on_disk:
            return store.stat(location.prefix + ENDING)
        with contextlib.suppress(Missing):
            return store.read(location.prefix + ENDING, 0, HEAD_BYTES)
        return None

    def _stands(self, opened: Manifest, stamp: Entry | bytes | None) -> bool:
        if isinstance(stamp, bytes) and opened.created.encode() in stamp and opened.fingerprint.encode() in stamp:
            return True
        workspace = Workspace(self.location.prefix)
        is_publishing = workspace.store.stat(workspace.journal)
        standing = read_manifest(workspace.prefix)
        return _contents(standing) == _contents(opened) if standing else not is_publishing


def _contents(manifest: Manifest) -> tuple:
    return [(file.name, file.size, file.crc32) for file in manifest.files], [each.source for each in manifest.inputs]


class SourceRow(NamedTuple):
    file: str
    row: int  # from 0, within that file


class _Part(NamedTuple):
    """What one token file holds of a span: its place among the spans' rows, and its tokens in the file."""

    row: int
    column: int
    file: int
    start: int
    stop: int


class Dataset:
    """The documents of one column. Made by `dasktok.open` and `dasktok.tokenize`.

    `len(data)` counts documents, `data[7]` is a read-only numpy array of ids, and `data[7:9]` or `data[[3, 1]]` a
    list of them.
    `data.report` is the summary of the run that returned it, and None if it was opened.
    """

    def __init__(
        self,
        location: Location,
        report: Report | None = None,
        tokenizer: str | None = None,
        replacement: ReplacementCheck | None = None,
    ) -> None:
        self.report = report
        self._location, self._tokenizer = location, tokenizer
        self._access, self._replacement = current_access(), replacement or ReplacementCheck(location)
        self._files: dict[int, TokenFile] = {}
        extents: list[Any] = [
            location.output(stem) or self._read(0, lambda file: file.index.extent) for stem in location.stems
        ]
        self._starts = running_total([extent.documents for extent in extents])
        self._token_starts = running_total([extent.tokens for extent in extents])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def tokens(self) -> int:
        """The number of tokens in all documents."""
        return int(self._token_starts[-1])

    @property
    def dtype(self) -> np.dtype:
        return self._read(0, lambda file: file.index.dtype)

    @property
    def manifest(self) -> dict[str, Any] | None:
        """The content of `P.manifest.json`; None for files from other tools."""
        return msgspec.json.decode(self._location.manifest.to_json()) if self._location.manifest else None

    @overload
    def __getitem__(self, key: SupportsIndex) -> Ids: ...
    @overload
    def __getitem__(self, key: slice | Iterable[SupportsIndex]) -> list[Ids]: ...
    def __getitem__(self, key: Any) -> Ids | list[Ids]:
        if np.ndim(key):
            return [self[document] for document in key]
        if isinstance(key, slice):
            wanted = range(len(self))[key]
            return list(self._between(wanted.start, wanted.stop)) if wanted.step == 1 else [self[i] for i in wanted]
        number, document = self._find(key)
        return self._read(number, TokenFile.documents, document, document + 1)[0]

    def __iter__(self) -> Iterator[Ids]:
        return self._between(0, len(self))

    def mask(self, document: SupportsIndex) -> NDArray[np.bool_]:
        """For each of a document's tokens, whether it is a target. All are, in a dataset that has no mask."""
        number, own = self._find(document)
        if self._location.masked:
            return self._read(number, TokenFile.mask, own)
        return np.ones(np.diff(self._read(number, _bounds, own, own + 1))[0], bool)

    def text(self, document: SupportsIndex) -> str:
        """A document decoded, special tokens included."""
        return self.decode(self[document])

    def decode(self, ids: Ids | Sequence[int]) -> str:
        """Decode ids with the dataset's tokenizer."""
        return self._decoder.decode(ids)

    def offset(self, document: SupportsIndex) -> int:
        """The number of tokens before a document."""
        file, number = self._find(document)
        return int(self._token_starts[file] + self._read(file, _bounds, number, number + 1)[0])

    def document_at(self, token: int) -> int:
        """The document that holds the token at this offset."""
        if not 0 <= token < self.tokens:
            raise IndexError(f"There is no token {token:,}: the dataset has {self.tokens:,}, counted from 0.")
        file = int(np.searchsorted(self._token_starts, token, "right")) - 1
        return int(self._starts[file]) + self._read(file, TokenFile.document_at, token - int(self._token_starts[file]))

    def lengths(self, start: int = 0, stop: int | None = None) -> NDArray[np.int64]:
        """The number of tokens in each of these documents, from the index alone."""
        wanted = range(len(self))[start:stop]
        runs = [
            np.diff(self._read(file, _bounds, *own)) for file, *own in self._runs(wanted.start, wanted.stop, 1 << 20)
        ]
        return np.concatenate([np.empty(0, np.int64), *runs])

    def source(self, document: SupportsIndex) -> SourceRow:
        """The input file that a document came from, and its row in that file."""
        self._location.needs_manifest("source rows")
        file, number = self._find(document)
        return self._source_row(
            self._read(file, TokenFile.origins, number // origins.BLOCK).rows[number % origins.BLOCK]
        )

    def row_id(self, document: SupportsIndex) -> str | None:
        """The id that a document's row had in `id_column`; None if it had none, or the job named no such column."""
        self._location.needs_manifest("source rows")
        file, number = self._find(document)
        ids = self._read(file, TokenFile.origins, number // origins.BLOCK).row_ids
        return (ids[number % origins.BLOCK] or None) if ids else None

    def windows(self, length: int, *, seed: int | None = None, labels: bool | None = None) -> Windows:
        """All ids joined and cut into runs of `length + 1`, to train on. A `seed` shuffles them anew each epoch.

        `labels` is on for a dataset that has a mask, unless it is given.

            data.windows(4096, seed=0).batch(step, 512, rank=rank, world_size=8)
        """
        return Windows(self, length, seed, self._location.masked if labels is None else labels)

    def __fspath__(self) -> str:
        """The shortest name that `open` takes for these documents. Of several columns, it may not tell which."""
        location = self._location
        if not location.manifest or (not location.stems[1:] and location.manifest.outputs[1:]):
            return location.stems[0] + location.format.data_ending
        return "_".join(filter(None, (location.prefix, location.parts()[0][1])))

    def __repr__(self) -> str:
        counts = f"{counted(len(self), 'document')}, {readable_count(self.tokens)} tokens"
        return f"<dasktok.Dataset {self._location.prefix!r}: {counts}>"

    def _repr_html_(self) -> str:
        with self._access.applied():
            return describe(self._location, self._location, self)._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        # A data loader's process maps the files for itself. Of the account, only `storage_options` goes along.
        return _unpickled, (self._access.given, self._location, self.report, self._tokenizer, self._replacement)

    def _find(self, document: SupportsIndex) -> tuple[int, int]:
        """Which file holds a document, and its number there."""
        number = operator.index(document)
        if not -len(self) <= number < len(self):
            raise IndexError(f"There is no document {number:,}: the dataset has {len(self):,}, counted from 0.")
        file = int(np.searchsorted(self._starts, number % len(self), "right")) - 1
        return file, number % len(self) - int(self._starts[file])

    def _pack_starts(self) -> NDArray[np.intp]:
        """The first document of each pack. It reads a byte for every document."""
        sizes = enumerate(np.diff(self._starts).tolist())
        flags = (self._read(number, TokenFile.starts_pack, 0, size) for number, size in sizes)
        return np.concatenate([first + np.flatnonzero(own) for first, own in zip(self._starts, flags, strict=False)])

    def _with_row_id(self, row_id: str) -> list[int]:
        """The documents whose row had this id. It reads every id."""

        def places(file: TokenFile) -> list[int]:
            blocks = (
                (at, block.row_ids) for at, block in enumerate(file.all_origins()) if row_id in (block.row_ids or ())
            )
            return [
                at * origins.BLOCK + place for at, ids in blocks for place, own in enumerate(ids or ()) if own == row_id
            ]

        firsts = self._starts[:-1].tolist() if row_id else []
        return [first + place for number, first in enumerate(firsts) for place in self._read(number, places)]

    def _between(self, start: int, stop: int) -> Iterator[Ids]:
        for file, first, last in self._runs(start, stop, 1024):
            yield from self._read(file, TokenFile.documents, first, last)

    def _runs(self, start: int, stop: int, longest: int) -> Iterator[tuple[int, int, int]]:
        while start < stop:
            file, first = self._find(start)
            count = min(stop, int(self._starts[file + 1]), start + longest) - start
            yield file, first, first + count
            start += count

    def _joined(self, start: int, stop: int, tokens: int) -> Iterator[tuple[int, NDArray[np.int64], Ids]]:
        """Runs of whole documents, of about this many tokens: the first one's number, their bounds and their ids."""
        for file, first, last in self._runs(start, stop, 1 << 18):
            bounds = self._read(file, _bounds, first, last)
            cuts = np.searchsorted(bounds, np.arange(bounds[0], bounds[-1], tokens))
            for low, high in itertools.pairwise(sorted({0, *cuts.tolist(), last - first})):
                ids = self._read(file, _ids, int(bounds[low]), int(bounds[high]))
                yield int(self._starts[file]) + first + low, bounds[low : high + 1] - bounds[low], ids

    def _spans(self, starts: NDArray[np.int64], length: int, masks: bool) -> tuple[NDArray, NDArray | None]:
        """Read `length` ids from each start, as one row each.

        Also read their masks, if `masks` is set and there are any.
        """
        ids = np.empty((len(starts), length), np.int64)
        mask = np.empty(ids.shape, bool) if masks and self._location.masked else None

        def fill(task: tuple[NDArray, _Part]) -> None:
            rows, (row, column, file, start, stop) = task
            rows[row, column : column + stop - start] = (data[file].ids if rows is ids else data[file].mask)(
                start, stop
            )

        with self._reading():
            parts = self._parts(starts, length)
            files = sorted({part.file for part in parts})
            data = dict(zip(files, self._together(lambda file: self._file(file).data, files), strict=True))
            self._together(fill, [(rows, part) for rows in (ids, mask) if rows is not None for part in parts])
        return ids, mask

    def _span_sources(self, starts: NDArray[np.int64], length: int) -> list[list[SourceRow]]:
        def rows_of(part: _Part) -> list[int]:
            file = self._file(part.file)
            first, stop = file.document_at(part.start), file.document_at(part.stop - 1) + 1
            return file.origins_between(first, stop).rows[np.diff(file.index.bounds(first, stop)) > 0].tolist()

        self._location.needs_manifest("source rows")
        sources: list[list[SourceRow]] = [[] for _ in starts]
        with self._reading():
            for part, rows in zip(parts := self._parts(starts, length), self._together(rows_of, parts), strict=True):
                sources[part.row] += map(self._source_row, rows)
        return sources

    def _parts(self, starts: NDArray[np.int64], length: int) -> list[_Part]:
        parts, bounds = [], self._token_starts
        firsts, lasts = (np.searchsorted(bounds, starts + at, "right") - 1 for at in (0, length - 1))
        for row, (start, first, last) in enumerate(zip(starts.tolist(), firsts.tolist(), lasts.tolist(), strict=True)):
            for file in range(first, last + 1):
                base = bounds.item(file)
                low, high = max(start, base), min(start + length, bounds.item(file + 1))
                parts += [_Part(row, low - start, file, low - base, high - base)] if low < high else []
        return parts

    def _together(self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Reads that wait for a network wait side by side."""
        prefix = self._location.prefix
        return in_parallel(read, items, MOST_THREADS if items[1:] and store_for(prefix).has_latency(prefix) else 1)

    def _source_row(self, row: SupportsIndex) -> SourceRow:
        position = int(np.searchsorted(self._first_rows, operator.index(row), "right")) - 1
        file = self._location.needs_manifest("source rows").inputs[position]
        return SourceRow(file.source, file.first_row + operator.index(row) - int(self._first_rows[position]))

    def _read(self, number: int, read: Callable[..., T], *arguments: int) -> T:
        with self._reading():
            return read(self._file(number), *arguments)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Apply the store's credentials and check for replacement.

        Every read of a token file happens in such a block.
        """
        with self._access.applied(), self._replacement.unchanged():
            yield

    def _file(self, number: int) -> TokenFile:
        if not (file := self._files.get(number)):
            location, manifest = self._location, self._location.manifest
            if len(self._files) >= (MOST_OPEN_WITH_ROWS if isinstance(location.format, RowFormat) else MOST_OPEN):
                self._files.clear()
            dtype = np.dtype(manifest.dtype) if manifest else None
            file = TokenFile(location.stems[number], location.format, location.vocabulary, dtype)
            # In a bucket, asking for the size would cost a request, and a short read shows the same.
            self._files[number] = file.checked() if location.is_on_disk or not manifest else file
        return file

    @cached_property
    def _first_rows(self) -> NDArray[np.int64]:
        return running_total([each.rows for each in self._location.needs_manifest("source rows").inputs])

    @cached_property
    def _decoder(self) -> Decoder:
        with self._access.applied():
            location, name = self._location, self._tokenizer
            return Decoder(location.tokenizer_named(name).spec if name else location.tokenizer_spec())


def _bounds(file: TokenFile, start: int, stop: int) -> NDArray[np.int64]:
    return file.index.bounds(start, stop)


def _ids(file: TokenFile, start: int, stop: int) -> Ids:
    return file.data.ids(start, stop)


def _unpickled(storage_options: dict[str, Any], *arguments: Any) -> Dataset:
    with Access(storage_options).applied():
        return Dataset(*arguments)

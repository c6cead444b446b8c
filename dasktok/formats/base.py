"""What a format must say about itself, how its ids are read back, and what a trainer is told about a dataset."""

import abc
import glob
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dasktok.core.markup import python_quoted
from dasktok.errors import DatasetError
from dasktok.stores import Entry, Piece, View, store_for

MASK_ENDING = ".mask"  # one byte, 0 or 1, for each token
# A file as the things that it is made of, in order: bytes at hand, and ranges already in the store.
Content = Sequence[bytes | Piece]
_ADDRESS = re.compile(r"(?<![\w.:/-])/[\w.%/*?\[\]-]+")  # an absolute path or a pattern that needs no quoting


class Data(Protocol):
    """A token file as it lies in the store, read only where it is looked at. Threads may share it."""

    def ids(self, start: int, stop: int) -> NDArray[np.integer]: ...

    def mask(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Return the mask of these tokens. Call it only for a dataset that has a mask."""

    def check(self, tokens: int) -> None:
        """Raise unless the file has room for exactly this many, as far as a quick look tells."""


def existing(url: str) -> Entry:
    if not (entry := store_for(url).stat(url)):
        raise DatasetError(f"{url} does not exist.")
    return entry


def check_size(url: str, size: int) -> None:
    if (found := existing(url).size) != size:
        raise DatasetError(f"{url} has {found:,} bytes, and its index calls for {size:,}.")


class BareIds:
    """A token file whose ids lie back to back from the byte `start` on. Its mask is a file of its own."""

    def __init__(self, stem: str, ending: str, dtype: np.dtype, start: int = 0) -> None:
        self._stem, self._url, self._dtype, self._start = stem, stem + ending, dtype, start

    @cached_property
    def _ids(self) -> View:
        return store_for(self._url).view(self._url)

    @cached_property
    def _mask(self) -> View:
        return store_for(self._url).view(self._stem + MASK_ENDING)

    def ids(self, start: int, stop: int) -> NDArray[np.integer]:
        width = self._dtype.itemsize
        return np.frombuffer(self._ids(self._start + start * width, (stop - start) * width), self._dtype)

    def mask(self, start: int, stop: int) -> NDArray[np.bool_]:
        return np.frombuffer(self._mask(start, stop - start), np.uint8) != 0

    def check(self, tokens: int) -> None:
        check_size(self._url, self._start + tokens * self._dtype.itemsize)


@dataclass(frozen=True)
class WeightedDataset:
    """A dataset as a trainer is given it."""

    name: str
    tokens: Mapping[str, int]  # by stem
    share: float | None = None  # None leaves it to the number of tokens
    epochs: float | None = None
    split: str | None = None
    valid_tokens: Mapping[str, int] = field(default_factory=dict)  # of the side that goes with a `train` split
    shuffled: bool = False
    tokenizer: str | None = None  # the name that its files record

    @property
    def total(self) -> int:
        return sum(self.tokens.values())


@dataclass(frozen=True)
class TrainerInputs:
    """One dataset, or those of a blend. From `options` on, another tool's files leave the fields unset."""

    portions: Sequence[WeightedDataset]
    dtype: np.dtype
    content_hash: str  # changes whenever a file does, so a trainer's cache that is named by it is never stale
    longest: Callable[[], int]  # a length that no document exceeds. It may read every index
    options: Mapping[str, Any] = field(default_factory=dict)  # of the job that made the first
    vocab_size: int | None = None
    eod_id: int | None = None
    pretrained: str | None = None  # the hub name or folder that the job was given, if it was given one
    tokenizer_folder: str | None = None  # the address of `P.tokenizer/`, if there is one
    masked: bool = False
    pack_length: int | None = None

    @property
    def stems(self) -> list[str]:
        return [stem for portion in self.portions for stem in portion.tokens]

    @property
    def valid_stems(self) -> list[str]:
        return [stem for portion in self.portions for stem in portion.valid_tokens]

    @property
    def scheme(self) -> str | None:
        """The URL scheme of the first file that is not on a disk, or None if all are."""
        return next((stem.partition("://")[0] for stem in self.stems if not stem.startswith("/")), None)

    @property
    def shares(self) -> list[float]:
        whole = sum(portion.total for portion in self.portions)
        return [portion.share or portion.total / whole for portion in self.portions]

    @property
    def tokenizer(self) -> str | None:
        """What `AutoTokenizer.from_pretrained` is given to load the tokenizer that made the ids."""
        if not (folder := self.tokenizer_folder):
            return self.pretrained
        return folder if folder.startswith("/") else f"tokenizer-{self.content_hash}"

    def needs_tokenizer_copy(self) -> list[str]:
        """Return a comment for the trainer if `transformers` cannot load the tokenizer's folder from its store."""
        if not self.tokenizer_folder or self.tokenizer == self.tokenizer_folder:
            return []
        return [f"# First copy the folder {python_quoted(self.tokenizer_folder)} to {self.tokenizer}."]

    def needs_copy(self, trainer: str, *schemes: str) -> list[str]:
        """Return a comment for the trainer's lines if the files lie in a store that the trainer cannot read."""
        if self.scheme in (None, *schemes):
            return []
        return [f"# {trainer} cannot read {self.scheme}:// addresses: copy the files to a disk, and name the copies."]


def folder_of(stem: str) -> str:
    return stem.rpartition("/")[0]


@dataclass(frozen=True, slots=True)
class Extent:
    """How much a run of documents holds; or, of all those before it, where it starts."""

    documents: int = 0
    sequences: int = 0
    tokens: int = 0

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.documents + other.documents, self.sequences + other.sequences, self.tokens + other.tokens)


@dataclass(frozen=True)
class Inputs:
    """The input files, and the rows and the lines before each."""

    names: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def places(self, rows: NDArray[np.int64], lines: NDArray[np.int64]) -> tuple[list[str], list[int]]:
        """Each row's file, and its line there, from 1."""
        files = np.searchsorted(self.rows, rows, "right") - 1
        return [self.names[file] for file in files.tolist()], (lines - np.array(self.lines)[files] + 1).tolist()


@dataclass(frozen=True)
class Vocabulary:
    """What a tokenizer tells about a file of ids that has no index."""

    size: int
    special_ids: tuple[int, ...]


@dataclass(frozen=True)
class Listed:
    """A token file, as the index of its folder lists it."""

    name: str
    size: int
    crc: int
    rows: int
    tokens: int


@dataclass(frozen=True)
class Entries:
    """What an index needs to know of a run of one file's documents. Rows and lines count through the whole input."""

    start: Extent
    lengths: NDArray[np.int32]
    sequences: NDArray[np.int32]
    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    row_ids: list[str] | None = None
    inputs: Inputs = field(default_factory=Inputs)  # only for a format that `names_rows`


class Index(Protocol):
    """An index as it lies in the store, read only where it is looked at."""

    dtype: np.dtype
    extent: Extent

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        """The token at which each of these documents begins, then the one at which the last ends."""

    def structure(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The length of each sequence of these documents, and the number of sequences in each document."""

    def checks(self) -> Iterable[Callable[[], None]]:
        """Calls that together go over the whole index, each in bounded memory, and raise at what is wrong."""


class Format(abc.ABC):
    """A format states only where it differs from these answers."""

    name: str
    data_ending: str  # of the token file
    index_endings: tuple[str, ...]
    version = 2  # of the first manifest that could name it

    # Its files.
    is_bare = True  # whether a token file holds the ids, back to back, and nothing else
    holds_mask = False
    mask_endings: tuple[str, ...] = ()  # if the mask has a file of its own
    keeps_empty = False  # whether a document with no token has an entry in the index
    keeps_sequences = False  # whether a document can have several
    names_rows = False  # whether the index has each row's `id`, file and line
    in_folder = False  # whether its trainer fixes the files' names, so that they lie in the folder `P/`
    one_column = one_file = False
    most_tokens: float = math.inf  # in one file

    # How its own tool tokenizes.
    reads_tokenizer_json = False  # whether it reads that file, and not what AutoTokenizer builds
    separators_once = False  # whether a text that already ends with the EOD, or begins with the BOS, gets no other
    leads_with_separator = False  # whether each document begins with one, unless --append-eod ends it with one
    separates_empty = False  # whether an empty text is a document of its separator alone
    special_tokens_as_text = False

    # Its trainer.
    blends = False  # whether it takes several datasets
    names_tokenizer = False  # whether its lines name a tokenizer for `transformers` to load
    validation_lines = "(?!)"  # a regular expression for the parts of its lines that name the held-out files
    states_width = False  # whether it learns the width from each file, and so can mix them

    @abc.abstractmethod
    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        """Return the defaults of the tool that owns this format. They fill in the options that the user left unset.

        State `append_eod`, `add_special_tokens` and `strip`. Any of them that is left out is off.
        """

    @abc.abstractmethod
    def dtype(self, vocab_size: int) -> np.dtype: ...

    def stem(self, base: str, split: str | None, number: int) -> str | None:
        """Return a token file's name without its ending, or None if the trainer has no naming scheme of its own."""
        return None

    def side_start(self, base: str, split: str | None) -> str:
        """Return the start of the names of one split's files, for a format with no naming scheme of its own."""
        return f"{base}_{split}_" if split else f"{base}_"

    def header(self, extent: Extent, dtype: np.dtype) -> bytes:
        """Return the bytes that come before the ids in a token file."""
        return b""

    @abc.abstractmethod
    def index_sections(self, entries: Entries, dtype: np.dtype) -> Sequence[bytes]:
        """Return the bytes that these documents add to each section of the index."""

    @abc.abstractmethod
    def index_files(
        self, extent: Extent, dtype: np.dtype, sections: Sequence[Content], tokenizer: str = ""
    ) -> Mapping[str, Content]:
        """Each index file by its ending, given every section's shares in order."""

    def folder_files(self, files: Sequence[Listed], vocab_size: int) -> Mapping[str, bytes]:
        """Return the other files that a folder of these token files needs, by name."""
        return {}

    def cautions(self, extent: Extent) -> Sequence[str]:
        """Return the reasons that the trainer could not read a file of this size.

        A run refuses to write such a file.
        """
        return ()

    def obstacle(self, given: TrainerInputs) -> str | None:
        """Return why the trainer cannot read these datasets as they are and what to do, or None if it can."""
        if given.portions[1:] and not self.blends:
            return "This format's trainers read one dataset. Join these with `dasktok merge`, which takes --weights."
        if given.portions[0].split == "valid":
            return "This is the held-out side. The lines for the whole dataset name both sides."
        return None

    @abc.abstractmethod
    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        """Return the lines that give these datasets to each trainer, with the main trainer first."""

    def trainer_config(self, given: TrainerInputs) -> str:
        """Return the part of the main trainer's lines that names the files, or all of them."""
        return next(iter(self.trainer_lines(given).values()))

    def addresses_in(self, lines: str) -> tuple[list[str], list[str]]:
        """The files, stems, folders and patterns that a trainer's lines train on, and those that they validate on."""
        validation = re.compile(self.validation_lines, re.DOTALL)
        held_out = " ".join(found[0] for found in validation.finditer(lines))
        return _ADDRESS.findall(validation.sub(" ", lines)), _ADDRESS.findall(held_out)

    @abc.abstractmethod
    def open_index(self, stem: str, vocabulary: Vocabulary | None = None) -> Index: ...

    def open_data(self, stem: str, dtype: np.dtype) -> Data:
        return BareIds(stem, self.data_ending, dtype)

    def tokenizer_name(self, stem: str) -> str | None:
        """Return the tokenizer's name, if the format's own files record it."""
        return None


def side_folder(base: str, split: str | None) -> str:
    return base + {None: "", "train": "/train", "valid": "/val"}[split]


def file_pattern(stems: Sequence[str], ending: str) -> str:
    """A glob for one side's numbered token files. It has no `*`, which would also match another dataset's."""
    start = stems[0].rstrip("0123456789") if stems[1:] else stems[0]
    return glob.escape(start) + "[0-9]" * (len(stems[0]) - len(start)) + ending

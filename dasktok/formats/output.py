"""The output that a job is to have: its format, its parts and the names of its files."""

import math
import re
from dataclasses import dataclass

import numpy as np

from dasktok.core.units import readable_size
from dasktok.errors import UsageError
from dasktok.formats import FORMATS, origins
from dasktok.formats.base import Format
from dasktok.stores import store_for

PACKS_ENDING = ".packs"  # a byte for each document: 1 if it starts a pack
# What follows the prefix in a token file's stem, in the formats that have names of their own, and in any format.
OWN_STEM = re.compile(
    r"_(train|val)_\d{6}|(/train|/val)?/(train|val|shard\.\d{5}|chunk-0-\d+)|/(train|val)/[^/]*_document(-\d{5})?"
)
ANY_STEM = re.compile(rf"_[^/]*_(document|sentence)(-\d{{5}})?|{OWN_STEM.pattern}")


def file_endings(format: Format, masked: bool, packed: bool) -> tuple[str, ...]:
    """Return the endings of a token file and of the files beside it. The token file's comes first."""
    more = *(format.mask_endings if masked else ()), *([PACKS_ENDING] if packed else ())
    return format.data_ending, origins.ENDING, *format.index_endings, *more


ANY_ENDING = sorted({ending for format in FORMATS.values() for ending in file_endings(format, True, True)})


def check_holds(format: Format, masked: bool, columns: int, tokens_per_file: int | None) -> None:
    """Refuse an output that the format has no room for."""
    if masked and not format.holds_mask:
        able = ", ".join(name for name, each in FORMATS.items() if each.holds_mask)
        raise UsageError(
            f"--format {format.name} cannot hold a loss mask, so which tokens are targets would be lost. These can: "
            f"{able}. To train on every token, tokenize with --train-on all."
        )
    if columns > 1 and format.one_column:
        raise UsageError(f"--format {format.name} holds one column. Name one with --columns, and run a job for each.")
    if tokens_per_file and format.one_file:
        raise UsageError(f"--format {format.name} has one file for each side. Drop --tokens-per-file.")
    if (tokens_per_file or 0) > format.most_tokens:
        raise UsageError(
            f"A file of --format {format.name} holds at most {format.most_tokens:,} tokens. Lower --tokens-per-file."
        )


@dataclass(frozen=True)
class OutputSpec:
    prefix: str
    format_name: str
    dtype: np.dtype
    columns: tuple[str, ...]
    validation: float | None
    sentences: bool
    tokens_per_file: int | None
    masked: bool = False  # whether each token is marked as a target or not
    pack_length: int | None = None  # the most tokens in a pack, if documents are packed

    @property
    def format(self) -> Format:
        return FORMATS[self.format_name]

    @property
    def base(self) -> str:
        """What the name of every file begins with."""
        return self.prefix.rpartition("/")[2]

    @property
    def splits(self) -> tuple[str | None, ...]:
        return ("train", "valid") if self.validation else (None,)

    def stem(self, split: str | None, column: str, number: int) -> str:
        """A token file's name without its ending."""
        if own := self.format.stem(self.base, split, number):
            return own
        unit = "sentence" if self.sentences else "document"
        stem = f"{self.format.side_start(self.base, split)}{column.replace('/', '_')}_{unit}"
        return f"{stem}-{number:05}" if self.tokens_per_file else stem

    def first_names(self) -> list[str]:
        """The names that the files will take, as far as they are known before any work."""
        stems = [self.stem(split, column, 0) for split in self.splits for column in self.columns]
        if len(set(stems)) < len(stems):
            raise UsageError(
                f"Two of --columns {' '.join(self.columns)} would share a file name. Run one job for each."
            )
        endings = file_endings(self.format, self.masked, bool(self.pack_length))
        folders = dict.fromkeys(stem.rpartition("/")[0] for stem in stems)
        indexes = [f"{folder}/{name}" for folder in folders for name in self.format.folder_files([], 0)]
        return [stem + ending for stem in stems for ending in endings] + indexes

    @property
    def most_tokens(self) -> float:
        """The most tokens that the store can hold in one file."""
        limit = store_for(self.prefix).largest_file
        return math.inf if limit is None else limit / self.dtype.itemsize

    def check_fits(self, tokens: float) -> None:
        """Refuse a token file that the store would refuse."""
        if tokens > self.format.most_tokens:
            raise UsageError(f"A document of {tokens:,} tokens does not fit in a file of --format {self.format_name}.")
        if tokens > (most := self.most_tokens):
            size, limit = (readable_size(each * self.dtype.itemsize) for each in (tokens, most))
            raise UsageError(
                f"One token file would take about {size}, and this store holds at most {limit} in an object. "
                f"Add --tokens-per-file {10 ** int(math.log10(most)):_} or less."
            )

    def check_column_fits(self, tokens: float) -> None:
        self.check_fits(min(tokens, self.tokens_per_file or tokens))

"""What a trainer must be told about the datasets that it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dasktok.markup import python_quoted


@dataclass(frozen=True)
class Portion:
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
class Handover:
    """One dataset, or those of a blend. From `options` on, another tool's files leave the fields unset."""

    portions: Sequence[Portion]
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
        """Of the first store that is not a disk."""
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
        """A comment, if the tokenizer's folder lies in a store from which `transformers` cannot load it."""
        if not self.tokenizer_folder or self.tokenizer == self.tokenizer_folder:
            return []
        return [f"# First copy the folder {python_quoted(self.tokenizer_folder)} to {self.tokenizer}."]

    def needs_copy(self, trainer: str, *schemes: str) -> list[str]:
        """A comment, if the files lie in a store other than a disk and these."""
        if self.scheme in (None, *schemes):
            return []
        return [f"# {trainer} cannot read {self.scheme}:// addresses: copy the files to a disk, and name the copies."]


def folder_of(stem: str) -> str:
    return stem.rpartition("/")[0]

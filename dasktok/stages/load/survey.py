"""What the datasets of a merge hold, and whether they go together. No token is read here.

A merge that replaces one of its datasets saves the survey, so these fields are a format.
"""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dasktok.core.stored import fingerprint
from dasktok.core.units import counted
from dasktok.dataset.locate import Location, agree, agreed_config, locate
from dasktok.dataset.sources import checksum_of_foreign
from dasktok.dataset.token_file import TokenFile
from dasktok.errors import DatasetError, UsageError
from dasktok.formats import FORMATS, Extent, Vocabulary
from dasktok.formats.manifest import SIDE_ENDINGS, File, Input, Manifest, beside
from dasktok.sources import InputFile
from dasktok.stores import ThreadPool, store_for
from dasktok.tokenizers import Recipe

_MEGATRON_STEM = re.compile(r".*_([^_/]+)_(document|sentence)(-\d+)?")


@dataclass(frozen=True)
class TokenFileInfo:
    """A token file, and what its manifest says of it and of the files beside it."""

    url: str
    format: str
    dtype: str
    extent: Extent
    files: tuple[File, ...]  # empty if another tool wrote the file

    @property
    def size(self) -> int:
        return self.extent.tokens * np.dtype(self.dtype).itemsize

    def url_of(self, file: File) -> str:
        return beside(self.url, file.name.rpartition("/")[2])


@dataclass(frozen=True)
class SplitFiles:
    """The training or the validation split of a dataset: for each column, its token files in order."""

    held_out: bool
    columns: tuple[tuple[TokenFileInfo, ...], ...]

    @property
    def documents(self) -> int:
        return sum(token_file.extent.documents for token_file in self.columns[0])


@dataclass(frozen=True)
class Member:
    """One of the datasets of a merge."""

    prefix: str
    manifest: Manifest | None
    columns: tuple[str, ...]
    sides: tuple[SplitFiles, ...]
    inputs: tuple[Input, ...]  # another tool's token file stands for its own input, a document for a row
    files: tuple[InputFile, ...]
    sentences: bool
    vocabulary: Vocabulary | None

    @property
    def token_files(self) -> list[TokenFileInfo]:
        return [token_file for side in self.sides for column in side.columns for token_file in column]

    @property
    def contents(self) -> object:
        """A value that changes when the tokens do, but not when a dataset with a manifest is moved."""
        return [token_file.files for token_file in self.token_files] if self.manifest else self.files

    @property
    def checksum(self) -> str:
        return (
            self.manifest.checksum if self.manifest else checksum_of_foreign(self.files[0].size, self.files[0].version)
        )

    def lineage(self, file: Input) -> str:
        """A hash of an input file and of the filters on its rows."""
        options = self.manifest.options if self.manifest else {}
        return fingerprint(file.source, self.columns, options.get("where"), options.get("transform"))

    @property
    def lineages(self) -> tuple[str, ...]:
        """That of its first input file. A merge has those of all its datasets, as their filters may differ."""
        return (self.manifest.lineages if self.manifest else ()) or (self.lineage(self.inputs[0]),)

    @property
    def lists(self) -> tuple[File, ...]:
        return tuple(
            file for file in (self.manifest.files if self.manifest else ()) if file.name.endswith(SIDE_ENDINGS)
        )

    @property
    def training(self) -> Extent:
        """The number of training documents, and their tokens in all columns."""
        side = next(side for side in self.sides if not side.held_out)
        return Extent(
            side.documents, 0, sum(token_file.extent.tokens for column in side.columns for token_file in column)
        )

    @property
    def split_rule(self) -> object:
        """A value that is equal for datasets that hold out the same texts. None without a validation side."""
        if not (self.manifest and self.sides[1:]):
            return None
        return self.manifest.split_share(self.columns[0]) or self.prefix

    @property
    def masked(self) -> bool:
        return bool(self.manifest and self.manifest.masked)

    @property
    def needs_mask(self) -> bool:
        """Whether any token is no target, apart from the first of each packed document."""
        if not (manifest := self.manifest) or manifest.target_tokens is None:
            return False
        return manifest.target_tokens < manifest.tokens - (manifest.documents if manifest.packs else 0)

    @property
    def pack_length(self) -> int | None:
        return self.manifest.pack_length if self.manifest else None

    @property
    def is_whole(self) -> bool:
        """Whether every token file of the chosen columns is taken."""
        outputs = self.manifest.outputs if self.manifest else ()
        return sum(output.column in self.columns for output in outputs) <= len(self.token_files)


@dataclass(frozen=True)
class Survey:
    members: tuple[Member, ...]
    format: str
    dtype: str
    recipe: Recipe
    spec: bytes
    one_recipe: bool
    warnings: tuple[str, ...]
    tokenizer_config: dict[str, object] = dataclasses.field(default_factory=dict)

    @property
    def is_split_alike(self) -> bool:
        """Whether equal texts lie on the same side in all of the datasets."""
        return len({member.split_rule for member in self.members}) == 1

    @property
    def size(self) -> int:
        return sum(file.size for member in self.members for file in member.files)

    @property
    def manifests(self) -> list[Manifest]:
        return [member.manifest for member in self.members if member.manifest]


def survey(
    names: Sequence[str], format: str | None, tokenizer: str | None, columns: Sequence[str], source: str | None = None
) -> Survey:
    with ThreadPool(8) as pool:
        locations = list(pool.map(locate, names))
        first = next((each for each in locations if each.recipe), locations[0]).reading_tokenizers_from(source)
        named = first.tokenizer_named(tokenizer) if tokenizer else None
        locations = [each.knowing(named) for each in locations]
        agreement = agree(locations, named)
        members = tuple(pool.map(lambda each: _member(each, columns), locations))
    for member in members:
        if member.columns != members[0].columns and max(len(member.columns), len(members[0].columns)) > 1:
            raise DatasetError(
                f"{members[0].prefix} has the columns {', '.join(members[0].columns)}, and {member.prefix} has "
                f"{', '.join(member.columns)}. Choose the same ones, in the same order, with --columns."
            )
    target = FORMATS[format or locations[0].format.name]
    widest = max(np.dtype(token_file.dtype).itemsize for member in members for token_file in member.token_files)
    dtype = target.dtype(agreement.recipe.vocab_size or (1 if widest <= 2 else 2**31))
    warnings = (*agreement.warnings, *_warnings(members))
    recipe, spec, config = agreement.recipe, agreement.spec, agreed_config(locations)
    return Survey(members, target.name, dtype.name, recipe, spec, agreement.one_recipe, warnings, config)


def _member(location: Location, wanted: Sequence[str]) -> Member:
    if not (manifest := location.manifest):
        return _foreign(location, wanted)
    columns = tuple(wanted or dict.fromkeys(column for column, _ in location.parts()))
    splits = list(dict.fromkeys(split for _, split in location.parts()))
    listed = {beside(location.prefix, file.name): file for file in manifest.files}
    endings = location.endings

    def token_file(url: str) -> TokenFileInfo:
        output = location.output(url)
        if not output or any(url + ending not in listed for ending in endings):
            raise DatasetError(f"The manifest of {location.prefix} does not list the files of {url}.")
        extent = Extent(output.documents, output.sequences, output.tokens)
        return TokenFileInfo(
            url, manifest.format, manifest.dtype, extent, tuple(listed[url + ending] for ending in endings)
        )

    sides = tuple(
        SplitFiles(
            split == "valid" and len(splits) > 1,
            tuple(tuple(map(token_file, location.only(column, split).stems)) for column in columns),
        )
        for split in splits
    )
    if any(sum(each.extent.documents for each in own) != side.documents for side in sides for own in side.columns):
        raise unaligned(location.prefix)
    token_files = [each for side in sides for own in side.columns for each in own]
    files = tuple(
        _standing(beside(location.prefix, file.name), file.size)
        for token_file in token_files
        for file in token_file.files
    )
    places = [[column.name for column in manifest.columns].index(column) for column in columns]
    inputs = tuple(
        dataclasses.replace(input_file, tokens=tuple(input_file.tokens[at] for at in places))
        for input_file in manifest.inputs
    )
    sentences = bool(manifest.options.get("split_sentences"))
    return Member(location.prefix, manifest, columns, sides, inputs, files, sentences, None)


def unaligned(prefix: str) -> DatasetError:
    return DatasetError(
        f"The columns of {prefix} do not hold the same rows, as its format drops empty documents. "
        "Merge one column at a time, with --columns."
    )


def _foreign(location: Location, wanted: Sequence[str]) -> Member:
    (url,), format = location.stems, location.format
    if wanted[1:]:
        raise UsageError(f"{url} is a single column, and --columns names {len(wanted)}.")
    index = TokenFile(url, format, location.vocabulary).checked().index
    if index.dtype.kind == "f":
        raise DatasetError(f"{url} holds {index.dtype} numbers, which are not token ids.")
    data = _standing(url + format.data_ending)
    indexes = (InputFile.of(entry) for ending in format.index_endings if (entry := store_for(url).stat(url + ending)))
    documents, named = index.extent.documents, _MEGATRON_STEM.fullmatch(url)
    return Member(
        prefix=url,
        manifest=None,
        columns=tuple(wanted or [named[1] if named else "text"]),
        sides=(SplitFiles(False, ((TokenFileInfo(url, format.name, index.dtype.name, index.extent, ()),),)),),
        inputs=(Input(data.name, data.size, data.version, documents, documents, (index.extent.tokens,)),),
        files=(data, *indexes),
        sentences=bool(named and named[2] == "sentence"),
        vocabulary=location.vocabulary,
    )


def _standing(url: str, size: int | None = None) -> InputFile:
    entry = store_for(url).stat(url)
    if not entry or size not in (None, entry.size):
        found = f"has {entry.size:,} bytes" if entry else "does not exist"
        raise DatasetError(f"{url} {found}, against its manifest. `dasktok verify` tells what else is wrong.")
    return InputFile.of(entry)


def _warnings(members: Sequence[Member]) -> Iterator[str]:
    if len({member.sentences for member in members}) > 1:
        yield "Only some of the datasets are split into sentences."
    if any(file.url.endswith(".csv.gz") for member in members if not member.manifest for file in member.files):
        yield "The id, src and loc of another tool's .csv.gz are not kept: a source row is a document of its .npy."
    seen = collections.Counter(
        key
        for member in members
        if member.is_whole
        for key in {(i.source, i.version, i.row_range) for i in member.inputs}
    )
    if twice := [name for (name, version, _), count in seen.items() if count > 1 and version]:
        yield f"{counted(len(twice), 'input file')} went into more than one of the datasets, such as {twice[0]}."

"""From what the user named to a dataset and its files, and whether datasets share a tokenizer."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dasktok.errors import DatasetError, UsageError
from dasktok.formats import FORMATS, Format, Vocabulary, WeightedDataset
from dasktok.formats.manifest import ENDING, TOKENIZER_ENDING, File, Manifest, Output, beside, read_manifest
from dasktok.formats.output import ANY_ENDING, OWN_STEM, file_endings
from dasktok.options import OPTIONS, suggestion
from dasktok.stores import absolute, store_for
from dasktok.tokenizers import LoadedTokenizer, Recipe, load_named
from dasktok.tokenizers.backend import encode_alike
from dasktok.tokenizers.folder import stored_config

UNKNOWN = "Unknown Tokenizer"  # as datatrove has it


@dataclass(frozen=True)
class Location:
    prefix: str
    format: Format
    stems: tuple[str, ...]  # the addresses of its token files, without their endings
    manifest: Manifest | None  # files from other tools have none
    vocabulary: Vocabulary | None = None  # for those, if the user named a tokenizer
    tokenizer_from: str | None = None

    @classmethod
    def of(cls, prefix: str, manifest: Manifest) -> "Location":
        if manifest.format not in FORMATS:
            raise DatasetError(
                f"{prefix}{ENDING} is of the format {manifest.format!r}, which this dasktok cannot read."
            )
        return cls(
            prefix, FORMATS[manifest.format], tuple(beside(prefix, each.stem) for each in manifest.outputs), manifest
        )

    def reading_tokenizers_from(self, source: str | None) -> "Location":
        return replace(self, tokenizer_from=source and OPTIONS["tokenizer_from"].value(source, "--tokenizer-from"))

    def tokenizer_named(self, name: str) -> LoadedTokenizer:
        """Load the named tokenizer as it would have been loaded to make these files, unless the user has said
        otherwise.
        """
        recorded = self.manifest.options.get("tokenizer_from") if self.manifest else None
        return load_named(name, self.format.name, self.tokenizer_from or recorded)

    def knowing(self, tokenizer: LoadedTokenizer | None) -> "Location":
        """The location with this tokenizer's vocabulary, if it has no manifest to tell it."""
        return replace(self, vocabulary=tokenizer.vocabulary) if tokenizer and not self.manifest else self

    @property
    def is_on_disk(self) -> bool:
        return self.prefix.startswith("/")

    @property
    def masked(self) -> bool:
        return bool(self.manifest and self.manifest.masked)

    @property
    def pack_length(self) -> int | None:
        return self.manifest.pack_length if self.manifest else None

    @property
    def endings(self) -> tuple[str, ...]:
        return file_endings(self.format, self.masked, bool(self.pack_length))

    @property
    def recipe(self) -> Recipe | None:
        """The tokenizer and its settings, or None if nothing records them."""
        is_known = self.manifest and self.manifest.recipe.get("fingerprint")
        return Recipe.from_stored(self.manifest.recipe) if self.manifest and is_known else None

    def portion(self, tokens: int) -> WeightedDataset:
        """The dataset's entry in a trainer's config. `tokens` is the total, for a file that has no manifest."""
        by_stem = {stem: own.tokens if (own := self.output(stem)) else tokens for stem in self.stems}
        column, split = next(iter(self.parts()), (None, None))
        valid = {
            stem: own.tokens for stem, own in self._outputs.items() if (own.column, own.split) == (column, "valid")
        }
        return WeightedDataset(self.prefix, by_stem, split=split, valid_tokens=valid if split == "train" else {})

    def needs_manifest(self, what: str) -> Manifest:
        if not self.manifest:
            raise DatasetError(f"{self.prefix} has no dasktok manifest, so nothing records its {what}.")
        return self.manifest

    def output(self, stem: str) -> Output | None:
        return self._outputs.get(stem)

    @cached_property
    def _outputs(self) -> dict[str, Output]:
        return {beside(self.prefix, output.stem): output for output in (self.manifest.outputs if self.manifest else ())}

    def files(self) -> list[File]:
        """The manifest's files, without those of the token files that this location leaves out."""
        others = (self._outputs[stem].stem for stem in self._outputs.keys() - set(self.stems))
        theirs = {stem + ending for stem in others for ending in self.endings}
        return [file for file in (self.manifest.files if self.manifest else ()) if file.name not in theirs]

    def tokenizer_spec(self) -> bytes:
        if not self.recipe:
            raise UsageError(f"{self.prefix} was not tokenized by dasktok. Name its tokenizer with --tokenizer.")
        url = self.prefix + TOKENIZER_ENDING
        try:
            spec = gzip.decompress(store_for(url).read(url))
        except (OSError, EOFError, zlib.error):
            spec = b""
        if hashlib.sha256(spec).hexdigest() != self.recipe.fingerprint:
            raise DatasetError(f"{url} is damaged, or was replaced after the dataset was opened.")
        return spec

    def parts(self) -> list[tuple[str, str | None]]:
        """Each (column, split) among its token files."""
        return list(dict.fromkeys((each.column, each.split) for stem in self.stems if (each := self.output(stem))))

    def only(self, column: str | None = None, split: str | None = None) -> "Location":
        """The token files of this column and this split; None stands for all."""
        parts = self.parts()
        for place, (what, name) in enumerate([("column", column), ("split", split)]):
            known = list(dict.fromkeys(filter(None, (part[place] for part in parts))))
            if name is not None and name not in known:
                raise DatasetError(f"{self.prefix} has no {what} {name!r}; it has {known}.{suggestion(name, known)}")
            parts = [part for part in parts if name in (None, part[place])]
        stems = (stem for stem in self.stems if not (each := self.output(stem)) or (each.column, each.split) in parts)
        return replace(self, stems=tuple(stems))

    def part(self, column: str | None = None, split: str | None = None) -> "Location":
        """The token files of one column and one split: the first, unless another is named."""
        narrowed = self.only(column, split)
        return narrowed.only(*next(iter(narrowed.parts()), ()))


def _located(prefix: str) -> Location | None:
    manifest = read_manifest(prefix)
    return Location.of(prefix, manifest) if manifest else None


def locate(name: str) -> Location:
    url = absolute(name)
    prefix = url.removesuffix(ENDING).rstrip("/")
    if location := _located(prefix):
        return location
    whole, _, split = url.rpartition("_")
    if split in ("train", "valid") and "/" in whole and read_manifest(whole):
        return locate(whole).only(split=split)
    if location := _named_by_its_trainer(url):
        return location
    for format in (each for each in FORMATS.values() if each.version == 1):  # their files tell all about themselves
        ending = next((ending for ending in (format.data_ending, *format.index_endings) if url.endswith(ending)), "")
        for stem in (url.removesuffix(ending), url + "_text_document", url + "_text_sentence"):
            if any(store_for(url).stat(stem + each) for each in (format.data_ending, *format.index_endings)):
                return _listed(stem, format) or Location(stem, format, (stem,), None)
    for ending in (each for each in ANY_ENDING if url.endswith(each)):
        if location := _listed(url.removesuffix(ending)):
            return location
    unfinished = store_for(url).list(f"{prefix}.shards/plans")
    advice = "Its run has not finished." if unfinished else "Name an output prefix, a manifest or a token file."
    raise DatasetError(f"There is no dataset at {url}. {advice}")


def _named_by_its_trainer(url: str) -> Location | None:
    """Find a dataset from a name that its trainer uses, such as `P_val_000000.bin`, `P/train.bin` or `P/val`."""
    stem = next((url.removesuffix(ending) for ending in ANY_ENDING if url.endswith(ending)), url)
    if found := re.fullmatch(f"(.*?)(?:{OWN_STEM.pattern})", stem):
        if location := _located(found[1]):
            stems = tuple(each for each in location.stems if each == stem or each.startswith(stem + "/"))
            return replace(location, stems=stems) if stems else None
    elif url.endswith("/index.json"):
        folder = url.removesuffix("/index.json")
        return _located(folder) or _named_by_its_trainer(folder)
    return None


def _listed(stem: str, format: Format | None = None) -> Location | None:
    """A token file's location, with the manifest that lists it, if one lies at its name up to an underscore."""
    folder, _, base = stem.rpartition("/")
    while base := base.rpartition("_")[0]:
        location = _located(f"{folder}/{base}")
        if location and format in (None, location.format) and stem in location.stems:
            return replace(location, stems=(stem,))
    return None


@dataclass(frozen=True)
class Agreement:
    """The tokenizer that several datasets share.

    `recipe` is that of the first dataset that has one. Its `fingerprint` is empty if no tokenizer is known.
    """

    recipe: Recipe
    spec: bytes
    one_recipe: bool
    warnings: list[str]


def agree(locations: Sequence[Location], named: LoadedTokenizer | None) -> Agreement:
    known = [(each, recipe) for each in locations if (recipe := each.recipe)]
    unknown = [each for each in locations if not each.recipe]
    warnings = _unchecked(unknown, trusted=bool(named)) if unknown and (locations[1:] or named) else []
    if not known:
        name = next(filter(None, map(_name, unknown)), UNKNOWN)
        recipe = Recipe(named.recipe.tokenizer, named.recipe.fingerprint, named.recipe.vocab_size) if named else None
        return Agreement(recipe or Recipe(name, "", 0), named.spec if named else b"", False, warnings)
    first, recipe = known[0]
    spec, one_recipe = first.tokenizer_spec(), not unknown
    if named and not encode_alike(spec, named.spec):
        raise DatasetError(f"{first.prefix} was made with {recipe.tokenizer}, and --tokenizer names a different one.")
    for other, own in known[1:]:
        if own.fingerprint != recipe.fingerprint and not encode_alike(spec, other.tokenizer_spec()):
            raise DatasetError(
                f"{first.prefix} and {other.prefix} have different tokenizers: {recipe.tokenizer} "
                f"({recipe.vocab_size:,} ids) and {own.tokenizer} ({own.vocab_size:,} ids). Tokenize one of them again."
            )
        one_recipe &= replace(own, tokenizer=recipe.tokenizer, fingerprint=recipe.fingerprint) == recipe
        if _rules(own) != _rules(recipe):
            warnings.append(
                f"The recipes differ. {first.prefix} has {recipe.rules()}; {other.prefix} has {own.rules()}."
            )
    return Agreement(recipe, spec, one_recipe, warnings)


def agreed_config(locations: Sequence[Location]) -> dict[str, Any]:
    """The configuration for a merge's `P.tokenizer/`: that of the first dataset of conversations, or else the first."""
    manifests = [(each.prefix, each.manifest) for each in locations if each.manifest]
    manifests.sort(key=lambda each: not each[1].options.get("chat"))
    return next(filter(None, (stored_config(*each) for each in manifests)), {})


def _rules(recipe: Recipe) -> Recipe:
    """The recipe with only those fields that change a document's ids."""
    return replace(
        recipe, tokenizer="", fingerprint="", add_special_tokens=True, drops_empty=False, separators_once=False
    )


def _name(location: Location) -> str | None:
    name = location.format.tokenizer_name(location.stems[0])
    return None if not name or name.startswith(UNKNOWN) else name


def _unchecked(locations: Sequence[Location], trusted: bool) -> list[str]:
    names = {name: each.prefix for each in locations if (name := _name(each))}
    if len(names) > 1 and not trusted:
        (one, here), (other, there), *_ = names.items()
        raise DatasetError(
            f"{here} and {there} name different tokenizers: {one} and {other}. "
            "If these are one and the same, name it with --tokenizer."
        )
    more = f" and {len(locations) - 1:,} more" if locations[1:] else ""
    return [f"The tokenizer and the separator of {locations[0].prefix}{more} are not recorded, so were not compared."]

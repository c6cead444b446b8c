"""Finds the files of a Hugging Face dataset, on the hub or in a folder, from its splits, slices and card."""

import dataclasses
import json
import logging
import math
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dasktok.core.units import counted
from dasktok.errors import InputError, UsageError
from dasktok.options import InputOptions
from dasktok.options.option import text_encoding
from dasktok.sources.batches import ReadOptions
from dasktok.sources.files import DatasetOrigin, InputFile, Source, named_as_data
from dasktok.sources.listing import OwnFiles
from dasktok.sources.readers import count_rows
from dasktok.stores import Entry, ThreadPool, absolute, store_for
from dasktok.stores.failures import RateLimited, retrying

DEFAULT_SPLIT = "train"

_STAGE = "Check the connection, or run `dasktok stage` with the same flags where there is one."
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_ENDING = re.compile(r"\.[A-Za-z]\w*$")
_CARD_WITH_CONFIGS = re.compile(rb"\s*---\r?\n((?!---).*\n)*?configs:")
READABLE_BUILDERS = ("json", "parquet", "arrow", "csv", "text")
_ADVICE = "Load it with `datasets`, call save_to_disk, and give --input that folder."
_NOT_FOR_THE_READER = {"name", "version", "data_dir", "data_files", "description"}
# These change speed, or the types of cells. A cell's text is kept as it is written.
_HARMLESS = {
    *("chunksize", "batch_size", "block_size", "use_threads", "memory_map", "engine", "verbose"),
    *("features", "keep_default_na", "na_filter"),
}
# A file's header shows which of these separators it has.
_SEPARATORS = (",", ";", "\t", "|")
_FOLLOWED = {"sep": _SEPARATORS, "delimiter": _SEPARATORS, "header": (0,), "sample_by": ("document",)}
_TEXT_UNITS = {"line": "line", "document": "file"}
log = logging.getLogger(__name__)
COUNTING_THREADS = 8
_BOUND = r"\s*(?:(-?[0-9][0-9_]*)(%?))?\s*"
_TERM = re.compile(rf"\s*([^\s\[\]]+)(?:\[{_BOUND}:{_BOUND}\])?\s*")
Files = Sequence[InputFile]


class NoSuchDataset(InputError):
    """The hub gave no dataset of this name, so the name may be a misspelt path."""


def could_be_name(given: str) -> bool:
    folder, _, name = given.rpartition("/")
    # A name on the hub can end like a file's, as in owner/corpus.en, but its owner is no folder here.
    if _ENDING.search(name) and os.path.isdir(folder or "."):
        return False
    # To `datasets`, a builder's name means the files of that kind in the working folder.
    return bool(_NAME.fullmatch(given)) and not named_as_data(given) and given not in READABLE_BUILDERS


def of_name(name: str, asked: InputOptions) -> Source:
    from dasktok.stores.web import require_online

    require_online(name)
    return _of_repository(name, asked, lambda urls: _pick(urls, store_for(urls[0]).list(_common_folder(urls)), name))


def of_folder(folder: str, entries: Sequence[Entry], asked: InputOptions, output_prefix: str | None) -> Source | None:
    """The dataset in a folder, or None if that is a plain folder of files."""
    folder = folder.rstrip("/")
    urls = {entry.url for entry in entries}
    if f"{folder}/dataset_dict.json" in urls:
        splits = _saved_field(f"{folder}/dataset_dict.json", "splits")
        return _of_saved(folder, {split: f"{folder}/{split}" for split in splits}, DEFAULT_SPLIT, entries, asked)
    if {f"{folder}/state.json", f"{folder}/dataset_info.json"} <= urls:
        # What was saved from a slice or a sum goes by its first split's name.
        split = re.split(r"[\[+]", _saved_field(f"{folder}/state.json", "_split") or DEFAULT_SPLIT)[0]
        return _of_saved(folder, {split: folder}, split, entries, asked)
    card, is_asked_for = f"{folder}/README.md", asked.dataset_config or asked.split or asked.data_files
    if not (is_asked_for or (card in urls and _CARD_WITH_CONFIGS.match(store_for(card).read(card)))):
        return None
    if "://" in folder:
        raise InputError(
            f"{folder} is remote, so dasktok cannot pick a split or config in it. "
            "Give --input the dataset's name, or a glob of the split's files."
        )

    def find(urls: list[str]) -> Files:
        own = OwnFiles([entry.url for entry in entries], output_prefix)
        return _pick((url for url in map(absolute, urls) if not own.owner(url)), entries, folder)

    return _of_repository(folder, asked, find)


def _of_repository(name: str, asked: InputOptions, find: Callable[[list[str]], Files]) -> Source:
    split = asked.split or DEFAULT_SPLIT
    first_split = parse(split)[0].split
    # Chosen files make up the one split, under whichever name was asked for.
    data_files = (
        {DEFAULT_SPLIT if split == "all" else first_split: list(asked.data_files)} if asked.data_files else None
    )
    builder = retrying(f"list {name}", lambda: _load_builder(name, asked, data_files))
    # With no hub to ask, the library falls back on its newest cached copy, of whatever commit.
    if builder.name == "cache":
        raise InputError(f"The hub cannot be reached to list {name}. {_STAGE}")
    options = reader_options(builder, name, asked)

    def files(urls: list[str]) -> Files:
        return [file.replace(options=options) for file in find(urls)] if urls else []

    splits = {str(known): partial(files, list(urls)) for known, urls in builder.config.data_files.items()}
    origin = DatasetOrigin(name, builder.config.name, split, None if name.startswith("/") else builder.hash)
    return Source(select(split, splits, name, _counting(asked)), dataset=origin)


def _of_saved(
    name: str, folders: dict[str, str], default_split: str, entries: Sequence[Entry], asked: InputOptions
) -> Source:
    if asked.dataset_config or asked.data_files:
        flag = "--dataset-config" if asked.dataset_config else "--data-files"
        raise InputError(f"{name} was written by save_to_disk, which keeps one config and its files. Drop {flag}.")

    def files(folder: str) -> Files:
        urls = [f"{folder}/{file['filename']}" for file in _saved_field(f"{folder}/state.json", "_data_files")]
        return _pick(urls, entries, name)

    split, splits = asked.split or default_split, {split: partial(files, folder) for split, folder in folders.items()}
    return Source(select(split, splits, name, _counting(asked)), dataset=DatasetOrigin(name, None, split, None))


def _counting(asked: InputOptions) -> ReadOptions:
    """The options for counting rows: those of the job, with a stand-in for its transform."""
    return replace(
        ReadOptions.of(asked), on_bad_row="skip", where=None, transform=(lambda row: "") if asked.transform else None
    )


def _saved_field(url: str, key: str) -> Any:
    try:
        return json.loads(store_for(url).read(url))[key]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{url} is not as save_to_disk writes it: no {key!r}. Save the dataset again.") from None


def _load_builder(name: str, asked: InputOptions, data_files: dict[str, list[str]] | None) -> Any:
    import datasets

    token = None if name.startswith("/") else getattr(store_for("hf://"), "token", None)
    # Left on, this asks a second host for facts that are not needed here.
    use_export, datasets.config.USE_PARQUET_EXPORT = datasets.config.USE_PARQUET_EXPORT, False
    try:
        chosen = {"data_files": data_files, "revision": asked.revision, "token": token}
        return datasets.load_dataset_builder(name, asked.dataset_config, **chosen)
    except Exception as error:  # the library raises many types, its HTTP client's among them
        raise RateLimited.behind(error) or _explained(name, asked, error) from error
    finally:
        datasets.config.USE_PARQUET_EXPORT = use_export


def _explained(name: str, asked: InputOptions, error: Exception) -> InputError:
    detail = " ".join(str(error).split()).rstrip(".")
    if "is a gated dataset" in detail:
        return InputError(f"The dataset {name} is gated. Ask for access on its page, then log in with `hf auth login`.")
    if asked.revision and detail.startswith("Revision"):
        return InputError(
            f"The dataset {name} has no revision {asked.revision!r}. Give --revision a branch, a tag or a commit."
        )
    if type(error).__name__ == "DatasetNotFoundError":
        return NoSuchDataset(
            f"--input {name} is neither a path that exists nor a dataset on the Hugging Face hub. "
            "Check the spelling; for a private dataset, log in with `hf auth login`."
        )
    if "scripts are no longer supported" in detail:
        return InputError(
            f"The dataset {name} needs a loading script, which dasktok never runs. Give --input its data files, as in "
            f"'{'' if name.startswith('/') else 'hf://datasets/'}{name}/**/*.jsonl', or try the hub's Parquet copy "
            "with --revision refs/convert/parquet."
        )
    if asked.data_files and isinstance(error, FileNotFoundError):
        return InputError(f"--data-files finds no data in {name} ({detail}). Give paths or globs within the dataset.")
    if isinstance(error, ValueError) and "config" in detail.lower():
        if listed := re.search(r"(?i)available(?: configs)?: \[(.*?)\]", detail):
            problem = f"has no config {asked.dataset_config!r}" if asked.dataset_config else "has several configs"
            return InputError(f"{name} {problem}. Choose one with --dataset-config: {listed[1]}.")
        return InputError(
            f"Choose one of the configs of {name} with --dataset-config. {detail.partition(' Example')[0]}."
        )
    if name.startswith("/"):
        return InputError(
            f"{name} cannot be read as a Hugging Face dataset ({detail}). Give --input a glob of its data files."
        )
    return NoSuchDataset(
        f"--input {name} is not a path that exists, and the Hugging Face hub gave no such dataset ({detail}). "
        f"Check the path. {_STAGE}"
    )


def _common_folder(urls: list[str]) -> str:
    return posixpath.commonprefix(urls).rpartition("/")[0]


def _pick(urls: Iterable[str], entries: Iterable[Entry], name: str) -> tuple[InputFile, ...]:
    """The listed entries for `urls`, in the dataset's own order, which need not be sorted."""
    listed = {entry.url: entry for entry in entries}
    files = []
    for url in urls:
        if not (entry := listed.get(url) or store_for(url).stat(url)):
            raise InputError(f"{url} is part of the dataset {name}, but is missing. Fetch the dataset again.")
        files.append(InputFile.of(entry))
    return tuple(files)


def reader_options(builder: Any, name: str, asked: InputOptions) -> tuple[tuple[str, str], ...]:
    """The fields of a `ReadOptions` that the dataset decides. A flag that the user gave comes first."""
    if builder.name not in READABLE_BUILDERS:
        raise InputError(f"The dataset {name} is made of {builder.name} files, which dasktok does not read. {_ADVICE}")
    config, options = builder.config, {}
    unit_is_given = asked.text_unit != InputOptions.text_unit
    settled = _NOT_FOR_THE_READER | _HARMLESS | {"encoding"} | ({"sample_by"} if unit_is_given else set())
    plain = type(config)()
    for option in (field.name for field in dataclasses.fields(config) if field.name not in settled):
        value = getattr(config, option)
        if value != getattr(plain, option) and value not in _FOLLOWED.get(option, ()):
            raise InputError(
                f"The card of {name} sets the reader option {option!r} to {value!r}, "
                f"which dasktok does not apply. {_ADVICE}"
            )
    if builder.name in ("csv", "text") and not asked.input_format:
        options["input_format"] = builder.name
    if builder.name == "text" and not unit_is_given:
        options["text_unit"] = _TEXT_UNITS[config.sample_by]
    if (encoding := getattr(config, "encoding", None)) not in (None, "utf-8") and not asked.encoding:
        try:
            options["encoding"] = text_encoding(encoding)
        except ValueError:
            raise InputError(f"The card of {name} names an unknown encoding, {encoding!r}. Give --encoding.") from None
    return tuple(options.items())


@dataclass(frozen=True)
class Term:
    split: str
    start: int | None
    stop: int | None
    in_percent: bool

    @property
    def needs_total(self) -> bool:
        return self.in_percent or min(self.start or 0, self.stop or 0) < 0

    def bounds(self, total: int) -> tuple[int, int]:
        start, stop = (
            round(bound * total / 100) if bound and self.in_percent else bound for bound in (self.start, self.stop)
        )
        return slice(start, stop).indices(total)[:2]


def parse(expression: str) -> list[Term]:
    terms = []
    for part in expression.split("+"):
        if not (match := _TERM.fullmatch(part)):
            raise UsageError(
                f"--split cannot be {expression!r}. Give a split's name, a slice in rows or whole percents such as "
                "train[:1000] or train[-5%:], or a sum such as train+test."
            )
        start, stop = (int(bound.replace("_", "")) if bound else None for bound in (match[2], match[4]))
        term = Term(match[1], start, stop, bool(match[3] or match[5]))
        if term.in_percent and max(abs(start or 0), abs(stop or 0)) > 100:
            raise UsageError(f"--split {part.strip()} goes past 100%. A slice is all in rows or all in percents.")
        if start is not None and stop is not None and (start < 0) == (stop < 0) and stop < start:
            raise UsageError(f"--split {part.strip()} ends before it starts. Swap its bounds.")
        terms.append(term)
    return terms


def select(
    expression: str, splits: Mapping[str, Callable[[], Files]], dataset: str, reading: ReadOptions
) -> tuple[InputFile, ...]:
    """The files that hold the expression's rows, in its order. `splits` lists each split's files on demand."""
    terms = parse("+".join(splits) if expression == "all" and "all" not in splits else expression)
    for term in terms:
        if term.split not in splits:
            raise InputError(f"{dataset} has no split {term.split!r}. Choose one with --split: {', '.join(splits)}.")
    if files := tuple(file for term in terms for file in _files_of(term, splits[term.split](), reading)):
        return files
    raise InputError(f"--split {expression} takes no rows of {dataset}. Choose another split or a wider slice.")


def _files_of(term: Term, files: Files, reading: ReadOptions) -> Iterator[InputFile]:
    known: list[int] = []
    start, stop = term.start or 0, term.stop
    if term.needs_total:
        log.info("Slice      counting the rows of %s in %s", term.split, counted(len(files), "file"))
        with ThreadPool(COUNTING_THREADS) as pool:
            known = list(pool.map(lambda file: count_rows(file, reading), files))
        start, stop = term.bounds(sum(known))
    # From here on, both bounds count from the first row of the file in hand.
    for number, file in enumerate(files):
        if stop is not None and stop <= start:
            return
        if not start and stop is None:
            yield file
            continue
        rows = known[number] if known else count_rows(file, reading, math.inf if stop is None else stop)
        end = rows if stop is None else min(rows, stop)
        if start < end:
            yield file if end - start == rows else file.replace(rows=(start, end))
        start, stop = max(0, start - rows), None if stop is None else stop - rows

"""A Hugging Face dataset, on the hub or in a folder, to the files of its splits. Only the driver does this."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dasktok.errors import InputError
from dasktok.options import InputOptions
from dasktok.sources.files import DatasetOrigin, InputFile, Source, named_as_data
from dasktok.sources.huggingface import slices
from dasktok.sources.huggingface.cards import READABLE_BUILDERS, reader_options
from dasktok.sources.own_files import OwnFiles
from dasktok.sources.readers.rows import Reading
from dasktok.stores import Entry, absolute, store_for
from dasktok.stores.retries import RateLimited, retrying

DEFAULT_SPLIT = "train"

_STAGE = "Check the connection, or run `dasktok stage` with the same flags where there is one."
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_ENDING = re.compile(r"\.[A-Za-z]\w*$")
_CARD_WITH_CONFIGS = re.compile(rb"\s*---\r?\n((?!---).*\n)*?configs:")


def could_be_name(given: str) -> bool:
    folder, _, name = given.rpartition("/")
    # A name on the hub can end like a file's, as in owner/corpus.en, but its owner is no folder here.
    if _ENDING.search(name) and os.path.isdir(folder or "."):
        return False
    # To `datasets`, a builder's name means the files of that kind in the working folder.
    return bool(_NAME.fullmatch(given)) and not named_as_data(given) and given not in READABLE_BUILDERS


def of_name(name: str, asked: InputOptions) -> Source:
    from dasktok.stores.hub import require_online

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

    def find(urls: list[str]) -> slices.Files:
        own = OwnFiles([entry.url for entry in entries], output_prefix)
        return _pick((url for url in map(absolute, urls) if not own.owner(url)), entries, folder)

    return _of_repository(folder, asked, find)


def _of_repository(name: str, asked: InputOptions, find: Callable[[list[str]], slices.Files]) -> Source:
    split = asked.split or DEFAULT_SPLIT
    first_split = slices.parse(split)[0].split
    # Chosen files make up the one split, under whichever name was asked for.
    data_files = (
        {DEFAULT_SPLIT if split == "all" else first_split: list(asked.data_files)} if asked.data_files else None
    )
    builder = retrying(f"list {name}", lambda: _load_builder(name, asked, data_files))
    # With no hub to ask, the library falls back on its newest cached copy, of whatever commit.
    if builder.name == "cache":
        raise InputError(f"The hub cannot be reached to list {name}. {_STAGE}")
    options = reader_options(builder, name, asked)

    def files(urls: list[str]) -> slices.Files:
        return [replace(file, options=options) for file in find(urls)] if urls else []

    splits = {str(known): partial(files, list(urls)) for known, urls in builder.config.data_files.items()}
    origin = DatasetOrigin(name, builder.config.name, split, None if name.startswith("/") else builder.hash)
    return Source(slices.select(split, splits, name, _counting(asked)), dataset=origin)


def _of_saved(
    name: str, folders: dict[str, str], default_split: str, entries: Sequence[Entry], asked: InputOptions
) -> Source:
    if asked.dataset_config or asked.data_files:
        flag = "--dataset-config" if asked.dataset_config else "--data-files"
        raise InputError(f"{name} was written by save_to_disk, which keeps one config and its files. Drop {flag}.")

    def files(folder: str) -> slices.Files:
        urls = [f"{folder}/{file['filename']}" for file in _saved_field(f"{folder}/state.json", "_data_files")]
        return _pick(urls, entries, name)

    split, splits = asked.split or default_split, {split: partial(files, folder) for split, folder in folders.items()}
    return Source(slices.select(split, splits, name, _counting(asked)), dataset=DatasetOrigin(name, None, split, None))


def _counting(asked: InputOptions) -> Reading:
    """How to read in order to count rows: as the job will, with a stand-in for its transform."""
    return replace(
        Reading.of(asked), on_bad_row="skip", where=None, transform=(lambda row: "") if asked.transform else None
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
        raise RateLimited.behind(error) or InputError(_explain(name, asked, error)) from error
    finally:
        datasets.config.USE_PARQUET_EXPORT = use_export


def _explain(name: str, asked: InputOptions, error: Exception) -> str:
    detail = " ".join(str(error).split()).rstrip(".")
    if "is a gated dataset" in detail:
        return f"The dataset {name} is gated. Ask for access on its page, then log in with `hf auth login`."
    if asked.revision and detail.startswith("Revision"):
        return f"The dataset {name} has no revision {asked.revision!r}. Give --revision a branch, a tag or a commit."
    if type(error).__name__ == "DatasetNotFoundError":
        return (
            f"--input {name} is neither a path that exists nor a dataset on the Hugging Face hub. "
            "Check the spelling; for a private dataset, log in with `hf auth login`."
        )
    if "scripts are no longer supported" in detail:
        return (
            f"The dataset {name} needs a loading script, which dasktok never runs. Give --input its data files, as in "
            f"'{'' if name.startswith('/') else 'hf://datasets/'}{name}/**/*.jsonl', or try the hub's Parquet copy "
            "with --revision refs/convert/parquet."
        )
    if asked.data_files and isinstance(error, FileNotFoundError):
        return f"--data-files finds no data in {name} ({detail}). Give paths or globs within the dataset."
    if isinstance(error, ValueError) and "config" in detail.lower():
        if listed := re.search(r"(?i)available(?: configs)?: \[(.*?)\]", detail):
            problem = f"has no config {asked.dataset_config!r}" if asked.dataset_config else "has several configs"
            return f"{name} {problem}. Choose one with --dataset-config: {listed[1]}."
        return f"Choose one of the configs of {name} with --dataset-config. {detail.partition(' Example')[0]}."
    if name.startswith("/"):
        return f"{name} cannot be read as a Hugging Face dataset ({detail}). Give --input a glob of its data files."
    return (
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

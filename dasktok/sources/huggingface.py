"""A Hugging Face dataset, on the hub or in a folder, to the files of one split. Only the driver does this."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from dasktok.errors import InputError
from dasktok.sources.files import DatasetOrigin, InputFile, Source, named_as_data
from dasktok.sources.listing import is_output
from dasktok.stores import Entry, absolute, store_for

DEFAULT_SPLIT = "train"

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_CARD_WITH_CONFIGS = re.compile(rb"\s*---\r?\n((?!---).*\n)*?configs:")
# As a dataset's name, each of these would mean the files of that kind in the working folder.
_READABLE_BUILDERS = ("json", "parquet", "arrow")
# With one of these in its card, a dataset's rows are not simply those of its files.
_READER_OPTIONS = ("field", "filters", "columns")


def could_be_name(given: str) -> bool:
    return bool(_NAME.fullmatch(given)) and not named_as_data(given) and given not in _READABLE_BUILDERS


def of_name(name: str, config: str | None, split: str | None) -> Source:
    builder = _load_builder(name, config)
    split = split or DEFAULT_SPLIT
    urls = _data_files(builder, name, split)
    listed = store_for(urls[0]).list(_common_folder(urls))
    return Source(_pick(urls, listed, name), dataset=DatasetOrigin(name, builder.config.name, split, builder.hash))


def of_folder(
    folder: str, entries: Sequence[Entry], config: str | None, split: str | None, output_prefix: str | None
) -> Source | None:
    """The dataset in a folder, or None if that is a plain folder of files."""
    folder = folder.rstrip("/")
    urls = {entry.url for entry in entries}
    if f"{folder}/dataset_dict.json" in urls:
        split = split or DEFAULT_SPLIT
        _require_split(split, _saved_field(f"{folder}/dataset_dict.json", "splits"), folder)
        return _of_saved(folder, f"{folder}/{split}", entries, config, split)
    if {f"{folder}/state.json", f"{folder}/dataset_info.json"} <= urls:
        saved_split = _saved_field(f"{folder}/state.json", "_split") or DEFAULT_SPLIT
        _require_split(split or saved_split, [saved_split], folder)
        return _of_saved(folder, folder, entries, config, saved_split)
    card = f"{folder}/README.md"
    if not (config or split or (card in urls and _CARD_WITH_CONFIGS.match(store_for(card).read(card)))):
        return None
    if "://" in folder:
        raise InputError(
            f"{folder} is remote, so dasktok cannot pick a split or config in it. "
            "Give --input the dataset's name, or a glob of the split's files."
        )
    builder = _load_builder(folder, config)
    split = split or DEFAULT_SPLIT
    found = map(absolute, _data_files(builder, folder, split))
    files = _pick((url for url in found if not is_output(url, output_prefix)), entries, folder)
    return Source(files, dataset=DatasetOrigin(folder, builder.config.name, split, None))


def _of_saved(name: str, folder: str, entries: Sequence[Entry], config: str | None, split: str) -> Source:
    if config:
        raise InputError(f"{name} was written by save_to_disk, which keeps one config only. Drop --dataset-config.")
    urls = [f"{folder}/{file['filename']}" for file in _saved_field(f"{folder}/state.json", "_data_files")]
    return Source(_pick(urls, entries, name), dataset=DatasetOrigin(name, None, split, None))


def _saved_field(url: str, key: str) -> Any:
    try:
        return json.loads(store_for(url).read(url))[key]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{url} is not as save_to_disk writes it: no {key!r}. Save the dataset again.") from None


def _load_builder(name: str, config: str | None) -> Any:
    import datasets

    # Left on, this asks a second host for facts that are not needed here.
    use_export, datasets.config.USE_PARQUET_EXPORT = datasets.config.USE_PARQUET_EXPORT, False
    try:
        return datasets.load_dataset_builder(name, config)
    except Exception as error:  # the library raises many types, its HTTP client's among them
        raise InputError(_explain(name, error)) from error
    finally:
        datasets.config.USE_PARQUET_EXPORT = use_export


def _explain(name: str, error: Exception) -> str:
    detail = " ".join(str(error).split()).rstrip(".")
    if "is a gated dataset" in detail:
        return f"The dataset {name} is gated. Ask for access on its page, then log in with `hf auth login`."
    if type(error).__name__ == "DatasetNotFoundError":
        return (
            f"--input {name} is neither a path that exists nor a dataset on the Hugging Face hub. "
            "Check the spelling; for a private dataset, log in with `hf auth login`."
        )
    if "scripts are no longer supported" in detail:
        return f"The dataset {name} needs a loading script. Give --input its data files instead."
    if isinstance(error, ValueError) and "config" in detail.lower():
        return f"Choose one of the configs of {name} with --dataset-config. {detail.partition(' Example')[0]}."
    if name.startswith("/"):
        return f"{name} cannot be read as a Hugging Face dataset ({detail}). Give --input a glob of its data files."
    return (
        f"--input {name} is not a path that exists, and the Hugging Face hub gave no such dataset ({detail}). "
        "Check the path, or the connection."
    )


def _data_files(builder: Any, name: str, split: str) -> list[str]:
    # With no hub to ask, the library falls back on its newest cached copy, of whatever commit.
    if builder.name == "cache":
        raise InputError(f"The hub cannot be reached to list {name}. Connect, or give --input a local copy.")
    if builder.name not in _READABLE_BUILDERS:
        raise InputError(
            f"The dataset {name} is made of {builder.name} files, which dasktok does not read. "
            "Load it with `datasets`, call save_to_disk, and give --input that folder."
        )
    for option in _READER_OPTIONS:
        if getattr(builder.config, option, None):
            raise InputError(
                f"The card of {name} sets the reader option {option!r}, which dasktok does not apply. "
                "Load it with `datasets`, call save_to_disk, and give --input that folder."
            )
    _require_split(split, [str(known) for known in builder.config.data_files], name)
    if urls := list(builder.config.data_files[split]):
        return urls
    raise InputError(f"The split {split!r} of {name} has no files. Choose another with --split.")


def _require_split(split: str, splits: Collection[str], name: str) -> None:
    if split not in splits:
        raise InputError(f"{name} has no split {split!r}. Choose one with --split: {', '.join(splits)}.")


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

"""Which files of a folder or a glob are data."""

import glob
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from dasktok.errors import InputError
from dasktok.sources.files import InputFile, Source, named_as_data
from dasktok.stores import Entry, store_for

WILDCARD = re.compile(r"[*?\[]")

# Left by Spark, Hadoop and their kin.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\d+)")
_ABOUT_THE_DATA = re.compile(
    r"(README|LICENSE)(\.(md|txt|rst))?|.*\.(md|crc|md5|sha256|manifest\.json|tokenizer\.json\.gz)|dataset_(infos?|dict)\.json"
)
_OUTPUT_AFTER_PREFIX = re.compile(r"\.shards(/.*)?|\.manifest\.json|\.tokenizer\.json\.gz|[._][^/]*\.(bin|idx|sources)")


def of_folder(folder: str, entries: Iterable[Entry], output_prefix: str | None) -> Source:
    """The files whose names say that they hold data."""
    return _select(folder, folder.rstrip("/") + "/", entries, output_prefix, named_as_data)


def of_glob(pattern: str, output_prefix: str | None) -> Source:
    """The matches whatever their endings, as the pattern has already chosen, and the data in matching folders."""
    store, root = store_for(pattern), _literal_root(pattern)
    matches = store.glob(glob.escape(root) + pattern.removeprefix(root))
    if not matches:
        raise InputError(f"--input {pattern} matches no file. Check the pattern.")
    matched = {match.url: match for match in matches if not match.is_folder}
    below = {entry.url: entry for match in matches if match.is_folder for entry in store.list(match.url)}
    entries = (below | matched).values()
    return _select(pattern, root, entries, output_prefix, lambda url: url in matched or named_as_data(url))


def is_output(url: str, prefix: str | None) -> bool:
    """Whether the job itself wrote the file. Taking it in would change the input of a rerun."""
    return bool(prefix and url.startswith(prefix) and _OUTPUT_AFTER_PREFIX.fullmatch(url, len(prefix)))


def _literal_root(pattern: str) -> str:
    """The folders that the pattern begins with. Those that exist, like `run [2]`, are no part of the pattern."""
    root = ""
    for name in pattern.split("/")[:-1]:
        if WILDCARD.search(name) and not store_for(pattern).stat(root + name):
            break
        root += f"{name}/"
    return root


def _select(
    asked: str, root: str, entries: Iterable[Entry], output_prefix: str | None, is_data: Callable[[str], bool]
) -> Source:
    hidden_but_asked_for = [part for part in asked[len(root) :].split("/") if part.startswith(".")]
    files, left_out = [], []
    for entry in sorted(entries, key=lambda entry: entry.url):
        url, parts = entry.url, entry.url[len(root) :].split("/")
        if _is_hidden(parts, hidden_but_asked_for) or _MARKER.fullmatch(parts[-1]) or is_output(url, output_prefix):
            continue
        if is_data(url) and not _ABOUT_THE_DATA.fullmatch(parts[-1]):
            files.append(InputFile.of(entry))
        else:
            left_out.append(url)
    if not files:
        found = f" It has {len(left_out)} other files, such as {left_out[0]}." if left_out else ""
        raise InputError(f"--input {asked} holds no JSON Lines, Parquet or Arrow file.{found} Name the data's files.")
    _refuse_saved_datasets(files, left_out)
    return Source(tuple(files), tuple(left_out))


def _is_hidden(parts: list[str], asked_for: list[str]) -> bool:
    return any(part.startswith(".") and not any(fnmatchcase(part, name) for name in asked_for) for part in parts)


def _refuse_saved_datasets(files: list[InputFile], left_out: list[str]) -> None:
    # Read as loose files, their caches would pass for more rows.
    described = {url.removesuffix("/dataset_info.json") for url in left_out}
    for file in files:
        if (folder := file.url.removesuffix("/state.json")) in described:
            raise InputError(f"{folder} is a saved Hugging Face dataset. Name that folder itself in --input.")

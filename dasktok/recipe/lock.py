"""The lock file: what each dataset was built from, and the checksums of its token files. It names no machine."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from dasktok.core.stored import Unreadable, decode, encode
from dasktok.errors import DatasetError, UsageError
from dasktok.formats import origins
from dasktok.formats.manifest import WITH_PATHS, Manifest
from dasktok.recipe.recipe import RecipeFile
from dasktok.sources import InputFile
from dasktok.stores import Missing, absolute, combined_crc, store_for

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RANGE_BYTES = 256 << 20
MOST_NAMED = 8
_NOT_PORTABLE = *WITH_PATHS, origins.ENDING  # the bytes of the last depend on the version of zlib
Checksumming = Callable[[Sequence[tuple[str, int, int]]], Sequence[tuple[int, int]]]  # from ranges to CRCs and sizes


class LockedTokenizer(msgspec.Struct, omit_defaults=True):
    sha256: str
    commit: str | None = None  # on the hub
    settings: str | None = None  # a hash of the special tokens and chat templates at that commit


class Locked(msgspec.Struct, omit_defaults=True):
    """One dataset. Each input and each file has its size, and its checksum or the version that its store gives it."""

    options: dict[str, Any]
    tokenizer: LockedTokenizer | None = None
    commit: str | None = None  # of a dataset on the hub
    chat_date: str | None = None  # that a template was told
    inputs: dict[str, str] = {}
    others: dict[str, str] = {}  # a hash of each other thing that it read, such as a benchmark or a list of ids
    files: dict[str, str] = {}


@dataclass
class Lock:
    format_version: int = FORMAT_VERSION
    datasets: dict[str, Locked] = field(default_factory=dict)


def lock_path(recipe: RecipeFile) -> str:
    if recipe.path.suffix == ".lock":
        raise UsageError(f"{recipe.path} has the ending of a lock file. Name the recipe, such as corpus.yaml.")
    return str(recipe.path.with_suffix(".lock"))


def read_lock(recipe: RecipeFile, is_needed: bool) -> Lock:
    url = absolute(lock_path(recipe))
    try:
        return decode(store_for(url).read(url).removeprefix(b"\xef\xbb\xbf"), Lock, url, FORMAT_VERSION)
    except Missing:
        if is_needed:
            raise DatasetError(
                f"--locked needs {lock_path(recipe)}. Build once without it, which writes that."
            ) from None
    except Unreadable as error:
        if is_needed:
            raise DatasetError(f"{error} Restore it, or build without --locked to write it anew.") from None
        log.warning("%s A build writes it anew.", error)
    return Lock()


def write_lock(recipe: RecipeFile, datasets: Mapping[str, Locked]) -> None:
    """Write the entries that the recipe still has, unless the file holds just those."""
    url = absolute(lock_path(recipe))
    data = encode(Lock(datasets={name: datasets[name] for name in sorted(recipe.targets) if name in datasets}), 2)
    with contextlib.suppress(Missing):
        if store_for(url).read(url) == data:
            return
    store_for(url).write(url, [data])


def files_of(manifest: Manifest) -> dict[str, str]:
    files = (file for file in manifest.token_files if not file.name.endswith(_NOT_PORTABLE))
    return {file.name: f"{file.size} bytes, crc32 {file.crc32}" for file in files}


def crcs_of(files: Sequence[InputFile], checksums: Checksumming) -> dict[str, str]:
    """Read those files whose version does not tell their content, as a time of change on a disk does not."""
    ranges = {
        file.name: [
            (file.url, start, min(file.size, start + RANGE_BYTES)) for start in range(0, file.size, RANGE_BYTES)
        ]
        for file in files
        if file.name.startswith("/") or not file.version
    }
    found = iter(checksums([each for own in ranges.values() for each in own]))
    return {name: f"{combined_crc([next(found) for _ in own]):08x}" for name, own in ranges.items()}


def versions_of(files: Mapping[str, InputFile], crcs: Mapping[str, str]) -> dict[str, str]:
    return {
        name: f"{file.size} bytes, " + (f"crc32 {crcs[file.name]}" if file.name in crcs else f"version {file.version}")
        for name, file in files.items()
    }


def checksum_of_range(url: str, start: int, stop: int) -> tuple[int, int]:
    return store_for(url).checksum(url, start, stop)


def differences(now: Mapping[str, Any], locked: Mapping[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys([*now, *locked]):
        if name not in locked or name not in now:
            yield f"{name} is {'new' if name in now else 'gone'}"
        elif msgspec.json.encode(now[name]) != msgspec.json.encode(locked[name]):
            yield f"{name} has changed"


def listed(lines: Sequence[str]) -> str:
    more = f", and {len(lines) - MOST_NAMED:,} more" if lines[MOST_NAMED:] else ""
    return ", ".join(lines[:MOST_NAMED]) + more

"""The copies in `--stage-dir`. Their record is written last, so a download that was cut off is never used."""

import contextlib
import dataclasses
import hashlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from dasktok.core.stored import Unreadable, decode, encode
from dasktok.errors import InputError, StoreError
from dasktok.options import InputOptions
from dasktok.sources.files import InputFile, Source
from dasktok.stores import Missing, absolute, redacted, store_for, unpinned
from dasktok.stores.failures import optional

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
HUB_SECONDS = 5
# With an input's address, these decide which files and rows it stands for.
_CHOOSING = ("dataset_config", "split", "data_files", "revision", "include", "exclude", "input_format", "text_unit")


@dataclass(frozen=True)
class Copy:
    path: str  # within the folder, which can therefore be moved
    size: int
    crc32: int
    version: str  # the disk's, when it was written

    def intact_version(self, folder: str, read_all: bool = False) -> str | None:
        """Return the copy's version on the disk, or None if it is damaged. An untouched file need not be read."""
        url = f"{folder}/{self.path}"
        if not (entry := store_for(url).stat(url)) or entry.size != self.size:
            return None
        untouched = entry.version == self.version and not read_all
        return entry.version if untouched or store_for(url).checksum(url) == (self.crc32, self.size) else None


@dataclass(frozen=True)
class StageRecord:
    copies: tuple[Copy, ...]
    source: Source | None = None  # an input as it was resolved, with a file for each copy
    created: str = dataclasses.field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")
    format_version: int = FORMAT_VERSION


def folder_of(stage_dir: str | None) -> str:
    return absolute(stage_dir or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dasktok", "staged"))


def key(*parts: Any) -> str:
    """Hash values into a file name, as they may hold a secret such as a signed address."""
    return hashlib.sha256(encode(parts)).hexdigest()[:32]


def input_record(options: InputOptions, given: str) -> str:
    choices = {
        name: getattr(options, name) for name in _CHOOSING if getattr(options, name) != getattr(InputOptions, name)
    }
    return f"{folder_of(options.stage_dir)}/records/{key('input', given, choices)}.json"


def tokenizer_record(stage_dir: str | None, name: str | None) -> str:
    return f"{folder_of(stage_dir)}/records/{key('tokenizer', name)}.json"


def staged_input(options: InputOptions, given: str, original: Callable[[], Source]) -> Source | None:
    """The copy of an input, unless there is none or the original is found to have changed."""

    def has_changed(record: StageRecord) -> bool:
        # A store that cannot be reached from here, or not with this account, tells nothing.
        with contextlib.suppress(StoreError), optional():
            if record.source and _may_have_changed(record.source, given, options.revision):
                return _contents(original()) != _contents(record.source)
        return False

    found = _usable(options.stage_dir, input_record(options, given), redacted(given), has_changed)
    if not found or not found[0].source:
        return None
    source, folder = found[0].source, folder_of(options.stage_dir)
    files = (
        file.replace(url=f"{folder}/{copy.path}", origin=file.url, copy_version=version)
        for file, copy, version in zip(source.files, found[0].copies, found[1], strict=True)
    )
    return dataclasses.replace(source, files=tuple(files))


def _may_have_changed(source: Source, given: str, revision: str | None) -> bool:
    """Whether the original must be listed again. On the hub, an unchanged commit shows that it need not be.

    The hub gives the same answer for a dataset that is gone and for a private one, so then the copy is used.
    """
    if source.dataset and source.dataset.commit:
        url = f"hf://datasets/{given}@{quote(revision or 'main', safe='')}"
        now = store_for(url).pinned(url) if "/" in given else url  # the hub no longer takes a name with no owner
        return now != url and source.dataset.commit not in now
    return not given.startswith("hf://") or store_for(given).pinned(given) != given


def _contents(source: Source) -> list[InputFile]:
    """The files, in a form that a new signature, or a commit that leaves them alone, does not change."""
    return [file.replace(url=unpinned(file.name)) for file in source.files]


def tokenizer_place(name: str, commit: str) -> str:
    return f"tokenizers/{key(name, commit)}"


def staged_tokenizer(stage_dir: str | None, name: str | None) -> str | None:
    """The folder that stands for a tokenizer from the hub, unless the hub is found to have another commit."""
    if not name or os.path.exists(name):
        return None

    def has_changed(record: StageRecord) -> bool:
        from huggingface_hub import model_info

        with contextlib.suppress(Exception):  # the library raises many types where it gets no answer
            newest = model_info(name, timeout=HUB_SECONDS).sha
            return not record.copies[0].path.startswith(tokenizer_place(name, newest))
        return False

    found = _usable(stage_dir, tokenizer_record(stage_dir, name), name, has_changed)
    return f"{folder_of(stage_dir)}/{os.path.dirname(found[0].copies[0].path)}" if found else None


def _usable(
    stage_dir: str | None, url: str, what: str, has_changed: Callable[[StageRecord], bool]
) -> tuple[StageRecord, list[str]] | None:
    """Load a record, and the current version of each copy. Returns None if it is absent or the original changed."""
    folder, versions = folder_of(stage_dir), []

    def damaged(path: str) -> InputError:
        return InputError(
            f"The staged copy of {what} is incomplete or damaged: {path}. Run `dasktok stage` with the same flags "
            f"to mend it, or delete {url} to read the original."
        )

    if not os.path.exists(url):
        return None
    try:
        record = decode(store_for(url).read(url), StageRecord, url, FORMAT_VERSION)
    except (Missing, Unreadable):
        raise damaged(url) from None
    if has_changed(record):
        log.warning(
            "%s has changed since it was staged on %s, so the original is read. `dasktok stage` renews the copy.",
            what,
            record.created,
        )
        return None
    for copy in record.copies:
        if (version := copy.intact_version(folder)) is None:
            raise damaged(f"{folder}/{copy.path}")
        versions.append(version)
    log.info("Staged     using the copy of %s made on %s, in %s", what, record.created, folder)
    return record, versions

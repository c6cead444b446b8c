"""Turns the paths, globs and names of `--input` into a list of files, and notices if one changes during the run."""

import contextlib
import functools
import operator
import os
from dataclasses import replace

from dasktok.errors import InputError, UsageError
from dasktok.options import InputOptions, as_flag, suggestion
from dasktok.sources import huggingface, listing
from dasktok.sources.files import InputFile, Source
from dasktok.sources.listing import refuse_tables_above
from dasktok.sources.staged import staged_input
from dasktok.stores import absolute, redacted, store_for


def resolve(options: InputOptions, output_prefix: str = "") -> Source:
    """The files of all the inputs, in the order given. A staged copy stands in for a remote input."""
    parts = [_staged_or_original(options, given, output_prefix) for given in options.paths]
    for name in ("split", "dataset_config", "data_files", "revision"):
        if getattr(options, name) and not any(part.dataset for part in parts):
            flag = as_flag(name)
            raise UsageError(f"{flag} applies to a Hugging Face dataset, but --input names plain files. Drop {flag}.")
    if options.revision and not any(part.dataset and part.dataset.commit for part in parts):
        raise UsageError("--revision applies to a dataset on the hub, but --input names a folder. Drop --revision.")
    listings = [
        replace(part.listing, went_out=len(part.files)).checked("No file is lost", f" files of {redacted(given)}")
        for given, part in zip(options.paths, parts, strict=True)
        if part.listing
    ]
    files = tuple(file for part in parts for file in part.files)
    refuse_tables_above(file.url for file in files)
    return Source(
        files=files,
        listing=functools.reduce(operator.add, listings) if listings else None,
        left_out=tuple(url for part in parts for url in part.left_out),
        dataset=parts[0].dataset if len(parts) == 1 else None,
    )


def _staged_or_original(options: InputOptions, given: str, output_prefix: str) -> Source:
    original = functools.cache(lambda: resolve_original(options, given, output_prefix))
    return (is_remote(given) and staged_input(options, given, original)) or original()


def is_remote(given: str) -> bool:
    url = absolute(given)
    return not url.startswith("/") or (huggingface.could_be_name(given) and not os.path.lexists(url))


def resolve_original(options: InputOptions, given: str, output_prefix: str) -> Source:
    """Find one input's files, ignoring staged copies. The job's own output is never taken for input."""
    column = None if options.transform else options.columns[0]
    choice = listing.FileFilter(options.include, options.exclude, bool(options.input_format), column)
    store = store_for(absolute(given))
    url = store.pinned(absolute(given))
    # What exists comes first, so that brackets in a real name are never taken for a pattern.
    if entry := store.stat(url):
        if not entry.is_folder:
            return Source((InputFile.of(entry),))
        entries = store.list(url)
        dataset = huggingface.of_folder(url, entries, options, output_prefix)
        return dataset or listing.of_folder(url, entries, output_prefix, choice)
    if listing.WILDCARD.search(given):
        return listing.of_glob(url, output_prefix, choice)
    if huggingface.could_be_name(given):
        try:
            return huggingface.of_name(given, options)
        except huggingface.NoSuchDataset as error:
            raise InputError(f"{error}{_nearest(url)}") from error.__cause__
    place = "" if url == given else f" (looked for {url})"
    advice = _nearest(url) or " Check the path."
    raise InputError(f"--input {redacted(given)} does not exist: no such file or folder{place}.{advice}")


def _nearest(url: str) -> str:
    """A sentence with the nearest name on the disk to the first part of the path that is missing."""
    if not os.path.isabs(url):
        return ""
    while not os.path.lexists(folder := os.path.dirname(url)):
        url = folder
    with contextlib.suppress(OSError):
        return suggestion(os.path.basename(url), os.listdir(folder))
    return ""


def check_version(file: InputFile) -> None:
    """Raise if the file has changed since it was listed. A worker calls this after reading from it."""
    if _can_change(file):
        now = store_for(file.url).stat(file.url)
        if not now or (now.size, now.version) != (file.size, file.copy_version or file.version):
            raise _changed(file)


def check_unchanged(options: InputOptions, output_prefix: str, source: Source) -> None:
    """Raise if any file has changed. A remote input is listed again, so that no file needs a request."""
    if files := [file for file in source.files if _can_change(file)]:
        # Resolving would count a slice's rows again, or announce a staged copy again.
        is_listed = "[" not in (options.split or "") and not any(file.origin for file in files)
        on_disk = all(os.path.isabs(file.url) for file in files)
        listed = set(resolve(options, output_prefix).files if is_listed and not on_disk else ())
        for file in files:
            if file not in listed:
                check_version(file)


def _can_change(file: InputFile) -> bool:
    is_pinned = file.url.startswith("hf://")  # to a commit
    return bool(file.copy_version or file.version) and not file.is_in_memory and not is_pinned


def _changed(file: InputFile) -> InputError:
    return InputError(f"{file.name} changed during the run. Run again once nothing is writing to it.")

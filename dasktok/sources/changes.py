"""Noticing an input that changes while it is being tokenized."""

from dasktok.errors import InputError
from dasktok.options import InputOptions
from dasktok.sources.files import InputFile, Source
from dasktok.sources.resolution import resolve
from dasktok.stores import store_for


def check_version(file: InputFile) -> None:
    """For a worker, after it has read from the file."""
    if _can_change(file):
        now = store_for(file.url).stat(file.url)
        if not now or (now.size, now.version) != (file.size, file.copy_version or file.version):
            raise _changed(file)


def check_unchanged(options: InputOptions, output_prefix: str, source: Source) -> None:
    """For the driver, at the end. It lists the input again, which costs no request for each file."""
    if files := [file for file in source.files if _can_change(file)]:
        # Resolving would count a slice's rows again, or announce a staged copy again.
        is_listed = "[" not in (options.split or "") and not any(file.origin for file in files)
        listed = set(resolve(options, output_prefix).files if is_listed else ())
        for file in files:
            if file not in listed:
                check_version(file)


def _can_change(file: InputFile) -> bool:
    is_pinned = file.url.startswith("hf://")  # to a commit
    return bool(file.copy_version or file.version) and not file.is_in_memory and not is_pinned


def _changed(file: InputFile) -> InputError:
    return InputError(f"{file.name} changed during the run. Run again once nothing is writing to it.")

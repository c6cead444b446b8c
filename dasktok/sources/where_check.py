"""The driver's check of `--where` against the input, before any work."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from dasktok.errors import InputError, UsageError
from dasktok.options import suggestion
from dasktok.sources.files import InputFile
from dasktok.sources.partitions import Span
from dasktok.sources.readers.column_errors import listed
from dasktok.sources.readers.content import DRIVER_LIMIT, OverLimit
from dasktok.sources.readers.kinds import open_file, read
from dasktok.sources.readers.rows import Reading
from dasktok.sources.readers.where import Where

SEARCH_SECONDS = 3  # for a field that the first rows lack. After that, the run itself gives the verdict


def check_where(files: Sequence[InputFile], reading: Reading, where: Where) -> None:
    files = [file for file in dict.fromkeys([*files[:1], *files[-1:], *files]) if file.size]
    try:
        unseen = list(where.fields)
    except UsageError as mistake:
        raise UsageError(f"{mistake}\nThe input's fields: {listed(_names(files, reading))}.") from None
    stand_in = (lambda row: None) if reading.whole_rows else None
    reading = replace(reading, on_bad_row="skip", is_trial=True, chat=False, transform=stand_in)
    deadline, is_whole = time.monotonic() + SEARCH_SECONDS, False
    batches = (batch for file in files for batch in read(Span(0, file, 0, file.size), reading, DRIVER_LIMIT))
    with contextlib.suppress(InputError, OverLimit):  # the other checks, or the run, will say what is wrong
        for batch in batches:
            unseen = [name for name in unseen if not dict(zip(where.fields, batch.has_field, strict=False)).get(name)]
            if not unseen or time.monotonic() > deadline:
                break
        else:
            is_whole = True
    if unseen and (is_whole or suggestion(unseen[0], set(_names(files, reading)) - {unseen[0]})):
        raise no_such_field(files, reading, where, unseen[0])


def no_such_field(files: Sequence[InputFile], reading: Reading, where: Where, name: str) -> UsageError:
    names = _names(files, reading)
    known = f" The input's fields: {listed(names)}.{suggestion(name, names)}" if names else ""
    return where.mistake_in(name, f"No row has the field {name!r}.{known}")


def _names(files: Sequence[InputFile], reading: Reading) -> list[str]:
    names: list[str] = []
    for file in files[:2]:
        with contextlib.suppress(InputError, OverLimit):
            if not file.is_in_memory:
                content, kind, _ = open_file(file, reading, DRIVER_LIMIT)
                names += kind.column_names(content)
    return list(dict.fromkeys(names))

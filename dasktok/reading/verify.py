"""Checking a finished dataset: its structure, its ids and its checksums, many ranges at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import dask.threaded
import numpy as np
from dask.task_spec import Task

from dasktok.errors import DasktokError, DatasetError, StoreError, UsageError, one_line
from dasktok.formats.manifest import File, beside
from dasktok.markup import Shown
from dasktok.reading.locate import Location
from dasktok.reading.source_check import compare_with_source
from dasktok.reading.token_file import TokenFile
from dasktok.stores import Missing, combined_crc, crc32, store_for, with_access
from dasktok.units import counted, readable_count

RANGE_BYTES = 32 << 20
MOST_PROBLEMS = 20


@dataclass(frozen=True)
class Verdict(Shown):
    """The result of `verify`, which is true if no problem was found. The fields are the keys of `--json`."""

    dataset: str
    ok: bool
    problems: list[str]
    checked: list[str]
    documents: int
    tokens: int

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if not self.ok:
            return "\n  ".join(map(one_line, [f"{self.dataset} FAILED:", *self.problems]))
        counts = f"{counted(self.documents, 'document')}, {readable_count(self.tokens)} tokens"
        return "\n  ".join(
            [f"{one_line(self.dataset)} is sound: {counts}", *(f"checked {what}" for what in self.checked)]
        )


@dataclass(frozen=True)
class _Scan:
    """The findings from one byte range of a file."""

    crc: int
    stray_id: str | None


def verify_dataset(location: Location, vocab_size: int | None, against_source: bool) -> Verdict:
    manifest = location.manifest
    if against_source and not manifest:
        raise DatasetError(f"{location.prefix} has no dasktok manifest, so --against-source cannot find its input.")
    vocab_size = vocab_size or (manifest.recipe["vocab_size"] if manifest else None)
    problems: list[str] = []
    files = _found(problems, [functools.partial(_open, location, stem) for stem in location.stems])
    _found(problems, [check for file in files for check in file.index.checks()])
    # Bare ids are checked in the same pass as their checksums.
    problems += _scan_files(location, {file.url: file for file in files if file.format.is_bare}, vocab_size)
    _found(problems, [check for file in files if not file.format.is_bare for check in _id_checks(file, vocab_size)])
    checked = ["the index against the data", "ids within the vocabulary" if vocab_size else "that no id is negative"]
    if manifest:
        checked.append("every file's checksum")
    if against_source and not problems:
        compared = _found(problems, [functools.partial(compare_with_source, location, files)])
        checked.append(f"{counted(sum(compared), 'document')} against the input, on the reference engine")
    problems = list(dict.fromkeys(problems))
    if len(problems) > MOST_PROBLEMS:
        problems[MOST_PROBLEMS:] = [f"and {len(problems) - MOST_PROBLEMS:,} more"]
    documents, tokens = (sum(getattr(file.index.extent, what) for file in files) for what in ("documents", "tokens"))
    return Verdict(location.prefix, not problems, problems, checked, documents, tokens)


def _in_parallel(calls: Sequence[Callable[[], object]]) -> list:
    """Each call's result or expected error. Threads are enough: reading, checksums and numpy release the GIL."""
    graph = {
        ("verify", number): Task(("verify", number), _attempt, with_access(call)) for number, call in enumerate(calls)
    }
    return list(dask.threaded.get(graph, list(graph), num_workers=8))


def _attempt(call: Callable[[], object]) -> object:
    try:
        return call()
    except DasktokError as error:
        # Too many open files, a denial or a broken network say nothing about the dataset.
        if isinstance(error, UsageError | StoreError) and not isinstance(error, Missing):
            raise
        return error


def _found(problems: list[str], calls: Sequence[Callable[[], object]]) -> list:
    """The results of the calls that succeed. The others' messages join `problems`."""
    outcomes = _in_parallel(calls)
    problems.extend(str(outcome) for outcome in outcomes if isinstance(outcome, DasktokError))
    return [outcome for outcome in outcomes if not isinstance(outcome, DasktokError)]


def _open(location: Location, stem: str) -> TokenFile:
    file = TokenFile(stem, location.format, location.vocabulary).checked()
    extent, output = file.index.extent, location.output(stem)
    if output and (extent.documents, extent.tokens) != (output.documents, output.tokens):
        raise DatasetError(
            f"The index of {stem} has {extent.documents:,} documents and {extent.tokens:,} tokens, and the manifest "
            f"says {output.documents:,} and {output.tokens:,}."
        )
    return file


def _scan_files(location: Location, token_files: dict[str, TokenFile], vocab_size: int | None) -> Iterator[str]:
    """Check the checksums and the ids, in one pass over the files."""
    runs: list[tuple[str, int, int, str | None]] = []
    for file in location.files():
        url = beside(location.prefix, file.name)
        entry = store_for(url).stat(url)
        if entry and entry.size == file.size:
            runs += [(url, *run) for run in _runs(file)]
        else:
            found = f"has {entry.size:,} bytes" if entry else "does not exist"
            yield f"{url} {found}, and the manifest lists it with {file.size:,}."
    if not location.manifest:
        runs += [
            (url, 0, file.index.extent.tokens * file.index.dtype.itemsize, None) for url, file in token_files.items()
        ]
    ranges = [
        [(url, at, min(RANGE_BYTES, stop - at)) for at in range(start, stop, RANGE_BYTES)]
        for url, start, stop, _ in runs
    ]
    calls = [functools.partial(_scan, *each, token_files.get(each[0]), vocab_size) for own in ranges for each in own]
    outcomes = iter(_in_parallel(calls))
    for (url, start, stop, crc), own in zip(runs, ranges, strict=True):
        scans = [next(outcomes) for _ in own]
        if failures := [str(scan) for scan in scans if isinstance(scan, DasktokError)]:
            yield from failures
            continue
        yield from (scan.stray_id for scan in scans if scan.stray_id)
        found_crc = combined_crc((scan.crc, length) for scan, (_, _, length) in zip(scans, own, strict=True))
        if crc is not None and f"{found_crc:08x}" != crc:
            yield f"{url} does not match its checksum in bytes {start:,} to {stop:,}."


def _runs(file: File) -> Iterator[tuple[int, int, str]]:
    start = 0
    for length, crc in file.runs or [(file.size, file.crc32)]:
        yield start, start + length, crc
        start += length


def _scan(url: str, offset: int, length: int, file: TokenFile | None, vocab_size: int | None) -> _Scan:
    data = store_for(url).read_exactly(url, offset, length)
    ids = np.frombuffer(data, file.index.dtype) if file else None
    return _Scan(crc32(data), None if ids is None else _stray_id(url, ids, offset // ids.itemsize, vocab_size))


def _id_checks(file: TokenFile, vocab_size: int | None) -> Iterator[Callable[[], None]]:
    def check(start: int) -> None:
        if stray := _stray_id(file.url, file.data.ids(start, min(tokens, start + step)), start, vocab_size):
            raise DatasetError(stray)

    tokens, step = file.index.extent.tokens, RANGE_BYTES // 8
    return (functools.partial(check, start) for start in range(0, tokens, step))


def _stray_id(url: str, ids: np.ndarray, first: int, vocab_size: int | None) -> str | None:
    if ids.min() >= 0 and not (vocab_size and ids.max() >= vocab_size):
        return None
    at = int(np.argmax((ids < 0) | (ids.astype(np.float64) >= (vocab_size or np.inf))))
    outside = f"outside the vocabulary of {vocab_size:,}" if vocab_size else "which is negative"
    return f"{url} has the id {ids[at]}, {outside}, at token {first + at:,}."

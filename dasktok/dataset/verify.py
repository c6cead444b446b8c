"""`dasktok verify`: checks a dataset's structure, ids and checksums, and a sample of it against its source."""

import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.threaded
import numpy as np
from dask.task_spec import Task

from dasktok.core.arrays import Cell, running_total
from dasktok.core.ledger import Changes
from dasktok.core.markup import Shown
from dasktok.core.units import counted, readable_count
from dasktok.dataset.locate import Location
from dasktok.dataset.token_file import TokenFile
from dasktok.engines import Encoder, Splitter
from dasktok.errors import DasktokError, DatasetError, StoreError, UsageError, one_line
from dasktok.formats import origins
from dasktok.formats.manifest import File, Manifest, beside
from dasktok.sources import BadRow, InputFile, ReadOptions, Span, read
from dasktok.stores import Missing, combined_crc, crc32, store_for, with_access
from dasktok.tokenizers import Recipe, refuse_own_code

PLACES = 32
BATCHES_AT_A_PLACE = 4
SAMPLE_CHARACTERS = 4_000_000  # a few seconds' work for the reference engine
RANGE_BYTES = 32 << 20
MOST_PROBLEMS = 20


def compare_with_source(location: Location, files: Sequence[TokenFile]) -> int:
    """Compare a sample of documents with their source rows, and return how many. Raises at the first difference."""
    manifest, spec = location.needs_manifest("input"), location.tokenizer_spec()
    refuse_own_code(spec)
    if not manifest.one_recipe:
        raise UsageError(f"{location.prefix} joins datasets that were made in different ways. Check each of those.")
    if manifest.options.get("transform") or any(each.source.startswith("<") for each in manifest.inputs):
        raise UsageError(f"{location.prefix} was made by Python code, which --against-source will not run again.")
    if manifest.options.get("chat"):
        raise UsageError(f"--against-source will not run the chat template of {location.prefix}. Verify it without.")
    if manifest.merged and _is_cut(manifest.ledger.stages[0].changes):
        raise UsageError(f"{location.prefix} joins datasets whose documents were cut. Check each of those.")
    encoder = Encoder(Recipe.from_stored(manifest.recipe), spec, "reference")
    splitter = Splitter.of_options(manifest.options) if manifest.sentence_splitter else None
    sample = dict(_sample(manifest))
    columns, compared = [column.name for column in manifest.columns], 0
    for file in files:
        output = location.output(file.stem)
        column = columns.index(output.column) if output else 0
        for document, row in _documents_of_rows(file, np.array(list(sample), np.int64)):
            place, cells = sample[row]
            texts = splitter.split([cells[column]]) if splitter else [cells[column]]
            expected = encoder.encode(texts, file.index.dtype).ids
            found = file.documents(document, document + 1)[0]
            if not any(np.array_equal(found, each) for each in _pieces(expected, manifest.options, file, document)):
                shared = min(len(found), len(expected))
                at = int(np.argmax(np.append(found[:shared] != expected[:shared], True)))
                raise DatasetError(f"{file.url}: document {document:,} differs from {place}, from its token {at:,} on.")
            compared += 1
    if not compared:
        raise DatasetError(f"No document of {location.prefix} came from the rows that its input now holds.")
    return compared


def _is_cut(changes: Changes) -> bool:
    return "pieces" in changes.added or bool(changes.notes.keys() & {"truncated", "remainder_tokens"})


def _pieces(ids: np.ndarray, options: Mapping[str, Any], file: TokenFile, document: int) -> Iterator[np.ndarray]:
    """Yield the ids that this document may hold, given the whole text's ids and the dataset's length options."""
    most = options.get("max_length")
    if most and options.get("pack") == "concat":
        # The rows of a side are all full, so a piece's place in its row tells whether a row's edge has cut it.
        start, stop = file.index.bounds(document, document + 1).tolist()
        size, cut_before, cut_after = stop - start, start % most == 0, stop % most == 0
        places = range(len(ids) - size + 1) if cut_before else [0]
        yield from (ids[at : at + size] for at in places if cut_after or at + size == len(ids))
    elif most and options.get("too_long") == "split":
        yield from (ids[at : at + most] for at in range(0, max(1, len(ids)), most))
    else:
        yield ids[:most] if options.get("too_long") == "truncate" else ids


def _sample(manifest: Manifest) -> Iterator[tuple[int, tuple[str, list[Cell]]]]:
    """Rows from all over the input, by their number in the whole of it."""
    chance = random.Random(0)
    reading = replace(ReadOptions.of_options(manifest.options), takes_lists=True)  # it may have been converted since
    if manifest.rows_skipped:  # a merge has the options of its first dataset, and another may have skipped rows
        reading = replace(reading, on_bad_row="skip")
    first_rows = running_total([each.rows for each in manifest.inputs])
    places = [
        (number, start, stop, rows_before)
        for number, each in enumerate(manifest.inputs)
        for (start, rows_before), (stop, _) in itertools.pairwise([(0, 0), *each.marks, (each.size, 0)])
        if each.rows
    ]
    places = chance.sample(places, min(PLACES, len(places)))
    for number, start, stop, rows_before in places:
        recorded = manifest.inputs[number]
        url, size = recorded.source, recorded.size
        entry = store_for(url).stat(url)
        if not entry or entry.size != size:
            raise DatasetError(f"The input {url} {'has changed' if entry else 'is gone'}, so it cannot be compared.")
        span = Span(0, InputFile(url, size, entry.version, recorded.row_range, recorded.options), start, stop)
        try:
            batches = list(
                itertools.islice((each for each in read(span, reading) if each.rows_read), BATCHES_AT_A_PLACE)
            )
        except BadRow as bad:
            raise DatasetError(f"The input has changed: {bad}") from None
        rows = [
            (int(row), list(cells)) for batch in batches for row, *cells in zip(batch.rows, *batch.cells, strict=True)
        ]
        room = SAMPLE_CHARACTERS / len(places)
        for row, cells in chance.sample(rows, len(rows)):
            yield (
                int(first_rows[number]) - recorded.first_row + rows_before + row,
                (f"row {rows_before + row:,} of {url}", cells),
            )
            if (room := room - 200 - sum(len(str(cell)) for cell in cells)) < 0:
                break


def _documents_of_rows(file: TokenFile, rows: np.ndarray) -> Iterator[tuple[int, int]]:
    for block, own in enumerate(file.all_origins()):
        for at in np.flatnonzero(np.isin(own.rows, rows)):
            yield block * origins.BLOCK + int(at), int(own.rows[at])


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
    """Make the calls on threads.

    Each call's result or expected error. Threads are enough: reading, checksums and numpy release the GIL.
    """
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

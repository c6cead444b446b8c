"""Tokenizing a sample of the input again, on the reference engine, to compare it with what a dataset holds."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dasktok.engines import Encoder, Splitter
from dasktok.errors import DatasetError, UsageError
from dasktok.formats import origins
from dasktok.formats.manifest import Manifest
from dasktok.ledger import Changes
from dasktok.reading.locate import Location
from dasktok.reading.token_file import TokenFile
from dasktok.sources import BadRow, InputFile, Reading, Span, read
from dasktok.stores import store_for
from dasktok.tokenizers import Recipe, refuse_own_code
from dasktok.tokens import Cell, running_total

PLACES = 32
BATCHES_AT_A_PLACE = 4
SAMPLE_CHARACTERS = 4_000_000  # a few seconds' work for the reference engine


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
    """What the dataset's options can have made of a text's ids at this place."""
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
    reading = replace(Reading.of_options(manifest.options), takes_lists=True)  # it may have been converted since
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

"""The stage's counts, added up: the checks on them, and its part of the manifest."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from dasktok.chat.documents import chat_warnings
from dasktok.core.ledger import Ledger
from dasktok.core.units import counted
from dasktok.errors import BrokenLaw, InputError
from dasktok.formats.manifest import MOST_LEFT_OUT, Column, Input, Provenance
from dasktok.sources import InputFile, ReadOptions, missing_column, no_such_field
from dasktok.stages.tokenize.prepare import Prepared
from dasktok.stages.tokenize.stats import MOST_WARNINGS, Counts, TokenizeRecord, TokenWarnings, summed
from dasktok.stores import redacted
from dasktok.workspace import Plan

MOST_MARKS = 64  # keeps the manifest small, whatever the number of partitions


def check_all_read(files: Sequence[InputFile], plan: Plan, records: Sequence[TokenizeRecord]) -> None:
    """Check that the partitions cover each file from end to end, and that the workers reported on each file."""
    reached, reported = [0] * len(files), {counts.file for record in records for counts in record.stats.counts}
    for at, start, stop in itertools.chain.from_iterable(plan.cuts):
        reached[at] = stop if start == reached[at] else reached[at]
    for at, file in enumerate(files):
        if file.size and (reached[at] < file.size or (at not in reported and not file.rows and not file.is_in_memory)):
            start = reached[at] if at in reported else 0
            raise BrokenLaw("No file is lost", f"No task read {file.name} from its byte {start:,} on.")


def check_columns(files: Sequence[InputFile], reading: ReadOptions, totals: Sequence[Counts]) -> None:
    for number, column in enumerate(reading.columns):
        for file, counts in zip(files, totals, strict=True):
            if counts.numbered and not counts.present[number]:
                if file.is_in_memory:
                    raise InputError(f"No row of {file.name} has the key {column!r}. Check --columns.")
                raise missing_column(file, column, reading)


def check_totals(files: Sequence[InputFile], reading: ReadOptions, whole: Counts, ledger: Ledger) -> None:
    """Raise if the whole input lacks a field of `--where`, or gives no token for some column."""
    for name, seen in zip(reading.fields, whole.fields, strict=False):
        if reading.where and not seen:
            raise no_such_field(files, reading, reading.where, name)
    for number, column in enumerate(reading.columns):
        if not whole.tokens[number]:
            changes = ledger.changes
            if changes.filtered.keys() - {"transform"} and not ledger.went_out:
                raise InputError(f"No document is left: {changes.reasons()}. Change those options.")
            filtered, skipped = sum(changes.filtered.values()), changes.dropped.get("bad", 0)
            fates = f"{whole.empty[number]:,} empty, {filtered:,} filtered and {skipped:,} skipped"
            cause = f"{counted(whole.rows, 'row')} read, {fates}" if whole.rows else "the input has no rows"
            raise InputError(f"The column {column!r} gave no tokens: {cause}. Check --input and --columns.")


def provenance_of(
    prepared: Prepared,
    options: dict[str, Any],
    plan: Plan,
    records: Sequence[TokenizeRecord],
    totals: Sequence[Counts],
    ledger: Ledger,
) -> Provenance:
    source, splitter = prepared.source, prepared.steps.splitter
    whole, marks = summed(totals), _marks(plan, records)
    of_readers = itertools.islice((warning for record in records for warning in record.stats.warnings), MOST_WARNINGS)
    tokens = TokenWarnings(prepared.tokenizer.recipe)
    tokens.add(ledger.went_out * len(whole.tokens), sum(whole.tokens), sum(whole.unknown), whole.doubled)
    return Provenance(
        bytes_read=sum(whole.text_bytes) if source.in_memory else whole.stored_bytes,
        rows_repaired=whole.repaired,
        engine=", ".join(sorted({record.stats.engine for record in records})),
        options=options,
        recipe=dataclasses.asdict(prepared.tokenizer.recipe),
        columns=tuple(_column(name, number, whole) for number, name in enumerate(prepared.reading.columns)),
        sentence_splitter=str(splitter) if splitter else None,
        dataset=dataclasses.asdict(source.dataset) if source.dataset else None,
        row_ids=bool(prepared.reading.id_column),
        warnings=(
            *prepared.separator_warnings(prepared.tokenizer.recipe),
            *of_readers,
            *tokens.messages().values(),
            *chat_warnings(ledger.changes.notes),
        ),
        listing=source.listing,
        chat={"template": prepared.chat.fingerprint, "time": prepared.chat.now} if prepared.chat else None,
        files_left_out=len(source.left_out),
        left_out=tuple(map(redacted, source.left_out[:MOST_LEFT_OUT])),
        inputs=tuple(
            _input(file, own, marks.get(own.file, ())) for file, own in zip(source.files, totals, strict=True)
        ),
    )


def _column(name: str, number: int, whole: Counts) -> Column:
    return Column(
        name=name,
        rows_empty=whole.empty[number],
        text_bytes=whole.text_bytes[number],
        unknown_tokens=whole.unknown[number] if whole.unknown else None,
        special_tokens_in_text=whole.special[number] if whole.special else None,
    )


def _input(file: InputFile, own: Counts, marks: Sequence[tuple[int, int]]) -> Input:
    return Input(
        file.name, file.size, file.version, own.rows, own.lines, own.tokens, tuple(marks), file.rows, file.options
    )


def _marks(plan: Plan, records: Sequence[TokenizeRecord]) -> dict[int, list[tuple[int, int]]]:
    marks: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    rows: collections.Counter[int] = collections.Counter()
    for number, (spans, record) in enumerate(zip(plan.cuts, records, strict=False)):
        file, start, _ = spans[0]
        if start and record.stats.total.rows and number % -(-len(records) // MOST_MARKS) == 0:
            marks[file].append((start, rows[file]))
        rows.update({counts.file: counts.rows for counts in record.stats.counts})
    return marks

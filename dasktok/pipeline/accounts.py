"""Adding the records up: counts for each input file, the checks on them, and the manifest."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import dasktok
from dasktok.errors import InputError
from dasktok.formats import Content, Extent
from dasktok.formats.manifest import Column, File, Input, Manifest, Output
from dasktok.job import Job
from dasktok.options import Decides
from dasktok.pipeline.context import Supplied, Supply
from dasktok.pipeline.layout import PlannedFile
from dasktok.pipeline.plan import Plan
from dasktok.pipeline.prepare import NO_SEPARATOR, Prepared
from dasktok.pipeline.shards import Counts, Record
from dasktok.sources import Source, missing_column
from dasktok.stores import Piece, combined_crc, crc32, redacted
from dasktok.units import counted

# These keep the manifest small, whatever the number of shards.
MOST_MARKS = 64
MOST_RUNS = 256
MOST_LEFT_OUT = 1000


def counts_by_file(job: Job, source: Source, records: Iterable[Record]) -> list[Counts]:
    totals = [Counts.none(file, len(job.columns)) for file in range(len(source.files))]
    for record in records:
        for counts in record.counts:
            totals[counts.file] += counts
    return totals


def check_counts(prepared: Prepared, records: Iterable[Record]) -> None:
    totals = counts_by_file(prepared.job, prepared.source, records)
    whole = sum(totals, Counts.none(-1, len(prepared.job.columns)))
    for number, column in enumerate(prepared.job.columns):
        for file, counts in zip(prepared.source.files, totals, strict=True):
            if counts.numbered and not counts.present[number]:
                if file.is_held:
                    raise InputError(f"No row of {file.name} has the key {column!r}. Check --columns.")
                raise missing_column(file, column, prepared.reading)
        if not whole.tokens[number]:
            fates = f"{whole.empty[number]:,} empty, {whole.filtered:,} filtered and {whole.skipped:,} skipped"
            cause = f"{counted(whole.rows, 'row')} read, {fates}" if whole.rows else "the input has no rows"
            raise InputError(f"The column {column!r} gave no tokens: {cause}. Check --input and --columns.")


def make_manifest(
    supply: Supply, supplied: Supplied, files: Sequence[PlannedFile], contents: Mapping[str, Content]
) -> Manifest:
    names = supply.job.columns
    return Manifest(
        dasktok_version=dasktok.__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        fingerprint=supply.fingerprint,
        format=supply.job.format,
        dtype=supply.dtype.name,
        documents=sum(file.extent.documents for file in files),
        tokens=sum(file.extent.tokens for file in files),
        recipe=dataclasses.asdict(supply.recipe),
        outputs=tuple(
            Output(file.stem, names[file.column], **dataclasses.asdict(file.extent), split=file.split) for file in files
        ),
        files=tuple(_files(contents)),
        inputs=tuple(supplied.inputs),
        **supplied.history(files),
    )


def history(prepared: Prepared, records: Sequence[Record], files: Sequence[PlannedFile]) -> dict[str, Any]:
    job, source = prepared.job, prepared.source
    totals = counts_by_file(job, source, records)
    whole, columns = sum(totals, Counts(-1)), []
    for number, name in enumerate(job.columns):
        extent, empty = sum((file.extent for file in files if file.column == number), Extent()), whole.empty[number]
        rows = whole.documents - empty, empty, whole.filtered, whole.skipped
        odd = (whole.unknown[number], whole.special[number]) if whole.unknown else (None, None)
        columns.append(Column(name, *rows, whole.text_bytes[number], *dataclasses.astuple(extent), *odd))
    return {
        "bytes_read": sum(whole.text_bytes) if source.held else whole.stored_bytes,
        "rows_read": whole.rows,
        "rows_skipped": whole.skipped,
        "rows_filtered": whole.filtered,
        "rows_repaired": whole.repaired,
        "engine": ", ".join(sorted({record.engine for record in records})),
        "options": job.deciding(Decides.TOKENS, Decides.LAYOUT) | {"input": [redacted(each) for each in job.input]},
        "columns": tuple(columns),
        "sentence_splitter": str(prepared.splitter) if prepared.splitter else None,
        "dataset": dataclasses.asdict(source.dataset) if source.dataset else None,
        "left_out": tuple(map(redacted, source.left_out[:MOST_LEFT_OUT])),
        "files_left_out": len(source.left_out),
        "row_ids": bool(prepared.reading.id_column),
        "warnings": () if job.append_eod else (NO_SEPARATOR,),
    }


def inputs_of(prepared: Prepared, plan: Plan, records: Sequence[Record]) -> list[Input]:
    totals, marks = counts_by_file(prepared.job, prepared.source, records), _marks(plan, records)
    return [
        Input(
            file.name,
            file.size,
            file.version,
            counts.rows,
            counts.lines,
            counts.tokens,
            tuple(marks[counts.file]),
            file.rows,
            file.options,
        )
        for file, counts in zip(prepared.source.files, totals, strict=True)
    ]


def _marks(plan: Plan, records: Sequence[Record]) -> dict[int, list[tuple[int, int]]]:
    marks: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    rows: collections.Counter[int] = collections.Counter()
    for number, (spans, record) in enumerate(zip(plan.cuts, records, strict=False)):
        file, start, _ = spans[0]
        if start and record.total.rows and number % -(-len(records) // MOST_MARKS) == 0:
            marks[file].append((start, rows[file]))
        rows.update({counts.file: counts.rows for counts in record.counts})
    return marks


def _files(contents: Mapping[str, Content]) -> Iterator[File]:
    sums = {name: [_checksum(item) for item in content] for name, content in contents.items()}
    shortest_run = sum(length for own in sums.values() for _, length in own) // MOST_RUNS
    for name, own in sums.items():
        runs = [(0, 0)]
        for crc, length in own:
            if runs[-1][1] > max(shortest_run, 4096):
                runs.append((0, 0))
            runs[-1] = combined_crc([runs[-1], (crc, length)]), runs[-1][1] + length
        listed = tuple((length, f"{crc:08x}") for crc, length in runs) if len(runs) > 1 else ()
        yield File(name, sum(length for _, length in runs), f"{combined_crc(runs):08x}", listed)


def _checksum(item: bytes | Piece) -> tuple[int, int]:
    return (item.crc, item.length) if isinstance(item, Piece) else (crc32(item), len(item))

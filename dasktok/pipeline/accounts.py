"""Adding the records up: counts for each input file, the checks on them, and the manifest."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

import dasktok
from dasktok.engines import Recipe
from dasktok.errors import InputError
from dasktok.formats import Content, Extent
from dasktok.formats.manifest import Column, File, Input, Manifest, Output
from dasktok.job import Job
from dasktok.options import Decides
from dasktok.pipeline.layout import TokenFile
from dasktok.pipeline.shards import Counts, Record
from dasktok.sources import Reading, Source, missing_column
from dasktok.stores import Piece, combined_crc, crc32
from dasktok.units import counted


def counts_by_file(job: Job, source: Source, records: Iterable[Record]) -> list[Counts]:
    totals = [Counts.none(file, len(job.columns)) for file in range(len(source.files))]
    for record in records:
        for counts in record.counts:
            totals[counts.file] += counts
    return totals


def check_counts(job: Job, source: Source, totals: Sequence[Counts]) -> None:
    for number, column in enumerate(job.columns):
        for counts in totals:
            if counts.rows and not counts.has_column[number]:
                raise missing_column(source.files[counts.file], column, Reading.of(job))
        if not any(counts.tokens[number] for counts in totals):
            rows = sum(counts.rows for counts in totals)
            cause = f"it is empty in the {counted(rows, 'row')} read" if rows else "the input has no rows"
            raise InputError(f"The column {column!r} gave no tokens: {cause}. Check --input and --columns.")


def make_manifest(
    job: Job,
    source: Source,
    recipe: Recipe,
    *,
    fingerprint: str,
    dtype: str,
    records: Sequence[Record],
    files: Sequence[TokenFile],
    contents: Mapping[str, Content],
) -> Manifest:
    totals = counts_by_file(job, source, records)
    rows = sum(counts.rows for counts in totals)
    columns = []
    for number, name in enumerate(job.columns):
        extent = sum((file.extent for file in files if file.column == number), Extent())
        empty = sum(counts.empty[number] for counts in totals)
        columns.append(Column(name, rows - empty, empty, *dataclasses.astuple(extent)))
    return Manifest(
        dasktok_version=dasktok.__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        fingerprint=fingerprint,
        format=job.format,
        dtype=dtype,
        rows_read=rows,
        rows_repaired=sum(counts.repaired for counts in totals),
        documents=sum(column.documents for column in columns),
        tokens=sum(column.tokens for column in columns),
        engine=", ".join(sorted({record.engine for record in records})),
        options=job.deciding(Decides.TOKENS, Decides.LAYOUT),
        recipe=dataclasses.asdict(recipe),
        columns=tuple(columns),
        outputs=tuple(Output(file.stem, job.columns[file.column], *dataclasses.astuple(file.extent)) for file in files),
        files=tuple(_file(name, content) for name, content in contents.items()),
        dataset=dataclasses.asdict(source.dataset) if source.dataset else None,
        inputs=tuple(
            Input(file.url, file.size, file.version, counts.rows, counts.lines, counts.tokens)
            for file, counts in zip(source.files, totals, strict=True)
        ),
    )


def _file(name: str, content: Content) -> File:
    runs = [(item.crc, item.length) if isinstance(item, Piece) else (crc32(item), len(item)) for item in content]
    return File(name, sum(length for _, length in runs), f"{combined_crc(runs):08x}")

"""Skipped rows: the limit on them, and `P.skipped.jsonl`, which lists each with its place and reason."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from dasktok.errors import InputError
from dasktok.job import Job
from dasktok.pipeline.shards import Counts, Record, read_piece
from dasktok.sources import Skipped, Source
from dasktok.stores import Piece, store_for
from dasktok.units import counted

# For each file of a partition: its name, and its rows and lines in earlier partitions.
Bases = Mapping[int, tuple[str, int, int]]


def allowed(job: Job, rows_read: int | None) -> float:
    """How many rows may be skipped. A share of the rows sets no limit until they are all counted."""
    if job.on_bad_row == "fail":
        return 0
    if job.max_bad_rows and not job.max_bad_rows.endswith("%"):
        return int(job.max_bad_rows)
    if rows_read is None:
        return float("inf")
    return float(job.max_bad_rows[:-1]) * rows_read / 100 if job.max_bad_rows else max(10, rows_read / 100)


def check_limit(job: Job, source: Source, folder: str, records: Sequence[Record], complete: bool) -> None:
    """`records` are those of the first partitions, or of all if `complete`."""
    counts: list[Counts] = [each for record in records for each in record.counts]
    skipped, rows = sum(each.skipped for each in counts), sum(each.rows for each in counts)
    if skipped <= allowed(job, rows if complete else None):
        return
    first = next(entries(*next(lists(source, folder, records))))
    place = f"line {first['line']}" if "line" in first else f"row {first['row']} (from 0)"
    example = f"{first['file']}, {place}: {first['reason']}."
    if job.on_bad_row == "fail":
        raise InputError(f"{example} Mend or remove it, or add --on-bad-row skip.")
    raise InputError(
        f"{counted(skipped, 'row')} of {rows:,} cannot be read, which is more than --max-bad-rows "
        f"{job.max_bad_rows or '(1%, but at least 10)'} allows. The first is {example} "
        "Mend the input, or raise the limit and run again: the tokenizing is kept."
    )


def lists(source: Source, folder: str, records: Sequence[Record]) -> Iterator[tuple[Piece, Bases]]:
    rows: collections.Counter[int] = collections.Counter()
    lines: collections.Counter[int] = collections.Counter()
    for record in records:
        for blob in record.skipped:
            files = (counts.file for counts in record.counts)
            yield blob.piece(folder), {file: (source.files[file].name, rows[file], lines[file]) for file in files}
        for counts in record.counts:
            rows[counts.file] += counts.rows
            lines[counts.file] += counts.lines


def entries(piece: Piece, bases: Bases) -> Iterator[dict[str, Any]]:
    for file, skipped in msgspec.json.decode(read_piece(piece), type=list[tuple[int, Skipped]]):
        name, rows, lines = bases[file]
        line = {"line": lines + skipped.line + 1} if skipped.has_lines else {}
        yield {"file": name, "row": rows + skipped.row, **line, "reason": skipped.reason}


def write_list(piece: Piece, bases: Bases, url: str) -> Piece:
    return store_for(url).write(url, [msgspec.json.Encoder().encode_lines(entries(piece, bases))])

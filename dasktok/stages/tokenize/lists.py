"""The lists of rows that a run leaves out: `P.skipped.jsonl` for bad rows, `P.dropped.jsonl` for benchmarks."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from dasktok.core.units import counted
from dasktok.errors import InputError
from dasktok.formats import Content
from dasktok.formats.manifest import Overlap
from dasktok.sources import InputFile, Skipped
from dasktok.stages.base import Runtime
from dasktok.stages.shards import Blob, read_piece, write_blob
from dasktok.stages.tokenize.decontaminate import Benchmarks, Hit
from dasktok.stages.tokenize.overlaps import Matches, overlaps_of
from dasktok.stages.tokenize.stats import TokenizeRecord, ledger_of
from dasktok.stores import Piece, store_for

Entry = TypeVar("Entry")
SKIPPED, HITS = ".skipped", ".hits"  # the endings of the lists of bad rows, and of documents that a benchmark dropped


def write_list(folder: str, task: int, ending: str, entries: Sequence[tuple[int, Any]]) -> tuple[Blob, ...]:
    """Store a list of rows, if it has any. Each entry comes with the number of its file."""
    return (write_blob(folder, task, ending, [msgspec.json.encode(entries)]),) if entries else ()


@dataclass(frozen=True)
class RowList:
    piece: Piece
    offsets: Mapping[int, tuple[str, int, int]]  # for each file: its name, and its rows and lines in earlier partitions

    def entries(self, kind: type[Entry]) -> list[tuple[int, Entry]]:
        return msgspec.json.decode(read_piece(self.piece), type=list[tuple[int, kind]])  # type: ignore[valid-type]

    def place(self, file: int, row: int, line: int | None) -> dict[str, Any]:
        name, rows, lines = self.offsets[file]
        return {"file": name, "row": rows + row} | ({} if line is None else {"line": lines + line + 1})


def row_lists(
    records: Sequence[TokenizeRecord], files: Sequence[InputFile], folder: str, ending: str
) -> Iterator[RowList]:
    rows: collections.Counter[int] = collections.Counter()
    lines: collections.Counter[int] = collections.Counter()
    for record in records:
        for blob in record.attachments:
            if blob.name.endswith(ending):
                own = (counts.file for counts in record.stats.counts)
                yield RowList(blob.piece(folder), {at: (files[at].name, rows[at], lines[at]) for at in own})
        for counts in record.stats.counts:
            rows[counts.file] += counts.rows
            lines[counts.file] += counts.lines


@dataclass(frozen=True)
class SkippedRows:
    on_bad_row: str
    max_bad_rows: str | None
    files: Sequence[InputFile]
    folder: str

    def allowed(self, rows_read: int | None) -> float:
        """How many rows may be skipped. A share of the rows sets no limit until they are all counted."""
        if self.on_bad_row == "fail":
            return 0
        if self.max_bad_rows and not self.max_bad_rows.endswith("%"):
            return int(self.max_bad_rows)
        if rows_read is None:
            return float("inf")
        return float(self.max_bad_rows[:-1]) * rows_read / 100 if self.max_bad_rows else max(10, rows_read / 100)

    def check_limit(self, records: Sequence[TokenizeRecord], complete: bool) -> None:
        """Raise if too many rows were skipped. `records` cover the first partitions, or all if `complete`."""
        ledger = ledger_of(records)
        skipped, rows = ledger.changes.dropped.get("bad", 0), ledger.came_in
        if skipped <= self.allowed(rows if complete else None):
            return
        first = next(_entries(next(self._lists(records))))
        place = f"line {first['line']}" if "line" in first else f"row {first['row']} (from 0)"
        example = f"{first['file']}, {place}: {first['reason']}."
        if self.on_bad_row == "fail":
            raise InputError(f"{example} Mend or remove it, or add --on-bad-row skip.")
        raise InputError(
            f"{counted(skipped, 'row')} of {rows:,} cannot be read, which is more than --max-bad-rows "
            f"{self.max_bad_rows or '(1%, but at least 10)'} allows. The first is {example} "
            "Mend the input, or raise the limit and run again: the tokenizing is kept."
        )

    def content(self, records: Sequence[TokenizeRecord], runtime: Runtime) -> Content:
        """The pieces of `P.skipped.jsonl`, written by the workers."""
        scratch = runtime.workspace.scratch()
        calls = [(each, f"{scratch}/{number}.skipped") for number, each in enumerate(self._lists(records))]
        return runtime.executor.call_groups("list", _write_list, [calls])[0]

    def _lists(self, records: Sequence[TokenizeRecord]) -> Iterator[RowList]:
        return row_lists(records, self.files, self.folder, SKIPPED)


def _entries(rows: RowList) -> Iterator[dict[str, Any]]:
    for file, skipped in rows.entries(Skipped):
        yield rows.place(file, skipped.row, skipped.line if skipped.has_lines else None) | {"reason": skipped.reason}


def _write_list(rows: RowList, url: str) -> Piece:
    return store_for(url).write(url, [msgspec.json.Encoder().encode_lines(_entries(rows))])


def contamination(benchmarks: Benchmarks, lists: Sequence[RowList], runtime: Runtime) -> tuple[Content, list[Overlap]]:
    """Return the pieces of `P.dropped.jsonl` and a report for each benchmark. Workers make both from their patterns."""
    scratch = runtime.workspace.scratch()
    calls = [(benchmarks, each, f"{scratch}/{number}.dropped") for number, each in enumerate(lists)]
    (results,) = runtime.executor.call_groups("list", _write_dropped, [calls])
    total = sum((found for _, found in results), Matches())
    ((overlaps,),) = runtime.executor.call_groups("report", _overlaps, [[(benchmarks, total)]])
    return [piece for piece, _ in results], overlaps


def _write_dropped(benchmarks: Benchmarks, hits: RowList, url: str) -> tuple[Piece, Matches]:
    found, entries = Matches(), []
    for file, hit in hits.entries(Hit):
        best = found.add(*benchmarks.loaded(), hit.patterns, hit.tokens)
        entry = hits.place(file, hit.row, hit.line) | {"id": hit.row_id or None, "reason": "benchmark", **best}
        entries.append({key: value for key, value in entry.items() if value is not None})
    return store_for(url).write(url, [msgspec.json.Encoder().encode_lines(entries)]), found


def _overlaps(benchmarks: Benchmarks, matches: Matches) -> list[Overlap]:
    return overlaps_of(*benchmarks.loaded(), matches)

"""Skipped rows: the limit on them, and `P.skipped.jsonl`, which lists each with its place and reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from dasktok.errors import InputError
from dasktok.formats import Content
from dasktok.sources import InputFile, Skipped
from dasktok.stages.base import Runtime
from dasktok.stages.tokenize.lists import SKIPPED, RowList, row_lists
from dasktok.stages.tokenize.stats import TokenizeRecord, ledger_of
from dasktok.stores import Piece, store_for
from dasktok.units import counted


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
        """`records` are those of the first partitions, or of all if `complete`."""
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

    def content(self, records: Sequence[TokenizeRecord], run: Runtime) -> Content:
        """The pieces of `P.skipped.jsonl`, written by the workers."""
        scratch = run.workspace.scratch()
        calls = [(each, f"{scratch}/{number}.skipped") for number, each in enumerate(self._lists(records))]
        return run.executor.call_groups("list", _write_list, [calls])[0]

    def _lists(self, records: Sequence[TokenizeRecord]) -> Iterator[RowList]:
        return row_lists(records, self.files, self.folder, SKIPPED)


def _entries(rows: RowList) -> Iterator[dict[str, Any]]:
    for file, skipped in rows.entries(Skipped):
        yield rows.place(file, skipped.row, skipped.line if skipped.has_lines else None) | {"reason": skipped.reason}


def _write_list(rows: RowList, url: str) -> Piece:
    return store_for(url).write(url, [msgspec.json.Encoder().encode_lines(_entries(rows))])

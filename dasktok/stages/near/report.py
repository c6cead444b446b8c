"""The report: the largest groups, and a few pairs. A group is the dropped documents that share their earliest twin."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.errors import TokenizerError
from dasktok.formats.manifest import SHOWN_GROUPS, SHOWN_PAIRS, Excerpt, NearDuplicates, TwinGroup, TwinPair
from dasktok.kernel.frame import PRIME
from dasktok.stages.base import Runtime
from dasktok.stages.dropping import SourceRows
from dasktok.stages.hashing import MARKS
from dasktok.stages.near.minhash import similarity
from dasktok.stages.near.texts import Decoding
from dasktok.stages.near.twins import TWIN
from dasktok.stages.shards import Documents, Stored, fields, write_table
from dasktok.stages.sort import SortOutput, external_sort, groups, read_tables
from dasktok.stores import Piece
from dasktok.tokenizers.decoder import shared_length

# In a table of groups, ROW is the source row of the twin. These three describe the group's dropped documents.
SIZE, FIRST, FIRST_ROW = (fields.Field(name, "document") for name in ("size", "first", "first_row"))
EXCERPT, LEAD = 200, 60  # characters: in all, and before the first difference
MOST_COMPARED = 1_000_000  # characters
Reader = Callable[[int], Documents]  # gives one document, by its place among those that it reads


def table_of_groups(twins: NDArray, twin_rows: NDArray, ranks: NDArray, rows: NDArray) -> Documents:
    """Group dropped documents, which have these ranks and source rows. A hash of its twin is a group's sort key."""
    own = {TWIN: twins, fields.ROW: twin_rows, FIRST: ranks, FIRST_ROW: rows, SIZE: np.ones(len(ranks), np.int64)}
    return _summed(Documents({fields.NUMBER: (twins + 1) * PRIME * PRIME, **own}))


def _summed(table: Documents) -> Documents:
    """Join the rows of each group, and order the groups by their hashes."""
    table = table.pick(np.lexsort((table[FIRST], table[fields.NUMBER])))
    starts = np.unique(table[fields.NUMBER], return_index=True)[1]
    return table.pick(starts) | {SIZE: np.add.reduceat(table[SIZE], starts) if len(table) else table[SIZE]}


def _largest(table: Documents) -> NDArray[np.intp]:
    return np.lexsort((table[TWIN], -table[SIZE]))[:SHOWN_GROUPS]


def _write_shown(table: Documents, folder: str, task: int) -> SortOutput:
    table = _summed(table)
    shown = np.union1d(_largest(table), np.arange(len(table))[:SHOWN_PAIRS])
    return SortOutput(attachments=[write_table(folder, task, table.pick(shown))])


@dataclass(frozen=True)
class Reporting:
    """`readers` has, for each run of ranks, the first of them and a way to read its documents, if there is one."""

    readers: Sequence[tuple[int, Reader | None]]
    sources: SourceRows
    decoding: Decoding
    listed_ids: Stored[frozenset[str]] | None
    is_chat: bool

    def report(self, tables: Sequence[Piece], folder: str, runtime: Runtime) -> NearDuplicates:
        sources = [functools.partial(read_tables, own) for own in groups(tables, [3 * each.length for each in tables])]
        records = list(external_sort("report", sources, MARKS, _write_shown, folder, runtime))
        table = read_tables([record.attachments[0].piece(folder) for record in records])
        largest, sample = table.pick(_largest(table)), table.pick(np.arange(len(table))[:SHOWN_PAIRS])
        texts = self._texts(np.unique([*largest[TWIN], *sample[TWIN], *sample[FIRST]]).tolist(), runtime)
        shown_groups = [
            TwinGroup(self._excerpt(row, texts.get(twin, ""), 0), size)
            for twin, row, size in _rows(largest, TWIN, fields.ROW, SIZE)
        ]
        shown_pairs = [
            self._pair(twin_row, texts[twin], row, texts[rank])
            for twin, twin_row, rank, row in _rows(sample, TWIN, fields.ROW, FIRST, FIRST_ROW)
            if twin in texts and rank in texts
        ]
        return NearDuplicates(tuple(shown_groups), tuple(shown_pairs))

    def _texts(self, ranks: Sequence[int], runtime: Runtime) -> dict[int, str]:
        calls = {}
        for rank in ranks:
            first, reader = self.readers[bisect.bisect_right(self.readers, rank, key=lambda each: each[0]) - 1]
            if reader:
                calls[rank] = reader, rank - first, self.decoding, self.listed_ids
        texts = runtime.map("report", _text, list(calls.values()))
        return {rank: text for rank, text in zip(calls, texts, strict=True) if text}

    def _pair(self, twin_row: int, twin: str, row: int, text: str) -> TwinPair:
        alike = None if self.is_chat else round(similarity(twin, text), 3)  # a template would count as text
        shared = shared_length(twin, text)
        start = twin.find(" ", shared - LEAD, shared) + 1 or shared - LEAD if shared > LEAD else 0
        return TwinPair(self._excerpt(twin_row, twin, start), self._excerpt(row, text, start), alike)

    def _excerpt(self, row: int, text: str, start: int) -> Excerpt:
        shown = "… " * bool(start) + text[start : start + EXCERPT] + " …" * (len(text) > start + EXCERPT)
        return Excerpt(*self.sources[row], shown)


def _rows(table: Documents, *wanted: fields.Field) -> list[tuple[int, ...]]:
    return list(zip(*(table[field].tolist() for field in wanted), strict=True))


def _text(reader: Reader, place: int, decoding: Decoding, listed_ids: Stored[frozenset[str]] | None) -> str | None:
    """A document's text with single spaces, unless it is being taken down or decoding it would run code."""
    document = reader(place)
    if not listed_ids or listed_ids.loaded().isdisjoint(document.fields.get(fields.ROW_ID, ())):
        with contextlib.suppress(TokenizerError):
            return " ".join(decoding.text(document)[:MOST_COMPARED].split())
    return None

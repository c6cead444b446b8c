"""The steps in their order: render the chat template, look for benchmarks, encode, and limit the lengths."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.chat.chat import Chat
from dasktok.chat.documents import OutOfTime
from dasktok.engines import Encoder, Splitter, UnencodableText
from dasktok.job import Job
from dasktok.ledger import Changes
from dasktok.row_steps import chat
from dasktok.row_steps.benchmarks import Benchmarks, Hit
from dasktok.row_steps.lengths import Limits, keeping
from dasktok.shards import Documents, fields
from dasktok.sources import BadRow, Batch, Skipped, Span
from dasktok.tokens import Cell, Tokens


@dataclass(frozen=True)
class Made:
    """What a batch became. Its documents' rows and lines count as the batch's do."""

    batch: Batch  # without the rows that turned out bad
    encoded: tuple[Tokens, ...]  # each column as the engine gave it, before anything was cut or dropped
    documents: Documents
    changes: Changes
    texts: Sequence[Cell]  # for each row, the text that decides its side of a validation split
    hits: Sequence[Hit] = ()

    @functools.cached_property
    def places(self) -> NDArray[np.intp]:
        """Of each document's row in the batch."""
        return np.searchsorted(self.batch.rows, self.documents[fields.ROW])


def keeps_rows(job: Job) -> bool:
    """Whether each row that is read becomes one document, so that documents can be counted before they are encoded."""
    return not (job.chat.enabled or job.selection.decontaminate or Limits.of(job.lengths))


def splits_late(job: Job) -> bool:
    """Whether long documents are split in a stage of their own, because an earlier one has to see them whole."""
    limits, selection = Limits.of(job.lengths), job.selection
    compares = selection.dedup or selection.dedup_against or selection.validation or job.datasets
    return bool(limits and limits.splits and compares)


class _BadRows(Exception):
    def __init__(self, reasons: Mapping[int, object]) -> None:
        self.reasons = reasons  # by their place in the batch


@dataclass(frozen=True)
class RowSteps:
    dtype: str
    splitter: Splitter | None
    skips_bad_rows: bool
    chat: Chat | None = None
    benchmarks: Benchmarks | None = None
    limits: Limits | None = None

    def apply(self, encoder: Encoder, span: Span, batch: Batch) -> Made:
        while True:
            try:
                return self._made(encoder, batch)
            except _BadRows as bad:
                skipped = [
                    Skipped(int(batch.rows[at]), int(batch.lines[at]), str(why), batch.has_lines)
                    for at, why in bad.reasons.items()
                ]
                if not self.skips_bad_rows or any(isinstance(why, OutOfTime) for why in bad.reasons.values()):
                    raise BadRow(span, *dataclasses.astuple(skipped[-1])) from None
                in_order = sorted([*batch.skipped, *skipped], key=operator.attrgetter("row"))
                batch = batch.keeping(np.delete(np.arange(len(batch.rows)), list(bad.reasons)))
                batch = dataclasses.replace(batch, skipped=in_order)

    def _made(self, encoder: Encoder, batch: Batch) -> Made:
        texts, places, changes = batch.cells, np.arange(len(batch.rows)), Changes()
        deciding = texts[0]
        if self.chat:
            rows, bad, doubts = chat.rendered(self.chat, texts[0], self.skips_bad_rows)
            if bad:
                raise _BadRows(bad)
            rendered, barren = [each for row in rows for each in row], rows.count([])
            deciding = [row[-1].text if row else "" for row in rows]
            texts, places = ([each.text for each in rendered],), np.repeat(places, list(map(len, rows)))
            changes = Changes(
                {"no_target": barren}, added={"turns": sum(len(row) - 1 for row in rows if row)}, notes=doubts
            )
        with _naming_rows(places):
            split = texts if not self.splitter else map(self.splitter.split, texts)
            encoded = tuple(encoder.encode(cells, self.dtype) for cells in split)
        own = {fields.ROW: batch.rows[places], fields.LINE: batch.lines[places]}
        documents = Documents.of(encoded, own)
        if self.chat:
            with _naming_rows(places):
                tokens, mask, doubted = chat.masked(self.chat, encoder, rendered, encoded[0])
            documents, changes = Documents.of([tokens], own | {fields.mask(0): mask}), changes + doubted
        hits = self.benchmarks.hits(batch, documents, bool(self.chat)) if self.benchmarks else {}
        if hits:
            documents, dropped = keeping(documents, ~np.isin(np.arange(len(documents)), list(hits)), "benchmark")
            changes += dropped
        if self.limits or self.chat:
            documents, limited = (self.limits or Limits()).apply(documents)
            changes += limited
        return Made(batch, encoded, documents, changes, deciding, list(hits.values()))


@contextlib.contextmanager
def _naming_rows(places: NDArray[np.intp]) -> Iterator[None]:
    try:
        yield
    except UnencodableText as error:
        raise _BadRows({int(places[error.index]): error.reason}) from None

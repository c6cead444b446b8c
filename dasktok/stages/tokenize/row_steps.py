"""From a batch of rows to documents: render the chat template, encode, look for benchmarks, and limit the lengths."""

import contextlib
import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.chat.documents import Chat, OutOfTime, Rendered, Unrenderable
from dasktok.chat.rows import row_renderer
from dasktok.core.arrays import Cell, Tokens
from dasktok.core.ledger import Changes
from dasktok.engines import Encoder, Splitter, UnencodableText
from dasktok.options import Job
from dasktok.sources import BadRow, RowBatch, Skipped, Span
from dasktok.stages.lengths import Limits, keeping
from dasktok.stages.near.minhash import BANDS, MinHash
from dasktok.stages.shards import Documents, fields
from dasktok.stages.tokenize.decontaminate import Benchmarks, Hit


def render_rows(
    chat: Chat, cells: Sequence[Cell], skips: bool
) -> tuple[list[list[Rendered]], dict[int, Unrenderable], Counter[str]]:
    """Render conversations. Returns each row's documents, the reason for each bad row, and counts for warnings."""
    rows: list[list[Rendered]] = []
    bad: dict[int, Unrenderable] = {}
    doubts: Counter[str] = Counter()
    documents = row_renderer(chat).documents
    for cell in cells:
        try:
            rows.append(documents(str(cell), doubts))
        except Unrenderable as reason:
            bad[len(rows)] = reason
            rows.append([])
            if not skips or isinstance(reason, OutOfTime):
                break
    return rows, bad, doubts


def add_masks(
    chat: Chat, encoder: Encoder, documents: Sequence[Rendered], tokens: Tokens
) -> tuple[Tokens, NDArray, Changes]:
    """Compute the loss masks. `tokens` are the documents' texts, encoded without added special tokens."""
    masker, ids, bounds = encoder.masker, tokens.ids, tokens.bounds()
    mask = masker.mask(
        [document.text for document in documents], [document.spans for document in documents], ids, bounds
    )
    unclosed = 0 if chat.train_on == "all" else masker.unclosed(ids, mask, bounds)
    is_framed = any(chat.around)
    if odd := [at for at, each in enumerate(documents) if each.as_text or (each.is_plain and is_framed)]:
        own_ids, own_masks = np.split(ids, bounds[1:-1]), np.split(mask, bounds[1:-1])
        for at in odd:
            own = own_ids[at].tolist(), own_masks[at].tolist()
            try:
                own = masker.in_pieces(*documents[at][:2], documents[at].as_text) if documents[at].as_text else own
            except ValueError as reason:
                raise UnencodableText(at, str(reason)) from None
            own = _framed(chat, *own) if documents[at].is_plain else own
            own_ids[at], own_masks[at] = np.array(own[0], ids.dtype), np.array(own[1], bool)
        sizes, mask = np.array(list(map(len, own_ids)), np.int32), np.concatenate(own_masks)
        tokens = Tokens(np.concatenate(own_ids), sizes[sizes > 0], (sizes > 0).astype(np.int32))
    return tokens, mask, Changes(notes={"no_stop_token": unclosed})


def _framed(chat: Chat, ids: list[int], mask: list[bool]) -> tuple[list[int], list[bool]]:
    """Put the tokenizer's own special tokens around the ids, unless the text has them already."""
    before, after = map(list, chat.around)
    before, after = (
        [] if ids[: len(before)] == before else before,
        [] if ids[len(ids) - len(after) :] == after else after,
    )
    return before + ids + after, [chat.train_on == "all"] * len(before) + mask + [True] * len(after)


@dataclass(frozen=True)
class BatchResult:
    """The documents made from one batch. Their row and line numbers count as the batch's do."""

    batch: RowBatch  # without the rows that turned out bad
    encoded: tuple[Tokens, ...]  # each column as the engine gave it, before anything was cut or dropped
    documents: Documents
    changes: Changes
    texts: Sequence[Cell]  # for each row, the text that decides its side of a validation split
    hits: Sequence[Hit] = ()

    @functools.cached_property
    def places(self) -> NDArray[np.intp]:
        """The index in the batch of each document's row."""
        return np.searchsorted(self.batch.rows, self.documents[fields.ROW])


def keeps_rows(job: Job) -> bool:
    """Whether each row that is read becomes one document, so that documents can be counted before they are encoded."""
    return not (job.chat.enabled or job.selection.decontaminate or Limits.of(job.lengths))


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
    minhash: MinHash | None = None

    def apply(self, encoder: Encoder, span: Span, batch: RowBatch) -> BatchResult:
        while True:
            try:
                return self._apply_steps(encoder, batch)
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

    def _apply_steps(self, encoder: Encoder, batch: RowBatch) -> BatchResult:
        texts, places, changes = batch.cells, np.arange(len(batch.rows)), Changes()
        deciding = texts[0]
        if self.chat:
            rows, bad, doubts = render_rows(self.chat, texts[0], self.skips_bad_rows)
            if bad:
                raise _BadRows(bad)
            rendered, barren = [each for row in rows for each in row], rows.count([])
            deciding = [row[-1].text if row else "" for row in rows]
            texts, places = ([document.text for document in rendered],), np.repeat(places, list(map(len, rows)))
            changes = Changes(
                {"no_target": barren}, added={"turns": sum(len(row) - 1 for row in rows if row)}, notes=doubts
            )
        with _naming_rows(places):
            split = texts if not self.splitter else map(self.splitter.split, texts)
            encoded = tuple(encoder.encode(cells, self.dtype) for cells in split)
        own: dict[fields.Field, NDArray] = {fields.ROW: batch.rows[places], fields.LINE: batch.lines[places]}
        if self.minhash:
            own[BANDS] = self.minhash.of_rows(batch.cells, bool(self.chat))[places]
        documents = Documents.of(encoded, own)
        if self.chat:
            with _naming_rows(places):
                tokens, mask, doubted = add_masks(self.chat, encoder, rendered, encoded[0])
            documents, changes = Documents.of([tokens], own | {fields.mask(0): mask}), changes + doubted
        hits = self.benchmarks.hits(batch, documents, bool(self.chat)) if self.benchmarks else {}
        if hits:
            documents, dropped = keeping(documents, ~np.isin(np.arange(len(documents)), list(hits)), "benchmark")
            changes += dropped
        if self.limits or self.chat:
            documents, limited = (self.limits or Limits()).apply(documents)
            changes += limited
        return BatchResult(batch, encoded, documents, changes, deciding, list(hits.values()))


@contextlib.contextmanager
def _naming_rows(places: NDArray[np.intp]) -> Iterator[None]:
    try:
        yield
    except UnencodableText as error:
        raise _BadRows({int(places[error.index]): error.reason}) from None

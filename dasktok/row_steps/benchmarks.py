"""`--decontaminate` on a worker: which documents hold a pattern of a benchmark."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from dasktok.progress.pulse import current_pulse
from dasktok.row_steps.patterns import Patterns
from dasktok.shards import Documents, fields, read_piece
from dasktok.sources import Batch
from dasktok.sources.benchmarks import Benchmark
from dasktok.stores import Piece
from dasktok.texts import Texts
from dasktok.tokens import Cell

_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
MOST_ESCAPINGS = 3


@dataclass(frozen=True)
class Hit:
    """A dropped document, placed within its span."""

    row: int
    line: int | None
    tokens: int
    patterns: list[int]
    row_id: str | None = None


@dataclass(frozen=True)
class Benchmarks:
    """They are big, so they wait in the store and not in each task."""

    stored: Piece

    @functools.lru_cache(maxsize=1)  # noqa: B019 - one for each process
    def loaded(self) -> tuple[list[Benchmark], Patterns]:
        benchmarks = msgspec.msgpack.decode(read_piece(self.stored), type=list[Benchmark])
        with current_pulse().waiting():  # the loops may have to be compiled
            return benchmarks, Patterns([item for each in benchmarks for item in each.items])

    def hits(self, batch: Batch, documents: Documents, is_chat: bool) -> dict[int, Hit]:
        """By the document's place. A match anywhere in a row counts for every document that the row gives."""
        found: dict[int, list[int]] = {}
        for cells in batch.cells:
            texts = cells if isinstance(cells, Texts) else list(map(_said if is_chat else _text, cells))
            for at, patterns in self.loaded()[1].found_in(texts).items():
                found[at] = list(dict.fromkeys([*found.get(at, ()), *patterns]))
        places = np.searchsorted(batch.rows, documents[fields.ROW]).tolist()
        sizes = np.sum([np.diff(documents.bounds(column)[1]) for column in documents.columns], axis=0)

        def hit(at: int, tokens: int) -> Hit:
            line = int(batch.lines[at]) if batch.has_lines else None
            return Hit(int(batch.rows[at]), line, tokens, found[at], batch.ids[at] if batch.ids else None)

        return {document: hit(at, int(sizes[document])) for document, at in enumerate(places) if at in found}


def _text(cell: Cell) -> str:
    return "\n".join(cell) if isinstance(cell, list) else cell or ""


def _said(conversation: Cell) -> str:
    """A conversation's own values. One may hold JSON text, as a call or a reply does, so escapes are also undone."""
    forms = ["\n".join(_values(json.loads(str(conversation))))]
    for _ in range(MOST_ESCAPINGS):
        if (plainer := _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), forms[-1])) == forms[-1]:
            break
        forms.append(plainer)
    return "\n".join(forms)


def _values(conversation: object) -> Iterator[str]:
    """In their order. Keys count only below a message's own, as those of a call's arguments do."""
    stack = [(conversation, 0)]
    while stack:
        value, depth = stack.pop()
        if isinstance(value, dict):
            pairs = value.items() if depth > 2 else ((own,) for key, own in value.items() if key != "role")
            value = [part for pair in pairs for part in pair]
        if isinstance(value, list):
            stack += ((each, depth + 1) for each in reversed(value))
        elif value is not None:
            yield str(value)

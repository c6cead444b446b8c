"""`dasktok show`: one document, as text or token by token, and where it came from."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np

from dasktok.core.arrays import running_total
from dasktok.core.markup import render
from dasktok.core.units import counted
from dasktok.dataset.dataset import Dataset
from dasktok.errors import DatasetError, UsageError, one_line
from dasktok.tokenizers.decoder import CLOSE, OPEN, runs, shared_length, with_marks

SHOWN_IN_A_NOTEBOOK = 5000  # tokens
MOST_OF_A_ROW = 10_000  # documents
CONTEXT = 100  # tokens on each side of the one that was asked for


@dataclass(frozen=True)
class Document:
    """The fields are the keys of `--json`. `source`, `row` and `row_id` are None where nothing records them."""

    doc: int
    first_token: int  # its offset in the dataset
    position: int | None  # within it, of the token that was asked for
    text: str
    ids: list[int]
    pieces: list[str] | None  # each id's own text, if asked for
    source: str | None
    row: int | None
    row_id: str | None
    mask: list[bool] | None = None  # true for a target; None where the dataset has no mask
    runs: list[tuple[str, bool]] | None = None  # the text, cut where the mask changes
    context: tuple[str, str, str] | None = None  # the text before the token that was asked for, its own, and the next
    split: str | None = None  # the side that `doc` counts in, if there are two

    def _heading(self) -> list[str]:
        side = " of the validation side" if self.split == "valid" else ""
        lines = [f"Document {self.doc:,}{side}: {counted(len(self.ids), 'token')}, from token {self.first_token:,}"]
        if self.source is not None:
            lines.append(f"from {self.source}, row {self.row:,}{f', id {self.row_id}' if self.row_id else ''}")
        if self.mask is not None:
            marks = "marked *" if self.pieces else f"between {OPEN} and {CLOSE}"
            lines.append(f"{counted(sum(self.mask), 'target')}, {marks}")
        if self.position is not None:
            offset, token = self.first_token + self.position, self.ids[self.position]
            lines.append(f"token {offset:,} is its token {self.position:,}, id {token}")
        return list(map(one_line, lines))

    def __str__(self) -> str:
        if self.pieces is None:
            near = ["{}»{}«{}".format(*self.context), "", "The whole document:"] if self.context else []
            return "\n".join([*self._heading(), "", *near, with_marks(self.runs) if self.runs else self.text])
        stars = ["*" if each else " " for each in self.mask or [False] * len(self.ids)]
        rows = (
            f"{'>' if at == self.position else ' '}{at:>7} {token:>7} {stars[at]}{piece!r}"
            for at, (token, piece) in enumerate(zip(self.ids, self.pieces, strict=True))
        )
        return "\n".join([*self._heading(), "", *rows])

    def _repr_html_(self) -> str:
        title, *notes = self._heading()
        shown = range(len(self.ids))[:SHOWN_IN_A_NOTEBOOK] if self.position is None else _near(self.position, self.ids)
        return render("document.html", document=self, title=title, notes=notes, shown=shown)


@dataclass(frozen=True)
class Pack:
    """The fields are the keys of `--json`."""

    pack: int
    bounds: list[int]  # the token of the pack at which each document begins, and then the pack's length
    documents: list[Document]

    def _heading(self) -> str:
        sizes = f"{counted(self.bounds[-1], 'token')} in {counted(len(self.documents), 'document')}"
        return f"Pack {self.pack:,}: {sizes}, with the bounds {' '.join(map(str, self.bounds))}"

    def __str__(self) -> str:
        return "\n\n".join([self._heading(), *map(str, self.documents)])

    def _repr_html_(self) -> str:
        return "".join([f"<p>{self._heading()}</p>", *(each._repr_html_() for each in self.documents)])


@dataclass(frozen=True)
class Row:
    """The fields are the keys of `--json`."""

    id: str
    documents: list[Document]

    def __str__(self) -> str:
        return "\n\n".join(
            [f"Id {one_line(self.id)}: {counted(len(self.documents), 'document')}", *map(str, self.documents)]
        )

    def _repr_html_(self) -> str:
        return "".join(each._repr_html_() for each in self.documents)


def show_row(sides: Sequence[Dataset], row_id: str, each_token: bool) -> Row:
    location = sides[0]._location
    if not location.needs_manifest("ids").row_ids:
        raise UsageError(f"{location.prefix} has no ids, as it was made without --id-column.")
    found = [(data, number) for data in sides for number in data._with_row_id(row_id)]
    if len(found) > MOST_OF_A_ROW:
        raise UsageError(f"{len(found):,} documents have the id {row_id!r}, too many to show. Use --doc {found[0][1]}.")
    if not found:
        raise DatasetError(
            f"No document of {location.prefix} has the id {row_id!r}. Its row was dropped, or never read."
        )
    return Row(row_id, [show_document(data, True, number, None, each_token) for data, number in found])


def show_pack(data: Dataset, number: int, each_token: bool) -> Pack:
    if not data._location.pack_length:
        raise UsageError("This dataset has no packs, as it was made without --pack. Show a document with --doc.")
    firsts = np.append(data._pack_starts(), len(data))
    if not -(count := len(firsts) - 1) <= number < count:
        raise UsageError(f"--pack {number} is outside the dataset, which has {count:,}, counted from 0.")
    number %= count
    documents = [show_document(data, True, each, None, each_token) for each in range(*firsts[number : number + 2])]
    return Pack(number, running_total([len(each.ids) for each in documents]).tolist(), documents)


def _near(position: int, ids: Sized) -> range:
    return range(max(0, position - CONTEXT), min(len(ids), position + CONTEXT + 1))


def _context(data: Dataset, ids: np.ndarray, position: int) -> tuple[str, str, str]:
    near = _near(position, ids)
    # Cut from one text, as a character may span tokens.
    before, through, whole = (data.decode(ids[near.start : stop]) for stop in (position, position + 1, near.stop))
    start = shared_length(before, whole)
    stop = max(start + 1, shared_length(through, whole))
    return "… " * bool(near.start) + whole[:start], whole[start:stop], whole[stop:] + " …" * (near.stop < len(ids))


def show_document(data: Dataset, has_sources: bool, doc: int | None, token: int | None, each_token: bool) -> Document:
    flag, asked, count = ("--doc", doc, len(data)) if token is None else ("--token", token, data.tokens)
    if asked is None or not -count <= asked < count:
        raise UsageError(f"{flag} {asked} is outside the dataset, which has {count:,}, counted from 0.")
    number = asked % count if token is None else data.document_at(asked % count)
    ids, first = data[number], data.offset(number)
    is_masked = bool((manifest := data.manifest) and manifest.get("target_tokens") is not None)
    source = data.source(number) if has_sources else None
    mask = data.mask(number) if is_masked else None
    position = None if token is None else asked % count - first
    return Document(
        doc=number,
        first_token=first,
        position=position,
        text=data.decode(ids),
        ids=ids.tolist(),
        pieces=[data.decode([each]) for each in ids] if each_token else None,
        source=source.file if source else None,
        row=source.row if source else None,
        row_id=data.row_id(number) if source else None,
        mask=None if mask is None else mask.tolist(),
        runs=None if mask is None else runs(data.decode, ids, mask),
        context=None if position is None else _context(data, ids, position),
        split=next((split for _, split in data._location.parts()), None),
    )

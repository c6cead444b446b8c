"""From the cells of a column to documents: an engine's ids, with special tokens added by Megatron's rules."""

import functools
import itertools
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dasktok.core.arrays import Cell, Texts, Tokens, are_texts, filled, running_total
from dasktok.engines.choice import REFERENCE, SampledEngine
from dasktok.engines.engine import (
    Encoded,
    Engine,
    NotSupported,
    PiecewiseEngine,
    PretrainedEngine,
    Reference,
    UnencodableText,
    inserted,
)
from dasktok.engines.fast import FastEngine
from dasktok.engines.masks import Masker
from dasktok.errors import TokenizerError
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.library import Recipe
from dasktok.tokenizers.pretrained import PretrainedSpec

MOST_RANGES = 8


class TokenStats:
    def __init__(self, recipe: Recipe, special_ids: Collection[int], unknown_id: int | None) -> None:
        self._recipe, self._unknown = recipe, {unknown_id} - {None}
        self._special = set(special_ids) - self._unknown

    def of(self, tokens: Tokens) -> tuple[int, int]:
        return self._count(tokens, self._unknown), self._count(tokens, self._special)

    def _count(self, tokens: Tokens, wanted: set) -> int:
        recipe, ids = self._recipe, tokens.ids
        runs = [[token for _, token in run] for _, run in itertools.groupby(enumerate(sorted(wanted)), _offset)]
        if len(runs) > MOST_RANGES:
            masks = [np.isin(ids, list(wanted), kind="table")]
        else:  # special ids lie in a few runs, and comparing is several times quicker than looking up
            masks = [(ids >= run[0]) & (ids <= run[-1]) if run[1:] else ids == run[0] for run in runs]
        added = len(tokens.lengths) * sum(token in wanted for token in (*recipe.prefix_ids, *recipe.suffix_ids))
        added += int((tokens.sequences > 0).sum()) * sum(token in wanted for token in (recipe.bos_id, recipe.eod_id))
        return int(sum(map(np.count_nonzero, masks))) - added


def _offset(place_and_id: tuple[int, int]) -> int:
    return place_and_id[1] - place_and_id[0]


class Encoder:
    """Turns the cells of a column into documents.

    Slow to build and faster once warm, so a worker keeps one. Threads may share it.
    """

    def __init__(self, recipe: Recipe, spec: bytes, engine: str) -> None:
        self._recipe = recipe
        self.token_stats: TokenStats | None = None  # a tokenizer that runs through transformers has none
        self._engine: Engine
        if pretrained := PretrainedSpec.parse(spec):
            self._engine = PretrainedEngine(pretrained.load(), recipe)
        else:
            reference = Reference(spec, recipe.special_tokens_as_text)
            self._library = library = reference.library
            self.token_stats = TokenStats(recipe, library.special_token_ids(), library.unknown_id())
            built = _build_engine(engine, reference)  # last, as the line above takes room for a moment
            self._engine = built if library.needs_whole_texts else PiecewiseEngine(built)

    @functools.cached_property
    def masker(self) -> Masker:
        assert isinstance(self._library, Backend)
        return Masker(self._library)

    def encode(self, cells: Sequence[Cell], dtype: DTypeLike) -> Tokens:
        """One document for each cell, with a sequence for each of its texts that gives any id."""
        id_type: np.dtype = np.dtype(dtype)
        if self._recipe.vocab_size - 1 > np.iinfo(id_type).max:
            raise TokenizerError(f"The {self._recipe.vocab_size:,} ids of the tokenizer do not fit in {id_type}.")
        texts, cell_of_text = _flatten(cells)
        if self._recipe.strip:
            texts = texts.stripped() if isinstance(texts, Texts) else [text.strip() for text in texts]
        try:
            encoded = self._engine.encode(texts)
        except UnencodableText as error:
            raise UnencodableText(int(cell_of_text[error.index]), error.reason) from None
        return _assemble(encoded, texts, cell_of_text, len(cells), self._recipe, id_type)

    def count_empty(self, cells: Sequence[Cell], sequences: NDArray[np.int32]) -> int:
        """Count the empty rows. If the format drops empty rows, these are exactly the rows that it drops."""
        keeps_empty = self._recipe.drops_empty is False
        return int((~filled(cells)).sum()) if keeps_empty else int((sequences == 0).sum())


def _build_engine(name: str, reference: Reference) -> Engine:
    if name == REFERENCE:
        return reference
    try:
        return SampledEngine(FastEngine(reference), reference)
    except NotSupported as obstacle:
        raise TokenizerError(
            f"This worker cannot use the {name} engine: {obstacle}. "
            "Give it the driver's environment, or run with --engine reference."
        ) from obstacle


def _flatten(cells: Sequence[Cell]) -> tuple[Sequence[str], NDArray[np.int64]]:
    """Every text, and the cell that each is from."""
    if are_texts(cells):
        return cells, np.arange(len(cells))
    lists = [[cell] if isinstance(cell, str) else cell or [] for cell in cells]
    return [text for items in lists for text in items], np.repeat(np.arange(len(cells)), list(map(len, lists)))


def _assemble(
    encoded: Encoded,
    texts: Sequence[str],
    cell_of_text: NDArray[np.int64],
    documents: int,
    recipe: Recipe,
    id_type: np.dtype,
) -> Tokens:
    lengths = np.diff(encoded.bounds) + len(recipe.prefix_ids) + len(recipe.suffix_ids)
    has_tokens = lengths > 0
    if recipe.drops_empty is not False:
        has_tokens |= recipe.bos_id is not None or recipe.eod_id is not None
    if recipe.drops_empty:
        has_tokens &= filled(texts)
    kept = np.flatnonzero(has_tokens)
    lengths, starts, ends = lengths[kept], encoded.bounds[kept], encoded.bounds[kept + 1]
    sequences = np.bincount(cell_of_text[kept], minlength=documents)
    document_bounds = running_total(sequences[sequences > 0])

    # A table of what may be inserted: a row for each sequence, a column for each id, in the order of the output.
    before, after = (recipe.bos_id or 0, *recipe.prefix_ids), (*recipe.suffix_ids, recipe.eod_id or 0)
    places = np.column_stack([starts] * len(before) + [ends] * len(after))
    wanted = np.ones(places.shape, bool)
    wanted[:, [0, -1]] = False
    wanted[document_bounds[:-1], 0] = recipe.bos_id is not None
    wanted[document_bounds[1:] - 1, -1] = recipe.eod_id is not None
    if recipe.separators_once:
        for column, token, around, own in (
            (0, recipe.bos_id, recipe.prefix_ids, starts),
            (-1, recipe.eod_id, recipe.suffix_ids, ends - 1),
        ):
            outermost = np.full(len(own), around[column] if around else -1)
            if not around:
                outermost[ends > starts] = encoded.ids[own[ends > starts]]
            wanted[:, column] &= outermost != token
    lengths += wanted[:, [0, -1]].sum(axis=1)

    ids = inserted(_as(encoded.ids, id_type), places[wanted], np.broadcast_to(before + after, places.shape)[wanted])
    return Tokens(ids, lengths.astype(np.int32), sequences.astype(np.int32))


def _as(ids: NDArray[np.unsignedinteger], id_type: np.dtype) -> NDArray[np.integer]:
    return ids.view(id_type) if ids.itemsize == id_type.itemsize else ids.astype(id_type)

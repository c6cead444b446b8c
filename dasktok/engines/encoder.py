"""From the cells of a column to documents: an engine's ids, with special tokens added by Megatron's rules."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dasktok.engines.choice import REFERENCE
from dasktok.engines.engine import Encoded, Engine, NotSupported, UnencodableText, inserted
from dasktok.engines.fast.engine import FastEngine
from dasktok.engines.long_texts import PiecewiseEngine
from dasktok.engines.masks import Masker
from dasktok.engines.reference import PretrainedEngine, Reference
from dasktok.engines.sampling import SampledEngine
from dasktok.engines.token_stats import TokenStats
from dasktok.errors import TokenizerError
from dasktok.texts import Texts
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.pretrained import PretrainedSpec
from dasktok.tokenizers.recipe import Recipe
from dasktok.tokens import Cell, Tokens, are_texts, filled, running_total


class Encoder:
    """Slow to build and faster once warm, so a worker keeps one. Threads may share it."""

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
        """Where empty rows are dropped, they are exactly those that are."""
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

"""SentencePiece's BPE, from a `tokenizer.json` or its own model: characters, or else their bytes, merged by rank.

The tokenizer writes each space as a mark. The tables have spaces, and a text that holds the mark itself is rare enough
to go to the reference.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dasktok.engines.engine import NotSupported
from dasktok.engines.fast.splitting import unjoined
from dasktok.engines.fast.tables import (
    Configuration,
    Routing,
    Tables,
    added_tokens,
    id_width,
    loosely,
    merge_table,
    trie,
)
from dasktok.kernel.frame import ABSENT, FOR_REFERENCE, Family, Lead
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.sentencepiece_model import MARK, SentencePiece

_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
_PREPEND_AND_MARK = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": MARK}, _MARK_SPACES]}
_SPLIT_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}


def of_json(configuration: Configuration, library: Backend, special_tokens_as_text: bool) -> Tables:
    configuration.model.refuse("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    lead, ids = _lead(configuration), configuration.model.ids()
    byte_ids = [ids.get(f"<0x{byte:02X}>", ABSENT) for byte in range(256)]
    missing = [byte for byte, own in enumerate(byte_ids) if own == ABSENT]
    if MARK not in ids or any(byte >= 0x80 or chr(byte) not in ids for byte in missing):
        raise NotSupported(f"its vocabulary lacks {MARK} or a byte")
    if len(set(ids.values())) < len(ids):
        raise NotSupported("its vocabulary has an id twice")
    merges = configuration.model.pairs()
    values = _model(ids, byte_ids, merges, range(len(merges)))
    meanings = configuration.raw_meanings(special_tokens_as_text)
    # A token that counts as text could hide the mark.
    meanings = {MARK: FOR_REFERENCE} | {
        token: FOR_REFERENCE if meaning < 0 and MARK in token else meaning for token, meaning in meanings.items()
    }
    values |= added_tokens(meanings) | {"lead": lead.value}
    values["width"] = id_width([*ids.values(), *(each.id for each in configuration.added_tokens)])
    return Tables(values, Routing(suspects=loosely(configuration.normalized_tokens(library))))


def _lead(configuration: Configuration) -> Lead:
    match configuration.normalizer, configuration.pre_tokenizer:
        case None, {"type": "Metaspace", "replacement": "▁", "split": False, "prepend_scheme": scheme}:
            return {"never": Lead.NONE, "first": Lead.FIRST_UNSPACED, "always": Lead.UNSPACED}[scheme]
        case normalizer, None if normalizer == _PREPEND_AND_MARK:
            return Lead.ALL
        # Gemma splits at spaces when none is left.
        case normalizer, splitter if normalizer == _MARK_SPACES and splitter in (None, _SPLIT_AT_SPACES):
            return Lead.NONE
    raise NotSupported("its normalizer and pre-tokenizer are not those of Llama 2, Mistral or Gemma")


def of_model(library: SentencePiece) -> Tables:
    """Build the tables for a SentencePiece BPE model.

    The library joins the pair that makes the piece with the best score, and of equals the leftmost.
    """
    _check(library)
    pieces, ids, unknown = library.proto.pieces, library.vocabulary(), library.unknown_id()
    trainer, normalizer = library.proto.trainer_spec, library.proto.normalizer_spec
    # To the library, 0.0 is more than -0.0.
    scores = {each.piece: (each.score, math.copysign(1, each.score)) for each in pieces if each.type == each.NORMAL}
    if MARK not in ids or " " in "".join(scores) or not set("".join(scores)) <= ids.keys():
        raise NotSupported(f"it lacks {MARK}, or has a piece with a space or with a character that is no piece")
    rank_of = {score: rank for rank, score in enumerate(sorted(set(scores.values()), reverse=True))}
    merges = [
        (left, right)
        for piece in scores
        for cut in range(1, len(piece))
        if (left := piece[:cut]) in scores and (right := piece[cut:]) in scores
    ]
    byte_ids = [ids[f"<0x{byte:02X}>"] if trainer.byte_fallback else unknown for byte in range(256)]
    ranks = [rank_of[scores[left + right]] for left, right in merges]
    values = _model({piece: ids[piece] for piece in scores}, byte_ids, merges, ranks)

    # A user-defined symbol never merges. One that is written with a real space is never found.
    symbols = {
        each.piece.replace(MARK, " "): number
        for number, each in enumerate(pieces)
        if each.type == each.USER_DEFINED and " " not in each.piece
    }
    # The loops put the first space only before a word, so a symbol that can take it in needs the library's normalizer.
    changes_text = normalizer.precompiled_charsmap or normalizer.remove_extra_whitespaces
    normalizes = bool(changes_text or trainer.treat_whitespace_as_suffix or any(each[0] == " " for each in symbols))
    lead = Lead.FIRST if normalizer.add_dummy_prefix and not normalizes else Lead.NONE
    values |= added_tokens({MARK: FOR_REFERENCE} | symbols) | {"lead": lead.value, "width": id_width(ids.values())}
    suspects = "|".join(map(re.escape, library.matched_tokens)).encode()
    return Tables(values, Routing(suspects, normalizes, fused_unknown=None if trainer.byte_fallback else unknown))


def _check(library: SentencePiece) -> None:
    if not library.is_bpe:
        raise NotSupported("it is no BPE model, so a word's ids can depend on all the text before it")
    if library.settings.keeps_extra_spaces or not library.proto.normalizer_spec.escape_whitespaces:
        raise NotSupported("it has a way of its own to write spaces")
    for each in library.proto.pieces:
        if each.type == each.UNUSED or (len(each.piece) == 1 and each.type in (each.CONTROL, each.UNKNOWN)):
            raise NotSupported(f"its piece {each.piece!r} is unused, or a control token of one character")


def _model(
    ids: Mapping[str, int], byte_ids: Sequence[int | None], merges: Sequence[tuple[str, str]], ranks: Sequence[int]
) -> dict[str, Any]:
    rows = [(ids[left], ids[right], rank, ids[left + right]) for (left, right), rank in zip(merges, ranks, strict=True)]
    if not set(byte_ids).isdisjoint(each for row in rows for each in row[:2]) or "" in ids:
        raise NotSupported("it merges fallback bytes, or has an empty token")
    # Where no merge has these two bytes at its seam, no token can ever span them.
    joins = np.zeros((256, 256), np.uint8)
    joins[:, 0x80:0xC0] = 1  # within a character
    for last, first in {(left[-1], right[0]) for left, right in merges}:
        joins[_spelled(last)[-1], _spelled(first)[0]] = 1
    return unjoined(joins).for_frame() | {
        "family": Family.CHARACTER_BPE.value,
        "vocabulary": trie((_spelled(token), own) for token, own in ids.items() if len(token) == 1 and token != " "),
        "byte_ids": np.array(byte_ids, np.int32),
        **merge_table(rows),
        "joins": joins,
    }


def _spelled(token: str) -> bytes:
    return token.replace(MARK, " ").encode()

"""WordPiece and Unigram, whose words end at whitespace: their allow-list and their tables."""

import hashlib
import re
import unicodedata
from typing import Any

import msgspec
import numpy as np

from dasktok.engines.engine import NotSupported
from dasktok.engines.fast import splitting as cuts
from dasktok.engines.fast.tables import Configuration, Routing, Tables, added_tokens, id_width, loosely, trie
from dasktok.kernel.frame import ABSENT, LONGEST_FORM, PLANE, Family
from dasktok.tokenizers import original_bert
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.sentencepiece_model import MARK

UNKNOWN_PENALTY = 10.0  # below the worst piece

# SHA-256 of SentencePiece's `nmt_nfkc` table, as in T5 and XLM-R. It leaves printable ASCII alone, makes a space of a
# tab or a line break, and never absorbs a space into the character before or after it.
CHARACTER_MAPS = {"ce10d747170c5e102c99b841d1cdea976d54405ebc44791f9c3636741a894d8f"}
_MARK_EACH_WORD = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "WhitespaceSplit"},
        {"type": "Metaspace", "replacement": MARK, "prepend_scheme": "always", "split": True},
    ],
}
# Letters that form one grapheme with a neighbour, as marks do; and the sigma, whose small form depends on its place.
_CLINGING = re.compile("[\u03a3\u0d4e\u0e33\u0eb3\u1100-\u11ff\ua960-\ua97f\ud7b0-\ud7ff\uff9e\uff9f]")


def of_json(configuration: Configuration, library: Backend, special_tokens_as_text: bool) -> Tables:
    values, size = _wordpiece(configuration) if configuration.model.type == "WordPiece" else _unigram(configuration)
    meanings, normalized = configuration.raw_meanings(special_tokens_as_text), configuration.normalized_tokens(library)
    for token in (*meanings, *normalized):
        if token.split() != [token]:
            raise NotSupported(f"its added token {token!r} is empty or holds whitespace")
    # Normalized tokens are looked for in ASCII only, so any other word must reach the reference whole.
    is_bert = (configuration.normalizer or {}).get("type") == "BertNormalizer" and not normalized
    values |= (
        _forms(library, 0x80 if normalized else PLANE) | (cuts.BERT if is_bert else cuts.AT_WHITESPACE).for_frame()
    )
    values |= added_tokens(meanings) | {"width": id_width([size, *(each.id for each in configuration.added_tokens)])}
    return Tables(values, Routing(suspects=b"(?i)" + loosely(normalized) if normalized else b""))


def _wordpiece(configuration: Configuration) -> tuple[dict[str, Any], int]:
    """The frame's values, and the greatest id."""
    match configuration.normalizer, configuration.pre_tokenizer:
        case {"type": "BertNormalizer"}, {"type": "BertPreTokenizer"}:
            pass
        case normalizer, original_bert.PRE_TOKENIZER if normalizer in (original_bert.CASED, original_bert.UNCASED):
            pass
        case _:
            raise NotSupported("its normalizer and pre-tokenizer are not those of BERT")
    model, ids = configuration.model, configuration.model.ids()
    if model.unk_token not in ids:
        raise NotSupported("its vocabulary lacks the unknown token")
    prefix, pieces = (model.continuing_subword_prefix or "").encode(), [(each.encode(), ids[each]) for each in ids]
    return {
        "family": Family.WORDPIECE.value,
        "vocabulary": trie(pieces),
        "later": trie((piece[len(prefix) :], own) for piece, own in pieces if piece.startswith(prefix)),
        "unknown": ids[model.unk_token],
        "longest_word": model.max_input_chars_per_word,
    }, max(ids.values())


def _unigram(configuration: Configuration) -> tuple[dict[str, Any], int]:
    """The frame's values, and the greatest id."""
    model = configuration.model
    if model.byte_fallback or model.unk_id is None:
        raise NotSupported("its Unigram model has byte fallback, or no unknown token")
    if configuration.pre_tokenizer != _MARK_EACH_WORD:
        raise NotSupported("its pre-tokenizer is not that of T5 and XLM-R")
    if normalizer := configuration.normalizer:
        digest = hashlib.sha256(normalizer.get("precompiled_charsmap", "").encode()).hexdigest()
        if digest not in CHARACTER_MAPS:
            raise NotSupported("its normalizer is not that of T5 and XLM-R")
    pieces = msgspec.json.decode(model.vocab, type=list[tuple[str, float]])
    scores = np.array([score for _, score in pieces])
    spelt = ((piece.replace(MARK, " ").encode(), at) for at, (piece, _) in enumerate(pieces) if " " not in piece)
    return {
        "family": Family.UNIGRAM.value,
        "vocabulary": trie(spelt),
        "scores": scores,
        "unknown": model.unk_id,
        "unknown_score": float(scores.min() - UNKNOWN_PENALTY),
    }, len(pieces) - 1


def _forms(library: Backend, stop: int) -> dict[str, Any]:
    """What the reference makes of each character, with spaces between its words.

    Only a character that is treated the same whatever stands around it has a form. A word with any other goes to the
    reference, so leaving one out costs only time.
    """
    forms, sizes = np.zeros((PLANE, LONGEST_FORM), np.uint8), np.full(PLANE, ABSENT, np.int8)
    for character in map(chr, range(stop)):
        is_apart = unicodedata.category(character)[0] not in "CM" and not _CLINGING.match(character)
        if (is_apart and character != MARK) or character in "\t\n\r":
            form = " ".join(part.removeprefix(MARK) for part in library.pre_tokenize(f"a{character}a"))[1:-1].encode()
            if len(form) <= LONGEST_FORM:
                forms[ord(character), : len(form)], sizes[ord(character)] = list(form), len(form)
    return {"forms": forms, "form_sizes": sizes}

"""The fast path for byte-level BPE, on the fastokens library.

The library accepts configurations for which it then gives other ids, so only what the differential tests cover is
let through. Within those, the rare text on which it could differ goes to the reference.
"""

import os
import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from dasktok.engines.engine import Encoded, NotSupported, UnencodableText
from dasktok.engines.recipe import Recipe
from dasktok.engines.reference import Backend

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
SPLIT_PATTERNS = {
    "Llama 3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "Qwen": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}",
    "GPT-4o": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
    ),
}


class FastBPE:
    def __init__(self, spec: bytes, recipe: Recipe, reference: Backend) -> None:
        # The vocabulary and the merges, nearly all of the spec, pass through unparsed.
        parts = msgspec.json.decode(spec, type=dict[str, msgspec.Raw])
        model = msgspec.json.decode(parts["model"], type=dict[str, msgspec.Raw])
        options = {key: msgspec.json.decode(raw) for key, raw in model.items() if key not in ("vocab", "merges")}
        normalizer, pre_tokenizer, added = (
            msgspec.json.decode(parts[key]) for key in ("normalizer", "pre_tokenizer", "added_tokens")
        )
        _check_model(options)
        _check_pre_tokenizer(pre_tokenizer)
        _check_added_tokens(added)

        self._reference = reference
        self._special_tokens_as_text = recipe.special_tokens_as_text
        self._is_nfc = _is_nfc(normalizer)
        self._matched_before_nfc = _any_of(token["content"] for token in added if not token["normalized"])
        # The library ignores these three options, and does not take the long s for an s in a contraction.
        suspects = [token["content"] for token in added if token["lstrip"] or token["rstrip"] or token["single_word"]]
        if pre_tokenizer["type"] == "Sequence":
            suspects.append("'\u017f")
        self._suspects = _any_of(suspects) if suspects else None
        self._library = _load({**parts, "normalizer": None, "post_processor": None, "decoder": None})

    def encode(self, texts: list[str]) -> Encoded:
        prepared: list[Any] = [self._prepare(text) for text in texts] if self._is_nfc or self._suspects else texts
        if None not in prepared and (encoded := self._try(prepared)):
            return encoded
        parts = []
        for _, run in groupby(range(len(texts)), lambda index: prepared[index] is None):
            indices = list(run)
            if prepared[indices[0]] is not None and (encoded := self._try([prepared[index] for index in indices])):
                parts.append(encoded)
            else:
                parts.extend(self._encode_one(index, texts[index], prepared[index]) for index in indices)
        return Encoded.join(parts)

    def _prepare(self, text: str) -> str | None:
        """The text as the library should get it, or None if it is one for the reference."""
        # The library's Unicode tables are newer than the reference's, so it never normalizes.
        if self._is_nfc and not text.isascii() and not unicodedata.is_normalized("NFC", text):
            try:
                normal = self._reference.normalize(text)
            except (TypeError, UnicodeError):
                return None
            if self._matched_before_nfc.search(text) or self._matched_before_nfc.search(normal):
                return None
            text = normal
        return None if self._suspects and self._suspects.search(text) else text

    def _try(self, texts: list[str]) -> Encoded | None:
        try:
            ids, bounds = self._library.encode_batch_flat(texts, split_special_tokens=self._special_tokens_as_text)
        except (ValueError, TypeError):  # a byte that the vocabulary lacks, a lone surrogate, a regex limit
            return None
        return Encoded(np.frombuffer(ids, "<u4"), np.frombuffer(bounds, "<i8"))

    def _encode_one(self, index: int, text: str, prepared: str | None) -> Encoded:
        if prepared is not None and (encoded := self._try([prepared])):
            return encoded
        try:
            return self._reference.encode([text])
        except UnencodableText as error:
            raise UnencodableText(index, error.reason) from error


def _load(spec: dict[str, Any]) -> Any:
    os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
    try:
        import fastokens
    except ImportError as error:
        raise NotSupported("the fastokens package is not installed (it has no wheel for some platforms)") from error
    try:
        return fastokens.Tokenizer.from_json_str(msgspec.json.encode(spec).decode())
    except ValueError as error:
        raise NotSupported(f"fastokens cannot load it ({error})") from error


def _check_model(options: dict[str, Any]) -> None:
    if (kind := options["type"]) != "BPE":
        raise NotSupported(f"its model is {kind}, not byte-level BPE")
    for option in ("byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"):
        if options.get(option):
            raise NotSupported(f"its BPE model uses {option}")


def _check_pre_tokenizer(pre_tokenizer: dict[str, Any] | None) -> None:
    match pre_tokenizer:
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}:
            return
        case {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert},
                {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
            ],
        } if pattern in SPLIT_PATTERNS.values() and (behavior, invert) in [("Isolated", False), ("Removed", True)]:
            return
    raise NotSupported(f"its pre-tokenizer is not that of GPT-2, {', '.join(SPLIT_PATTERNS)}")


def _is_nfc(normalizer: dict[str, Any] | None) -> bool:
    match normalizer:
        case None | {"type": "Sequence", "normalizers": []}:
            return False
        case {"type": "NFC"} | {"type": "Sequence", "normalizers": [{"type": "NFC"}]}:
            return True
    raise NotSupported("it has a normalizer other than NFC")


def _check_added_tokens(added: list[dict[str, Any]]) -> None:
    """The reference looks for each kind of added token in turn, which matters only if two kinds can overlap."""
    kinds: dict[tuple[bool, bool], set[str]] = {}
    for token in added:
        if not unicodedata.is_normalized("NFC", token["content"]):
            raise NotSupported(f"its added token {token['content']!a} is not in NFC")
        kinds.setdefault((token["normalized"], token["special"]), set()).add(token["content"])
    for kind, tokens in kinds.items():
        others = {token for other in kinds if other != kind for token in kinds[other]}
        beginnings = {token[:end] for token in others for end in range(1, len(token) + 1)}
        holds_another = _any_of(others).search
        for text in sorted(tokens):
            if holds_another(text) or any(text[start:] in beginnings for start in range(len(text))):
                raise NotSupported(f"its added token {text!r} can overlap one of another kind")


def _any_of(strings: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, strings)) or "(?!)")

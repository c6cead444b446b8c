"""Byte-level BPE, from a `tokenizer.json` or a rank file: its allow-list and its tables."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from dasktok.core.arrays import Texts
from dasktok.engines.engine import NotSupported
from dasktok.engines.fast.splitting import (
    DEEPSEEK,
    DIGITS_APART,
    FALCON,
    GPT_2,
    LLAMA_3,
    O200K,
    PROBED,
    Cuts,
    SplitPattern,
    automata,
    code_points,
    probed_text,
)
from dasktok.engines.fast.tables import (
    AddedToken,
    Configuration,
    Loops,
    Routing,
    Tables,
    added_tokens,
    id_width,
    merge_table,
    trie,
)
from dasktok.kernel.frame import ABSENT, CODE_POINTS, FOR_REFERENCE, Family
from dasktok.tokenizers import patterns
from dasktok.tokenizers.backend import BYTE_CHARACTERS, Backend
from dasktok.tokenizers.ranks import Tiktoken

# OLMo 2's and Phi-4's are Llama 3's, written as a Split that removes all else.
PATTERNS = {
    "Llama 3": (patterns.LLAMA_3, LLAMA_3),
    "Qwen": (patterns.QWEN, LLAMA_3),
    "Qwen 3.5": (patterns.QWEN_3_5, LLAMA_3),
    "GPT-4o": (patterns.O200K, O200K),
    "Tekken": (patterns.TEKKEN, O200K),
    "Kimi": (patterns.KIMI, LLAMA_3),
}
_CUTS = dict(PATTERNS.values())
_CUTS_OF_RANKS = _CUTS | {patterns.R50K: GPT_2, patterns.MEGATRON_V1: LLAMA_3}
# Names for what two pre-tokenizers of `tokenizers` take out of a text, which no pattern states.
_DIGIT, _PUNCTUATION = r"\p{Digits}", r"\p{Punctuation}"
_STEPS = {
    _DIGIT: {"type": "Digits", "individual_digits": False},
    _PUNCTUATION: {"type": "Punctuation", "behavior": "Contiguous"},
}
_BYTE_OF = {character: byte for byte, character in enumerate(BYTE_CHARACTERS)}


def of_json(configuration: Configuration, special_tokens_as_text: bool) -> Tables:
    model, added = configuration.model, configuration.added_tokens
    model.refuse("continuing_subword_prefix", "end_of_word_suffix")
    nfc = _is_nfc(configuration.normalizer)
    splits, cutting = _splits(configuration.pre_tokenizer)
    _check_added_tokens(added, nfc)
    ids, spelling = model.ids(), set(map(chr, BYTE_CHARACTERS))
    merges = [(ids[left], ids[right], rank, ids[left + right]) for rank, (left, right) in enumerate(model.pairs())]
    tokens = {token.translate(_BYTE_OF).encode("latin-1"): ids[token] for token in ids if spelling.issuperset(token)}
    values = _model(tokens, merges, id_width([*ids.values(), *(each.id for each in added)]), model.ignore_merges)
    values |= automata(splits, _matching_in_tokenizers, BYTE_CHARACTERS) | cutting.for_frame()
    values |= added_tokens({each.content: each.meaning(special_tokens_as_text) for each in added})
    if not nfc:
        return Tables(values, Routing())
    values["unstable"] = unstable = _unstable(lambda form, text: _bare(normalizer={"type": form}).normalize(text))
    is_known = all(unicodedata.category(chr(point)) != "Cn" for point in np.flatnonzero(unstable).tolist())
    raw = tuple(each.content for each in added if not each.normalized)
    return Tables(values, Routing(nfc=True, raw_tokens=raw, python_knows_nfc=is_known))


def of_ranks(library: Tiktoken) -> Tables:
    """Build the tables for a rank file.

    tiktoken joins the pair that makes the token of lowest rank, so every way to cut a token in two is a merge.
    """
    settings, is_cl100k = library.settings, library.settings.pattern == patterns.CL100K
    pattern, ranks = patterns.LLAMA_3 if is_cl100k else settings.pattern, settings.ranks
    if pattern not in _CUTS_OF_RANKS:
        raise NotSupported(f"its pattern is not one of {', '.join(patterns.NAMED)}")
    merges = [
        (left, right, rank, rank)
        for token, rank in ranks.items()
        for cut in range(1, len(token))
        if (left := ranks.get(token[:cut])) is not None and (right := ranks.get(token[cut:])) is not None
    ]
    values = _model(ranks, merges, id_width([*ranks.values(), *settings.special_tokens.values()]), ignore_merges=True)
    values |= (
        automata([SplitPattern(pattern)], _matching_in_tiktoken, BYTE_CHARACTERS) | _CUTS_OF_RANKS[pattern].for_frame()
    )
    # To cl100k's pattern, the text also ends before each special token.
    values |= added_tokens(
        dict.fromkeys(library.matched_tokens, FOR_REFERENCE) if is_cl100k else library.matched_tokens
    )
    if settings.nfc:
        values["unstable"] = _unstable(unicodedata.normalize)
    return Tables(values, Routing(nfc=settings.nfc, keeps_last_spaces=is_cl100k, refuses_long_spaces=True))


def _model(tokens: Mapping[bytes, int], merges: Sequence[Any], width: int, ignore_merges: bool) -> dict[str, Any]:
    """Build the tables of a BPE model.

    With `ignore_merges`, a word that is a token stays whole. That matters only for those that no merges make.
    """
    values = {
        "family": Family.BYTE_LEVEL.value,
        "width": width,
        "byte_ids": np.array([tokens.get(bytes([byte]), ABSENT) for byte in range(256)], np.int32),
        **merge_table(merges),
    }
    if ignore_merges:
        merged = Loops(values).encode(Texts.of_bytes(list(tokens)), np.zeros(len(tokens), np.int64))[0]
        is_made = (np.diff(merged.bounds) == 1) & (np.append(merged.ids, 0)[merged.bounds[:-1]] == [*tokens.values()])
        values["vocabulary"] = trie(
            item for item, made in zip(tokens.items(), is_made.tolist(), strict=True) if not made
        )
    return values


def _splits(pre_tokenizer: dict[str, Any] | None) -> tuple[list[SplitPattern], Cuts]:
    gpt_2 = SplitPattern(patterns.GPT_2)
    match (pre_tokenizer or {}).get("pretokenizers", [pre_tokenizer]):
        case [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return [gpt_2], GPT_2
        case [
            {"type": "Digits", "individual_digits": singly},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        ]:
            return [SplitPattern(_DIGIT if singly else f"{_DIGIT}+"), gpt_2], DIGITS_APART
        case [
            {"type": "Punctuation", "behavior": "Contiguous"},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
            {"type": "Digits", "individual_digits": False},
            {
                "type": "Split",
                "pattern": {"Regex": "[0-9][0-9][0-9]" as threes},
                "behavior": "Isolated",
                "invert": False,
            },
        ]:
            return [
                SplitPattern(f"{_PUNCTUATION}+"),
                gpt_2,
                SplitPattern(f"{_DIGIT}+", True),
                SplitPattern(threes, True),
            ], FALCON
        case [*steps, {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}]:
            if steps == [patterns.as_split(each) for each in patterns.DEEPSEEK_V3]:
                return list(map(SplitPattern, patterns.DEEPSEEK_V3)), DEEPSEEK
            for pattern, cutting in _CUTS.items():
                # These patterns match every character, so nothing is left to remove.
                isolating = patterns.as_split(pattern)
                if steps in ([isolating], [isolating | {"behavior": "Removed", "invert": True}]):
                    return [SplitPattern(pattern)], cutting
    known = ", ".join(["GPT-2", "StarCoder2", "Falcon", "DeepSeek V3", *PATTERNS])
    raise NotSupported(f"its pre-tokenizer is not that of {known}")


def _is_nfc(normalizer: dict[str, Any] | None) -> bool:
    match normalizer:
        case None | {"type": "Sequence", "normalizers": []}:
            return False
        case {"type": "NFC"} | {"type": "Sequence", "normalizers": [{"type": "NFC"}]}:
            return True
    raise NotSupported("it has a normalizer other than NFC")


def _check_added_tokens(added: Sequence[AddedToken], nfc: bool) -> None:
    """Refuse added tokens that the loops could match otherwise than the reference.

    The reference looks for each kind of added token in turn, which matters only if two kinds can overlap.
    """
    kinds: dict[tuple[bool, bool], set[str]] = {}
    for token in added:
        if not unicodedata.is_normalized("NFC", token.content):
            raise NotSupported(f"its added token {token.content!a} is not in NFC")
        if nfc and token.normalized and (token.lstrip or token.rstrip):
            raise NotSupported(f"its added token {token.content!r} strips spaces after normalization")
        kinds.setdefault((token.normalized, token.special), set()).add(token.content)
    for kind, tokens in kinds.items():
        others = {token for other in kinds if other != kind for token in kinds[other]}
        beginnings = {token[:end] for token in others for end in range(1, len(token) + 1)}
        holds_another = re.compile("|".join(map(re.escape, others)) or "(?!)").search
        for text in sorted(tokens):
            if holds_another(text) or any(text[start:] in beginnings for start in range(len(text))):
                raise NotSupported(f"its added token {text!r} can overlap one of another kind")


def _bare(**parts: Any) -> Backend:
    return Backend(msgspec.json.encode(parts | {"model": {"type": "BPE", "vocab": {}, "merges": []}}))


@functools.cache
def _matching_in_tokenizers(atom: str) -> str:
    if atom in _STEPS:  # the text begins with a character that is neither, and then the runs take turns
        return "".join(_bare(pre_tokenizer=_STEPS[atom]).pre_tokenize(probed_text())[1::2])
    removing = {"type": "Replace", "pattern": {"Regex": f"(?:{atom})+"}, "content": ""}
    others = code_points(_bare(normalizer=removing).normalize(probed_text()))
    return PROBED[~np.isin(PROBED, others)].astype("<u4").tobytes().decode("utf-32-le")


@functools.cache
def _matching_in_tiktoken(atom: str) -> str:
    return Tiktoken.matching(atom, probed_text())


def _unstable(normalize: Callable[[Any, str], str]) -> np.ndarray:
    """The code points that NFC changes, reorders, or joins to the character before them."""
    characters = probed_text()[0xC0:]
    composed, decomposed = (normalize(form, "\n".join(characters)).split("\n") for form in ("NFC", "NFD"))
    after_mark = normalize("NFD", "\u0345" + "\n\u0345".join(characters)).split("\n")  # the mark that sorts last
    found = {later for own in decomposed for later in own[1:]}
    for character, own, parts, sorted_marks in zip(characters, composed, decomposed, after_mark, strict=True):
        if own != character or sorted_marks[0] != "\u0345" or parts[0] in found:
            found.add(character)
    unstable = np.zeros(CODE_POINTS, np.uint8)
    unstable[code_points("".join(found))] = 1
    return unstable

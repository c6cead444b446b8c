"""The published patterns that split a text before byte-level BPE. They are recognised letter for letter."""

from collections.abc import Sequence
from typing import Any

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CASED_WORDS = rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"

GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA_3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN_3_5 = rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
O200K = rf"{_CASED_WORDS}|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
KIMI = "|".join(
    [
        r"[\p{Han}]+",
        _CASED_WORDS.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]"),
        r"\p{N}{1,3}",
        rf"{_SYMBOLS}[\r\n]*",
        _SPACES,
    ]
)
R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
CL100K = rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}++|\p{{N}}{{1,3}}+|{_SYMBOLS}+[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
MEGATRON_V1 = rf"{_LEAD}+\p{{L}}+|\p{{N}}|{_SYMBOLS}+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
# Three splits in a row. Its file has real line breaks where the others have escapes.
DEEPSEEK_V3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
    + rf"[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}".replace(r"\r\n", "\r\n"),
)

# What --tiktoken-pattern takes besides a regular expression.
NAMED = {
    "llama3": LLAMA_3,
    "llama4": O200K,
    "qwen": QWEN,
    "qwen3.5": QWEN_3_5,
    "kimi": KIMI,
    "tekken": TEKKEN,
    "r50k": R50K,
    "cl100k": CL100K,
    "o200k": O200K,
    "v1": MEGATRON_V1,
    "v2": TEKKEN,
}


def as_split(pattern: str) -> dict[str, object]:
    """The step of a `tokenizer.json` that splits by the pattern."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def byte_level(splits: Sequence[str]) -> dict[str, Any]:
    """The pre-tokenizer that splits by each of these patterns in turn, or with none by GPT-2's."""
    last = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": not splits}
    return {"type": "Sequence", "pretokenizers": [*map(as_split, splits), last]} if splits else last

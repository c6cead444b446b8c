"""The `tokenizer.json` configurations of models whose vocabularies cannot be had, each with one trained for it."""

import json
from collections.abc import Iterable

from tokenizers import AddedToken, Tokenizer, pre_tokenizers, trainers

from dasktok.tokenizers import patterns
from dasktok.tokenizers.patterns import byte_level

_DIGITS = {"type": "Digits", "individual_digits": True}
_PHI_4 = byte_level([patterns.LLAMA_3])
_PHI_4["pretokenizers"][0] |= {"behavior": "Removed", "invert": True}
_FALCON = [
    {"type": "Punctuation", "behavior": "Contiguous"},
    byte_level([]),
    _DIGITS | {"individual_digits": False},
    byte_level(["[0-9][0-9][0-9]"])["pretokenizers"][0],
]
CONFIGURATIONS = {
    "DeepSeek V3": {
        "normalizer": {"type": "Sequence", "normalizers": []},
        "pre_tokenizer": byte_level(patterns.DEEPSEEK_V3),
    },
    "Qwen 3.5": {"normalizer": {"type": "NFC"}, "pre_tokenizer": byte_level([patterns.QWEN_3_5])},
    "Kimi": {"pre_tokenizer": byte_level([patterns.KIMI])},
    "Phi-4": {"pre_tokenizer": _PHI_4},
    "StarCoder2": {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [_DIGITS, byte_level([])]}},
    "Falcon": {"pre_tokenizer": {"type": "Sequence", "pretokenizers": _FALCON}},
}


def trained(name: str, texts: Iterable[str], size: int) -> Tokenizer:
    model = {"type": "BPE", "vocab": {}, "merges": []}
    tokenizer = Tokenizer.from_str(json.dumps({"model": model, "decoder": byte_level([]), **CONFIGURATIONS[name]}))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    strips = name == "Phi-4"
    names = ["<|endoftext|>", *(f"<|dummy_{number}|>" for number in range(95))]
    tokenizer.add_special_tokens([AddedToken(each, lstrip=strips, rstrip=strips, normalized=False) for each in names])
    return tokenizer

"""Differential tests: every configuration on the allow-list gives the reference's ids."""

import json
import random
import unicodedata

import pytest

from dasktok.engines import UnencodableText
from dasktok.engines.choice import choose_engine
from dasktok.engines.engine import Reference
from dasktok.engines.fast import FastEngine
from dasktok.engines.fast.byte_level import PATTERNS
from tests.support.awkward import CHARACTERS, MARKS, assert_same_ids, awkward_texts

SPLIT_PATTERNS = {name: pattern for name, (pattern, _) in PATTERNS.items()}


def assert_exact(spec, as_text=False):
    reference = Reference(spec, as_text)
    fast = FastEngine(reference)
    assert_same_ids(fast, reference, list(awkward_texts(reference.added_tokens())))


def split(pattern, behavior="Isolated", invert=False):
    steps = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False},
    ]
    return {"type": "Sequence", "pretokenizers": steps}


def added(*tokens):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return [{"id": 5256 + n, "content": text, **plain, **options} for n, (text, options) in enumerate(tokens)]


def engine_for(spec):
    return choose_engine(Reference(spec))


@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "EleutherAI/pythia-70m",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "FacebookAI/roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_published_tokenizers_take_the_fast_path_and_are_exact(load, name):
    loaded = load(name, append_eod=True)
    assert loaded.engine == "fast"
    assert_exact(loaded.spec)


def test_split_patterns_are_those_of_transformers():
    mapping = pytest.importorskip("transformers.integrations.gguf.gguf_tokenizer_mapping")
    known = {pattern for name, pattern in SPLIT_PATTERNS.items() if name != "Kimi"}  # which has no tokenizer.json
    assert known <= {value for value in vars(mapping).values() if isinstance(value, str)}


@pytest.mark.parametrize("family", SPLIT_PATTERNS)
@pytest.mark.parametrize("mode", [("Isolated", False), ("Removed", True)])
def test_split_patterns_are_exact(small_bpe, family, mode):
    assert_exact(small_bpe(pre_tokenizer=split(SPLIT_PATTERNS[family], *mode)))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_a_word_that_no_merge_reaches_is_exact(small_bpe, ignore_merges):
    merges = json.loads(small_bpe())["model"]["merges"][:300]
    assert_exact(small_bpe(model={"ignore_merges": ignore_merges, "merges": merges}))


@pytest.mark.parametrize("ignore_merges", [False, True])
@pytest.mark.parametrize("order", ["by id", "shuffled", "repeated"])
def test_merges_that_training_would_not_give_are_exact(small_bpe, order, ignore_merges):
    vocabulary = json.loads(small_bpe())["model"]["vocab"]
    # As in a conversion from tiktoken, every way to cut a token in two is a merge.
    cuts = ([token[:cut], token[cut:]] for token in vocabulary for cut in range(1, len(token)))
    merges = [pair for pair in cuts if all(half in vocabulary for half in pair)]
    if order == "shuffled":
        random.Random(0).shuffle(merges)
    if order == "repeated":
        merges += merges[:50]
    assert_exact(small_bpe(model={"merges": merges, "ignore_merges": ignore_merges}))


@pytest.mark.parametrize("unknown", [{}, {"unk_token": "!"}, {"unk_token": "!", "fuse_unk": True}])
def test_bytes_missing_from_the_vocabulary_are_exact(small_bpe, unknown):
    vocabulary = json.loads(small_bpe())["model"]["vocab"]
    for byte in "Āā\u00f0":
        vocabulary[f"<no {ord(byte)}>"] = vocabulary.pop(byte)
    assert_exact(small_bpe(model={"vocab": vocabulary, **unknown}))


@pytest.mark.parametrize(
    "normalizer",
    [{"type": "NFC"}, *({"type": "Sequence", "normalizers": steps} for steps in ([], [{"type": "NFC"}]))],
)
def test_normalizers_are_exact_beside_added_tokens(small_bpe, normalizer):
    tokens = added(("<K>", {}), ("é", {"normalized": True}), ("  ", {"normalized": True}))
    assert_exact(small_bpe(normalizer=normalizer, added_tokens=tokens))


@pytest.mark.parametrize("option", ["lstrip", "rstrip", "normalized", "special"])
def test_added_token_options_are_exact(small_bpe, option):
    tokens = added(("<a>", {option: True}), ("<a><a>", {option: True}), ("the", {option: True}), ("[b]", {}))
    assert_exact(small_bpe(added_tokens=tokens))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_special_tokens_as_text_are_exact(small_bpe, ignore_merges):
    tokens = added(("<a>", {"special": True}), ("HTTP", {"special": True}), ("[b]", {}))
    assert_exact(small_bpe(model={"ignore_merges": ignore_merges}, added_tokens=tokens), as_text=True)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("option", ["lstrip", "rstrip"])
def test_tokens_that_strip_are_exact_beside_tokens_of_spaces(small_bpe, option, normalized):
    tokens = added(("<a>", {option: True}), ("  ", {"normalized": normalized}), ("\n", {"normalized": normalized}))
    assert_exact(small_bpe(added_tokens=tokens))


def test_nfc_is_exact_for_every_mark_and_decomposition(small_bpe):
    spec = small_bpe(normalizer={"type": "NFC"})
    texts = [f"a\u0345{mark}\u0323" for mark in MARKS]
    texts += [f"{one} {unicodedata.normalize('NFD', one)}" for one in CHARACTERS if unicodedata.decomposition(one)]
    assert FastEngine(Reference(spec)).encode(texts).to_lists() == Reference(spec).encode(texts).to_lists()


def test_an_unencodable_text_is_found_among_routed_ones(small_bpe):
    spec = small_bpe(pre_tokenizer=split(SPLIT_PATTERNS["GPT-4o"]))
    with pytest.raises(UnencodableText) as caught:
        FastEngine(Reference(spec)).encode(["a", "it'\u017f", "b", "c\ud800"])
    assert caught.value.index == 3


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"normalizer": {"type": "Lowercase"}}, "normalizer"),
        ({"pre_tokenizer": split(r"\w+")}, "pre-tokenizer"),
        ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}}, "pre-tokenizer"),
        ({"model": {"byte_fallback": True}}, "not those of Llama 2"),
        ({"added_tokens": added(("<a>", {}), ("x<", {"normalized": True}))}, "overlap"),
        ({"added_tokens": added(("e\u0301", {}))}, "NFC"),
        ({"added_tokens": added(("<a>", {"single_word": True}))}, "single word"),
        ({"normalizer": {"type": "NFC"}, "added_tokens": added(("K", {"lstrip": True, "normalized": True}))}, "strips"),
    ],
)
def test_other_configurations_take_the_reference_and_say_why(small_bpe, parts, cause):
    engine, reason = engine_for(small_bpe(**parts))
    assert engine == "reference"
    assert cause in reason


def test_an_engine_that_fails_the_probe_is_not_used(small_bpe, monkeypatch):
    encode = FastEngine.encode
    monkeypatch.setattr(FastEngine, "encode", lambda self, texts: encode(self, [text.strip() for text in texts]))
    engine, reason = engine_for(small_bpe())
    assert engine == "reference"
    assert "gave other ids" in reason

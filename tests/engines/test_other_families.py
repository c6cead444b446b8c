"""Differential tests: every BPE of characters, WordPiece and Unigram on the allow-list gives the reference's ids."""

import inspect
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.families import PUBLISHED, train_like_sentencepiece
from dasktok.engines import UnencodableText
from dasktok.engines.choice import choose_engine
from dasktok.engines.engine import Reference
from dasktok.engines.fast import FastEngine
from dasktok.engines.fast import tables as loops
from dasktok.tokenizers.pretrained import import_transformers
from dasktok.tokenizers.probe import HARD_STRINGS
from tests.support.awkward import CHARACTERS, assert_same_ids, awkward_texts

MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
SPACING = {
    **{
        scheme: {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}}
        for scheme in ("first", "always", "never")
    },
    "older Llama 2": {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES]},
        "pre_tokenizer": None,
    },
    "older Gemma": {"normalizer": MARK_SPACES, "pre_tokenizer": None},
}
# Spaces and their sign, what clings to a space, and runs whose Unigram scores tie.
TRAPS = ["▁", "▁▁", " \u0301", "\u0600 ", "\u00a8", "\u00a0", "\uff9e", "\ufb01", "##", "{}", "---", "....", "000"]
FAMILIES = ["BPE", "WordPiece", "Unigram"]


@pytest.fixture(scope="module")
def trained():
    vocabulary, merges = train_like_sentencepiece([inspect.getsource(random), *HARD_STRINGS], 2000)
    return {"vocab": vocabulary, "merges": merges}


@pytest.fixture(scope="module")
def spec_of(auto, trained):
    """`spec_of(family, **parts)` is a small tokenizer.json, with parts replaced and `tokens` added."""
    tokenizers = {
        "BPE": import_transformers().LlamaTokenizer(**trained),
        "WordPiece": auto(PUBLISHED["BERT uncased"]),
        "Unigram": auto(PUBLISHED["T5"]),
    }
    specs = {family: json.loads(tokenizer.backend_tokenizer.to_str()) for family, tokenizer in tokenizers.items()}
    specs["Unigram"]["model"]["vocab"][6000:] = []
    specs["Unigram"]["added_tokens"][3:] = []

    def spec_of(family, model=(), tokens=(), **parts):
        spec = specs[family]
        plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
        added = [{"id": 40_000 + n, "content": text, **plain, **options} for n, (text, options) in enumerate(tokens)]
        parts = {"model": {**spec["model"], **dict(model)}, "added_tokens": spec["added_tokens"] + added, **parts}
        return json.dumps({**spec, "post_processor": None, **parts}).encode()

    return spec_of


def engines(spec, as_text=False):
    reference = Reference(spec, as_text)
    return FastEngine(reference), reference


def assert_exact(spec, as_text=False, more=()):
    fast, reference = engines(spec, as_text)
    rng, pool = random.Random(0), [*TRAPS, *more, *reference.added_tokens()[-8:], *"  a\n", "the"]
    traps = ["".join(rng.choices(pool, k=rng.randrange(8))) for _ in range(600)]
    assert_same_ids(fast, reference, [*awkward_texts(reference.added_tokens(), 600), *traps])


@pytest.mark.parametrize("name", PUBLISHED.values())
def test_published_tokenizers_take_the_fast_path_and_are_exact(load, name):
    loaded = load(name, append_eod=True)
    assert loaded.engine == "fast"
    assert_exact(loaded.spec)


@pytest.mark.parametrize("name", ["LlamaTokenizer", "GemmaTokenizer"])
def test_what_transformers_builds_takes_the_fast_path_and_is_exact(load, trained, tmp_path, name):
    getattr(import_transformers(), name)(**trained).save_pretrained(tmp_path)
    loaded = load(tmp_path)
    assert loaded.engine == "fast"
    assert_exact(loaded.spec)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_character_of_the_basic_plane_is_exact_among_others(spec_of, family):
    characters = [character for character in CHARACTERS if character <= "\uffff"]
    assert_same_ids(*engines(spec_of(family)), [f"{one}ª{one} {one}" for one in characters])


@pytest.mark.parametrize("spacing", SPACING)
@pytest.mark.parametrize("normalized", [False, True])
def test_each_way_to_mark_spaces_is_exact(spec_of, spacing, normalized):
    tokens = [(text, {"normalized": normalized}) for text in ("<a>", "\n\n", "▁▁▁", "a the")]
    assert_exact(spec_of("BPE", tokens=tokens, **SPACING[spacing]))


def test_merges_in_any_order_and_across_spaces_are_exact(spec_of, trained):
    merges = [*trained["merges"], ("a", "▁"), ("a▁", "a"), ("e", "▁the"), ("▁", " "), *trained["merges"][:50]]
    random.Random(0).shuffle(merges)
    vocabulary = dict(trained["vocab"])
    for token in [" ", *map("".join, merges)]:
        vocabulary.setdefault(token, len(vocabulary))
    vocabulary["\t"] = vocabulary.pop("<0x09>")  # as in Gemma
    assert_exact(spec_of("BPE", model={"vocab": vocabulary, "merges": merges}), more=["a a", "the the", "\t"])


@pytest.mark.parametrize("option", ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"])
@pytest.mark.parametrize("others", [False, True])
def test_each_option_of_berts_normalizer_is_exact(spec_of, option, others):
    options = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], others)
    assert_exact(spec_of("WordPiece", normalizer={"type": "BertNormalizer", **options, option: not others}))


@pytest.mark.parametrize("prefix", ["##", "", "s"])
def test_other_subword_prefixes_and_word_limits_are_exact(spec_of, prefix):
    model = {"continuing_subword_prefix": prefix, "max_input_chars_per_word": 4}
    assert_exact(spec_of("WordPiece", model=model), more=["и", "ии"])


def test_unigram_is_exact_with_no_normalizer_tied_scores_and_repeated_pieces(spec_of):
    pieces = [piece for piece, _ in json.loads(spec_of("Unigram"))["model"]["vocab"]]
    vocabulary = [[piece, -0.1 * len(piece)] for piece in [*pieces, "{}", "the", "a a", "<unk>a"]] + [["{{", -99.0]]
    assert_exact(spec_of("Unigram", model={"vocab": vocabulary}, normalizer=None), more=["{", "<unk>"])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [["lstrip"], ["rstrip"], ["normalized"], ["normalized", "lstrip", "special"]])
def test_added_token_options_are_exact(spec_of, family, options):
    tokens = [(text, dict.fromkeys(options, True)) for text in ("<a>", "<a><a>", "The", "\ufb01")] + [("a>t", {})]
    assert_exact(spec_of(family, tokens=tokens), more=["Ｔhe", "fi", "THE"])


@pytest.mark.parametrize("family", FAMILIES)
def test_special_tokens_as_text_are_exact(spec_of, family):
    tokens = [("<a>", {"special": True}), ("a>", {}), (">the", {}), ("<b>", {"special": True, "lstrip": True})]
    assert_exact(spec_of(family, tokens=tokens), as_text=True, more=["<unk>"])


@pytest.mark.parametrize("family", FAMILIES)
def test_threads_share_a_memo_that_keeps_overflowing(spec_of, family, monkeypatch):
    monkeypatch.setattr(loops, "SLOTS", 64)
    monkeypatch.setattr(loops, "ARENA_BYTES", 1 << 15)
    fast, reference = engines(spec_of(family))
    texts = list(awkward_texts([], 1000))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda start: assert_same_ids(fast, reference, texts[start::25]), range(25)))


def test_an_unencodable_text_is_named_and_leaves_the_engine_sound(spec_of):
    fast, reference = engines(spec_of("WordPiece"))
    with pytest.raises(UnencodableText) as caught:
        fast.encode(["a", "b", "c\ud800"])
    assert caught.value.index == 2
    assert_same_ids(fast, reference, ["a b c", ""])


@pytest.mark.parametrize(
    ("family", "parts", "cause"),
    [
        ("BPE", {"model": {"byte_fallback": False}}, "its pre-tokenizer is not that of GPT-2"),
        ("BPE", {"model": {"ignore_merges": True}}, "ignore_merges"),
        ("BPE", {"model": {"vocab": {"▁": 0}, "merges": []}}, "lacks ▁ or a byte"),
        ("BPE", {"normalizer": {"type": "NFKC"}}, "not those of Llama 2"),
        ("WordPiece", {"pre_tokenizer": {"type": "Whitespace"}}, "not those of BERT"),
        ("WordPiece", {"tokens": [("a b", {})]}, "holds whitespace"),
        ("Unigram", {"tokens": [("a", {"single_word": True})]}, "single word"),
        ("Unigram", {"normalizer": {"type": "NFKC"}}, "normalizer is not that of T5"),
        ("Unigram", SPACING["always"], "pre-tokenizer is not that of T5"),
        ("Unigram", {"model": {"byte_fallback": True}}, "byte fallback"),
    ],
)
def test_other_configurations_take_the_reference_and_say_why(spec_of, family, parts, cause):
    reference = Reference(spec_of(family, **parts))
    engine, reason = choose_engine(reference)
    assert engine == "reference"
    assert cause in reason


@pytest.mark.parametrize("family", [*FAMILIES, "byte-level"])
def test_a_long_word_and_a_long_run_of_one_character_are_exact(spec_of, small_bpe, family):
    letters = "".join(random.Random(0).choices("etaoin", k=20_000))
    texts = [letters, "a" * 20_000, " " * 20_000, "中" * 7000, "=" * 20_000 + " a"]
    assert_same_ids(*engines(small_bpe() if family == "byte-level" else spec_of(family)), texts)

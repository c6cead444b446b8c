"""A maker's file gives the ids of its own library, on a fast path, and its dataset needs nothing else."""

import base64
import hashlib
import json
import os
from pathlib import Path

import pytest
import tiktoken
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor
from tiktoken_ext import openai_public

import dasktok
from dasktok.engines import Encoder, UnencodableText
from dasktok.errors import DatasetError, TokenizerError, UsageError
from dasktok.tokenizers import Decoder, patterns
from dasktok.tokenizers.files import RANK_FILES
from tests.support.awkward import awkward_texts, every_character
from tests.support.jobs import make_texts, write_jsonl
from tests.support.vocabularies import assert_ids, read_ranks, train_sentencepiece, write_ranks

TEXTS = [
    *awkward_texts(["<s>", "</s>", "<|endoftext|>", "<|eot_id|>", "[REF]", "▁", "<x>", "\n  "]),
    *every_character(37),
    "a\u180eB \u180e1\u180e!\n",
]
BYTES = [bytes([byte]) for byte in range(256)]

MAKERS_CODE = """
import importlib, pathlib, sys, types
package, *folders, name = module.split(".")
for depth in range(len(folders) + 1):  # their __init__.py would import the rest of the package
    sys.modules[".".join([package, *folders[:depth]])] = stub = types.ModuleType(package)
    stub.__path__ = ["/".join([root, package, *folders[:depth]])]
code = importlib.import_module(module)
if package == "dashscope":
    own = code.QwenTokenizer(path)
    result = [own.encode(text) for text in texts], own._special_tokens, own.eod_id
else:
    own = code.Tokenizer(pathlib.Path(path))
    result = [own.encode(t, bos=False, eos=False, allowed_special="all") for t in texts], own.special_tokens, own.eos_id
"""


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("Llama 3", "llama_models.llama3.tokenizer"),
        ("Llama 4", "llama_models.llama4.tokenizer"),
        ("Qwen", "dashscope.tokenizers.qwen_tokenizer"),
    ],
)
def test_a_published_rank_file_needs_no_flag_and_gives_its_makers_ids(load, makers, megatron_oracle, name, module):
    path = makers[name]
    right, special, end = megatron_oracle(MAKERS_CODE, module=module, root=path.parents[2], path=path, texts=TEXTS)
    loaded = load(path, append_eod=True)
    assert (loaded.engine, loaded.recipe.vocab_size) == ("fast", max(special.values()) + 1)
    assert json.loads(loaded.spec)["tiktoken"]["special_tokens"] == special
    assert_ids(loaded, TEXTS, [ids and [*ids, end] for ids in right])


@pytest.mark.parametrize("name", ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"])
def test_openais_files_are_known_as_tiktoken_knows_them(monkeypatch, name):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, expected_hash: expected_hash)
    theirs = getattr(openai_public, name)()
    ours = RANK_FILES[theirs["mergeable_ranks"]]
    assert (ours.pattern, ours.special_tokens) == (theirs["pat_str"], theirs["special_tokens"])


def test_cl100k_which_llama_3_begins_with_is_known_by_its_hash(load, makers):
    path = write_ranks("cl100k", read_ranks(makers["Llama 3"], 100_256))
    recipe = load(os.path.abspath(path), append_eod=True, engine="reference").recipe
    assert (recipe.eod_id, recipe.vocab_size) == (100_257, 100_277)


def test_tekken_is_tiktoken_with_shifted_ids_and_no_special_token_in_the_text(load, makers):
    file = json.loads(makers["Tekken"].read_bytes())
    ranks = {base64.b64decode(token["token_bytes"]): token["rank"] for token in file["vocab"][:130_072]}
    own = tiktoken.Encoding("", pat_str=file["config"]["pattern"], mergeable_ranks=ranks, special_tokens={})
    loaded = load(makers["Tekken"], append_eod=True)
    assert (loaded.engine, loaded.recipe.vocab_size) == ("fast", 131_072)
    assert_ids(loaded, TEXTS, [[*(rank + 1000 for rank in own.encode(text)), 2] if text else [] for text in TEXTS])


@pytest.mark.parametrize("pattern", [*sorted(patterns.NAMED.keys() - {"llama4", "v2"}), r"\S+|\s+"])
def test_another_rank_file_takes_its_pattern_and_special_tokens_from_the_options(load, tmp_path, pattern):
    # These pairs all merge, so that a wrong split shows.
    some = [BYTES[byte] for byte in [*b" \n\r\t'!/aBsS1", *range(0x80, 0xF1, 2)]]
    tokens = [*BYTES, *(left + right for left in some for right in some), b"   ", b"\n  ", b"aaaaa"]
    special = {"<|endoftext|>": len(tokens), "<x>": len(tokens) + 1, "中": len(tokens) + 2}
    ranks, regex = {token: rank for rank, token in enumerate(tokens)}, patterns.NAMED.get(pattern, pattern)
    own = tiktoken.Encoding("", pat_str=regex, mergeable_ranks=ranks, special_tokens=special)
    options = {"tiktoken_pattern": pattern, "tokenizer_special_tokens": tuple(special)}
    loaded = load(write_ranks(tmp_path / "ranks", tokens), **options)
    assert loaded.engine == ("fast" if pattern in patterns.NAMED else "reference")
    assert_ids(loaded, TEXTS, [own.encode(text, allowed_special="all") for text in TEXTS])
    as_text = load(tmp_path / "ranks", special_tokens_as_text=True, **options)
    assert_ids(as_text, ["a <x>"], [own.encode_ordinary("a <x>")])


@pytest.mark.parametrize("name", ["Mistral", "Mistral v7"])
def test_mistrals_models_are_fast_and_exact(load, makers, name):
    loaded = load(makers[name], append_eod=True)
    assert loaded.engine == "fast"
    right = SentencePieceProcessor(model_file=str(makers[name])).encode(TEXTS)
    assert_ids(loaded, TEXTS, [ids and [*ids, 2] for ids in right])


IDENTITY = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
SYMBOLS = {"user_defined_symbols": ["<x>", "\n", "▁▁", "he", "a b", "\ufb01"], "control_symbols": ["[REF]"]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalization_rule_name": "nmt_nfkc_cf", "byte_fallback": True, "split_digits": True},
        {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True, **SYMBOLS},
        {"byte_fallback": True, "allow_whitespace_only_pieces": True, **IDENTITY, **SYMBOLS},
        {"add_dummy_prefix": False, "split_by_whitespace": False, "split_by_unicode_script": False, **IDENTITY},
        {"treat_whitespace_as_suffix": True, **IDENTITY},
        {"model_type": "unigram", "byte_fallback": True, **SYMBOLS},
    ],
    ids=range(7),
)
def test_the_trainers_options_are_exact(load, tmp_path, options):
    path = train_sentencepiece(tmp_path / "own.model", **{"model_type": "bpe", **options})
    assert load(path).engine == ("reference" if "model_type" in options else "fast")
    assert_ids(load(path), TEXTS, SentencePieceProcessor(model_file=path).encode(TEXTS))


def test_a_long_text_gives_the_ids_of_the_whole(load, makers):
    text = " ".join(make_texts(3000, words=60))
    assert len(text) > 600_000
    for path in (hf_hub_download("google-t5/t5-small", "spiece.model"), str(makers["Mistral"])):
        assert_ids(load(path), [text], [SentencePieceProcessor(model_file=path).encode(text)])


@pytest.fixture
def kinds(tmp_path):
    """The options for a small tokenizer of each kind."""
    ranks = {"tiktoken_pattern": "llama3", "tokenizer_special_tokens": ("</s>",), "eod_token": "</s>"}
    config = {"pattern": patterns.TEKKEN, "default_vocab_size": 260, "default_num_special_tokens": 4}
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(BYTES)]
    special = [{"rank": 0, "token_str": "<s>"}, {"rank": 1, "token_str": "</s>"}]
    (tmp_path / "b").write_text(json.dumps({"config": config, "vocab": vocab, "special_tokens": special}))
    model = train_sentencepiece(tmp_path / "c", model_type="bpe", byte_fallback=True, **IDENTITY)
    return [
        {"tokenizer": write_ranks(tmp_path / "a", BYTES), **ranks},
        {"tokenizer": str(tmp_path / "b")},
        {"tokenizer": model},
    ]


def test_a_dataset_decodes_verifies_and_merges_with_its_tokenizer_gone(tokenize, client, kinds):
    texts = make_texts(40)
    source = write_jsonl("in.jsonl", texts)
    for number, options in enumerate(kinds):
        data = tokenize(source, output_prefix=f"{number}/data", **options)
        assert data.manifest["engine"] != "reference"
        os.remove(options["tokenizer"])
        assert dasktok.verify(f"{number}/data", against_source=True).problems == []
        merged = dasktok.merge([f"{number}/data"] * 2, output_prefix=f"{number}/twice", format="olmo", client=client)
        assert [merged.text(row) for row in range(40, 80)] == [f"{text}</s>" for text in texts]
    with pytest.raises(DatasetError, match="different tokenizers"):
        dasktok.merge(["0/data", "1/data"], output_prefix="both/data", client=client)


def test_each_kind_refuses_a_lone_surrogate_and_a_damaged_spec(load, kinds):
    for options in kinds:
        loaded = load(append_eod=True, **options)
        assert hashlib.sha256(loaded.spec).hexdigest() == loaded.recipe.fingerprint
        encoder = Encoder(loaded.recipe, loaded.spec, loaded.engine)
        with pytest.raises(UnencodableText, match="character 1 is a lone surrogate") as caught:
            encoder.encode(["a", "</s>", "b", "c\ud800"], "<u4")
        assert caught.value.index == 3
        ids = [*encoder.encode(["né"], "<u4").ids, 99_999]
        assert Decoder(loaded.spec).decode(ids, skip_special_tokens=True) == "né"
        with pytest.raises(TokenizerError, match="damaged"):
            Decoder(loaded.spec[:-9])


def test_a_run_of_spaces_that_tiktoken_refuses_is_bad_for_the_fast_engine_too(load, kinds):
    loaded = load(**kinds[0])
    for engine in ("reference", loaded.engine):
        encoder = Encoder(loaded.recipe, loaded.spec, engine)
        assert len(encoder.encode([" " * 2**19 + "a"], "<u4").ids) == 2**19 + 1
        with pytest.raises(UnencodableText) as caught:
            encoder.encode(["a", " " * 1_100_000], "<u4")
        assert caught.value.index == 1


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (BYTES, {}, "--tiktoken-pattern .* --tokenizer-special-tokens"),
        (BYTES, {"tiktoken_pattern": "lama3"}, "leaves out text.* llama3"),
        (BYTES, {"tiktoken_pattern": r"\w*|\W"}, "matches none"),
        (BYTES, {"tiktoken_pattern": "("}, "cannot be used"),
        (BYTES, {"tiktoken_pattern": "qwen", "append_eod": True}, "--eod-token"),
        (BYTES, {"tiktoken_pattern": "qwen", "tokenizer_special_tokens": ("<a>b", "<a>")}, "begins with"),
        (BYTES[1:], {"tiktoken_pattern": "qwen"}, "no token for the byte 0x00"),
        ([*BYTES, b"a"], {"tiktoken_pattern": "qwen"}, "line 257"),
    ],
    ids=range(8),
)
def test_a_rank_file_is_never_guessed_at(load, tmp_path, tokens, options, message):
    with pytest.raises((UsageError, TokenizerError), match=message):
        load(write_ranks(tmp_path / "ranks", tokens), **options)


def test_a_broken_file_is_named(load, kinds, tmp_path):
    model, tekken = (Path(options["tokenizer"]).read_bytes() for options in kinds[:0:-1])
    contents = [b"", b"version https://git-lfs", model[:1001], tekken[:-9], tekken.replace(b": 260", b": 999")]
    for number, content in enumerate(contents):
        (path := tmp_path / f"broken-{number}").write_bytes(content)
        with pytest.raises(TokenizerError, match=f"Cannot read .*broken-{number}"):
            load(path)

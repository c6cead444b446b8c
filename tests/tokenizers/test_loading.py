import json

import msgspec
import pytest

from dasktok.engines import Encoder
from dasktok.errors import TokenizerError, UsageError
from dasktok.tokenizers import Decoder, Recipe, pretrained

BERT_WORDS = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nb\na\nA\n"
OWN_CODE = """
from transformers import ByT5Tokenizer

class Shouting(ByT5Tokenizer):
    def _tokenize(self, text):
        return super()._tokenize(text.upper())
"""


def ids(loaded, text):
    return Encoder(loaded.recipe, loaded.spec, loaded.engine).encode([text], "<u4").ids.tolist()


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


def test_a_recipe_survives_json_and_describes_itself(load):
    recipe = load("google-bert/bert-base-uncased", append_eod=True).recipe
    assert {msgspec.json.decode(msgspec.json.encode(recipe), type=Recipe)} == {recipe}
    assert "(30,522 ids): special 101 + text + special 102 + EOD 102" in recipe.describe()


def test_a_tokenizer_json_that_disagrees_with_autotokenizer_is_reported(load):
    (warning,) = load("HuggingFaceTB/SmolLM2-135M-Instruct", append_eod=True).warnings
    assert "follows AutoTokenizer" in warning
    assert load("openai-community/gpt2", append_eod=True).warnings == ()


@pytest.mark.parametrize(
    ("options", "middle"),
    [
        ({"format": "olmo"}, [256]),
        ({"format": "datatrove"}, [256]),
        ({"tokenizer_from": "file"}, [256]),
        ({"format": "olmo", "tokenizer_from": "transformers"}, [216, 216]),
    ],
)
def test_a_format_follows_its_own_tool_unless_told_otherwise(load, options, middle):
    loaded = load("HuggingFaceTB/SmolLM2-135M-Instruct", append_eod=True, **options)
    assert ids(loaded, "a  1") == [81, *middle, 33, 2]
    assert bool(loaded.warnings) == ("tokenizer_from" not in options)


def test_saved_truncation_padding_and_dropout_change_nothing(load, small_bpe, write):
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"}
    odd = load(write("odd.json", small_bpe(model={"dropout": 0.5}, truncation=truncation, padding=padding)))
    plain = load(write("plain.json", small_bpe()), engine="reference")
    assert (odd.engine, plain.engine) == ("fast", "reference")
    assert odd.recipe.fingerprint == plain.recipe.fingerprint
    assert ids(odd, "the first and the last") == ids(plain, "the first and the last")


def test_vocab_size_is_above_ids_that_leave_a_gap(load, small_bpe, write):
    vocabulary = {**json.loads(small_bpe())["model"]["vocab"], "a": 70_000}
    loaded = load(write("gap.json", small_bpe(model={"vocab": vocabulary})))
    assert (ids(loaded, "a"), loaded.recipe.vocab_size) == ([70_000], 70_001)


def test_vocab_size_is_above_the_post_processors_ids(load, small_bpe, write):
    processor = {"type": "BertProcessing", "cls": ["<c>", 80_000], "sep": ["<s>", 7]}
    loaded = load(write("cls.json", small_bpe(post_processor=processor)))
    assert (ids(loaded, "a"), loaded.recipe.vocab_size) == ([80_000, 64, 7], 80_001)


def test_gpt2_type_uses_the_users_files(load, write):
    files = {"vocab_file": write("v.json", '{"b": 0, "a": 1, "ab": 2}'), "merge_file": write("m", "#version\na b\n")}
    assert ids(load(tokenizer_type="GPT2BPETokenizer", append_eod=True, **files), "aba") == [2, 1, 3]


@pytest.mark.parametrize(
    ("kind", "expected", "size"),
    [("BertWordPieceLowerCase", [2, 6, 5, 3], 8), ("BertWordPieceCase", [2, 7, 5, 3], 108)],
)
def test_bert_types_use_the_users_file(load, write, kind, expected, size):
    loaded = load(tokenizer_type=kind, vocab_file=write("vocab.txt", BERT_WORDS))
    assert (ids(loaded, "A b"), loaded.recipe.vocab_size) == (expected, size)


def test_broken_vocabulary_files_name_their_flag(load, write, tmp_path):
    good, merges = write("good.json", '{"a": 0}'), write("merges.txt", "a z\n")
    for kind, vocab_file, message in [
        ("GPT2BPETokenizer", str(tmp_path / "absent"), "Cannot read --vocab-file"),
        ("GPT2BPETokenizer", merges, "--vocab-file .* is not a JSON object"),
        ("GPT2BPETokenizer", good, "--merge-file .* line 1"),
        ("BertWordPieceCase", good, r"--vocab-file .* lacks \[UNK\]"),
    ]:
        with pytest.raises(TokenizerError, match=message):
            load(tokenizer_type=kind, vocab_file=vocab_file, merge_file=merges)


def test_what_is_no_tokenizer_is_refused(load, write, tmp_path):
    for name in (tmp_path / "absent", write("config.json", '{"model_type": "gpt2"}'), tmp_path):
        with pytest.raises(TokenizerError, match="--tokenizer"):
            load(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"append_eod": True}, "Choose one with --eod-token"),
        ({"append_eod": True, "eod_token": "<endoftext>"}, r"--eod-token .* Did you mean '<\|endoftext\|>'"),
        ({"bos_token": "no such token"}, "--bos-token"),
    ],
)
def test_missing_begin_and_end_tokens_name_their_flag(load, small_bpe, write, options, message):
    with pytest.raises(UsageError, match=message):
        load(write("tokenizer.json", small_bpe()), **options)


def test_a_tokenizer_with_no_backend_runs_through_transformers(load, write, tmp_path):
    write("tokenizer_config.json", '{"tokenizer_class": "ByT5Tokenizer"}')
    loaded = load(tmp_path, append_eod=True)
    assert ids(loaded, "ab") == [100, 101, 1, 1]
    assert Decoder(loaded.spec).decode([100, 101]) == "ab"
    assert load(tmp_path, tokenizer_from="file").spec == loaded.spec

    write("tokenizer_config.json", '{"tokenizer_class": "ByT5Tokenizer", "extra_ids": 3}')
    with pytest.raises(TokenizerError, match="not the one that the job began with"):
        ids(loaded, "ab")


def test_a_backend_that_fails_the_probe_gives_way_to_transformers(load, auto, small_bpe, monkeypatch, tmp_path):
    tokenizer = auto("google-bert/bert-base-uncased")
    tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr(pretrained, "backend_spec", lambda _: small_bpe())
    loaded = load(tmp_path)
    assert "through transformers" in loaded.reason
    assert ids(loaded, "Some words") == tokenizer("Some words").input_ids


def test_own_code_runs_only_when_trusted_and_never_to_decode(load, write, tmp_path):
    write("shouting.py", OWN_CODE)
    config = {"tokenizer_class": "Shouting", "auto_map": {"AutoTokenizer": ["shouting.Shouting", None]}}
    write("tokenizer_config.json", json.dumps(config))
    with pytest.raises(TokenizerError, match="--trust-remote-code"):
        load(tmp_path)
    loaded = load(tmp_path, trust_remote_code=True)
    assert ids(loaded, "a") == [ord("A") + 3, 1]
    with pytest.raises(TokenizerError, match="never runs"):
        Decoder(loaded.spec)

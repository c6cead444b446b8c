"""Each --tokenizer-type gives the ids, the end token and the size of Megatron's own class, new and old."""

import base64
import json
import unicodedata

import pytest
from huggingface_hub import hf_hub_download

from dasktok.engines import Encoder, UnencodableText
from dasktok.errors import TokenizerError, UsageError
from dasktok.options import TextOptions
from dasktok.tokenizers.megatron_types import DIFFERENCES
from tests.support.awkward import awkward_texts
from tests.support.jobs import GPT2, cli, write_jsonl
from tests.support.vocabularies import assert_ids, read_ranks, train_sentencepiece

TOKENS = [
    "<s>",
    "</s>",
    "<EOD>",
    "<PAD>",
    "<pad>",
    "[CLS]",
    "[EOS]",
    "<|endoftext|>",
    "<x>",
    "<SPECIAL_9>",
    "☯",
    "Σ",
    "ΑΣ",
]
# The old classes take Unicode's tables from Python, so only characters that every supported version knows are fair.
TEXTS = [
    "".join(each for each in text if unicodedata.category(each) != "Cn")
    for text in [*awkward_texts(TOKENS, 400), "<x> 1<x> <x>  <x> 1 ", "a" * 150, "a" * 201]
]
NUMBERS = ["1 2 3", "0", "49 +7 08\n"]
SENTENCEPIECE = ("GPTSentencePieceTokenizer", "SentencePieceTokenizer", "Llama2Tokenizer")
SPACES = {"tokenizer_sentencepiece_ignore_extra_whitespaces": False}
NAMES = ("<x>", "</s>", "<unk>", "<s>", "<mask>", "<pad>", "<cls>", "<sep>")

# The classes need nothing of PyTorch or of the packages around them, so stand-ins spare installing those.
MEGATRONS = """
import sys, sysconfig, types
from unittest.mock import MagicMock
import transformers.models.auto.tokenization_auto
from transformers import AutoTokenizer, BertTokenizer, GPT2Tokenizer

for name in "megatron.core megatron.bridge megatron.bridge.training".split():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [f"{sysconfig.get_path('purelib')}/{name.replace('.', '/')}"]
import megatron
megatron.core = sys.modules["megatron.core"]
for name in '''torch torch.hub megatron.core.utils megatron.core._rank_utils megatron.core.datasets.megatron_tokenizer
        megatron.bridge.utils.common_utils megatron.bridge.training.tokenizers.config
        megatron.bridge.training.tokenizers.multimodal_tokenizer megatron.bridge.training.tokenizers.utils'''.split():
    sys.modules[name] = MagicMock()
sys.modules["torch.hub"]._get_torch_home = str
sys.modules["megatron.core.datasets.megatron_tokenizer"].MegatronLegacyTokenizer = type(
    "Base", (), {"__init__": lambda *_, **__: None}
)
from megatron.bridge.training.tokenizers import tokenizer as old
from megatron.core.tokenizers.text.libraries import megatron_hf_tokenizer
from megatron.core.tokenizers.utils.build_tokenizer import build_tokenizer as new
del sys.modules["torch"]
for name in ("eod_id", "bos_id", "eos_id", "mask_id"):  # Bridge added these as read-only, and the classes set them
    delattr(old.MegatronLegacyTokenizer, name)
# Bridge's copy lost this method, and so counts tokens that Megatron-LM's class does not add.
old._Llama2Tokenizer._initalize = lambda self, extra_ids: self._populate_vocab()
for kind, name in stock.items():  # the same tokenizers, under names that hold their owners
    megatron_hf_tokenizer.MEGATRON_CONFIG_MAP[kind]["tokenizer_name"] = name

class Arguments(types.SimpleNamespace):
    def __getattr__(self, name):
        return None

result = []
for options, texts in cases:
    arguments = Arguments(**options, tokenizer_model=options["tokenizer"], vocab_extra_ids=0)
    arguments.special_tokens = options["tokenizer_special_tokens"] or None
    own = (old.build_tokenizer if options["legacy_tokenizer"] else new)(arguments)
    # With this option Megatron finds no end token, and fails at --append-eod.
    eod = None if options["tokenizer_sentencepiece_legacy"] else own.eod
    result.append(([own.tokenize(text) for text in texts], eod, own.vocab_size))
"""
STOCK = {
    "GPT2BPETokenizer": GPT2,
    "BertWordPieceLowerCase": "google-bert/bert-base-uncased",
    "BertWordPieceCase": "google-bert/bert-base-cased",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory, makers):
    folder = tmp_path_factory.mktemp("megatron")
    tokens = [base64.b64encode(token).decode() for token in read_ranks(makers["Llama 3"], 3000)]
    tokens[:256] = [base64.b64encode(bytes([byte])).decode() for byte in range(256)]
    rows = [{"rank": rank, "token_bytes": token, "token_str": None} for rank, token in enumerate(tokens)]
    (folder / "tokens.json").write_text(json.dumps(rows))
    return {
        "bpe": train_sentencepiece(folder / "bpe.model", model_type="bpe"),
        "unigram": train_sentencepiece(folder / "unigram.model", pad_id=3, bos_id=-1),
        "list": str(folder / "tokens.json"),
    }


def cases(files):
    both = [{"tokenizer_type": kind, "tokenizer": files["bpe"]} for kind in SENTENCEPIECE]
    both += [{"tokenizer_type": "SentencePieceTokenizer", "tokenizer": files["unigram"]}]
    tik = {"tokenizer_type": "TikTokenizer", "tokenizer": files["list"], "vocab_size": 3500}
    both += [
        tik | {"tiktoken_pattern": "v2"},
        tik | {"tiktoken_pattern": "v1", "tiktoken_num_special_tokens": 600, "tokenizer_special_tokens": NAMES},
        {"tokenizer_type": "HuggingFaceTokenizer", "tokenizer": GPT2, "tokenizer_special_tokens": ("<x>",)},
    ]
    for kind, name in STOCK.items():
        names = (
            {"vocab_file": "vocab.json", "merge_file": "merges.txt"} if name == GPT2 else {"vocab_file": "vocab.txt"}
        )
        paths = {option: hf_hub_download(name, file) for option, file in names.items()}
        both.append({"tokenizer_type": kind, "tokenizer_special_tokens": ("<x>",), **paths})
    matching = {"tokenizer_sentencepiece_legacy": True, "tokenizer_special_tokens": ("<x>", "</s>", "<EOD>")}
    null = {"tokenizer_type": "NullTokenizer", "vocab_size": 50}
    new = [
        tik,
        null,
        null | {"null_tokenizer_eod_id": 0},
        both[0] | matching,
        both[0] | SPACES,
        both[3] | matching | SPACES,
    ]
    return [*both, *new, *(options | {"legacy_tokenizer": True} for options in both)]


def texts_for(options):
    return NUMBERS if options["tokenizer_type"] == "NullTokenizer" else TEXTS


@pytest.fixture(scope="module")
def answers(files, megatron_oracle):
    asked = [(vars(TextOptions(**options)), texts_for(options)) for options in cases(files)]
    return list(zip(cases(files), megatron_oracle(MEGATRONS, cases=asked, stock=STOCK), strict=True))


@pytest.mark.parametrize("legacy", [False, True], ids=["new", "old"])
@pytest.mark.parametrize("kind", [*SENTENCEPIECE, "TikTokenizer", "HuggingFaceTokenizer", *STOCK])
def test_a_type_gives_megatrons_ids(load, answers, kind, legacy):
    assert_as_megatron(load, answers, kind, legacy)


def assert_as_megatron(load, answers, kind, legacy):
    own = [each for each in answers if (each[0]["tokenizer_type"], "legacy_tokenizer" in each[0]) == (kind, legacy)]
    assert own
    for options, (right, eod, size) in own:
        loaded = load(append_eod=eod is not None, **options)
        assert (loaded.recipe.eod_id, loaded.recipe.vocab_size) == (eod, size)
        is_slow = (
            kind == "NullTokenizer" or "unigram" in options.get("tokenizer", "") or SPACES.items() <= options.items()
        )
        assert (loaded.engine == "reference") == is_slow, loaded.reason
        assert_ids(loaded, texts_for(options), [ids if eod is None or not ids else [*ids, eod] for ids in right])


def test_the_null_tokenizer_gives_megatrons_ids(load, answers, oracle):
    assert_as_megatron(load, answers, "NullTokenizer", legacy=False)
    # Megatron Bridge has changed its copy of the old class. megatron-core kept the old end token until 0.18.
    code = """
        import runpy, sysconfig
        path = sysconfig.get_path("purelib") + "/megatron/core/tokenizers/text/libraries/null_tokenizer.py"
        own = runpy.run_path(path)["NullTokenizer"](50)
        result = [own.text_to_ids(text) for text in texts], own.eod, own.vocab_size
    """
    options = {"tokenizer_type": "NullTokenizer", "vocab_size": 50, "legacy_tokenizer": True}
    assert_as_megatron(load, [(options, oracle(code, texts=NUMBERS))], "NullTokenizer", legacy=True)


@pytest.mark.parametrize(("text", "reason"), [("1  2", "one space"), ("1 50", "outside 0 to 49"), ("-1", "outside")])
def test_a_text_that_is_no_list_of_ids_is_a_bad_row(load, text, reason):
    loaded = load(tokenizer_type="NullTokenizer", vocab_size=50)
    with pytest.raises(UnencodableText, match=reason):
        Encoder(loaded.recipe, loaded.spec, loaded.engine).encode([text], "<u2")


@pytest.mark.parametrize(
    ("kind", "file", "options", "message"),
    [
        (None, "list", {}, "Add --tokenizer-type TikTokenizer"),
        ("TikTokenizer", "list", {}, "131,072 .*--vocab-size"),
        ("TikTokenizer", "list", {"legacy_tokenizer": True}, "--tiktoken-pattern v1 or v2"),
        ("TikTokenizer", "bpe", {}, "Cannot read .* JSON list"),
        ("Llama2Tokenizer", "list", {}, "Cannot read .* SentencePiece model"),
        ("Llama2Tokenizer", "unigram", {"legacy_tokenizer": True}, "no BOS"),
        ("Llama2Tokenizer", "bpe", {"tokenizer_special_tokens": ("<x>",)}, "--tokenizer-sentencepiece-legacy"),
        ("NullTokenizer", None, {"vocab_size": 5, "null_tokenizer_eod_id": 5}, "outside the vocabulary"),
    ],
)
def test_what_does_not_fit_a_type_is_refused(load, files, kind, file, options, message):
    with pytest.raises((UsageError, TokenizerError), match=message):
        load(files.get(file), tokenizer_type=kind, **options)


def test_a_run_says_which_megatron_it_follows(client):
    flags = ["--tokenizer-type", "NullTokenizer", "--vocab-size", 50, "--append-eod", "--legacy-tokenizer"]
    source = write_jsonl("in.jsonl", NUMBERS)
    said = cli("--input", source, "--output-prefix", "out", "--cluster", client.scheduler.address, *flags).stderr
    assert f"as up to 0.14: {DIFFERENCES['NullTokenizer'][1]}" in said
    assert "1 2 3 50" in cli("show", "out", "--doc", 0).stdout

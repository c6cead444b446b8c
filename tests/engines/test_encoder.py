import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dasktok.core.arrays import running_total
from dasktok.engines import Encoder, EngineMismatch, UnencodableText
from dasktok.engines import choice as sampling
from dasktok.engines.engine import Reference
from dasktok.engines.fast import FastEngine
from dasktok.errors import TokenizerError
from dasktok.tokenizers import Decoder, Recipe
from dasktok.tokenizers.probe import HARD_STRINGS

CELLS = [None, *HARD_STRINGS, [], [""], ["One.", "", " Two. ", ""], None, "a<|endoftext|> [SEP]</s>", ""]
SMALL = Recipe("small", "", 5257)
both_engines = pytest.mark.parametrize("engine", ["fast", "reference"])


def documents(tokens):
    sequences = [part.tolist() for part in np.split(tokens.ids, running_total(tokens.lengths)[1:-1])]
    return [
        sequences[end - count : end] for count, end in zip(tokens.sequences, tokens.sequences.cumsum(), strict=True)
    ]


def by_megatrons_rules(cell, encode, eod, bos=None):
    sequences = [ids for text in ([cell] if isinstance(cell, str) else cell or []) if (ids := encode(text))]
    if sequences and eod is not None:
        sequences[-1].append(eod)
    if sequences and bos is not None:
        sequences[0].insert(0, bos)
    return sequences


@pytest.mark.parametrize(
    ("name", "eod"),
    [
        ("openai-community/gpt2", 50256),
        ("FacebookAI/roberta-base", 2),
        ("google-bert/bert-base-uncased", 102),
        ("google-t5/t5-small", 1),
    ],
)
def test_documents_are_autotokenizers_ids_by_megatrons_rules(load, auto, name, eod):
    loaded = load(name, append_eod=True)
    tokens = Encoder(loaded.recipe, loaded.spec, loaded.engine).encode(CELLS, np.dtype("<u2"))
    assert documents(tokens) == [by_megatrons_rules(cell, lambda t: auto(name)(t).input_ids, eod) for cell in CELLS]


def test_bos_strip_and_the_special_token_switches_combine(load, auto):
    name = "google-bert/bert-base-uncased"
    options = {"add_special_tokens": False, "special_tokens_as_text": True, "strip": True}
    loaded = load(name, append_eod=True, eod_token="[PAD]", bos_token="[MASK]", **options)

    def encode(text):
        return auto(name)(text.strip(), add_special_tokens=False, split_special_tokens=True).input_ids

    tokens = Encoder(loaded.recipe, loaded.spec, loaded.engine).encode(CELLS, np.dtype("<i4"))
    assert documents(tokens) == [by_megatrons_rules(cell, encode, eod=0, bos=103) for cell in CELLS]


@both_engines
@pytest.mark.parametrize("dtype", ["<u2", "<i4", "<u4"])
def test_bos_and_eod_stand_outside_the_tokenizers_own_ids(small_bpe, engine, dtype):
    recipe = replace(SMALL, bos_id=1, prefix_ids=(2, 3), suffix_ids=(4,), eod_id=5, strip=True)
    tokens = Encoder(recipe, small_bpe(), engine).encode([[" a", "b\n"], ""], np.dtype(dtype))
    assert documents(tokens) == [[[1, 2, 3, 64, 4], [2, 3, 65, 4, 5]], [[1, 2, 3, 4, 5]]]
    assert tokens.ids.dtype == dtype


@both_engines
@pytest.mark.parametrize("cells", [[], [None], ["", []]])
def test_a_batch_may_have_no_ids(small_bpe, engine, cells):
    tokens = Encoder(replace(SMALL, eod_id=5), small_bpe(), engine).encode(cells, np.dtype("<u2"))
    assert documents(tokens) == [[] for _ in cells]


def test_the_reference_joins_its_small_batches(small_bpe):
    cells = ["a"] * 5000 + ["b " * 70_000, "c"]
    fast, reference = (Encoder(SMALL, small_bpe(), name).encode(cells, "<u2") for name in ("fast", "reference"))
    assert documents(reference) == documents(fast)


def test_ids_are_never_wrapped(small_bpe):
    with pytest.raises(TokenizerError, match="do not fit"):
        Encoder(replace(SMALL, vocab_size=65_537), small_bpe(), "reference").encode(["a"], np.dtype("<u2"))


@both_engines
def test_an_unencodable_text_names_its_cell(small_bpe, engine):
    with pytest.raises(UnencodableText) as caught:
        Encoder(SMALL, small_bpe(), engine).encode([["a", "b", "c"], None, ["d", "e\ud800"]], np.dtype("<u2"))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.index, error.reason) == (2, "character 1 is a lone surrogate, U+D800")


@pytest.mark.parametrize("text", ["short", "long " * 5000], ids=["short", "long"])
def test_a_wrong_fast_engine_is_caught_in_the_first_batch(small_bpe, monkeypatch, text):
    encode = FastEngine.encode
    monkeypatch.setattr(FastEngine, "encode", lambda self, texts: encode(self, [text.upper() for text in texts]))
    with pytest.raises(EngineMismatch) as caught:
        Encoder(SMALL, small_bpe(), "fast").encode([text], np.dtype("<u2"))
    assert "fast" in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize(("words", "wrong"), [(2000, -1), (2000, 1000), (10_000, 1000)])
def test_the_check_of_a_long_text_looks_at_its_stored_ids_and_is_bounded(small_bpe, monkeypatch, words, wrong):
    spec, text, lengths = small_bpe(), "long " * words, []
    reference = Reference(spec)
    fast = FastEngine(reference)

    def counted(texts):
        lengths.extend(map(len, texts))
        return reference.encode(texts)

    def wrong_for_the_whole(texts):
        encoded = fast.encode(texts)
        ids = encoded.ids.copy()
        ids[wrong if texts == [text] else slice(0)] += 1
        return replace(encoded, ids=ids)

    monkeypatch.setattr(sampling, "LONGEST_SAMPLE", min(sampling.LONGEST_SAMPLE, 20_000))
    monkeypatch.setattr(sampling, "CHECK_SHARE", 0)
    sampling.SampledEngine(fast, SimpleNamespace(encode=counted)).encode([text])
    assert 0 < sum(lengths) <= 20_000
    with pytest.raises(EngineMismatch):
        sampling.SampledEngine(SimpleNamespace(encode=wrong_for_the_whole), reference).encode([text])


@both_engines
def test_threads_share_an_encoder(small_bpe, engine):
    encoder = Encoder(SMALL, small_bpe(), engine)
    batches = [CELLS[start:] * 5 for start in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda cells: documents(encoder.encode(cells, "<u2")), batches))
    assert results == [documents(encoder.encode(cells, "<u2")) for cells in batches]


def test_a_worker_does_not_import_transformers(small_bpe):
    script = (
        "import sys; from dasktok.engines import *; from dasktok.tokenizers import Recipe;"
        "Encoder(Recipe('', '', 9999), sys.stdin.buffer.read(), 'fast').encode(['a'], '<u2');"
        "print('transformers' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=small_bpe()).strip() == b"False"


def test_decoding_gives_the_text_back(small_bpe):
    ids = Encoder(replace(SMALL, eod_id=5256), small_bpe(), "reference").encode(["héllo 中"], "<u2").ids
    assert Decoder(small_bpe()).decode(ids) == "héllo 中<|endoftext|>"
    assert Decoder(small_bpe()).decode(ids, skip_special_tokens=True) == "héllo 中"

import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, trainers

from dasktok.engines import Encoder, UnencodableText
from tests.support.jobs import WORDS, make_texts

PARTS = [
    *WORDS,
    " ",
    " ",
    " ",
    "   ",
    "\r\n",
    "'s",
    "'ll",
    "1234567",
    "e\u0301",
    "。",
    "<|endoftext|>",
    "</s>",
    "[SEP]",
]
TEXT = "".join(random.Random(0).choices(PARTS, k=12_000))


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr("dasktok.engines.engine.PIECE", 1000)
    monkeypatch.setattr("dasktok.engines.engine.LONGEST_PIECE", 8000)


def encode(loaded, texts):
    return Encoder(loaded.recipe, loaded.spec, loaded.engine).encode(texts, "<u4")


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("openai-community/gpt2", "auto"),
        ("EleutherAI/pythia-70m", "reference"),
        ("google-bert/bert-base-uncased", "reference"),
        ("google-t5/t5-small", "reference"),
        ("google-bert/bert-base-uncased", "auto"),
        ("google-t5/t5-small", "auto"),
    ],
)
def test_pieces_give_the_ids_of_the_whole(load, auto, name, engine):
    texts = ["short", TEXT, "", TEXT[::-1]]
    expected = [auto(name)(text, verbose=False).input_ids for text in texts]
    assert encode(load(name, engine=engine), texts).ids.tolist() == [token for ids in expected for token in ids]


def test_a_tokenizer_that_adds_a_prefix_and_never_splits(load):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=["<unk>"], show_progress=False)
    tokenizer.train_from_iterator(make_texts(300), trainer)  # its tokens span spaces
    tokenizer.save("unsplit.json")
    text = " ".join(make_texts(600, seed=1))
    assert np.array_equal(encode(load("./unsplit.json", engine="reference"), [text]).ids, tokenizer.encode(text).ids)


def test_a_run_with_no_place_to_cut_is_refused(load):
    with pytest.raises(UnencodableText, match="no end of a word") as refusal:
        encode(load("openai-community/gpt2"), ["fine", "x" * 9000])
    assert refusal.value.index == 1

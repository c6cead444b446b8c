"""`P.tokenizer/`: `AutoTokenizer` loads it, and then gives the dataset's ids."""

import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import dasktok
from tests.support.conversations import CHATML, SMOL, ids, said
from tests.support.jobs import GPT2, make_texts, write_jsonl
from tests.support.vocabularies import read_ranks, train_sentencepiece, write_ranks

TEXTS = [*(text.replace("x" * 40, "x") for text in make_texts(30)), "a </s> b <eod>  1234567 [REFERENCE_DOC_1] \n"]


@pytest.mark.parametrize("kind", ["tokenizer.json", "folder", "ranks", "Mistral v3", "unigram", "bpe"])
def test_it_gives_the_ids_of_a_file_of_each_kind(tokenize, small_tokenizer, makers, kind):
    if kind == "ranks":
        options = {"tiktoken_pattern": "cl100k", "tokenizer_special_tokens": ["<eod>"], "eod_token": "<eod>"}
        options["tokenizer"] = write_ranks("ranks", read_ranks(makers["Llama 3"], 2000))
    elif kind == "folder":
        Path("own").mkdir()
        shutil.copy(small_tokenizer, "own")
        Path("own/tokenizer_config.json").write_text('{"eos_token": "<eod>"}')
        options = {"tokenizer": "own"}
    elif kind == "tokenizer.json":
        options = {}
    else:
        options = {"tokenizer": makers.get(kind) or train_sentencepiece("sp.model", model_type=kind)}
    data = tokenize(write_jsonl("in.jsonl", TEXTS), format="datatrove", **options)
    tokenizer = AutoTokenizer.from_pretrained("./out/data.tokenizer")
    assert [[*tokenizer(text).input_ids, tokenizer.eos_token_id] for text in TEXTS] == ids(data)
    assert len(tokenizer) == data.manifest["recipe"]["vocab_size"]
    assert tokenizer.decode(data[0][:-1]) == data.text(0).removesuffix(tokenizer.eos_token)


def test_it_keeps_the_template_and_the_added_tokens_through_a_merge(tokenize, client):
    Path("chat.jinja").write_text(CHATML.replace("<|im_start|>", "<turn>"))
    talk = said("Hello 123?", "Yes.")
    options = {"tokenizer": SMOL, "tokenizer_special_tokens": ["<turn>"], "chat_template": "chat.jinja"}
    data = tokenize(write_jsonl("in.jsonl", [{"messages": talk}]), chat=True, append_eod=None, **options)
    dasktok.merge("out/data", output_prefix="bridge/data", format="megatron-bridge", client=client)
    merged = dasktok.merge("bridge/data", output_prefix="back/data", format="parquet", client=client)
    tokenizer = AutoTokenizer.from_pretrained("./back/data.tokenizer")
    assert [tokenizer.apply_chat_template(talk)["input_ids"]] == ids(data) == ids(merged)
    assert tokenizer.eos_token == "<|im_end|>" and "back/data.tokenizer" in dasktok.info("back/data").trainers["TRL"]

    Path("back/data.tokenizer/tokenizer_config.json").write_text("{}")
    assert "tokenizer_config.json" in dasktok.verify("back/data").problems[0]
    with pytest.raises(dasktok.DasktokError, match="checksum"):
        dasktok.merge("back/data", output_prefix="again/data", client=client)


def test_it_goes_when_a_hub_name_gives_the_tokenizer(tokenize):
    tokenize(write_jsonl("in.jsonl", TEXTS), format="datatrove")
    assert Path("out/data.tokenizer/tokenizer.json").exists()
    tokenize("in.jsonl", format="datatrove", tokenizer=GPT2, overwrite=True)
    lines = dasktok.info("out/data").trainers["nanotron"]
    assert not list(Path("out").glob("data.tokenizer/*")) and f'tokenizer_name: "{GPT2}"' in lines
    assert "file://" not in lines

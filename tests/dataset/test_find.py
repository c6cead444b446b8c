import json
import random
from pathlib import Path

import pytest
from tokenizers import SentencePieceBPETokenizer

import dasktok
from dasktok import UsageError
from dasktok.cli.parser import parse
from dasktok.dataset.find import Search
from tests.stages import model
from tests.support.jobs import cli, make_texts, write_jsonl

TEXTS = [*make_texts(150), "", "xxxxx", "a <eod> b", "ends with har", "bour begins"]


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    """A tokenizer whose ids are not bytes to be joined."""
    tokenizer, path = SentencePieceBPETokenizer(), tmp_path_factory.mktemp("pieces") / "tokenizer.json"
    tokenizer.train_from_iterator(TEXTS, vocab_size=90, special_tokens=["<unk>", "<eod>"], show_progress=False)
    tokenizer.save(str(path))
    return str(path)


@pytest.mark.parametrize("is_quick", [True, False])
def test_the_count_is_that_of_each_documents_text(tokenize, small_tokenizer, pieces, monkeypatch, is_quick):
    monkeypatch.setattr("dasktok.dataset.find.RUN_TOKENS", 300)
    options = {"tokenizer": small_tokenizer if is_quick else pieces, "append_eod": False, "tokens_per_file": 1500}
    data = tokenize(write_jsonl("in.jsonl", TEXTS), **options)
    texts, chance = [data.text(n) for n in range(len(data))], random.Random(0)
    cuts = [(text, chance.randrange(len(text))) for text in chance.sample(texts[:150], 12)]
    assert Search(data, "a", 1).is_quick == is_quick
    for phrase in "harbour", "xx", "京 ", "<eod>", "absent", "\ufffd", *(text[at : at + 7] for text, at in cuts):
        found, counts = dasktok.find(data, phrase, limit=9), [text.count(phrase) for text in texts]
        assert (found.count, found.documents) == (sum(counts), sum(map(bool, counts)))
        assert [hit.document for hit in found.hits] == [n for n, count in enumerate(counts) for _ in range(count)][:9]
        for hit in found.hits:
            assert hit.context[hit.start :].startswith(phrase) and hit.context in texts[hit.document]
            assert (hit.source, hit.row) == data.source(hit.document)


def test_a_cluster_and_the_command_find_the_same(tokenize, client):
    data = tokenize(write_jsonl("in.jsonl", TEXTS), format="parquet", tokens_per_file=1500)
    found = dasktok.find("out/data", "the harbour", limit=500)
    assert dasktok.find(data, "the harbour", limit=500, client=client) == found and found.count == len(found.hits) > 5
    printed = json.loads(cli("find", "out/data", "the harbour", "--limit", 2, "--json").stdout)
    assert (printed["count"], len(printed["hits"]), printed["hits"][0]["row"]) == (found.count, 2, found.hits[0].row)
    assert str(found).count("▶the harbour◀") == found.count
    with pytest.raises(UsageError, match="phrase"):
        dasktok.find(data, "")


def test_whatever_takes_a_dataset_takes_an_open_one(tokenize, client):
    rows = [{"text": text, "title": text[::-1]} for text in make_texts(60)]
    tokenize(write_jsonl("in.jsonl", rows), columns=["text", "title"], validation=0.3, tokens_per_file=300)
    data = dasktok.open("out/data", column="title", split="valid")
    assert dasktok.info(data).tokens == dasktok.verify(data).tokens == dasktok.open(data).tokens == data.tokens
    assert dasktok.show(data, doc=1).text == data.text(1) and dasktok.status(data).state == "finished"
    assert dasktok.info(data, data).tokens == 2 * data.tokens
    copy = dasktok.merge(data, output_prefix="copy", client=client)
    assert [each.tolist() for each in copy] == [each.tolist() for each in data]
    assert len(dasktok.merge([copy, data], output_prefix="twice", client=client)) == 2 * len(data)


@pytest.mark.parametrize("is_quick", [True, False])
def test_a_benchmark_finds_what_decontaminate_would_drop(tokenize, client, small_tokenizer, is_quick):
    made = {"validation": 0.4, "id_column": "id"} | ({} if is_quick else {"tokenizer": "google-t5/t5-small"})
    source, benchmark = model.write_corpus("rows.jsonl", 400, seed=1), model.write_benchmark()
    clean = tokenize(source, decontaminate=benchmark, output_prefix="clean/data", **made)
    lines = map(json.loads, Path("clean/data.dropped.jsonl").read_text().splitlines())
    right = sorted((each["row"], each["id"], each["benchmark_row"], each["words"]) for each in lines)
    tokenize(source, **made)
    for found in (dasktok.find("out/data", benchmark=benchmark, limit=99, **more) for more in ({}, {"client": client})):
        assert found.documents == len(right) > 9 and found.benchmarks == clean.report.benchmarks
        assert sorted((hit.row, hit.row_id, hit.benchmark_row, hit.words) for hit in found.hits) == right
    assert dasktok.find("clean/data", benchmark=benchmark).documents == 0
    printed = json.loads(cli("find", "out/data", "--benchmark", benchmark, "--limit", 1, "--json").stdout)
    assert (printed["documents"], len(printed["hits"])) == (len(right), 1)


def test_a_benchmark_is_found_in_any_column(tokenize):
    rows = [
        {"q": "a", "a": model.QUESTIONS[0]},
        {"q": "b", "a": "c"},
        {"q": model.QUESTIONS[1], "a": model.QUESTIONS[0]},
    ]
    tokenize(write_jsonl("rows.jsonl", rows), columns=["q", "a"])
    assert [hit.row for hit in dasktok.find("out/data", benchmark=model.write_benchmark()).hits] == [0, 2]
    with pytest.raises(UsageError, match="not both"):
        dasktok.find("out/data", "a", benchmark="benchmark.jsonl")


@pytest.mark.parametrize("words", ["P x --limit 3", "P --limit 3 x", "--limit 3 P -- -x", "P --limit 3 -- -x"])
def test_the_phrase_may_follow_a_flag(words):
    assert parse(["find", *words.split()])[1]["phrase"] == words.split()[-1 if words.endswith("x") else 1]

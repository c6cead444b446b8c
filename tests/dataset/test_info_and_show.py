import json
import os
from html.parser import HTMLParser

import numpy as np
import pytest

import dasktok
from tests.support.jobs import cli, make_texts, write_jsonl

HOSTILE = "<script>alert(1)</script> [bold red]x[/] \x1b[2J $a$"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_info_adds_up(tokenize):
    texts = [*make_texts(300), "", "stop<eod>go<eod>"]
    data = tokenize([write_jsonl("a.jsonl", texts[:100]), write_jsonl("b.jsonl", texts[100:])], tokens_per_file=2000)
    info, lengths = dasktok.info("out/data"), sorted(map(len, data))
    assert (info.documents, info.tokens, info.special_tokens_in_text, info.unknown_tokens) == (302, sum(lengths), 2, 0)
    assert [info.lengths.percentiles[name] for name in ("min", "p50", "max")] == [0, lengths[150], lengths[-1]]
    assert all(count == sum(low <= n <= high for n in lengths) for low, high, count in info.lengths.histogram)
    assert list(info.tokens_by_input.values()) == [sum(map(len, data[:100])), sum(map(len, data[100:]))]
    assert info.bytes_per_token == len("".join(texts).encode()) / info.tokens
    assert info.rows == {"read": 302, "with_text": 301, "empty": 1, "filtered": 0, "skipped": 0}
    assert info.trainer_config.replace("\\", "").split() == ["--data-path", *(file[:-4] for file in info.files)]
    assert json.loads(cli("info", "out/data", "--json").stdout)["tokens"] == info.tokens


def test_the_options_can_be_pasted_into_a_shell(tokenize):
    write_jsonl("my web.jsonl", ["a"])
    tokenize("my *.jsonl", bos_token="<eod>")
    shown = str(dasktok.info("out/data"))
    assert "--input 'my *.jsonl' " in shown and "--bos-token '<eod>'" in shown


def test_unknown_and_literal_tokens_leave_out_those_that_the_recipe_adds(tokenize):
    tokenize(write_jsonl("in.jsonl", ["a 🙂 b 🙂", "c [SEP] d", ""]), tokenizer="google-bert/bert-base-uncased")
    info = dasktok.info("out/data")
    assert (info.unknown_tokens, info.special_tokens_in_text) == (2, 1)


def test_a_big_index_is_sampled_and_says_so(tokenize, monkeypatch):
    monkeypatch.setattr("dasktok.dataset.info.MOST_DOCUMENTS", 64)
    tokenize(write_jsonl("in.jsonl", ["~"] * 500 + ["~~~~"] * 500))
    info = dasktok.info("out/data")
    assert info.lengths.histogram == [(2, 3, 500), (4, 7, 500)] and "64 sampled" in str(info)


def test_show_finds_a_document_by_number_or_by_any_of_its_tokens(tokenize, small_tokenizer):
    rows = [{"text": "~" * (n % 4), "key": f"k{n}"} for n in range(10_000)]
    data = tokenize(write_jsonl("in.jsonl", rows), id_column="key", tokens_per_file=15_000)
    owners = np.repeat(np.arange(len(data)), data.lengths())
    for token in [0, 1, 2, 7001, 14_999, 15_000, data.tokens - 1]:
        shown = dasktok.show("out/data", token=token, each_token=True)
        assert (shown.doc, shown.row, shown.row_id) == (owners[token], owners[token], f"k{owners[token]}")
        assert shown.first_token + shown.position == token and "".join(shown.pieces) == shown.text
    result = json.loads(cli("show", "out/data", "--doc", 7, "--json").stdout)
    assert (result["text"], os.path.basename(result["source"]), result["row"]) == ("~~~<eod>", "in.jsonl", 7)
    with pytest.raises(dasktok.UsageError, match="has 10,000"):
        dasktok.show("out/data", doc=10_000)
    os.remove("out/data.manifest.json")
    foreign = "out/data_text_document-00000.bin"
    with pytest.raises(dasktok.UsageError, match="`tokenizer`"):
        dasktok.show(foreign, doc=7)
    assert dasktok.show(foreign, doc=7, tokenizer=small_tokenizer).text == "~~~<eod>"
    assert dasktok.info(foreign).rows is None


def test_hostile_text_and_names_stay_text_in_every_view(tokenize):
    name = "<img src=x onerror=alert(1)> [red]\x1b[2J"
    data = tokenize(write_jsonl(f"{name}.jsonl", [HOSTILE]), output_prefix=f"out/{name}")
    prefix = data.report.output_prefix
    shown = [dasktok.show(prefix, doc=0), dasktok.show(prefix, token=1, each_token=True)]
    for result in [data, data.report, dasktok.info(prefix), dasktok.verify(prefix), dasktok.status(prefix), *shown]:
        page = Page(result._repr_html_())
        assert page.tags <= {"div", "mark", "pre", "span", "sub"}
        assert "<img src=x onerror=alert(1)> [red]\\x1b[2J" in page.text and "\x1b" not in page.text
    assert HOSTILE.replace("\x1b", "\\x1b") in cli("show", prefix, "--doc", 0).stdout


def test_one_document_in_a_bucket_takes_a_few_small_requests(tokenize, s3, monkeypatch):
    from dasktok.stores.s3 import S3

    texts = make_texts(30_000)
    tokenize(write_jsonl("in.jsonl", texts), output_prefix=s3.url("data"))
    read, sizes = S3.read, []
    monkeypatch.setattr(S3, "read", lambda *given: sizes.append(len(data := read(*given))) or data)
    s3.proxy.reset()
    data = dasktok.open(s3.url("data"))
    assert (data.text(25_000), data.source(25_000).row) == (texts[25_000] + "<eod>", 25_000)
    assert len(s3.proxy.requests) <= 13 and 0 < sum(sizes) < 20_000

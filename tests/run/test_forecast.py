import gzip
import json
import os
from pathlib import Path

import pytest

import dasktok
from tests.support.jobs import cli, make_texts, write_jsonl


@pytest.mark.parametrize("name", ["in.jsonl", "in.jsonl.gz"])
def test_the_estimates_are_close_and_nothing_is_written(tokenize, small_tokenizer, monkeypatch, name):
    monkeypatch.setattr("dasktok.stages.tokenize.estimate.ENCODING_SECONDS", 300)  # a busy machine would sample less
    write_jsonl("in.jsonl", [*make_texts(3000, words=600), *["~^" * 500] * 3000])  # two halves that differ
    Path("in.jsonl.gz").write_bytes(gzip.compress(Path("in.jsonl").read_bytes(), 1))
    planned = dasktok.plan(
        name, tokenizer=small_tokenizer, output_prefix="out/data", append_eod=True, eod_token="<eod>"
    )
    assert not os.path.exists("out")
    report = tokenize(name).report
    assert planned.tokens == pytest.approx(report.tokens, rel=0.1)
    assert planned.output_bytes == pytest.approx(report.output_bytes, rel=0.1)
    assert planned.last_tokens[-1] == {"id": 0, "text": "<eod>"}


def test_the_command_shows_begin_and_end_tokens(small_flags):
    flags = ["--input", write_jsonl("in.jsonl", ["", "the harbour"]), "--output-prefix", "data", *small_flags]
    assert "Begins     '<eod>':0 " in cli("plan", *flags, "--bos-token", "<eod>").stdout
    assert json.loads(cli("plan", *flags, "--json").stdout)["documents"] == 2

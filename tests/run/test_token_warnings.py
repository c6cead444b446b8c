import re

import pytest

import dasktok
from tests.support.jobs import make_texts, write_jsonl

T5 = {"tokenizer": "google-t5/t5-small", "engine": "reference"}
CODE = [f"int f{n}() {{ return a < b; }}" for n in range(300)]


def warnings_of(capsys):
    return re.findall(r"Warning: (.*(?:unknown token|two end tokens).*)", capsys.readouterr().err)


def test_plan_and_run_tell_the_share_of_unknown_tokens_and_of_doubled_ends(tokenize, capsys):
    source = write_jsonl("in.jsonl", CODE)
    data = tokenize(source, partition_size="2kB", **T5)
    of_run = warnings_of(capsys)
    dasktok.plan(source, output_prefix="other/data", append_eod=True, **T5)
    assert warnings_of(capsys) == of_run
    share = sum(int((ids == 2).sum()) for ids in data) / data.tokens
    assert of_run[0].startswith(f"About {share:.1%} of the tokens") and "`tokenizer`" in of_run[0]
    assert of_run[1].startswith("100% of the documents") and "add_special_tokens=False" in of_run[1]

    tokenize(write_jsonl("prose.jsonl", ["plain words"]), add_special_tokens=False, overwrite=True, **T5)
    assert warnings_of(capsys) == []


def test_texts_that_bring_their_own_end_token_are_warned_of_before_the_run_ends(tokenize, capsys):
    source = write_jsonl("in.jsonl", [*(f"{text}<eod>" for text in make_texts(3000)), "", "poison"])
    with pytest.raises(dasktok.DasktokError, match="line 3002"):
        tokenize(source, transform=lambda row: 1 if row["text"] == "poison" else row["text"], partition_size="100kB")
    (warning,) = warnings_of(capsys)
    assert "the texts end with it already" in warning


def test_a_tokenizer_that_ends_each_text_needs_no_other_separator(tokenize):
    assert tokenize(write_jsonl("in.jsonl", ["plain words"]), append_eod=False, **T5).report.warnings == []

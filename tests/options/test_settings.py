from pathlib import Path

import pytest

from dasktok import UsageError
from dasktok.cli.parser import parse
from dasktok.options import make_job

BASE = {"input": "in.jsonl", "tokenizer": "name", "output_prefix": "out/data"}


def test_flag_beats_variable_beats_file_beats_default(monkeypatch):
    assert make_job(BASE).cluster.workers is None
    Path("dasktok.yaml").write_text("workers: 1")
    assert make_job(BASE).cluster.workers == 1
    monkeypatch.setenv("DASKTOK_WORKERS", "2")
    assert make_job(BASE).cluster.workers == 2
    assert make_job(parse(["--workers", "3"])[1] | BASE).cluster.workers == 3


@pytest.mark.parametrize("word", ["0", "false", "No", "OFF"])
def test_a_false_variable_turns_a_switch_off(monkeypatch, word):
    Path("dasktok.yaml").write_text("append-eod: yes")
    assert make_job(BASE).text.append_eod is True
    monkeypatch.setenv("DASKTOK_APPEND_EOD", word)
    assert make_job(BASE).text.append_eod is False


def test_a_file_as_windows_saves_it_keeps_its_words_as_text():
    text = "\ufeffjson_keys: [no, 007]\r\nsplit: 2024\r\neod_token: on\r\npartition_size: 1.5 MiB\r\njobs:\r\n"
    Path("other.yaml").write_text(text, newline="")
    job = make_job(BASE | {"config": "other.yaml"})
    assert (job.input.columns, job.input.split, job.text.eod_token) == (("no", "007"), "2024", "on")
    assert (job.cluster.partition_size, job.cluster.jobs) == (3 << 19, None)


def test_a_variable_holds_several_items(monkeypatch):
    monkeypatch.setenv("DASKTOK_COLUMNS", "text 'long title'")
    assert make_job(BASE).input.columns == ("text", "long title")


def test_overwrite_is_never_taken_from_a_variable_or_a_file(monkeypatch, caplog):
    monkeypatch.setenv("DASKTOK_OVERWRITE", "1")
    Path("dasktok.yaml").write_text("overwrite: true")
    assert not make_job(BASE).output.overwrite
    assert caplog.text.count("--overwrite") == 2


def test_a_misspelt_variable_gets_a_suggestion(monkeypatch, caplog):
    monkeypatch.setenv("DASKTOK_WORKRES", "2")
    make_job(BASE)
    assert "Did you mean DASKTOK_WORKERS?" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("apend_eod: true", "Did you mean append_eod"),
        ("workers: many", r"workers in dasktok\.yaml cannot be 'many'"),
        ("- a list", "key: value"),
        ("input: [", "not valid YAML"),
        ("input: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_wrong_file_is_explained(text, message):
    Path("dasktok.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        make_job(BASE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokenizer": None}, "Missing --tokenizer"),
        ({"tokenizer_type": "GPT2BPETokenizer", "vocab_file": "v"}, "Missing --merge-file"),
        ({"vocab_file": "v"}, "needs --tokenizer-type"),
        ({"output_prefix": "out/"}, "try out/corpus"),
        ({"input": "a\0b"}, "--input cannot be .* NUL"),
        ({"output_prefix": "caf\udce9"}, "not UTF-8"),
        ({"workers": 0}, "--workers cannot be 0"),
        ({"log_interval": "nan"}, "--log-interval"),
        ({"partition_size": "big"}, "such as 64MB"),
        ({"columns": ["a", "a"]}, "twice"),
        ({"colums": "a"}, "Did you mean columns"),
    ],
)
def test_a_wrong_option_is_named(change, message):
    with pytest.raises(UsageError, match=message):
        make_job(BASE | change)


def test_a_named_file_says_that_it_replaces_the_usual_one():
    Path("dasktok.yaml").write_text("workers: 1")
    Path("other.yaml").write_text("")
    job = make_job(BASE | {"config": "other.yaml"})
    assert job.cluster.workers is None and "./dasktok.yaml is not read, because other.yaml" in job.settings[0]
    assert "not read" not in str(make_job(BASE | {"config": "./dasktok.yaml"}).settings)

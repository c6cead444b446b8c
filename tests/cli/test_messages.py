"""What a run says about its own options."""

import re
from pathlib import Path

import pytest

from dasktok.options import Job, make_job
from dasktok.options.job import without_effect
from tests.support.jobs import cli, make_texts, write_jsonl


def test_every_value_from_the_file_or_a_variable_is_printed_without_secrets(monkeypatch, caplog):
    Path("dasktok.yaml").write_text("input: https://me:secret@host/a b.jsonl?key=secret\nstrip: no\nseed: 1\ncount: 2")
    monkeypatch.setenv("DASKTOK_SEED", "7")
    with caplog.at_level("INFO", "dasktok"):
        make_job({"tokenizer": "t", "output_prefix": "out"}).log_settings()
    assert caplog.messages == [
        "Settings   from variables: --seed 7",
        "Settings   from dasktok.yaml: --input 'https://host/a b.jsonl' --no-strip --count 2",
    ]


@pytest.mark.parametrize(
    ("idle", "cure"),
    [
        ({"seed": 1}, {"shuffle": True}),
        ({"max_bad_rows": "3"}, {"on_bad_row": "skip"}),
        ({"eod_token": "x"}, {"append_eod": True}),
        ({"keep_newlines": True}, {"split_sentences": True}),
        ({"jobs": 8}, {"cluster": "slurm"}),
        ({"walltime": "1:00"}, {"detach": True}),
        ({"workers": 2, "cluster": "slurm"}, {"cluster": "local"}),
    ],
)
def test_an_option_without_effect_is_named(idle, cure):
    (warning,) = without_effect(Job.of(idle), has_cluster=False)
    assert warning.startswith(f"--{next(iter(idle)).replace('_', '-')} has no effect")
    assert list(without_effect(Job.of(idle | cure), has_cluster=False)) == []


def test_each_warning_appears_once_and_a_merge_has_one_size(client, small_tokenizer):
    Path("out").mkdir()
    source, cluster = write_jsonl("in.jsonl", make_texts(300)), ["--cluster", client.scheduler.address]
    flags = ["--input", source, "--tokenizer", small_tokenizer, "--output-prefix", "out", "--seed", 3, *cluster]
    done = cli(*flags, env={"DASKTOK_SHUFLE": "1", "DASKTOK_STRIP": "1"})
    assert "Settings   from variables: --strip\n" in done.stderr
    for words in ("no separator", "--seed has no effect without --shuffle", "out is a folder", "DASKTOK_SHUFLE"):
        assert (done.stdout + done.stderr).count(words) == 1, words
    assert cli("stage", *flags, env={"DASKTOK_SHUFLE": "1"}).stderr.count("DASKTOK_SHUFLE") == 1

    done = cli("merge", "out", "--output-prefix", "merged", *cluster)
    assert re.search(r"1 dataset \((.*)\)", done.stderr)[1] == re.search(r"Merged (.*) in", done.stdout)[1]
    assert (done.stdout + done.stderr).count("no separator") == 1

"""Command lines written for Megatron's script."""

import shlex

import pytest

from dasktok import UsageError
from dasktok.cli.megatron import IGNORED, translated
from dasktok.cli.parser import parse
from dasktok.options import make_job
from tests.support.jobs import cli, digests, make_texts, write_jsonl

BASE = "--input in.jsonl --output-prefix out --tokenizer-model name"


def job_of(line):
    return make_job(translated(parse(shlex.split(line))[1]))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            "--input in.jsonl --output-prefix out --vocab v.json --dataset-impl mmap --tokenizer-type GPT2BPETokenizer "
            "--merge-file m.txt --append-eod --workers 8 --chunk-size 25",
            "--input in.jsonl --output-prefix out --vocab-file v.json --tokenizer-type GPT2BPETokenizer "
            "--merge-file m.txt --append-eod --workers 8",
        ),
        (f"{BASE} --json-key a b --tokenizer-hf-include-special-tokens", f"{BASE} --columns a b --add-special-tokens"),
        (
            "--input in.jsonl --output out --tokenizer-type PretrainedFromHF --tokenizer-name-or-path name",
            f"{BASE} --tokenizer-type HuggingFaceTokenizer",
        ),
    ],
)
def test_a_line_of_theirs_is_the_same_job_as_ours(theirs, ours):
    assert job_of(theirs) == job_of(ours)


def test_flags_that_change_no_byte_get_one_note(caplog):
    values = {"--dataset-impl": "mmap"}
    flags = " ".join(f"{flag} {values.get(flag, 2) if count != 0 else ''}" for flag, count in IGNORED.items())
    with caplog.at_level("INFO", "dasktok"):
        assert job_of(f"{BASE} {flags}") == job_of(BASE)
    (note,) = caplog.messages
    assert all(flag in note for flag in IGNORED)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--partitions 4", "reorders"),
        ("--partitions 1", None),
        ("--partitions 4 --keep-sequential-samples", None),
        ("--log-interval 10000", "counts seconds"),
        ("--log-interval 100 --chunk-size 25", "counts seconds"),
        ("--log-interval 300", None),
    ],
)
def test_what_differs_from_megatron_is_warned_of(caplog, flags, warning):
    with caplog.at_level("WARNING", "dasktok"):
        job_of(f"{BASE} {flags}")
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    "flags", ["--dataset-impl lazy", "--find-optimal-num-workers", "--ftfy", "--tokenizer-type HFTokenizer"]
)
def test_what_cannot_be_honoured_is_refused_by_name(flags):
    with pytest.raises(UsageError, match=f"^{flags} "):
        job_of(f"{BASE} {flags}")


def test_partitions_keep_the_order_and_the_help_stays_without_them(tokenize, client, small_flags):
    tokenize(source := write_jsonl("in.jsonl", make_texts(50)))
    flags = ["--partitions", 4, "--dataset-impl", "mmap", "--cluster", client.scheduler.address]
    assert "reorders" in cli("--input", source, "--output-prefix", "theirs/data", *small_flags, *flags).stderr
    assert digests("theirs/data") == digests("out/data")
    assert not {*IGNORED, "--null-tokenizer-eod-id"} & set(cli("--help").stdout.split())

"""The lines that `info` prints, read back by the shell and by YAML as they were printed."""

import os
import subprocess

import pytest
import yaml

import dasktok
from dasktok.errors import printable
from tests.support.jobs import make_texts, write_jsonl

ODD = "o 'u\"t 🙂 é\x07\n\u202e$x"


@pytest.fixture
def make(tokenize):
    def make(prefix, rows=100, **options):
        tokenize(write_jsonl(f"{rows}.jsonl", make_texts(rows)), output_prefix=prefix, **options)
        return prefix

    return make


def shell_words(result):
    script = "printf '%s\\0' " + printable(result.trainer_config)
    return subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")[:-1]


def test_megatron_gets_both_sides_under_their_real_names(make):
    split, whole = make(f"{ODD}/a", validation=0.3), make("b/b", validation=0.3)
    train, valid = (os.path.abspath(f"{split}_{side}_text_document") for side in ("train", "valid"))
    assert shell_words(dasktok.info(split)) == ["--train-data-path", train, "--valid-data-path", valid]
    assert shell_words(dasktok.info(f"{split}_valid")) == ["--valid-data-path", valid]
    assert shell_words(dasktok.info(split, whole, weights=[3, 1])) == [
        *("--train-data-path", "0.75", train, "0.25", os.path.abspath("b/b_train_text_document")),
        *("--valid-data-path", "0.75", valid, "0.25", os.path.abspath("b/b_valid_text_document")),
    ]


def test_a_blend_that_could_train_on_held_out_text_is_refused(make, chats):
    some, more, whole = make("a/a", validation=0.2), make("b/b", validation=0.4), make("c/c")
    talks = [chats(name, rows=20, validation=share).report.output_prefix for name, share in (("e", 0.3), ("f", 0.4))]
    for blend in (some, more), (some, whole), (whole, f"{some}_train"), (some, f"{some}_valid"), talks:
        with pytest.raises(dasktok.DasktokError, match="held out of one could be trained on"):
            dasktok.info(*blend)
    with pytest.raises(dasktok.DasktokError, match=r"end with the id 0 and those of .* with no end token"):
        dasktok.info(whole, make("d/d", append_eod=False))


def test_olmo_gets_the_real_names_and_only_lines_that_give_the_shares(make):
    ordered, shuffled = make(f"{ODD}/a", format="olmo"), make("b/b", 170, format="olmo", shuffle=True)
    info = dasktok.info(ordered)
    assert yaml.safe_load(printable(info.trainer_config))["paths"] == info.files
    blend = dasktok.info(ordered, shuffled, weights=[1, 1])
    paths, tokens = yaml.safe_load(printable(blend.trainer_config))["paths"], [each.tokens for each in blend.datasets]
    listed = paths.count(*info.files) * tokens[0], (len(paths) - paths.count(*info.files)) * tokens[1]
    assert listed[0] / sum(listed) == pytest.approx(0.5, rel=0.02) and "source_name" not in blend.trainer_config
    assert yaml.safe_load(dasktok.info(ordered, shuffled, weights=[1, 1000]).trainer_config) is None
    exact = dasktok.info(make("c/c", format="olmo", shuffle=True), shuffled, weights=[1, 999]).trainer_config
    assert "target_ratio: 0.001" in exact and "paths" not in yaml.safe_load(exact)


def test_parquet_gets_no_lines_that_ignore_the_weights(make):
    names = make("a/a", format="parquet"), make("b/b", format="parquet")
    assert "SFTTrainer" in dasktok.info(*names).trainer_config
    assert "SFTTrainer" not in dasktok.info(*names, weights=[3, 1]).trainer_config


def test_nanotron_gets_weights_that_follow_the_tokens(make):
    blend = dasktok.info(make(f"{ODD}/a", 300, format="datatrove"), make("b/b", format="datatrove"))
    config = yaml.safe_load(printable(blend.trainer_config))
    assert config["dataset_folder"] == [f"file://{os.path.abspath(each)}" for each in (ODD, "b")]
    assert config["dataset_weights"] == pytest.approx([each.tokens / blend.tokens for each in blend.datasets], abs=1e-6)


def test_a_merge_shows_only_its_own_options(make, client):
    dasktok.merge(
        [make("a/a", strip=True, count=50), make("b/b")], output_prefix="all/all", shuffle=True, client=client
    )
    assert dasktok.info("all/all").options == {"input": ["a/a", "b/b"], "shuffle": True}

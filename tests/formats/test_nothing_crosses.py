"""The law that nothing crosses, for files: a format whose lines would mix the two sides stops its run."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

import dasktok
from dasktok import DasktokError
from dasktok.formats import FORMATS, Format, llmc
from dasktok.formats.datatrove import Datatrove
from dasktok.formats.manifest import Output
from dasktok.formats.output import OutputSpec
from dasktok.stages.write.stage import check_nothing_crosses
from tests.support.jobs import make_texts, write_jsonl

KINDS = [*((name, False) for name in FORMATS), ("olmo", True), ("parquet", True)]


def check(format, masked=False, validation=0.1):
    spec = OutputSpec("/out/d [a]'ta", format, np.dtype("<u2"), ("te xt",), validation, False, 10, masked)
    numbers = range(1 if spec.format.one_file else 11)
    stems = ((side, spec.stem(side, "te xt", number)) for side in spec.splits for number in numbers)
    check_nothing_crosses(spec, [Output(stem, "te xt", 1, 1, 10, side) for side, stem in stems], 400)


@pytest.mark.parametrize(("format", "masked"), KINDS)
def test_lines_that_swap_the_sides_are_caught_in_every_format(format, masked, monkeypatch):
    check(format, masked)
    check(format, masked, validation=None)
    kind = type(FORMATS[format])
    real = kind.trainer_lines

    def swapped(self, given):
        (own,) = given.portions
        lines = real(self, replace(given, portions=[replace(own, tokens=own.valid_tokens, valid_tokens=own.tokens)]))
        return {name: text.replace("[train, val]", "[val, train]") for name, text in lines.items()}

    if format == "nanogpt":  # its lines name only the folder, and the files' names decide the sides
        monkeypatch.setattr(kind, "stem", lambda _, base, split, n: f"{base}/{'val' if split == 'train' else 'train'}")
    monkeypatch.setattr(kind, "trainer_lines", swapped)
    with pytest.raises(DasktokError, match="would train on the held-out file"):
        check(format, masked)


@pytest.mark.parametrize(
    ("pattern", "fault"),
    [
        (lambda stems, ending: stems[0].rsplit("_", 2)[0] + "_*.bin", "train on the held-out"),
        (lambda stems, ending: stems[0].replace("_val_", "_train_")[:-2] + "*.bin", "validate on the training"),
        (lambda stems, ending: stems[0][:-1] + "[0-9].bin", "leave out"),
    ],
)
def test_a_pattern_that_matches_too_much_or_too_little_is_caught(pattern, fault, monkeypatch):
    monkeypatch.setattr(llmc, "file_pattern", pattern)
    with pytest.raises(DasktokError, match=fault):
        check("llmc")


@pytest.fixture
def source():
    return write_jsonl("in.jsonl", make_texts(60))


def test_a_run_that_puts_both_sides_in_one_folder_publishes_nothing(tokenize, source, monkeypatch):
    monkeypatch.setattr(Datatrove, "side_start", Format.side_start)
    with pytest.raises(DasktokError, match=r"nanotron would train on the held-out file data_valid_text_document\.ds"):
        tokenize(source, format="datatrove", validation=0.3)
    assert not list(Path("out").glob("data_*")) and not Path("out/data.manifest.json").exists()


def test_a_stored_dataset_with_both_sides_in_one_folder_opens_and_gets_lines_once_it_is_merged(
    tokenize, source, monkeypatch, client
):
    with monkeypatch.context() as patch:
        patch.setattr(Datatrove, "side_start", Format.side_start)
        patch.setattr("dasktok.stages.write.stage.check_nothing_crosses", lambda *_: None)
        old = tokenize(source, format="datatrove", validation=0.3)
    lines = dasktok.info("out/data").trainer_config
    assert yaml.safe_load(lines) is None and "data_valid_text_document.ds" in lines and dasktok.verify("out/data")

    dasktok.merge("out/data", output_prefix="new/data", client=client)
    (folder,) = yaml.safe_load(dasktok.info("new/data").trainer_config)["dataset_folder"]
    assert folder.endswith("/new/data/train") and dasktok.verify("new/data")
    assert len(dasktok.open("new/data/train/text_document.ds")) == len(old) == 60 - len(dasktok.open("new/data/val"))
    assert yaml.safe_load(dasktok.info("new/data_valid").trainer_config) is None


def test_nanotron_gets_no_folder_that_also_holds_a_neighbour(tokenize, source):
    tokenize(source, format="datatrove", output_prefix="o[u]t/a")
    assert yaml.safe_load(dasktok.info("o[u]t/a").trainer_config)["dataset_folder"]
    report = tokenize(source, format="datatrove", output_prefix="o[u]t/b").report
    for lines in *report.trainers.values(), dasktok.info("o[u]t/a").trainer_config:
        assert yaml.safe_load(lines) is None and "a folder to itself" in lines


def test_a_file_that_the_trainer_would_misread_is_not_written(tokenize, source, monkeypatch):
    monkeypatch.setattr(type(FORMATS["megatron"]), "cautions", lambda *_: ["holds too many sequences."])
    with pytest.raises(DasktokError, match="too many sequences"):
        tokenize(source)

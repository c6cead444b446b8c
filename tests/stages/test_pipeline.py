"""What a rerun keeps when its options change, and what a new stage gets for free."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import dasktok
from dasktok import pipeline
from dasktok.core.ledger import Changes
from dasktok.stages.base import map_shards
from dasktok.stages.shards import fields
from dasktok.stages.shuffle import Shuffle
from dasktok.stages.split import Split
from dasktok.stages.tokenize.stage import Tokenize
from tests.support.jobs import digests, make_texts, write_jsonl

TEXTS = make_texts(600)


@pytest.fixture
def source():
    return write_jsonl("in.jsonl", TEXTS)


@pytest.fixture
def unfinished(tokenize, source, monkeypatch):
    """Runs a job up to its merge."""

    def run(**options):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("dasktok.stages.write.stage.merge", lambda *_: 1 / 0)
            tokenize(source, partition_size="10kB", **options)

    return run


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"shuffle": True}, {"shuffle": True, "seed": 5}),
        ({"validation": 0.3}, {}),
        ({"validation": 0.3}, {"validation": 0.1, "shuffle": True, "tokens_per_file": 3000}),
        (
            {"count": 200, "shuffle": True, "validation": 0.4},
            {"count": 200, "shuffle": True, "validation": 0.5, "tokens_per_file": 900},
        ),
    ],
)
def test_options_of_later_stages_keep_the_tokenized_shards(tokenize, source, unfinished, before, after):
    unfinished(**before)
    if before.get("validation"):  # the rerun then tokenizes too, and the two kinds of shard must go together
        (next(Path("out/data.shards").glob("*/tokenizer.json")).parent / "records/000003.json").unlink()
    report = tokenize(source, **after).report
    assert report.shards_reused > 5 and report.shards_written == (2 if before.get("validation") else 0)
    tokenize(source, output_prefix="fresh/data", **after)
    assert digests("out/data") == digests("fresh/data") and not os.path.exists("out/data.shards")


def test_a_first_validation_share_tokenizes_again(tokenize, source, unfinished):
    unfinished()
    assert tokenize(source, validation=0.3).report.shards_reused == 0
    tokenize(source, output_prefix="fresh/data", validation=0.3)
    assert digests("out/data") == digests("fresh/data")


def test_a_first_run_with_validation_makes_no_second_pass(tokenize, source):
    assert "split" not in tokenize(source, validation=0.3).report.stage_seconds


@pytest.mark.parametrize(("stage", "reuses_tokens"), [(Tokenize, False), (Shuffle, True)])
def test_a_new_version_of_a_stage_redoes_it_and_what_follows(
    tokenize, source, unfinished, monkeypatch, stage, reuses_tokens
):
    tokenize(source, shuffle=True, output_prefix="done/data")
    unfinished(shuffle=True)
    folders = set(os.listdir("out/data.shards"))
    monkeypatch.setattr(stage, "version", stage.version + 1)
    unfinished(shuffle=True)
    assert len(set(os.listdir("out/data.shards")) - folders) == (1 if reuses_tokens else 2)
    with pytest.raises(dasktok.DasktokError, match="already holds a dataset"):
        tokenize(source, shuffle=True, output_prefix="done/data")


def test_a_clash_with_a_finished_dataset_names_both_values(tokenize, source, small_tokenizer, capsys):
    gone, kept = write_jsonl("gone.jsonl", ["a"]), write_jsonl("kept.jsonl", ["b"])
    tokenize([source, gone, kept], shuffle=True)
    size = os.path.getsize(source)
    inputs = [write_jsonl(source, TEXTS[:-1]), kept, write_jsonl("new.jsonl", ["c"])]
    with pytest.raises(dasktok.DasktokError) as error:
        tokenize(inputs, shuffle=True, seed=7, strip=True)
    assert str(error.value).splitlines()[1:-1] == [
        "  `strip`: off there, on now",
        "  `seed`: 1234 there, 7 now",
        f"  {os.path.abspath(source)}: {size:,} bytes there, {os.path.getsize(source):,} now",
        f"  {os.path.abspath('new.jsonl')}: an input now, but not there",
        f"  {os.path.abspath(gone)}: an input there, but not now",
    ]
    capsys.readouterr()
    dasktok.plan(inputs, tokenizer=small_tokenizer, output_prefix="out/data", shuffle=True, seed=7)
    assert "`seed`: 1234 there, 7 now" in capsys.readouterr().err


def test_a_clash_with_unfinished_work_names_only_what_decides_its_shards(
    tokenize, source, unfinished, small_tokenizer, capsys
):
    unfinished()
    options = {"tokenizer": small_tokenizer, "eod_token": "<eod>", "append_eod": True, "strip": True, "shuffle": True}
    for call in (dasktok.plan, tokenize):
        capsys.readouterr()
        call(source, output_prefix="out/data", **options)
        messages = capsys.readouterr().err
        assert "`strip`: off there, on now" in messages and "shuffle" not in messages


@dataclass(frozen=True)
class Mapped:
    change: object
    name: str
    version = 1
    options = None

    def of(self, job):
        return self

    def run(self, shards, run):
        def reporting(documents):
            changed = change(documents)
            return changed, Changes({name: len(documents) - len(changed)})

        change, name = self.change, self.name
        return map_shards(self, reporting, shards, run)


def test_a_new_stage_can_drop_documents_and_its_field_survives_a_shuffle(tokenize, source, monkeypatch):
    odd = fields.Field("odd", "token", 0)

    def drop_and_mark(documents):
        kept = documents.pick(np.flatnonzero(np.diff(documents.bounds(0)[1]) >= 20))
        return kept | {odd: kept[fields.ids(0)] % 2 == 1}

    def zero_the_marked(documents):
        return documents | {fields.ids(0): np.where(documents[odd], 0, documents[fields.ids(0)]).astype("<u2")}

    plain = tokenize(source, shuffle=True, min_length=20, output_prefix="plain/data")
    stages = Split, Mapped(drop_and_mark, "mark"), Shuffle, Mapped(zero_the_marked, "zero")
    monkeypatch.setattr(pipeline, "MIDDLE_STAGES", stages)
    monkeypatch.setattr("dasktok.stages.sort.GROUP_BYTES", 1)
    data = tokenize(source, shuffle=True, partition_size="20kB")
    assert [ids.tolist() for ids in data] == [np.where(ids % 2, 0, ids).tolist() for ids in plain]
    assert data.report.dropped == {"mark": 600 - len(data)} and data.report.rows_filtered == 600 - len(data) > 0
    assert dasktok.verify("out/data") and not os.path.exists("out/data.shards")


def test_a_stage_that_drops_everything_is_named(tokenize, source, monkeypatch):
    nothing = Mapped(lambda documents: documents.pick(np.arange(0)), "picky")
    monkeypatch.setattr(pipeline, "MIDDLE_STAGES", (nothing, Shuffle))
    with pytest.raises(dasktok.DasktokError, match="600 dropped as `picky`"):
        tokenize(source, shuffle=True)

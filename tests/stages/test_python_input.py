import subprocess
import sys
from pathlib import Path

import dask.bag as db
import datasets
import pandas as pd
import pytest

import dasktok
from dasktok.sources import Transform
from tests.support.jobs import make_texts, write_jsonl

TEXTS = make_texts(300)
VIEWS = {
    "whole": lambda rows: rows,
    "contiguous": lambda rows: rows.select(range(40, 200)),
    "shuffled and filtered": lambda rows: rows.shuffle(seed=1).filter(lambda row: row["n"] % 3),
    "renamed": lambda rows: rows.remove_columns("text").rename_column("other", "text"),
    "joined": lambda rows: datasets.concatenate_datasets([rows.select([5, 1]), rows]),
}


def texts(data):
    return [data.text(n).removesuffix("<eod>") for n in range(len(data))]


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_a_dataset_gives_exactly_its_rows_in_its_order(tokenize, tmp_path, view, on_disk):
    rows = datasets.Dataset.from_dict({"text": TEXTS, "other": TEXTS[::-1], "n": range(300)})
    if on_disk:
        rows.save_to_disk(tmp_path / "saved", num_shards=3)
        rows = datasets.load_from_disk(tmp_path / "saved")
    rows = VIEWS[view](rows)
    data = tokenize(rows, partition_size="5kB", id_column="n")
    assert texts(data) == list(rows["text"]) and data.report.shards_written > 2
    assert (data.source(-1).row, data.row_id(-1)) == (len(rows) - 1, str(rows[-1]["n"]))
    assert tokenize(rows, id_column="n").report.already_finished
    with pytest.raises(dasktok.DasktokError, match="overwrite=True"):
        tokenize(rows.select(range(1, len(rows))), id_column="n")


def test_a_dataset_dict_and_a_missing_column(tokenize):
    splits = datasets.DatasetDict(test=datasets.Dataset.from_dict({"body": ["a"]}))
    with pytest.raises(dasktok.DasktokError, match=r"no split 'train'.*test"):
        tokenize(splits)
    with pytest.raises(dasktok.DasktokError, match=r"no column 'text'.*body"):
        tokenize(splits, split="test")


def test_a_bag_of_strings_or_dicts(tokenize, client):
    bag = db.from_sequence(TEXTS, npartitions=7)
    assert texts(tokenize(bag.repartition(npartitions=3))) == TEXTS
    dicts = client.persist(bag.map(lambda text: {"doc": {"body": text}}).filter(lambda row: "7" in row["doc"]["body"]))
    assert texts(tokenize(dicts, columns="doc.body", overwrite=True)) == [text for text in TEXTS if "7" in text]
    with pytest.raises(dasktok.DasktokError, match=r"row 2 .*a number"):
        tokenize(db.from_sequence([{"text": "a"}, "b", {"text": 3}], npartitions=3), overwrite=True)


def test_a_data_frame_gives_its_rows_whatever_its_other_columns_hold(tokenize):
    frame = pd.DataFrame({"text": TEXTS, "n": range(300), 7: [object(), 1, "a"] * 100}).iloc[::-1]
    data = tokenize(frame, where="n < 200", id_column="n", partition_size="5kB")
    assert (texts(data), data.row_id(0), data.source(0).row) == (TEXTS[199::-1], "199", 100)
    assert tokenize(frame.copy(), where="n < 200", id_column="n").report.already_finished
    sparse = pd.DataFrame({"text": pd.Categorical(["a", None, "b"])})
    assert [each for each in texts(tokenize(sparse, overwrite=True)) if each] == ["a", "b"]
    with pytest.raises(dasktok.DasktokError, match=r"<DataFrame> has no column 'Text'.*Did you mean"):
        tokenize(frame, columns="Text")
    with pytest.raises(dasktok.DasktokError, match=r"column text.*one type"):
        tokenize(pd.DataFrame({"text": ["a", 3]}))


def test_a_list_of_strings_or_dicts_gives_its_rows(tokenize):
    assert texts(tokenize(TEXTS, partition_size="5kB")) == TEXTS
    assert tokenize(["".join(text) for text in TEXTS]).report.already_finished
    with pytest.raises(dasktok.DasktokError, match="overwrite=True"):
        tokenize(TEXTS[::-1])
    assert texts(tokenize([{"text": "in.jsonl"}, {"text": "b"}], overwrite=True)) == ["in.jsonl", "b"]
    with pytest.raises(dasktok.DasktokError, match=r"<list>, row 3 .*a text under 'body'"):
        tokenize([{"text": "a"}] * 3 + [{"body": "b"}], partition_size=10, overwrite=True)


def test_a_list_of_paths_is_never_taken_for_texts(tokenize):
    paths = [write_jsonl("my data/a b.jsonl", ["a"]), "my data/*", "my data"]
    assert texts(tokenize(list(map(str, paths)))) == ["a"] * 3
    for missing in ("my other.jsonl", "my data/other", Path("my other")):
        with pytest.raises(dasktok.DasktokError, match="does not exist"):
            tokenize([missing])


@pytest.mark.parametrize(
    ("items", "why"),
    [
        (["my data", "Some text."], "'my data' looks like a path"),
        (["gone.jsonl", "Some text."], "'gone.jsonl' looks like a path"),
        (["my daat"], "close to 'my data'"),
        (["some other place"], "could be the name of a folder"),
        (["hello", "world"], "single word"),
    ],
)
def test_a_list_that_could_be_paths_or_texts_is_refused(tokenize, items, why):
    Path("my data").mkdir()
    with pytest.raises(dasktok.DasktokError, match=f"could hold paths or texts: .*{why}"):
        tokenize(items)


def test_a_transform_filters_and_templates(tokenize):
    source = write_jsonl("in.jsonl", [{"q": f"q{n}", "score": n} for n in range(20)])
    data = tokenize(source, transform=lambda row: f"Q: {row['q']}" if row["score"] % 2 else None, partition_size=99)
    assert texts(data) == [f"Q: q{n}" for n in range(1, 20, 2)]
    assert (data.report.rows_filtered, data.source(1).row) == (10, 3)
    with pytest.raises(dasktok.DasktokError, match=r"ZeroDivisionError.*line 8\."):
        tokenize(source, transform=lambda row: str(1 / (row["score"] - 7)), overwrite=True)


def test_a_transform_that_exits_is_a_bad_row_and_its_worker_lives(tokenize):
    with pytest.raises(dasktok.DasktokError, match=r"The transform raised SystemExit: 3.*in.jsonl, line 1\."):
        tokenize(write_jsonl("in.jsonl", ["a"]), transform=lambda row: sys.exit(3))


def test_a_module_that_workers_cannot_import_is_sent_and_its_edits_are_noticed(tokenize, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = write_jsonl("in.jsonl", ["a"])
    Path("own_filters.py").write_text("import own_helpers\ndef keep(row): return own_helpers.wrap(row['text'])")
    for mark in "!?":
        Path("own_helpers.py").write_text(f"def wrap(text): return text + {mark!r}")
        assert texts(tokenize(source, transform="own_filters:keep", overwrite=True)) == ["a" + mark]


def test_a_functions_fingerprint_follows_what_it_does_not_where_it_was_typed():
    code = "WORDS = {{'a', 'b', {word!r}}}\ndef long(text): return len(text) > {limit}\n"
    code += "def keep(row): return row['text'] if long(row['text']) or row['text'] in WORDS else None"

    def fingerprint(cell, blank_lines=0, word="c", limit=5):
        scope = {"__name__": "__main__"}
        exec(compile("\n" * blank_lines + code.format(word=word, limit=limit), cell, "exec"), scope)
        return Transform.of(scope["keep"]).fingerprint

    assert fingerprint("cell-1") == fingerprint("cell-2", blank_lines=3)
    assert len({fingerprint("cell"), fingerprint("cell", word="d"), fingerprint("cell", limit=6)}) == 3
    script = code.format(word="c", limit=5) + "\nimport dasktok.sources as s; print(s.Transform.of(keep).fingerprint)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == fingerprint("cell")

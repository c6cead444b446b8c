import json
import os
import pickle
from pathlib import Path

import pytest

import dasktok
from tests.support.jobs import write_jsonl

ROWS = [{"text": text, "title": f"T{n}"} for n, text in enumerate(["zero", "", ["two", " too"], "three"])]


@pytest.fixture
def data(tokenize):
    return tokenize(write_jsonl("in.jsonl", ROWS), columns=["text", "title"])


def test_it_behaves_like_a_sequence(data):
    documents = [ids.tolist() for ids in data]
    assert (len(data), data.tokens, documents[1]) == (4, sum(map(len, documents)), [])
    assert data[-1].tolist() == documents[3]
    for wanted in (slice(1, 3), slice(None, None, -2), slice(9, 12)):
        assert [ids.tolist() for ids in data[wanted]] == documents[wanted]
    assert pickle.loads(pickle.dumps(data)).text(2) == "two too<eod>"
    with pytest.raises(IndexError, match="has 4"):
        data[4]


@pytest.mark.parametrize(
    ("name", "text"),
    [("data.manifest.json", "three"), ("data_title_document.idx", "T3"), ("data_title_document", "T3")],
)
def test_it_opens_by_any_of_its_names_also_after_a_move(data, tmp_path, name, text):
    os.rename("out", "moved")
    opened = dasktok.open(f"moved/{name}")
    assert (opened.text(3), opened.source(3)) == (text + "<eod>", (str(tmp_path / "in.jsonl"), 3))


def test_files_with_no_manifest_give_ids_and_explain_the_rest(data):
    os.remove("out/data.manifest.json")
    opened = dasktok.open("out/data_text_document.bin")
    assert opened[3].tolist() == data[3].tolist() and opened.manifest is None
    with pytest.raises(dasktok.DasktokError, match="no dasktok manifest"):
        opened.source(0)


def test_what_cannot_be_opened_is_explained(data):
    with pytest.raises(dasktok.DasktokError, match="no dataset at"):
        dasktok.open("out/absent")
    with pytest.raises(dasktok.DasktokError, match="Did you mean title"):
        dasktok.open("out/data", column="titel")
    Path("out/data.manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(dasktok.DasktokError, match="newer dasktok"):
        dasktok.open("out/data")

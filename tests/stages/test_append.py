"""`--append`. Its combinations with the other options are in test_against_model.py."""

import json
import os
import shutil
from pathlib import Path

import dask.bag as db
import pytest

import dasktok
from dasktok.errors import DasktokError
from dasktok.stores import Disk, unpinned
from tests.stages import model
from tests.support.jobs import digests, make_texts, write_jsonl


def write(name, seed, bad=False):
    rows = [{"text": text, "id": f"{name}{at}"} for at, text in enumerate(make_texts(80, seed))]
    return write_jsonl(Path(f"in/{name}.jsonl").absolute(), [*rows[:9], *[{"text": 7}] * bad, *rows[9:]])


def spoil(file):
    """Only opening it could tell."""
    before = os.stat(file)
    Path(file).write_bytes(b"\xff" * before.st_size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def manifest(prefix):
    found = json.loads(Path(f"{prefix}.manifest.json").read_text())
    found["options"].pop("input")
    found["files"] = [(each["name"], each["crc32"]) for each in found["files"]]
    return found | {"created": None, "ledger": None}


@pytest.mark.parametrize(
    "options",
    [
        {"on_bad_row": "skip", "id_column": "id"},
        {"format": "olmo", "tokens_per_file": 3000, "shuffle": True, "validation": 0.2},
        {"format": "parquet", "pack": "fit", "max_length": 200},
        {"format": "llmc", "append_eod": None, "dedup": True},
    ],
    ids=lambda options: options.get("format", "megatron"),
)
def test_the_files_are_those_of_one_run_and_no_old_input_is_opened(tokenize, options):
    files = [
        write(name, seed, "on_bad_row" in options)
        for name, seed in zip("cba", (1, 2, 1 if "dedup" in options else 3), strict=True)
    ]
    tokenize(files, output_prefix="whole/data", **options)
    for count in (1, 2, 3):
        tokenize(files[count - 1 :: -1], append=True, **options)
        spoil(files[count - 1])
    assert manifest("out/data") == manifest("whole/data")
    assert tokenize("in", append=True, **options).report.already_finished


def test_without_the_flag_the_refusal_names_the_new_files(tokenize):
    write("a", 1)
    tokenize("in")
    new = write("b", 2)
    with pytest.raises(DasktokError, match=f"(?s){new}: an input now.*Add .?.?append"):
        tokenize("in")
    with pytest.raises(DasktokError, match=r"Add .?.?overwrite"):
        tokenize("in", strip=True)


def test_a_changed_file_or_recipe_is_refused(tokenize):
    old = write("a", 1)
    tokenize("in")
    before, _ = digests("out/data"), write("b", 2)
    with pytest.raises(DasktokError, match=r"(?s)only adds files.*strip.*: off there, on now"):
        tokenize("in", append=True, strip=True)
    shutil.move(old, "a.jsonl")
    with pytest.raises(DasktokError, match=r"seems to be .*in/a\.jsonl in a new place"):
        tokenize("a.jsonl", append=True)
    write("a", 3)
    with pytest.raises(DasktokError, match=r"(?s)only adds files.*a\.jsonl: .* bytes there"):
        tokenize("in", append=True)
    with pytest.raises(DasktokError, match="Python object"):
        tokenize(db.from_sequence(["a text"]), append=True)
    assert digests("out/data") == before


def test_a_file_that_is_no_longer_listed_stays(tokenize, capsys):
    old, new = write("a", 1), write("b", 2)
    tokenize([old, new], output_prefix="whole/data")
    tokenize(old)
    tokenize(old, count=100, output_prefix="some/data")
    os.remove(old)
    tokenize("in", append=True)
    assert model.stored("out/data") == model.stored("whole/data")
    assert "1 file no longer listed" in capsys.readouterr().err
    with pytest.raises(DasktokError, match="has to read all of its input again"):
        tokenize("in", append=True, count=100, output_prefix="some/data")


def test_new_files_may_give_nothing(tokenize):
    write("a", 1)
    tokenize("in", min_length=3)
    write_jsonl(Path("in/b.jsonl"), [{"text": ""}])
    before = model.stored("out/data")
    assert tokenize("in", min_length=3, append=True).report.rows_read == 81 and model.stored("out/data") == before


@pytest.mark.parametrize("options", [{}, {"count": 100}], ids=["loaded", "tokenized again"])
def test_a_rerun_finishes_a_publishing_that_was_cut_off(tokenize, monkeypatch, options):
    files = [write("b", 1)]
    tokenize("in", **options)
    files.append(write("a", 2))
    tokenize(files, output_prefix="whole/data", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Disk, "commit_join", lambda *_: 1 / 0)
        tokenize("in", append=True, **options)
    assert not Path("out/data_text_document.bin").exists()
    tokenize("in", append=True, partition_size="2kB", **options)
    assert digests("out/data") == digests("whole/data") and not Path("out/data.shards").exists()


def test_a_merged_dataset_is_refused(tokenize, client):
    tokenize(write("a", 1), output_prefix="a/data")
    dasktok.merge("a/data", output_prefix="out/data", client=client)
    with pytest.raises(DasktokError, match=r"made by `dasktok\.merge`"):
        tokenize("in", append=True)


def test_a_hub_file_keeps_its_address_through_commits():
    one, other = (f"hf://datasets/me/web@{digit * 40}/a.jsonl" for digit in "12")
    assert unpinned(one) == unpinned(other) != unpinned(one.replace("a.jsonl", "b.jsonl"))

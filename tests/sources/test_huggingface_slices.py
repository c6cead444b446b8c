import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dasktok
from dasktok.errors import InputError, UsageError
from dasktok.sources import ReadOptions, Source, huggingface
from tests.sources.reading import jsonl, read_all, resolve, write

ROWS = [f"row {number}" for number in range(250)]


@pytest.fixture
def files(tmp_path):
    write(tmp_path / "a.jsonl", jsonl(*ROWS[:50]))
    write(tmp_path / "b.jsonl", b"")
    write(tmp_path / "c.jsonl.gz", gzip.compress(jsonl(*ROWS[50:100])))
    pq.write_table(pa.table({"text": ROWS[100:200]}), tmp_path / "d.parquet", row_group_size=7)
    write(tmp_path / "e.csv", "\n".join(["text", *ROWS[200:]]).encode())
    return resolve(tmp_path).files


def select(expression, files):
    return Source(huggingface.select(expression, {"train": lambda: files}, "data", ReadOptions(("text",))))


def test_slices_take_the_rows_that_datasets_takes(files):
    from datasets.arrow_reader import ReadInstruction

    chance = random.Random(0)
    for _ in range(150):
        unit, limit = chance.choice([("%", 100), ("", 270)])
        start, stop = (
            chance.choice(["", f"{bound}{unit}", f"{bound}{unit}"])
            for bound in sorted(chance.randint(-limit, limit) for _ in "ab")
        )
        expression = f"train[{start}:{stop}]+train[3:4]"
        ranges = ReadInstruction.from_spec(expression).to_absolute({"train": len(ROWS)})
        expected = [row for each in ranges for row in ROWS[each.from_ : each.to]]
        assert read_all(select(expression, files), size=300).cells[0] == expected, expression


def test_files_past_the_slice_are_never_opened(files, tmp_path):
    (tmp_path / "d.parquet").unlink()
    assert read_all(select("train[48:52]", files)).cells[0] == ROWS[48:52]


@pytest.mark.parametrize("expression", ["train[1]", "train[:1.5%]", "train[5:2]", "train[:101%]", "train+", "t[::2]"])
def test_a_malformed_slice_is_refused(files, expression):
    with pytest.raises(UsageError, match="--split"):
        select(expression, files)


def test_a_slice_with_no_rows_is_refused(files):
    with pytest.raises(InputError, match="takes no rows"):
        select("train[900:]", files)


def test_a_sliced_run_keeps_true_row_numbers_and_minds_only_its_own_bad_rows(tokenize, tmp_path):
    write(tmp_path / "in/a.jsonl", b"broken\n" + jsonl(*ROWS[1:7]) + b"broken\n" + jsonl(*ROWS[8:10]))
    write(tmp_path / "in/b.jsonl", jsonl(*ROWS[10:14]) + b"broken\n")
    data = tokenize(tmp_path / "in", split="train[5:12]+train[2:3]", on_bad_row="skip")
    assert [data.text(n).removesuffix("<eod>") for n in range(len(data))] == [ROWS[n] for n in (5, 6, 8, 9, 10, 11, 2)]
    assert [data.source(n).row for n in range(len(data))] == [5, 6, 8, 9, 0, 1, 2]
    manifest = json.loads((tmp_path / "out/data.manifest.json").read_text())
    assert (manifest["rows_read"], manifest["rows_skipped"]) == (8, 1)
    skipped = json.loads((tmp_path / "out/data.skipped.jsonl").read_text())
    assert (skipped["row"], skipped["line"]) == (7, 8)
    assert dasktok.verify(tmp_path / "out/data", against_source=True)

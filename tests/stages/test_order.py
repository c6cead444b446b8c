"""Shuffle, count and validation."""

import collections
import gzip
import os
from pathlib import Path

import numpy as np
import pytest

import dasktok
from dasktok.clusters.executor import Executor
from dasktok.core.order import Order
from dasktok.stages.shards import sound_record
from tests.support.jobs import digests, make_texts, sources, write_jsonl

TEXTS = make_texts(2000)
ROWS = [{"text": [text, "two"] if n % 7 == 0 else text, "title": f"T{n}", "id": n} for n, text in enumerate(TEXTS)]


def rows_of(data):
    return [each.row for each in sources(data)]


@pytest.fixture
def source():
    return write_jsonl("in.jsonl", ROWS)


@pytest.fixture
def small_runs(monkeypatch):
    """So that a small corpus takes three passes."""
    monkeypatch.setattr("dasktok.stages.sort.GROUP_BYTES", 1)
    monkeypatch.setattr("dasktok.stages.sort.MOST_FAN", 3)


@pytest.mark.parametrize("total", [1, 2, 255, 256, 257, 70_001])
def test_the_order_is_a_permutation(total):
    assert np.array_equal(np.sort(Order(5, total).positions(np.arange(total))), np.arange(total))


def test_every_order_of_a_few_documents_is_as_likely():
    counts = collections.Counter(tuple(Order(seed, 4).positions(np.arange(4))) for seed in range(192))
    assert len(counts) == 24 and sum((count - 8) ** 2 / 8 for count in counts.values()) < 50  # chi-square, p = 0.001


def test_a_shuffle_is_a_uniform_permutation_with_columns_and_sources_aligned(tokenize, source, small_runs):
    options = {"columns": ["text", "title"], "id_column": "id", "partition_size": "30kB"}
    plain, data = tokenize(source, output_prefix="plain/data", **options), tokenize(source, shuffle=True, **options)
    rows, titles = rows_of(data), dasktok.open("out/data", column="title")
    assert sorted(rows) == list(range(2000))
    assert all(np.array_equal(ids, plain[row]) for ids, row in zip(data, rows, strict=True))
    assert [(titles.text(n), data.row_id(n)) for n in range(50)] == [(f"T{row}<eod>", str(row)) for row in rows[:50]]
    # Each tenth of the input is spread evenly over the tenths of the output: chi-square on 81 degrees, p = 0.001.
    table = np.histogram2d(rows, range(2000), bins=10)[0]
    assert ((table - 20) ** 2 / 20).sum() < 126
    assert (np.abs(np.diff(rows)) == 1).sum() < 10
    assert dasktok.verify("out/data", against_source=True).problems == []


def test_the_order_depends_on_the_seed_and_the_input_alone(tokenize, source, monkeypatch, request):
    tokenize(source, shuffle=True, output_prefix="whole/data")
    assert rows_of(tokenize(source, shuffle=True, seed=0, output_prefix="other/data")) != rows_of(
        dasktok.open("whole/data")
    )
    request.getfixturevalue("small_runs")
    Path("in.jsonl.gz").write_bytes(gzip.compress(Path(source).read_bytes()))
    tokenize("in.jsonl.gz", shuffle=True, partition_size="5kB", output_prefix="packed/data")
    tokenize(source, shuffle=True, partition_size="50kB")
    assert digests("out/data") == digests("packed/data") == digests("whole/data")


@pytest.fixture
def after_each_sort_task(monkeypatch):
    calls = Executor.calls

    def watch(look):
        def watched(executor, name, function, *more):
            for each in calls(executor, name, function, *more):
                yield each
                if name == "shuffle" and function is not sound_record:
                    look()

        monkeypatch.setattr(Executor, "calls", watched)

    return watch


@pytest.mark.parametrize(("share", "damaged"), [(0.4, None), (0.4, "1-*.run"), (0.9, "*/0*.table")])
def test_an_interrupted_shuffle_goes_on(tokenize, source, small_runs, after_each_sort_task, share, damaged):
    tasks = []
    after_each_sort_task(lambda: tasks.append(1))
    tokenize(source, shuffle=True, partition_size="30kB", output_prefix="whole/data")
    whole, tasks = len(tasks), []

    def interrupt():
        tasks.append(1)
        if len(tasks) == int(share * whole):
            raise KeyboardInterrupt

    after_each_sort_task(interrupt)
    with pytest.raises(KeyboardInterrupt):
        tokenize(source, shuffle=True, partition_size="30kB")
    (folder,) = (runs.parent for runs in Path("out").rglob("runs"))
    for path in folder.parent.rglob(damaged) if damaged else ():
        if folder in path.parents:
            os.truncate(path, 10)
    assert tokenize(source, shuffle=True).report.shards_written == 0
    assert digests("out/data") == digests("whole/data") and not os.path.exists("out/data.shards")
    assert damaged or len(tasks) <= whole


def test_a_sort_deletes_its_runs_as_it_reads_them(tokenize, source, monkeypatch, after_each_sort_task):
    monkeypatch.setattr("dasktok.stages.sort.GROUP_BYTES", 1)
    files = []
    after_each_sort_task(lambda: files.append(len(list(Path("out").rglob("*.run")))))
    tokenize(source, shuffle=True, partition_size="50kB")
    assert len(set(files[files.index(max(files)) :])) > 10 and files[-1] < max(files) / 10


@pytest.mark.parametrize(
    ("count", "shuffle"), [(1, False), (700, False), (5000, False), (1, True), (1999, True), (5000, True)]
)
def test_count_gives_the_first_rows_of_the_order_and_tokenizes_no_more(tokenize, source, count, shuffle):
    everything = tokenize(source, shuffle=shuffle, output_prefix="all/data")
    data = tokenize(source, shuffle=shuffle, count=count, partition_size="20kB")
    assert rows_of(data) == rows_of(everything)[:count]
    assert np.array_equal(np.concatenate(data[:]), np.concatenate(everything[:count]))
    assert sum(each["tokens"][0] for each in data.manifest["inputs"]) == data.tokens
    assert data.report.rows_read == (2000 if shuffle else min(count, 2000))
    assert data.report.rows_read - data.report.rows_filtered == len(data)


def test_count_stops_before_a_bad_row_but_not_after_one(tokenize, source):
    lines = Path(source).read_text().split("\n")
    Path(source).write_text("\n".join([*lines[:100], "{broken", *lines[100:]]))
    other = write_jsonl("other.jsonl", ["a"])
    assert len(tokenize([other, source, other], count=101)) == 101
    with pytest.raises(dasktok.DasktokError, match="line 101: "):
        tokenize([other, source, other], count=102, overwrite=True)
    data = tokenize(source, count=101, on_bad_row="skip", overwrite=True)
    assert (len(data), data.source(100).row, data.report.rows_skipped) == (101, 101, 1)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_text_keeps_its_side_when_the_corpus_grows(tokenize, shuffle):
    def sides(prefix):
        opened = [dasktok.open(prefix, split=split) for split in ("train", "valid")]
        return [[data.text(n) for n in range(len(data))] for data in opened]

    tokenize(write_jsonl("small.jsonl", TEXTS[:500]), validation=0.2, output_prefix="small/data")
    tokenize(
        write_jsonl("in.jsonl", TEXTS[::-1] + TEXTS[:300]), validation="20%", shuffle=shuffle, partition_size="40kB"
    )
    (small_train, small_valid), (train, valid) = sides("small/data"), sides("out/data")
    assert len(train) + len(valid) == 2300 and 0.17 < len(set(valid)) / 2000 < 0.23
    assert not set(train) & set(valid) and set(small_train) < set(train) and set(small_valid) < set(valid)
    assert len(dasktok.open("out/data_valid")) == len(valid) and os.path.exists("out/data_train_text_document.bin")
    assert dasktok.verify("out/data", against_source=True).problems == []


def test_a_side_with_no_tokens_is_an_error(tokenize):
    with pytest.raises(dasktok.DasktokError, match="validation=1e-09 leaves no token"):
        tokenize(write_jsonl("in.jsonl", TEXTS[:5]), validation=1e-9)


def test_a_bad_row_just_past_the_count_does_not_matter_even_in_the_first_batch(tokenize):
    source = write_jsonl("in.jsonl", ["a", "b", 3, "d"])
    assert len(tokenize(source, count=2)) == 2
    with pytest.raises(dasktok.DasktokError, match="line 3"):
        tokenize(source, count=3, overwrite=True)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"format": "olmo"},
        {"format": "datatrove"},
        # Here only encoding shows that a text gives no id.
        {"format": "datatrove", "tokenizer": "google-bert/bert-base-uncased", "add_special_tokens": False}
        | {"append_eod": False, "engine": "reference"},
    ],
    ids=["olmo", "datatrove", "no-ids"],
)
def test_count_is_exact_where_empty_rows_are_dropped(tokenize, options, shuffle):
    source = write_jsonl("in.jsonl", [["", None, " \n", text, text][n % 5] for n, text in enumerate(TEXTS[:200])])
    options = options | {"shuffle": shuffle, "partition_size": "6kB", "overwrite": True}
    everything = rows_of(tokenize(source, **options))
    for count in (3, 55, 150) if "tokenizer" not in options else (9,):
        assert rows_of(tokenize(source, count=count, **options)) == everything[:count]


def test_a_sample_is_sorted_by_many_tasks_and_not_by_one(tokenize, source, monkeypatch):
    from dasktok.stages.write import stage

    sizes, layout = [], stage.layout

    def watched(output, shards):
        sizes.extend(each.shard.extents[0].documents for each in shards)
        return layout(output, shards)

    monkeypatch.setattr(stage, "layout", watched)
    monkeypatch.setattr("dasktok.stages.sort.GROUP_BYTES", 1)
    tokenize(source, shuffle=True, count=100, partition_size="50kB")
    assert sum(sizes) == 100 and max(sizes) < 30

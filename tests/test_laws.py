"""A fault is planted inside the program, and the run must stop at the law that it breaks, with nothing published."""

import dataclasses
import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import dasktok
from dasktok.clusters.local import in_process
from dasktok.kernel.loading import load as load_kernel
from dasktok.sources import listing
from dasktok.sources.readers import arrow, json_rows, parquet, text
from dasktok.sources.readers import csv as delimited
from dasktok.sources.readers import json as jsonl
from dasktok.stages import dedup as keys
from dasktok.stages import lengths
from dasktok.stages import pack as windows
from dasktok.stages import sort as passes
from dasktok.stages.load import task as loading
from dasktok.stages.mix import Draw
from dasktok.stages.shards import fields
from dasktok.stages.tokenize import prepare as partitions
from dasktok.stages.tokenize import task as tokenizing
from dasktok.stages.write import index as layout
from tests.sources.reading import encoded, write
from tests.support.jobs import make_texts

ROWS = [{"text": " ".join(each.split()), "n": n} for n, each in enumerate(make_texts(120))]


@pytest.fixture(scope="module")
def client():
    """Its worker is a thread of this process, and so runs the planted faults."""
    with in_process("local", None) as client:
        yield client


def plant(monkeypatch, owner, name, fault):
    """`fault` is given the real function and then its arguments."""
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **keywords: fault(real, *arguments, **keywords))


def assert_stops(law, where, job):
    with pytest.raises(dasktok.DasktokError, match=f'The check "{law}" failed') as stopped:
        job()
    assert where in str(stopped.value)
    assert not [path for path in Path("out").glob("data*") if path.suffix != ".shards"]


def less_one(documents):
    return documents.pick(np.arange(1, len(documents)))


def less_a_line(block):
    return block._replace(padded=block.padded.partition(b"\n")[2])


def without_first(real, *arguments, **keywords):
    return itertools.islice(real(*arguments, **keywords), 1, None)


def less_a_text(real, block, reading):
    found = real(block, reading)
    return found and dataclasses.replace(found, cells=[own[1:] for own in found.cells], lines=found.lines[1:])


READER_FAULTS = {
    "a line is not scanned": ("jsonl", json_rows, "scan", less_a_text),
    "a line is not cut out": ("jsonl", jsonl, "owned_blocks", lambda real, *span: map(less_a_line, real(*span))),
    "the reader stops early": ("jsonl", jsonl, "owned_blocks", lambda real, *span: iter(())),
    "an item of an array": (
        "json", json_rows, "add_rows", lambda real, to, rows, at, *more, **kw: real(to, rows[1:], at[1:], *more, **kw)
    ),
    "a record is passed over": ("csv", delimited.Table, "rows", without_first),
    "a record is not parsed": ("csv", delimited.Table, "_records", without_first),
    "a line of text": ("txt", text, "_add", lambda real, to, data, line, how: line and real(to, data, line, how)),
    "a table's row": ("arrow", arrow, "_add", lambda real, to, table, reading: real(to, table.slice(1), reading)),
    "a row group": ("parquet", parquet, "_record_batches", without_first),
}  # fmt: skip


@pytest.mark.parametrize("fault", READER_FAULTS)
def test_a_reader_that_skips_a_row_stops_the_run(tokenize, monkeypatch, fault):
    kind, *planted = READER_FAULTS[fault]
    load_kernel()  # or no line would take the readers' fast path
    path = write(Path(f"rows.{kind}"), encoded(ROWS, kind))
    plant(monkeypatch, *planted)
    assert_stops("No row is lost", path.name, lambda: tokenize(path, text_unit="line"))


def losing(real, *arguments):
    documents, changes = real(*arguments)
    return less_one(documents), changes


STAGE_FAULTS = {
    "encode": ({"min_length": 5}, lengths.Limits, "apply", losing),
    "store": ({}, tokenizing, "write_shards", lambda real, to, n, parts, own: real(to, n, [less_one(parts[0])], own)),
    "dedup": ({"dedup": True}, keys, "keeping", losing),
    "cut": ({"dedup": True, "max_length": 9}, lengths, "_split", losing),
    "shuffle": ({"shuffle": True}, passes, "write_in_order", lambda real, own, all, *to: real(own, less_one(all), *to)),
    "pack": ({"max_length": 500, "pack": True}, windows, "_fitted", lambda real, all, *how: real(less_one(all), *how)),
    "write": ({}, layout, "_whole", lambda real, *of: (own := real(*of)) and dataclasses.replace(
        own, extent=dataclasses.replace(own.extent, documents=own.extent.documents - 1))),
}  # fmt: skip


@pytest.mark.parametrize("stage", STAGE_FAULTS)
def test_a_stage_that_loses_a_document_stops_the_run(tokenize, monkeypatch, stage):
    options, *planted = STAGE_FAULTS[stage]
    path = write(Path("rows.jsonl"), encoded(ROWS, "jsonl"))
    plant(monkeypatch, *planted)
    assert_stops("No row is lost", f"`{stage}`", lambda: tokenize(path, **options))


@pytest.mark.parametrize(
    ("stage", "options"),
    [
        ("load", {"train_tokens": 2000}),
        ("mix", {"train_tokens": 6000, "max_epochs": 5}),
        ("load", {"max_epochs": 0.5}),
    ],
)
def test_a_draw_that_loses_a_document_stops_the_merge(tokenize, client, monkeypatch, stage, options):
    tokenize(write(Path("rows.jsonl"), encoded(ROWS, "jsonl")), output_prefix="source/data")
    plant(monkeypatch, Draw, "of", lambda real, *drawn: less_one(real(*drawn)))
    assert_stops(
        "No row is lost",
        f"`{stage}`",
        lambda: dasktok.merge("source/data", output_prefix="out/data", client=client, **options),
    )


def test_loading_an_empty_document_less_stops_the_merge(tokenize, client, monkeypatch):
    tokenize(write(Path("rows.jsonl"), encoded([{"text": ""}, *ROWS], "jsonl")), output_prefix="source/data")
    plant(monkeypatch, loading, "write_shards", lambda real, to, n, parts, own: real(to, n, [less_one(parts[0])], own))
    assert_stops(
        "No row is lost", "`load`", lambda: dasktok.merge("source/data", output_prefix="out/data", client=client)
    )


def hiding_a_file(real, *arguments):
    source = real(*arguments)
    return dataclasses.replace(source, files=source.files[1:])


@pytest.mark.parametrize(
    ("given", "where", "planted"),
    [
        ("in", "`list`", (listing, "_select", hiding_a_file)),
        ("in/*.jsonl", "`list`", (listing, "_select", hiding_a_file)),
        ("in", "a.jsonl", (partitions, "partition", lambda real, *source, **how: real(*source, **how)[1:])),
        ("in", "b.jsonl", (partitions, "partition", lambda real, *source, **how: real(*source, **how)[:-1])),
    ],
)
def test_a_listing_or_a_plan_that_hides_a_file_stops_the_run(tokenize, monkeypatch, given, where, planted):
    for name in "ab":
        write(Path(f"in/{name}.jsonl"), encoded(ROWS, "jsonl"))
    plant(monkeypatch, *planted)
    size = os.path.getsize("in/a.jsonl") // 2 + 1
    assert_stops("No file is lost", where, lambda: tokenize(given, partition_size=size))


def all_for_training(documents):
    return documents | {fields.HELD_OUT: np.zeros(len(documents), bool)}


@pytest.mark.parametrize(
    ("options", "planted"),
    [
        (
            {"shuffle": True},
            (passes, "write_in_order", lambda real, own, all, *to: real(own, all_for_training(all), *to)),
        ),
        ({"max_length": 500, "pack": True}, (windows, "_fitted", lambda real, *how: all_for_training(real(*how)))),
    ],
)
def test_a_stage_that_lets_held_out_documents_cross_stops_the_run(tokenize, monkeypatch, options, planted):
    path = write(Path("rows.jsonl"), encoded(ROWS, "jsonl"))
    plant(monkeypatch, *planted)
    assert_stops("Nothing crosses", "held-out tokens", lambda: tokenize(path, validation=0.3, **options))

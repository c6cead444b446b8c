"""What holds for every format: it opens, verifies and converts, in any store, and its bytes follow from the input."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest

import dasktok
from dasktok import DasktokError, UsageError
from dasktok.formats import FORMATS
from dasktok.options.groups import OUTPUT_FORMATS
from tests.support.conversations import ids
from tests.support.jobs import make_texts, write_jsonl

NEW = [name for name, format in FORMATS.items() if format.version > 1]
TEXTS = [*make_texts(200), "long " * 300]


@pytest.fixture
def source():
    return write_jsonl("in.jsonl", TEXTS)


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.endswith("manifest.json"))
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in found}


def test_the_option_names_every_format():
    assert tuple(each.name for each in FORMATS.values()) == OUTPUT_FORMATS


@pytest.mark.parametrize("format", NEW)
def test_it_holds_the_documents_whatever_the_partitions_and_converts_both_ways(tokenize, source, client, format):
    split = {"validation": 0.2}
    cut = {} if format == "nanogpt" else {"tokens_per_file": 2500}
    tokenize(source, output_prefix="plain/data", **split)
    data = tokenize(source, format=format, partition_size="3kB", **split, **cut)
    for side in "train", "valid":
        found, right = dasktok.open("out/data", split=side), dasktok.open("plain/data", split=side)
        assert ids(found) == ids(right) and found.source(-1) == right.source(-1) and found.mask(0).all()
    assert dasktok.verify("out/data", against_source=True).problems == []
    assert data.manifest["format_version"] == 2 and not data[0].flags.writeable
    for output in data.manifest["outputs"]:
        assert len(dasktok.open(f"out/{output['stem']}{FORMATS[format].data_ending}")) == output["documents"]

    dasktok.merge("plain/data", output_prefix="there/data", format=format, client=client, **cut)
    dasktok.merge("out/data", output_prefix="back/data", format="megatron", partition_size="5kB", client=client)
    assert files("there") == files("out") and files("back") == files("plain")


@pytest.mark.parametrize("format", NEW)
def test_damage_is_found_by_verify_and_stops_a_merge(tokenize, source, client, format):
    tokenize(source, format=format)
    (path,) = map(Path, dasktok.info("out/data").files)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4] = b"\xff" * 4
    path.write_bytes(data)
    assert any("does not match its checksum" in each for each in dasktok.verify("out/data").problems)
    with pytest.raises(DasktokError, match=r"checksum|outside"):
        dasktok.merge("out/data", output_prefix="copy", client=client)
    path.write_bytes(data[:-3])
    with pytest.raises(DasktokError, match=path.name):
        dasktok.open("out/data")[0]


@pytest.mark.parametrize(("place", "format"), [("s3", "parquet"), ("s3", "mds"), ("gs", "litdata"), ("r2", "llmc")])
def test_a_bucket_gets_the_files_of_a_disk(tokenize, source, request, place, format):
    bucket, right = request.getfixturevalue(place), tokenize(source, format=format)
    data = tokenize(source, format=format, output_prefix=bucket.url("out/data"))
    assert data.manifest["files"] == right.manifest["files"] and ids(data) == ids(right)
    assert dasktok.verify(bucket.url("out/data")).problems == [] and bucket.keys("out/data.shards") == []


def test_a_folder_is_replaced_whole_and_never_read_as_input(tokenize, capsys):
    write_jsonl("data/in.jsonl", TEXTS)
    options = {"output_prefix": "data", "format": "mds"}
    tokenize("data", tokens_per_file=2000, validation=0.2, **options)
    assert tokenize("data", tokens_per_file=2000, validation=0.2, **options).report.already_finished
    assert len(dasktok.open("data/val")) == len(dasktok.open("data/val/index.json")) < len(dasktok.open("data/"))
    tokenize("data", overwrite=True, **options)
    assert set(files("data")) == {"in.jsonl", "index.json", *(f"shard.00000.{e}" for e in ("mds", "ends", "sources"))}
    assert "is a folder" not in capsys.readouterr().err


def test_what_stands_in_a_folders_way_is_left_alone(tokenize, source):
    Path("file").write_text("mine")
    write_jsonl("folder/index.json", ["mine"])
    with pytest.raises(DasktokError, match="must be a folder"):
        tokenize(source, output_prefix="file", format="nanogpt", overwrite=True)
    with pytest.raises(DasktokError, match=r"index\.json is in the way"):
        tokenize(source, output_prefix="folder", format="litdata")
    assert os.listdir("folder") == ["index.json"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "nanogpt", "tokens_per_file": 100}, "one file for each side"),
        ({"format": "llmc", "tokens_per_file": 2**31}, "at most 2,147,483,647 tokens"),
        ({"format": "mds", "columns": ["text", "title"]}, "holds one column"),
        ({"format": "megatron", "chat": True}, "These can: olmo, parquet, megatron-bridge"),
    ],
)
def test_what_a_format_has_no_room_for_is_refused(tokenize, source, options, message):
    with pytest.raises(UsageError, match=message):
        tokenize(source, **options)


def test_llmc_and_nanogpt_follow_their_own_scripts(tokenize, reference, client):
    texts = ["one", "", "a <|endoftext|> b", " padded "]
    plain = [reference.encode(text, split_special_tokens=True) for text in texts]
    options = {"tokenizer": "openai-community/gpt2", "append_eod": None}
    tokenize(write_jsonl("in.jsonl", texts), format="llmc", output_prefix="llmc", **options)
    tokenize("in.jsonl", format="nanogpt", output_prefix="nano", **options)
    right = [token for each in plain for token in (50256, *each)]
    assert np.fromfile("llmc_train_000000.bin", "<i4", 256).tolist() == [20240520, 1, len(right), *[0] * 253]
    assert np.fromfile("llmc_train_000000.bin", "<u2", offset=1024).tolist() == right
    assert np.fromfile("nano/train.bin", "<u2").tolist() == [*right[1:], 50256]
    assert not os.path.exists("nano/meta.pkl")


def test_wide_ids_get_llmcs_other_header_and_do_not_fit_nanogpt(tokenize):
    null = {"tokenizer": None, "tokenizer_type": "NullTokenizer", "vocab_size": 70_000, "append_eod": None}
    data = tokenize(write_jsonl("in.jsonl", ["69000 2"]), format="llmc", **null)
    assert np.fromfile("out/data_train_000000.bin", "<u4")[[0, 1, 2, 256, 257]].tolist() == [
        20240801,
        7,
        3,
        69999,
        69000,
    ]
    assert data[0].tolist() == [69999, 69000, 2]
    with pytest.raises(UsageError, match="16 bits"):
        tokenize("in.jsonl", format="nanogpt", output_prefix="nano", **null)

"""A dataset that is replaced while it is open, or that has more files than a process may hold."""

import errno
import json
import os
import pickle
import shutil

import pytest

import dasktok
from dasktok.errors import DatasetError, StoreError
from tests.support.jobs import cli, make_texts, write_jsonl

TEXTS = make_texts(300)
LOOKS = [lambda data: data[299], list, lambda data: data.source(0), lambda data: data.lengths()]


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_an_open_or_pickled_dataset_refuses_to_read_its_replacement(tokenize, request, store):
    options = {"output_prefix": request.getfixturevalue(store).url("out/data"), "overwrite": True}
    source = write_jsonl("in.jsonl", TEXTS)
    used, unused = tokenize(source, **options), dasktok.open(options["output_prefix"])
    last, saved = used[299].tolist(), pickle.dumps(used)
    tokenize(source, **options)
    assert used[299].tolist() == pickle.loads(saved)[299].tolist() == last
    tokenize(source, shuffle=True, **options)  # files of the same sizes
    for data in (used, unused, pickle.loads(saved)):
        for look in LOOKS:
            with pytest.raises(DatasetError, match="replaced"):
                look(data)


def test_another_tools_file_that_is_written_again_in_place_is_noticed(tokenize):
    tokenize(write_jsonl("in.jsonl", TEXTS))
    os.remove("out/data.manifest.json")
    data = dasktok.open("out/data_text_document.bin")
    saved = pickle.dumps(data)
    assert len(data[299])
    tokenize("in.jsonl", count=3, output_prefix="new/data")
    for ending in (".bin", ".idx"):
        shutil.copyfile(f"new/data_text_document{ending}", f"out/data_text_document{ending}")
    for look in (lambda: data[299], lambda: pickle.loads(saved)):
        with pytest.raises(DatasetError, match="replaced"):
            look()


def test_more_files_than_descriptors_can_be_verified_and_held(tokenize):
    data = tokenize(write_jsonl("in.jsonl", TEXTS[:80]), tokens_per_file=1)
    script = """
import json, resource, dasktok
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
print(json.dumps([dasktok.verify("out/data").problems, sum(map(len, list(dasktok.open("out/data"))))]))
"""
    assert json.loads(cli(program=["-c", script]).stdout) == [[], data.tokens]


def test_a_fault_of_the_machine_is_no_verdict(tokenize, monkeypatch):
    tokenize(write_jsonl("in.jsonl", TEXTS))

    def refuse(path):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr("pyarrow.memory_map", refuse)
    with pytest.raises(StoreError, match="Too many open files"):
        dasktok.verify("out/data")

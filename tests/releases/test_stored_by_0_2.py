"""What release 0.2 stored opens, verifies and counts as finished, and today's code writes the same tokens."""

import json
import shutil

import pytest

import dasktok
from dasktok.errors import DatasetError
from tests.support.conversations import CHATML, make_conversations
from tests.support.jobs import make_texts, write_jsonl

TEXT = {"input": "texts.jsonl", "tokenizer": "tokenizer.json", "eod_token": "<eod>", "append_eod": True}
CHAT = {"input": "talks.jsonl", "tokenizer": "tokenizer.json", "chat": True, "chat_template": "chat.jinja"}
JOBS = {
    "megatron": TEXT | {"shuffle": True, "validation": 0.2, "dedup": True},
    "olmo": TEXT | {"format": "olmo", "where": "n > 3"},
    "mds": TEXT | {"format": "mds", "max_length": 64, "pack": "concat"},
    "llmc": TEXT | {"format": "llmc", "count": 50},
    "truncated": TEXT | {"max_length": 20, "too_long": "truncate"},
    "chat": CHAT | {"max_length": 512, "pack": True, "too_long": "drop"},
    "dated": CHAT | {"chat_template": "dated.jinja"},
}
MIX = {"weights": [3, 1], "train_tokens": 1000}
SCRIPT = """
import dasktok, json, sys
from distributed import Client

jobs, mix = json.loads(sys.argv[1])
with Client(n_workers=1, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0") as client:
    for name, job in jobs.items():
        dasktok.tokenize(**job, output_prefix=f"{name}/data", engine="reference", client=client)
    dasktok.merge(["truncated/data"] * 2, output_prefix="mix/data", client=client, **mix)
"""


@pytest.fixture(scope="module")
def folder(python_of_0_2, small_tokenizer, tmp_path_factory):
    shutil.copy(small_tokenizer, folder := tmp_path_factory.mktemp("written"))
    write_jsonl(folder / "texts.jsonl", [{"text": text, "n": n} for n, text in enumerate(make_texts(200))])
    write_jsonl(folder / "talks.jsonl", [{"messages": each} for each in make_conversations(20)])
    (folder / "chat.jinja").write_text(CHATML)
    (folder / "dated.jinja").write_text("{{ strftime_now('%F %T') }}" + CHATML)
    python_of_0_2("-c", SCRIPT, json.dumps([JOBS, MIX]), cwd=folder)
    return folder


@pytest.mark.parametrize("name", [*JOBS, "mix"])
def test_a_dataset_opens_verifies_and_counts_as_finished(folder, client, monkeypatch, capsys, name):
    def run(prefix):
        if name == "mix":
            return dasktok.merge(["truncated/data"] * 2, output_prefix=prefix, client=client, **MIX)
        return dasktok.tokenize(**JOBS[name], output_prefix=prefix, client=client)

    monkeypatch.chdir(folder)
    old = dasktok.open(f"{name}/data")
    assert old.manifest["dasktok_version"] == "0.2.0" and dasktok.verify(f"{name}/data").problems == []
    assert run(f"{name}/data").report.already_finished
    assert ("An earlier version made" in capsys.readouterr().err) == (name in ("olmo", "chat", "dated", "mix"))
    if name == "mix":  # which draws other documents today, and records where it ended
        with pytest.raises(DatasetError, match="does not record where"):
            dasktok.merge("truncated/data", output_prefix="next/data", after="mix/data", client=client)
        assert dasktok.info("mix/data").changed_sources == []
    elif name != "dated":
        assert [each.tolist() for each in run(f"today/{name}/data")] == [each.tolist() for each in old]

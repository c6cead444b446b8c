"""Running dasktok in tests: a shared cluster for the API, a process for the command line, and small corpora."""

import hashlib
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import dasktok
from dasktok.dataset.token_file import TokenFile

GPT2 = "openai-community/gpt2"
EOD = 50256
WORDS = ["harbour", "the", "of", "Grüße", "naïve", "東京", "данные", "🙂", "don't", "4,096", "\n", "\t", "x" * 40, "—"]


def make_texts(count, seed=0, words=30):
    chance = random.Random(seed)
    return [f"{n} " + " ".join(chance.choices(WORDS, k=chance.randint(1, words))) for n in range(count)]


def write_jsonl(path, rows):
    """Each row is a dict, or else the value of its `text`."""
    lines = (json.dumps(row if isinstance(row, dict) else {"text": row}, ensure_ascii=False) + "\n" for row in rows)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(lines), encoding="utf-8")
    return str(path)


def digests(prefix):
    """A hash of each file of a dataset on disk, by what follows the prefix. Not the manifest, which has a date."""
    prefix = Path(prefix)
    files = (path for path in prefix.parent.iterdir() if path.name.startswith(prefix.name) and path.is_file())
    found = {path.name.removeprefix(prefix.name): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    return {ending: digest for ending, digest in found.items() if ending != ".manifest.json"}


def sources(data):
    """As `data.source` of each document, which reads a whole block of them for every call."""
    counts = np.diff(data._starts).tolist()
    files = (data._read(file, TokenFile.origins_between, 0, count) for file, count in enumerate(counts) if count)
    found = [data._source_row(row) for each in files for row in each.rows]
    assert all(found[n] == data.source(n) for n in range(0, len(data), 37))
    return found


def start_cli(*arguments, env=None, cwd=None, program=("-m", "dasktok")):
    return subprocess.Popen(
        [sys.executable, *program, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def cli(*arguments, status=0, timeout=120, **options):
    process = start_cli(*arguments, **options)
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.terminate()
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)


def loopback_cluster(**options):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(**{"threads_per_worker": 1, **addresses, **options})


@pytest.fixture(scope="session")
def client():
    with loopback_cluster(n_workers=2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="session")
def reference():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(GPT2)


@pytest.fixture(scope="session")
def small_tokenizer(tmp_path_factory):
    """A real byte-level BPE tokenizer.json that loads in milliseconds, for tests that run many jobs."""
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(make_texts(200), vocab_size=400, special_tokens=["<eod>"], show_progress=False)
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    tokenizer.save(str(path))
    return str(path)


@pytest.fixture(scope="session")
def small_flags(small_tokenizer):
    return ["--tokenizer", small_tokenizer, "--append-eod", "--eod-token", "<eod>"]


@pytest.fixture
def tokenize(client, small_tokenizer, tmp_path):
    """`dasktok.tokenize` on the shared cluster, with the small tokenizer, into `tmp_path/out/data`."""

    def run(input, **options):
        recipe = {} if "tokenizer" in options else {"tokenizer": small_tokenizer, "eod_token": "<eod>"}
        defaults = {"client": client, "append_eod": True, "output_prefix": tmp_path / "out" / "data", **recipe}
        return dasktok.tokenize(input, **defaults | options)

    return run

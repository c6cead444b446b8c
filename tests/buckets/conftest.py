import random
import string
from dataclasses import dataclass
from pathlib import Path

import pytest

import dasktok
from tests.support.jobs import digests, make_texts, write_jsonl


@dataclass(frozen=True)
class Corpus:
    """Input files, and what a run from disk to disk makes of them."""

    files: dict[str, bytes]
    texts: list[str]
    partition_size: str
    digests: dict[str, str]

    def put(self, place):
        for name, data in self.files.items():
            place.put(f"in/{name}", data)
        return place.url("in")


@pytest.fixture(scope="session")
def make_corpus(client, small_tokenizer, tmp_path_factory):
    def make(texts_by_file, partition_size):
        folder = tmp_path_factory.mktemp("corpus")
        paths = [Path(write_jsonl(folder / "in" / f"{n:02}.jsonl", texts)) for n, texts in enumerate(texts_by_file)]
        recipe = {"tokenizer": small_tokenizer, "eod_token": "<eod>", "append_eod": True}
        dasktok.tokenize(folder / "in", client=client, output_prefix=folder / "data", **recipe)
        texts = [text for texts in texts_by_file for text in texts]
        return Corpus({path.name: path.read_bytes() for path in paths}, texts, partition_size, digests(folder / "data"))

    return make


@pytest.fixture(scope="session")
def big_corpus(make_corpus):
    """About 18 MB of ids, in shards on both sides of S3's smallest part: the tokenizer cannot merge capitals."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_uppercase, k=24)) for _ in range(500)]
    texts = [[" ".join(chance.choices(words, k=400)) for _ in range(rows)] for rows in (290, 100, 290, 220)]
    return make_corpus(texts, "3MB")


@pytest.fixture(scope="session")
def small_corpus(make_corpus):
    return make_corpus([make_texts(100, seed) for seed in range(3)], "8kB")

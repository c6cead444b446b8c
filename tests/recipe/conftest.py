import shutil
from pathlib import Path

import pytest
import yaml

import dasktok
from tests.stages.model import write_benchmark
from tests.support.jobs import make_texts, write_jsonl


def rows(name, count, seed):
    texts = enumerate(make_texts(count, seed, words=12))
    return [{"id": f"{name}-{at}", "text": f"{name} {text}", "score": at % 5} for at, text in texts]


class Project:
    """A folder with raw sources, a tokenizer and a recipe. Tests run in the folder above it."""

    def __init__(self, folder, client, tokenizer):
        self.folder, self.client = Path(folder).absolute(), client
        for seed, name in enumerate(["books", "code", "web"]):
            write_jsonl(self.folder / "raw" / name / "a.jsonl", rows(name, 60, seed))
        write_benchmark(self.folder / "test.jsonl")
        shutil.copy(tokenizer, self.folder / "tokenizer.json")
        self.path = self.folder / "corpus.yaml"
        self.recipe = {
            "output": "tokens",
            "defaults": {"tokenizer": "tokenizer.json", "append_eod": True, "eod_token": "<eod>", "id_column": "id"},
            "sources": {
                "books": {"input": "raw/books"},
                "code": {"input": "raw/code/*.jsonl"},
                "web": {"input": "raw/web", "where": "score >= 1", "dedup_against": ["books"]},
            },
            "mixes": {
                "main": {"weights": {"web": 3, "books": 1}, "train_tokens": 600, "max_epochs": {"books": 2}},
                "anneal": {"weights": {"web": 1, "code": 1}, "train_tokens": 200, "after": ["main"]},
            },
        }

    def save(self):
        self.path.write_text(yaml.safe_dump(self.recipe, sort_keys=False))
        return self.path

    def build(self, *names, **options):
        return dasktok.build(self.save(), *names, client=self.client, **options)

    def copy(self, folder, *left_out):
        """As a checkout elsewhere: every file has a new time."""
        other = object.__new__(Project)
        vars(other).update(vars(self), folder=Path(folder).absolute(), path=Path(folder, "corpus.yaml").absolute())
        self.save()
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.folder, folder, copy_function=shutil.copy, ignore=shutil.ignore_patterns(*left_out))
        return other

    def files(self):
        """Each output file's content, without the folder's own path. Not the manifests, which have a date."""
        paths = (path for path in (self.folder / "tokens").rglob("*") if path.is_file())
        return {
            str(path.relative_to(self.folder)): path.read_bytes().replace(bytes(self.folder), b"")
            for path in paths
            if not path.name.endswith(".manifest.json")
        }

    def times(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.rglob("*") if path.name != "corpus.yaml"}


@pytest.fixture
def project(client, small_tokenizer):
    return Project("my [corpus]", client, small_tokenizer)

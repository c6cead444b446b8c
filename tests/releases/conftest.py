"""The releases, taken from the repository's history, and what 0.1 wrote."""

import gzip
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.jobs import make_texts, write_jsonl
from tests.support.servers import in_thread

HERE = Path(__file__).parent


def python_of(commit, tree):
    """Runs Python with that release in place of today's dasktok."""
    archive = subprocess.run(["git", "archive", commit, "dasktok"], cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {commit}: run `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tree, filter="data")

    def run(*arguments, status=0, **options):
        command, variables = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(tree)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=500, **options)
        assert done.returncode == status, done.stderr
        return done.stdout

    assert run("-c", "import dasktok; print(dasktok.__file__)", cwd=tree.parent).startswith(str(tree))
    return run


@pytest.fixture(scope="session")
def old_python(tmp_path_factory):
    return python_of("bd8719a", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def python_of_0_2(tmp_path_factory):
    return python_of("245f736", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def surface(old_python):
    return json.loads(old_python(HERE / "surface_of_0_1.py"))


@pytest.fixture(scope="session")
def written(old_python, small_tokenizer, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("written"), [*make_texts(599), ""]
    rows = [{"text": f"{text}. Then more." * bool(text), "title": f"T{n}", "id": n} for n, text in enumerate(texts)]
    plain = Path(write_jsonl(folder / "plain.jsonl", rows))
    write_jsonl(folder / "broken.jsonl", [3 if n % 70 == 5 else text for n, text in enumerate(make_texts(300, 1))])
    big = Path(write_jsonl(folder / "big.jsonl", make_texts(8000, 2, words=300)))
    (folder / "one.jsonl.gz").write_bytes(gzip.compress(big.read_bytes(), 1))
    (folder / "twice.csv").write_text("id,text\n1,one\nid,text\n2,two\n")
    shutil.copy(small_tokenizer, folder)
    with in_thread(ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))) as port:
        url = f"http://127.0.0.1:{port}/{plain.name}"
        old_python(HERE / "write_with_0_1.py", url, cwd=folder, status=-signal.SIGKILL)
    return SimpleNamespace(folder=folder, url=url)


@pytest.fixture
def in_written(written, in_own_folder, monkeypatch):
    monkeypatch.chdir(written.folder)
    return written

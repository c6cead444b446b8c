"""The loops are compiled once for each kind of CPU, and a small job never waits for that."""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dasktok
from dasktok.engines import with_engine
from dasktok.kernel import loading
from dasktok.options import TextOptions
from dasktok.stages.tokenize import prepare
from dasktok.tokenizers import cache, load_tokenizer
from tests.support.jobs import cli, digests, make_texts, write_jsonl

ROOT = Path(__file__).parents[2]


@pytest.fixture
def never_compiled(tmp_path, monkeypatch):
    """An empty cache, and the compilations that were asked for."""
    code, asked = bytes(loading.object_code()), []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(loading, "_loaded", [])
    monkeypatch.setattr(loading, "_compiled", lambda: asked.append(1) or code)
    return asked


def test_only_a_big_first_job_compiles_and_small_ones_then_use_its_code(tokenize, never_compiled, monkeypatch):
    source = write_jsonl("in.jsonl", make_texts(50))
    assert tokenize(source, output_prefix="first/data").report.engine == "reference" and not never_compiled
    with monkeypatch.context() as patch:
        patch.setattr(prepare, "WORTH_COMPILING", 100)
        assert tokenize(source, output_prefix="big/data").report.engine == "fast"
    monkeypatch.setattr(loading, "_loaded", [])
    assert tokenize(source).report.engine == "fast" and never_compiled == [1]
    assert digests("first/data") == digests("out/data")


def test_a_build_that_must_compile_says_why_it_waits(client, small_tokenizer, never_compiled, capsys):
    source = {"input": str(write_jsonl("in.jsonl", make_texts(5))), "near_dedup": True}
    recipe = {"output": "tokens", "defaults": {"tokenizer": str(small_tokenizer)}, "sources": {"web": source}}
    Path("corpus.yaml").write_text(json.dumps(recipe))
    dasktok.build("corpus.yaml", client=client)
    assert capsys.readouterr().err.count("Compiling") == len(never_compiled) == 1


def test_of_many_that_lack_an_entry_one_makes_it(never_compiled):
    made, together = [], threading.Barrier(8)

    def need(_):
        together.wait()
        return bytes(cache.made_once("entry", lambda: made.append(time.sleep(0.2)) or b"made"))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(need, range(8))) == [b"made"] * 8 and len(made) == 1


@pytest.mark.parametrize("cpu", [("another", ""), (None, "+another")], ids=["name", "features"])
def test_code_of_one_cpu_is_never_loaded_on_another(never_compiled, monkeypatch, cpu):
    monkeypatch.setattr(loading, "_name", loading._name.__wrapped__)
    loading.object_code()
    assert loading.is_compiled()
    name, features = loading._cpu()
    monkeypatch.setattr(loading, "_cpu", lambda: (cpu[0] or name, features + cpu[1]))
    assert not loading.is_compiled()


def test_a_missing_wheel_is_named(small_tokenizer, never_compiled, monkeypatch):
    monkeypatch.setattr(loading, "_name", loading._name.__wrapped__)
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    chosen = with_engine(load_tokenizer(TextOptions(tokenizer=small_tokenizer)), "auto")
    assert chosen.engine == "reference" and "numba is not installed" in chosen.reason


CHECKED = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic"}
OVERRUN = """
import numpy as np
from dasktok.kernel import loading
from dasktok.kernel.frame import Entry, Frame
kernel = loading.load()
print("loaded", flush=True)
kernel(Entry.SCAN_LINES, Frame(raw=np.zeros(8, np.uint8), size=8))
"""


@pytest.mark.timeout(900)
def test_the_loops_stay_in_bounds_and_need_no_vector_extensions():
    """A failed check ends the process."""
    variables = CHECKED | {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    assert cli(program=["-c", OVERRUN], env=variables, status=-6, timeout=600).stdout == "loaded\n"
    chosen = "fate or utf8 or overflowing or cut_into_pieces and (GPT-2 or Falcon) or nfc or long or any_order or tied"
    files = ["kernel/test_json_lines.py", *(f"engines/test_{name}.py" for name in ENGINE_TESTS)]
    arguments = "-q", "-p", "no:cacheprovider", "-k", chosen, *(f"tests/{name}" for name in files)
    cli(*arguments, program=["-m", "pytest"], env=variables | {"PYTEST_XDIST_WORKER": "own"}, cwd=ROOT, timeout=800)


ENGINE_TESTS = "byte_level", "configurations", "other_families"

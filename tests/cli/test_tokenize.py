import json
import os
from pathlib import Path

import pytest

import dasktok
from tests.support.jobs import GPT2, cli, make_texts, write_jsonl


def test_a_local_run_needs_no_set_up_and_prints_one_json_object():
    write_jsonl("in.jsonl", texts := make_texts(100))
    flags = ["--tokenizer-model", GPT2, "--json-keys", "text", "--append-eod", "--json", "--log-interval", 0.2]
    done = cli("--input", "in.jsonl", "--output-prefix", "out/data", *flags)
    result = json.loads(done.stdout)
    assert (result["rows_read"], result["documents"], result["engine"]) == (100, 100, "fast")
    assert (result["rows_skipped"], result["shards_written"], result["shards_reused"]) == (0, 1, 0)
    assert sorted(map(os.path.basename, result["files"])) == sorted(os.listdir("out"))
    assert "Dashboard  http://127.0.0.1:" in done.stderr and "preparing" in done.stderr
    assert dasktok.open("out/data").text(99) == texts[99] + "<|endoftext|>"


def test_a_schedulers_address_and_the_warning_about_no_separator(client, small_tokenizer):
    flags = ["--tokenizer", small_tokenizer, "--cluster", client.scheduler.address]
    done = cli("tokenize", "--input", write_jsonl("in.jsonl", ["a"]), "--output-prefix", "data", *flags)
    assert "no separator" in done.stderr and "no separator" not in done.stdout
    assert len(client.nthreads()) == 2


def test_a_script_without_a_main_guard_runs_once(small_tokenizer):
    write_jsonl("in.jsonl", ["a", "b"])
    call = f"dasktok.tokenize('in.jsonl', tokenizer={small_tokenizer!r}, output_prefix='data', workers=2)"
    Path("script.py").write_text(f"import dasktok\nprint('started')\nprint(len({call}))")
    assert cli(program=["script.py"]).stdout == "started\n2\n"


def test_help_imports_nothing_heavy():
    done = cli("--help", program=["-X", "importtime", "-m", "dasktok"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--output-prefix" in done.stdout and "dasktok.options" in imported
    assert not imported & {"numpy", "dask", "distributed", "transformers", "rich", "fsspec"}


def test_workers_import_no_transformers_datasets_or_numba():
    from distributed import Client

    from tests.support.jobs import loopback_cluster

    with loopback_cluster(n_workers=1) as cluster, Client(cluster, set_as_default=False) as client:
        dasktok.tokenize(write_jsonl("in.jsonl", ["a"]), tokenizer=GPT2, output_prefix="data", client=client)
        (modules,) = client.run(lambda: list(__import__("sys").modules)).values()
    assert "llvmlite" in modules and not {"transformers", "datasets", "numba"} & set(modules)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--apend-eod"], "Did you mean --append-eod?"),
        (["tokenise"], "Did you mean tokenize?"),
        ([], "Missing --input"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, message):
    assert message in cli(*arguments, status=2).stderr


def test_a_file_name_cannot_drive_the_terminal(small_flags):
    done = cli("--input", "a\x1b[2Jb.jsonl", "--output-prefix", "data", *small_flags, status=1)
    assert "\x1b" not in done.stderr and "x1b[2Jb.jsonl" in done.stderr


def test_the_modules_preloaded_for_workers_exist():
    """The fork server passes over one that does not, and every worker would then import it for itself."""
    from importlib.util import find_spec

    from dasktok.cli.head_start import PRELOADED

    assert all(map(find_spec, PRELOADED))

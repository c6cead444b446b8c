"""What release 0.1 stored opens, counts as finished and resumes. Today's code still writes and prints the same."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import dasktok
from dasktok.options import OPTIONS
from tests.releases.jobs import CASES, ITSELF, REBUILT, run
from tests.support.jobs import cli, digests

pytestmark = [pytest.mark.usefixtures("in_written"), pytest.mark.timeout(600)]
each_case = pytest.mark.parametrize("name", [name for name in CASES if name != "misread"])


def old_options():
    return json.loads(Path("finished/megatron/data.manifest.json").read_text())["options"].keys()


def manifest(prefix):
    """Without what differs from run to run, and without newer options that are at their defaults."""
    stored = json.loads(Path(f"{prefix}.manifest.json").read_text())
    files = [{key: file[key] for key in ("name", "size", "crc32")} for file in stored["files"]]
    if any(".tokenizer/" in file["name"] for file in files):  # which needs the second version of the manifest
        assert stored["format_version"] == 2
        files, stored["format_version"] = [file for file in files if ".tokenizer/" not in file["name"]], 1
    merged = [{key: each[key] for key in ("size", "documents", "tokens")} for each in stored["merged"]]
    reasons = "ledger", "listing", "dropped", "unused", "added", "notes", "benchmarks"  # `rows_filtered` has their sum
    for newer in (*reasons, "chat", "lineages"):
        stored.pop(newer, None)
    assert not any(stored.pop(newer, None) for newer in ("built", "draws", "listed", "near_duplicates"))
    assert not any([file.pop("crc32", None) for file in stored["inputs"]])  # noqa: C419 - it must pop them all
    defaults = json.loads(json.dumps({name: OPTIONS[name].default for name in OPTIONS.keys() - old_options()}))
    options = {name: value for name, value in stored["options"].items() if (name, value) not in defaults.items()}
    options |= {"input": len(stored["options"]["input"])}
    new_counts = ("target_tokens", "packs", "pack_length")
    for counts in stored, *stored["outputs"]:
        assert not any(counts.pop(name, None) for name in new_counts)
    return stored | {
        "created": "",
        "dasktok_version": "",
        "fingerprint": "",
        "engine": "",
        "files": files,
        "merged": merged,
        "options": options,
    }


@each_case
def test_a_dataset_opens_verifies_and_counts_as_finished(client, name):
    prefix = f"finished/{name}/data"
    data = dasktok.open(prefix)
    assert sum(map(len, data)) == data.tokens > 0
    assert data.text(0).endswith(CASES[name].options.get("eod_token", "<eod>")) and Path(data.source(0).file).exists()
    assert dasktok.verify(prefix, against_source=data.manifest["one_recipe"]).problems == []
    assert dasktok.status(prefix).state == "finished"
    if CASES[name].function == "tokenize":
        assert run(dasktok, CASES[name], prefix, client=client).report.already_finished


@each_case
def test_the_same_job_gives_the_same_bytes_and_manifest(client, name):
    if ITSELF in CASES[name].input:
        shutil.copytree("finished/megatron", f"today/{name}")
    run(dasktok, CASES[name], f"today/{name}/data", client=client)
    assert digests(f"today/{name}/data") == digests(f"finished/{name}/data")
    assert manifest(f"today/{name}/data") == manifest(f"finished/{name}/data")


@each_case
def test_a_killed_run_is_completed(client, name):
    prefix = f"killed/{name}/data"
    records = [
        json.loads(path.read_text().split("\n")[0]) for path in Path(f"{prefix}.shards").glob("*/records/*.json")
    ]
    status = dasktok.status(prefix)
    assert status.state == "stopped" and status.partitions_done > 0
    report = run(dasktok, CASES[name], prefix, client=client).report
    if ITSELF in CASES[name].input:  # its shards are the only copy of the dataset
        assert report.shards_reused >= sum(len(record["shards"]) for record in records) > 0
        assert not report.shards_written
    assert digests(prefix) == digests(f"finished/{name}/data")
    assert manifest(prefix) == manifest(f"finished/{name}/data")
    assert not Path(f"{prefix}.shards").exists()


def test_work_that_followed_autotokenizer_is_found_with_the_option_that_the_run_names(client, capsys):
    with pytest.raises(dasktok.DasktokError, match="the tokenizer's content"):
        run(dasktok, REBUILT, "finished/rebuilt/data", client=client)
    assert 'tokenizer_from="transformers"' in capsys.readouterr().err
    again = run(dasktok, REBUILT, "finished/rebuilt/data", client=client, tokenizer_from="transformers")
    assert again.report.already_finished


def test_a_dataset_that_it_may_have_misread_is_named_as_such_and_its_shards_are_not_reused(client, capsys):
    assert run(dasktok, CASES["misread"], "finished/misread/data", client=client).report.already_finished
    assert "An earlier version made this dataset" in capsys.readouterr().err
    data = run(dasktok, CASES["misread"], "killed/misread/data", client=client)
    assert (data.report.shards_reused, [data.text(n) for n in (-2, -1)]) == (0, ["one<eod>", "two<eod>"])


def test_a_staged_copy_is_used_with_its_server_gone(client, written):
    options = {"tokenizer": "tokenizer.json", "stage_dir": "stage", "client": client}
    assert dasktok.tokenize(written.url, output_prefix="finished/staged/data", **options).report.already_finished
    dasktok.tokenize(written.url, output_prefix="today/staged/data", **options)
    assert digests("today/staged/data") == digests("finished/staged/data")


def test_the_release_reads_what_is_written_today(client, old_python):
    names = ["megatron", "olmo", "datatrove", "split"]
    for name in names:
        on_hub = {"tokenizer": "openai-community/gpt2", "eod_token": None}  # so that there is no `P.tokenizer/`
        run(dasktok, CASES[name], f"back/{name}/data", client=client, **on_hub if name in names[1:3] else {})
    script = "import dasktok, sys; print([dasktok.verify(f'back/{name}/data').problems for name in sys.argv[1:]])"
    assert old_python("-c", script, *names).strip() == str([[]] * len(names))


def shape(value):
    """The keys at every depth, with the types of their values."""
    if isinstance(value, dict):
        return {(key, *rest) for key, inner in value.items() for rest in shape(inner)}
    if isinstance(value, list):
        return {("[]", *rest) for inner in value for rest in shape(inner)} | {("list",)}
    return set() if value is None else {("number" if type(value) in (int, float) else type(value).__name__,)}


JOB = ["--tokenizer", "tokenizer.json", "--eod-token", "<eod>", "--append-eod", "--input", "plain.jsonl"]
DATA = "finished/megatron/data"


@pytest.mark.parametrize(
    ("result", "arguments"),
    [
        ("tokenize", ["tokenize", *JOB, "--output-prefix", DATA]),
        ("plan", ["plan", *JOB, "--output-prefix", "none/data"]),
        ("stage", ["stage", *JOB, "--output-prefix", "none/data"]),
        ("status", ["status", DATA]),
        ("info", ["info", DATA]),
        ("blend", ["info", DATA, "finished/first/data"]),
        ("show", ["show", DATA, "--doc", 3]),
        ("verify", ["verify", DATA]),
    ],
)
def test_json_keeps_its_keys(result, arguments):
    old, now = json.loads(Path("results.json").read_text())[result], json.loads(cli(*arguments, "--json").stdout)
    assert old.keys() <= now.keys()
    assert shape(old) - {("inputs", "[]", "str")} <= shape(now)  # nothing here is remote


def test_a_dataset_can_be_appended_to(client):
    shutil.copytree("finished/split", "grown/split")
    Path("again.jsonl").write_text("".join(Path("plain.jsonl").read_text().splitlines(keepends=True)[::-2]))
    grown = dataclasses.replace(CASES["split"], input=["plain.jsonl", "again.jsonl"])
    run(dasktok, grown, "grown/whole/data", client=client)
    assert run(dasktok, grown, "grown/split/data", client=client, append=True).report.shards_written
    assert digests("grown/split/data") == digests("grown/whole/data")

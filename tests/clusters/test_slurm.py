import json
from pathlib import Path

import pytest
import yaml

from tests.support.jobs import cli, digests, make_texts, write_jsonl

SHIPPED = Path(__file__).parents[2] / "jobqueue.yaml"


@pytest.fixture
def job_folder(small_tokenizer):
    """A folder with the shipped jobqueue.yaml, kept to loopback and one core a job, and a dasktok.yaml."""
    queue = yaml.safe_load(SHIPPED.read_text())
    loopback = {"interface": "lo", "worker-extra-args": ["--dashboard-address", "127.0.0.1:0"]}
    queue["jobqueue"]["slurm"] |= {"cores": 1, "memory": "1GiB", **loopback}
    Path("jobqueue.yaml").write_text(yaml.safe_dump(queue))
    write_jsonl("in.jsonl", make_texts(2000))
    settings = {"input": "in.jsonl", "tokenizer": small_tokenizer, "append_eod": True, "eod_token": "<eod>"}
    Path("dasktok.yaml").write_text(yaml.safe_dump(settings | {"output_prefix": "out/slurm", "partition_size": "20kB"}))


def test_slurm_gives_the_local_bytes_and_leaves_no_job(slurm, job_folder, tokenize):
    done = cli("--cluster", "slurm", "--jobs", 2, "--json", env=slurm.env)
    assert json.loads(done.stdout)["documents"] == 2000
    assert slurm.jobs() == []
    assert len(list(Path("logs").glob("*.err"))) == 2
    tokenize("in.jsonl")
    assert digests("out/slurm") == digests("out/data")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "absent.jsonl"], "absent.jsonl"),
        (["--columns", "body"], "body"),
        (["--tokenizer", "./absent/tokenizer.json"], "absent/tokenizer.json"),
        (["--output-prefix", "in.jsonl/data"], "in.jsonl/data"),
    ],
)
def test_a_mistake_is_found_before_any_job_is_submitted(slurm, job_folder, flags, message):
    before = set(slurm.run("squeue", "-h", "-t", "all", "-o", "%i").split())
    assert message in cli("--cluster", "slurm", *flags, env=slurm.env, status=1).stderr.splitlines()[-1]
    assert set(slurm.run("squeue", "-h", "-t", "all", "-o", "%i").split()) <= before

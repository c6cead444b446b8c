"""Where login nodes allow no long process: ranks under srun, and a detached driver."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import dasktok
from tests.support.jobs import cli, digests, make_texts, write_jsonl
from tests.support.slurm import wait_until

SOURCE = 'my "in" $HOME\'s.jsonl'


@pytest.fixture
def flags(tokenize, small_flags):
    tokenize(write_jsonl(SOURCE, make_texts(3000)), output_prefix="right/data")
    return ["--input", SOURCE, "--output-prefix", "o ut/$data", "--interface", "lo", "--json", *small_flags]


def srun(slurm, ranks, *flags, **inherited):
    command = ["srun", "-n", str(ranks), "-t", "3", sys.executable, "-m", "dasktok", *flags]
    return subprocess.run(command, env=os.environ | slurm.env | inherited, capture_output=True, text=True, timeout=150)


def test_ranks_form_one_cluster_and_do_the_job_once(slurm, flags):
    done = srun(slurm, 4, *flags, "--partition-size", "20kB", "--log-filter", "1,3", SLURM_PTY_PORT="1")  # as in salloc
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert json.loads(done.stdout)["documents"] == 3000
    assert "tls://127.0.0.1" in done.stderr and " - distributed." not in done.stderr, done.stderr
    assert sorted(re.findall(r"\[rank (\d)\] Worker joined", done.stderr)) == ["1", "3"]
    assert digests("o ut/$data") == digests("right/data")
    assert not list(Path().glob(".dasktok-*"))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("{asking}", ["alone"]),
        ("srun --overlap -n 2 {asking}", ["rank 0", "rank 1"]),
        ("sbatch --wait --quiet -n 1 -o /dev/null --wrap {quoted}", ["alone"]),
    ],
)
def test_only_a_step_of_its_own_makes_ranks_in_an_interactive_shell(slurm, typed, expected):
    Path("asking.py").write_text(
        "from dasktok.core.process import SrunStep\n"
        "print(f'rank {step.rank}' if (step := SrunStep.here()) else 'alone', file=open('answers', 'a'), flush=True)"
    )
    asking = shlex.join([sys.executable, "asking.py"])
    shell = f'test "$SLURM_PROCID" != 0 || {typed.format(asking=asking, quoted=shlex.quote(asking))}; true'
    ours, theirs = os.openpty()
    with open(ours), open(theirs) as terminal:
        command, streams = ["srun", "--pty", "-n", "2", "-t", "3", "sh", "-c", shell], ("stdin", "stdout", "stderr")
        subprocess.run(command, env=os.environ | slurm.env, timeout=90, check=True, **dict.fromkeys(streams, terminal))
    assert sorted(Path("answers").read_text().splitlines()) == expected


def test_when_rank_0_fails_every_rank_ends_and_it_is_said_once(slurm, flags):
    done = srun(slurm, 2, *flags, "--columns", "absent")
    assert done.returncode == 1 and done.stderr.count("no column 'absent'") == 1, done.stderr
    assert "Traceback" not in done.stderr and not list(Path().glob(".dasktok-*"))


def test_a_detached_driver_gives_the_same_bytes(slurm, flags):
    resources = ["--cluster", "slurm", "--jobs", 1, "--cores", 1, "--memory", "1GiB", "--walltime", "00:05:00"]
    note = json.loads(cli(*flags, *resources, "--detach", env=slurm.env).stdout)
    assert note["job_id"] in slurm.jobs()
    assert SOURCE not in slurm.run("scontrol", "write", "batch_script", note["job_id"], "-")
    assert wait_until(lambda: not slurm.jobs(), 120)
    assert "Tokenized" in Path(note["log"]).read_text(), Path(note["log"]).read_text()
    assert dasktok.status(note["output_prefix"]).state == "finished"
    assert digests("o ut/$data") == digests("right/data")


@pytest.mark.parametrize(("cluster", "cores"), [("slurm", 1), ("local", 4)])
def test_a_detached_driver_asks_for_what_jobqueue_yaml_says(slurm, small_tokenizer, monkeypatch, cluster, cores):
    Path("jobqueue.yaml").write_text(
        "jobqueue: {slurm: {queue: parked, cores: 4, memory: 8GiB, walltime: '00:07:00', job-directives-skip: [--mem]}}"
    )
    for name, value in (slurm.env | {"SBATCH_PARTITION": "normal"}).items():
        monkeypatch.setenv(name, value)
    source = write_jsonl("in.jsonl", ["a"])
    note = dasktok.tokenize(source, tokenizer=small_tokenizer, output_prefix="out", cluster=cluster, detach=True)
    asked = slurm.run("squeue", "--noheader", f"--job={note.job_id}", "--format=%P %l %C %m")
    slurm.run(*note.stop.split())
    assert asked == f"parked 7:00 {cores} 1G\n"  # the memory is the cluster's default for a core
    assert slurm.jobs() == []

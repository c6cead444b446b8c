import os
from pathlib import Path

import pytest

import dasktok
from dasktok.clusters import batch as watch
from dasktok.clusters.batch_commands import BatchSystem, call, slurm_clusters
from dasktok.errors import ClusterError
from tests.support.jobs import cli, write_jsonl


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_command_hit_by_the_users_signal_is_started_again(tmp_path, name):
    hit_once = f'if [ -e "$0" ]; then cat; else touch "$0"; kill -{name} $$; fi'
    assert call(["env", "--default-signal", "sh", "-c", hit_once, tmp_path / "hit"], "the script") == "the script"


def test_a_command_that_always_dies_is_given_up():
    with pytest.raises(ClusterError, match="status -15"):
        call(["sh", "-c", "kill -TERM $$"])


@pytest.mark.parametrize(
    ("lines", "clusters"),
    [
        ("#SBATCH -M a,b", "a,b"),
        ("#SBATCH -Ma", "a"),
        ("#SBATCH --mem=1G --cluster a  # far", "a"),
        ("#SBATCH --cluster-constraint=big", "from-variable"),
        ("module load x\n#SBATCH -M a", "from-variable"),
    ],
)
def test_the_clusters_of_a_script_are_those_that_sbatch_would_take(monkeypatch, lines, clusters):
    monkeypatch.setenv("SBATCH_CLUSTERS", "from-variable")
    assert slurm_clusters(f"#!/bin/sh\n\n{lines}\n") == clusters


# Stand-ins for the other systems: the answer to a submission, and a list with a running, a waiting and a dead job.
ANSWERS = {
    "pbs": (
        "13.head",
        """
head:
                                                            Req'd  Req'd   Elap
Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time
--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----
11.head         me       workq    dasktok-0*  41822   1   1    1gb 00:30 R 00:01
12.head         me       workq    dasktok-0*    --    1   1    1gb 00:30 Q   --
""",
    ),
    "lsf": (
        "Job <13> is submitted to default queue <normal>.",
        """JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME
11      me      RUN   normal     login       node1       *456789ab  Mar  3 10:00
                                             node1
12      me      PEND  normal     login                   *456789ab  Mar  3 10:00
13      me      EXIT  normal     login       node2       *456789ab  Mar  3 10:00
""",
    ),
    "sge": (
        'Your job 13 ("dasktok") has been submitted',
        """job-ID  prior   name       user         state submit/start at     queue          slots ja-task-ID
-------------------------------------------------------------------------------------------------
     11 0.55500 dasktok-01 me           r     03/03/2026 10:00:00 all.q@node1        1
     12 0.00000 dasktok-01 me           qw    03/03/2026 10:00:00                    1
     13 0.00000 dasktok-01 me           Eqw   03/03/2026 10:00:00                    1
""",
    ),
}


@pytest.mark.parametrize("kind", ANSWERS)
def test_on_other_systems_a_job_that_dies_at_its_start_ends_the_run(kind, monkeypatch, small_tokenizer):
    Path("submitted").write_text(ANSWERS[kind][0])
    Path("listed").write_text(ANSWERS[kind][1])
    die = """log=$(sed -n 's/^#[^ ]* -o //p'); echo "python: command not found" >"$log"; cat submitted"""
    for names, script in (("qsub bsub", die), ("qstat bjobs", "cat listed"), ("qdel bkill", 'echo "$@" >>cancelled')):
        for program in map(Path, names.split()):
            program.write_text(f"#!/bin/sh\n{script}\n")
            program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setattr(watch, "ASK_SECONDS", (0, 0))
    monkeypatch.setattr(watch, "LISTED_SECONDS", 1)
    states = BatchSystem(kind, "name").states()
    assert states["11"][0] == "RUNNING" and states["12"][0] not in ("RUNNING", "ENDED")
    options = {"cluster": kind, "cores": 1, "memory": "1GiB", "interface": "lo", "output_prefix": "out"}
    with pytest.raises(ClusterError, match=r"(?s)Job 13 ended before a worker connected.*\| python: command not found"):
        dasktok.tokenize(write_jsonl("in.jsonl", ["a"]), tokenizer=small_tokenizer, **options)
    assert Path("cancelled").read_text() == "13\n"


def test_the_limit_on_open_files_is_raised_and_a_cluster_beyond_it_is_refused():
    program = """
import dasktok, pytest, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))
with pytest.raises(dasktok.DasktokError, match="800 workers need about .* open files.*allows 2,048"):
    dasktok.cluster("slurm", jobs=25, cores=32, memory="32GiB", interface="lo")
assert resource.getrlimit(resource.RLIMIT_NOFILE) == (2048, 2048)
"""
    cli(program=["-c", program])

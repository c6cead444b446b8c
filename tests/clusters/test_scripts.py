import subprocess
import sys
from pathlib import Path

import dask
import pytest

from dasktok.clusters import open_cluster
from dasktok.errors import UsageError
from dasktok.options import make_job


def script(kind="slurm", **options):
    job = make_job({"input": "in", "tokenizer": "t", "output_prefix": "out", "cluster": kind, **options})
    with open_cluster(job.cluster) as cluster:
        return cluster.job_script()


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("slurm", ["#SBATCH -p long", "#SBATCH -A lab", "#SBATCH -t 02:00:00"]),
        ("pbs", ["#PBS -q long", "#PBS -A lab", "#PBS -l walltime=02:00:00"]),
        ("lsf", ["#BSUB -q long", '#BSUB -P "lab"', "#BSUB -W 02:00:00"]),
        ("sge", ["#$ -q long", "#$ -P lab", "#$ -l h_rt=02:00:00"]),
    ],
)
def test_flags_alone_give_a_script_and_create_nothing(kind, lines):
    text = script(kind, queue="long", account="lab", cores=4, memory="8GiB", walltime="02:00:00")
    assert set(lines) <= set(text.splitlines())
    assert "--nworkers 4" in text and "--tls-key" in text and f"-o {Path.cwd()}/logs/" in text
    assert "/dev/null" not in text
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("walltime", ["12:00:00", "30:00", "90"])
@pytest.mark.parametrize("file", ["jobqueue.yaml", "dask/site.yaml"])
def test_an_unquoted_walltime_is_taken_as_written(walltime, file, monkeypatch):
    Path("dask").mkdir()
    Path(file).write_text(f"jobqueue:\n  slurm:\n    walltime: {walltime}\n")
    script(cores=1, memory="1GiB")
    monkeypatch.setattr(dask.config, "paths", ["dask"])
    read_by_dask = dask.config.collect(["dask"], env={}).get("jobqueue", {}).get("slurm", {})
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in read_by_dask.items()}):
        assert f"#SBATCH -t {walltime}\n" in script(cores=1, memory="1GiB")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{cores: 2}", "needs --memory"),
        ("{cores: 2, memory: 8}", "such as 8GiB"),
        ("{cores: many, memory: 8GiB}", "cores cannot be 'many'"),
        ("{cores: 2, memory: 8GiB, waltime: 5}", "Did you mean walltime"),
        ('{cores: 2, memory: 8GiB, queue: "a\\necho"}', "queue cannot be"),
        ("{cores: 2, memory: 8GiB, job-script-prologue: module load x}", "expected a list"),
        ("{cores: 2, memory: 8GiB, death-timeout: soon}", "such as 300s"),
        ("{cores: 2, memory: 8GiB, job-extra-directives: [--comment=it's]}", "No closing quotation"),
        ("[1]", "must hold"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    Path("jobqueue.yaml").write_text(f"jobqueue:\n  slurm: {settings}\n")
    with pytest.raises(UsageError, match=message):
        script()


def test_jobqueue_is_imported_from_any_thread_and_leaves_ctrl_c_alone():
    program = (
        "import concurrent.futures as f, importlib, signal;"
        "before = signal.getsignal(2);"
        "f.ThreadPoolExecutor().submit(importlib.import_module, 'dasktok.clusters.batch').result();"
        "assert signal.getsignal(2) is before"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


@pytest.mark.parametrize(("settings", "seconds"), [("", 300), ("death-timeout: 60", 60), ("death-timeout: 20m", 1200)])
def test_workers_get_five_minutes_to_start_unless_the_file_says_otherwise(settings, seconds):
    Path("jobqueue.yaml").write_text(f"jobqueue:\n  slurm: {{{settings}}}\n")
    assert f"--death-timeout {seconds} " in script(cores=1, memory="1GiB")

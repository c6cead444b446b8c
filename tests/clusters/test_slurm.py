"""Runs on a real SLURM. Most drive it from this process, which saves starting Python for each."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml
from distributed import Client, Security

import dasktok
from dasktok.clusters import batch as watch
from dasktok.clusters import open_cluster
from dasktok.clusters.batch_jobs import jobqueue
from dasktok.errors import ClusterError, DasktokError, InputError
from dasktok.options import make_job
from tests.support.jobs import cli, digests, make_texts, start_cli, write_jsonl
from tests.support.slurm import running_slurm, wait_until

SHIPPED = Path(__file__).parents[2] / "jobqueue.yaml"

# From row 1000 on, the work waits for as long as the file `hold` exists.
HOLDING = """
import os, time

def text(row):
    while int(row["text"].split()[0]) >= 1000 and os.path.exists("hold"):
        with open("held-" + os.environ.get("SLURM_JOB_ID", ""), "a") as file:
            print(os.getpid(), file=file)
        time.sleep(0.1)
    return row["text"]
"""


def configure(**settings):
    """The shipped jobqueue.yaml, kept to loopback and one core a job."""
    queue = yaml.safe_load(SHIPPED.read_text())
    queue["jobqueue"]["slurm"] |= {"cores": 1, "memory": "1GiB", "interface": "lo", **settings}
    Path("jobqueue.yaml").write_text(yaml.safe_dump(queue))


@pytest.fixture(autouse=True)
def job_folder(in_own_folder, slurm, small_tokenizer, monkeypatch):
    configure()
    write_jsonl("in.jsonl", make_texts(2000))
    Path("holding.py").write_text(HOLDING)
    settings = {"input": "in.jsonl", "tokenizer": small_tokenizer, "append_eod": True, "eod_token": "<eod>"}
    Path("dasktok.yaml").write_text(yaml.safe_dump(settings | {"output_prefix": "out/slurm", "partition_size": "20kB"}))
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    monkeypatch.syspath_prepend(os.getcwd())
    yield
    slurm.cancel_all()


@pytest.fixture
def local_digests(tokenize):
    tokenize("in.jsonl")
    return digests("out/data")


@pytest.fixture
def unrelated(slurm):
    return slurm.run("sbatch", "--parsable", "-p", "parked", "-J", "dasktok", "--wrap", "true").split()


@pytest.fixture
def held_run():
    """Starts a run, in a thread, that cannot finish until `hold` is removed."""
    with ThreadPoolExecutor() as pool:
        Path("hold").touch()
        yield lambda **options: pool.submit(dasktok.tokenize, cluster="slurm", transform="holding:text", **options)
        Path("hold").unlink(missing_ok=True)


def holding_jobs(slurm):
    return [job for job in slurm.jobs("RUNNING") if Path(f"held-{job}").exists()]


def test_slurm_gives_the_local_bytes_whatever_the_paths_hold(slurm, unrelated, local_digests):
    odd = Path('it\'s "a" $HOME_X `touch run` $(touch run) 5%j').absolute()
    odd.mkdir()
    shutil.copy("in.jsonl", odd)
    configure(**{"log-directory": f"{odd}/logs", "shared-temp-directory": str(odd), "local-directory": f"{odd}/tmp"})
    flags = ["--input", odd / "in.jsonl", "--output-prefix", odd / "data", "--cores", 2]
    done = cli("--cluster", "slurm", *flags, "--json", timeout=60)
    assert json.loads(done.stdout)["documents"] == 2000
    assert re.search(r"ssh -N -L (\d+):127.0.0.1:\1 ", done.stderr)
    assert digests(odd / "data") == local_digests
    assert slurm.jobs() == unrelated
    assert len(list(odd.glob("logs/*.log"))) == 1
    assert not [*odd.glob(".dasktok-keys*"), *odd.glob("*.shards"), *Path().glob("run")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "absent.jsonl"}, "absent.jsonl"),
        ({"columns": "body"}, "body"),
        ({"tokenizer": "./absent/tokenizer.json"}, "absent/tokenizer.json"),
        ({"output_prefix": "in.jsonl/data"}, "in.jsonl/data"),
        ({"queue": "nowhere"}, "invalid partition specified: nowhere"),
        ({"memory": "2TiB"}, "Requested node configuration is not available"),
        ({"walltime": "9-00:00:00"}, "time limit is invalid"),
        ({"interface": "absent0"}, "absent0.*`interface`"),
    ],
)
def test_a_mistake_is_found_before_any_job_is_submitted(slurm, options, message):
    before = set(slurm.jobs("all"))
    with pytest.raises(DasktokError, match=message):
        dasktok.tokenize(cluster="slurm", **options)
    assert set(slurm.jobs("all")) <= before


def test_a_broken_environment_ends_the_run_with_the_log_and_the_fix(slurm):
    configure(**{"job-script-prologue": ["echo 'raise ImportError(\"no distributed here\")' > distributed.py"]})
    with pytest.raises(ClusterError, match=r"(?s)No job works.*\| ImportError: no distributed here.*prologue"):
        dasktok.tokenize(cluster="slurm", jobs=2)
    assert slurm.jobs() == []


def test_a_job_that_runs_but_never_connects_is_given_up(slurm, monkeypatch):
    monkeypatch.setattr(watch, "PROLOGUE_SECONDS", 0)
    configure(**{"job-script-prologue": ["echo mounting", "sleep 60"], "death-timeout": "500ms"})
    with pytest.raises(ClusterError, match=r"(?s)no worker connected.*\| mounting"):
        dasktok.tokenize(cluster="slurm")
    assert slurm.jobs() == []


def test_the_run_goes_on_with_the_jobs_that_work(local_digests, held_run, capfd):
    configure(**{"job-script-prologue": ["mkdir first && echo bad node && exit 1"]})
    run = held_run(jobs=2)
    assert wait_until(lambda: "| bad node" in capfd.readouterr().err)
    Path("hold").unlink()
    run.result(60)
    assert digests("out/slurm") == local_digests


def test_a_failure_cancels_this_runs_jobs_only(slurm, unrelated):
    with open("in.jsonl", "a") as file:
        file.write("{not json\n")
    with pytest.raises(InputError, match=r"2,?001"):
        dasktok.tokenize(cluster="slurm")
    assert slurm.jobs() == unrelated


def test_cancelled_jobs_are_replaced_and_no_partition_is_blamed(slurm, local_digests, held_run):
    run = held_run(jobs=2)
    for at_once in (1, 2, 2):
        assert wait_until(lambda: len(holding_jobs(slurm)) == 2 or run.done())
        assert not run.done(), run.result()
        slurm.run("scancel", *holding_jobs(slurm)[:at_once])
    Path("hold").unlink()
    run.result(60)
    assert digests("out/slurm") == local_digests
    assert slurm.jobs() == []


def test_a_run_outlasts_its_jobs_walltime(slurm, local_digests, held_run):
    run = held_run(walltime="1")
    assert wait_until(lambda: holding_jobs(slurm))
    (first,) = holding_jobs(slurm)
    # SLURM looks at limits every 30 s, so counting the minute as spent halves the wait.
    slurm.run("scontrol", "update", f"JobId={first}", "EndTime=now+1")
    assert wait_until(lambda: first in slurm.jobs("TIMEOUT"), 100)
    Path("hold").unlink()
    run.result(60)
    assert digests("out/slurm") == local_digests


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_signals_cancel_pending_jobs_of_this_run_only(slurm, unrelated, number):
    process = start_cli("--cluster", "slurm", "--jobs", 3, "--queue", "parked", "--log-interval", 0.2)
    try:
        assert any("3 pending (PartitionDown)" in line for line in process.stderr)
        deadline = time.monotonic() + 25
        while process.poll() is None and time.monotonic() < deadline:  # a key held down, through clean-up and exit
            os.killpg(process.pid, number)
            time.sleep(0.001)
        errors = process.communicate(timeout=30)[1]
    finally:
        process.kill()
    assert process.returncode == 130 and "Traceback" not in errors, errors
    assert "Could not cancel" not in errors
    assert slurm.jobs() == unrelated
    assert not list(Path().glob(".dasktok-keys*"))


def test_the_next_run_cancels_what_a_killed_one_left_queued(slurm, unrelated, tokenize):
    process = start_cli("--cluster", "slurm", "--jobs", 2, "--queue", "parked")
    try:
        assert wait_until(lambda: len(slurm.jobs()) == 3)
    finally:
        process.kill()
        process.communicate()
    tokenize("in.jsonl", output_prefix="out/slurm")
    assert slurm.jobs() == unrelated
    assert not [*Path().glob(".dasktok-keys*"), *Path().glob("out/*.shards")]


@pytest.mark.parametrize("cluster", ["slurm", "local"])
def test_busy_workers_leave_by_themselves_when_the_driver_is_killed(slurm, cluster):
    Path("hold").touch()
    process, children = start_cli("--cluster", cluster, "--workers", 1, "--transform", "holding:text"), []
    try:
        assert wait_until(lambda: any(Path().glob("held-*")))
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        if cluster == "slurm":  # a job's worker would first give its task 30 s to end
            Path("hold").unlink()
        assert wait_until(lambda: not slurm.jobs() and not any(map(is_alive, children)), 60)
    finally:
        process.kill()
        for child in filter(is_alive, children):
            child.kill()
        process.communicate()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_jobs_follow_the_work_down_and_up(slurm, monkeypatch):
    monkeypatch.setattr(watch, "SURPLUS_SECONDS", 0)
    with open_cluster(make_job({"cluster": "slurm", "jobs": 4, "cores": 2, "queue": "parked"}).cluster) as cluster:
        cluster.request(5)
        assert wait_until(lambda: len(slurm.jobs()) == 3)
        for tasks, jobs in ((1, 1), (100, 4)):
            cluster.expect("stage", tasks)
            assert wait_until(lambda jobs=jobs: len(slurm.jobs()) == jobs)
    assert slurm.jobs() == []


def test_the_scheduler_refuses_other_keys_and_all_else_is_on_loopback():
    with open_cluster(make_job({"cluster": "slurm"}).cluster) as cluster:
        cluster.request(1)
        (keys,) = Path().glob(".dasktok-keys*")
        assert {stat.S_IMODE(path.stat().st_mode) for path in (keys, *keys.iterdir())} == {0o700, 0o600}
        with pytest.raises(OSError) as refusal:
            Client(cluster.client.scheduler.address, security=Security.temporary(), timeout=3)
        assert "certificate" in f"{refusal.value} {refusal.value.__cause__}".lower()
        cluster.client.wait_for_workers(1, timeout=120)
        (pid,) = cluster.client.run(os.getpid).values()
        processes = (psutil.Process(), psutil.Process(pid), psutil.Process(pid).parent())
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_jobs_with_another_tokenizer_library_end_the_run(slurm):
    Path("old.py").write_text("from dasktok.clusters.worker_check import versions\nversions()['tokenizers'] = '0.1'\n")
    configure(**{"worker-extra-args": ["--preload", "old.py"]})
    with pytest.raises(ClusterError, match=r"No job works.*has tokenizers 0\.1"):
        dasktok.tokenize(cluster="slurm")
    assert slurm.jobs() == []
    assert not list(Path("out").glob("*.shards/*/records/*"))


def test_plan_shows_the_script_and_creates_nothing():
    before = set(Path().iterdir())
    assert "#SBATCH -A lab" in str(dasktok.plan(cluster="slurm", account="lab"))
    assert set(Path().iterdir()) == before


def test_the_cluster_is_dask_jobqueues_and_can_be_scaled_and_closed_as_such(slurm):
    with dasktok.cluster("slurm", queue="parked") as ours:
        cluster = ours.client.cluster
        assert isinstance(cluster, jobqueue.SLURMCluster)
        assert "#SBATCH -p parked" in cluster.job_script() and cluster.scheduler_address in cluster.job_script()
        assert "SLURMCluster" in cluster._repr_html_()
        cluster.scale(jobs=3)
        assert wait_until(lambda: len(ours.client.cluster.workers) == 3)
        assert sorted(job.job_id for job in cluster.workers.values()) == sorted(slurm.jobs())
        slurm.run("scancel", cancelled := slurm.jobs()[0])
        assert wait_until(lambda: len(set(slurm.jobs()) - {cancelled}) == 3)
        assert wait_until(lambda: len(cluster.workers) == 3)
        cluster.sync(cluster.scale_down, list(cluster.workers)[:1])  # as `adapt` does
        assert not wait_until(lambda: len(slurm.jobs()) != 2, 1.5)
        cluster.close()
        assert slurm.jobs() == []


def test_a_script_that_forgets_to_close_its_cluster_leaves_no_job(slurm):
    program = "import dasktok, time\nkept = dasktok.cluster('slurm', jobs=3, queue='parked')\n"
    cli(program=["-c", program + "while not kept.client.cluster.workers: time.sleep(0.01)"])
    assert slurm.jobs() == [] and not list(Path().glob(".dasktok-keys*"))


def users_cluster(**options):
    loopback = {"dashboard_address": "127.0.0.1:0"}
    options |= {"scheduler_options": loopback, "worker_extra_args": ["--dashboard-address", "127.0.0.1:0"]}
    return jobqueue.SLURMCluster(cores=1, processes=1, memory="1GiB", interface="lo", **options)


def test_the_users_own_slurm_cluster_works_fixed_or_adaptive(slurm, local_digests):
    with users_cluster() as cluster:
        cluster.scale(jobs=1)
        dasktok.tokenize(cluster=cluster, output_prefix="out/fixed")
        assert len(slurm.jobs()) == 1
    with users_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        cluster.adapt(minimum=0, maximum=3, interval="200ms", wait_count=10)
        assert dasktok.plan(client=client).workers == 3
        dasktok.tokenize(client=client, output_prefix="out/adaptive")
        assert wait_until(lambda: not slurm.jobs(), 20)
    assert digests("out/fixed") == digests("out/adaptive") == local_digests
    with pytest.raises(DasktokError, match="Give an open"):
        dasktok.tokenize(cluster=cluster)


def test_a_users_cluster_whose_jobs_are_refused_is_not_waited_for():
    cluster = users_cluster(queue="nowhere")
    cluster.scale(jobs=1)
    with pytest.raises(ClusterError, match="all refused"):
        dasktok.tokenize(cluster=cluster)
    with contextlib.suppress(AssertionError):  # dask-jobqueue's own, over the refused job
        cluster.close()


def test_flags_and_directives_beat_sbatch_variables_which_fill_in_the_rest(slurm, monkeypatch):
    variables = {"PARTITION": "normal", "TIMELIMIT": "7", "MEM_PER_CPU": "3G", "ACCOUNT": "site", "EXPORT": "ALL"}
    for name, value in (variables | {"OUTPUT": "other", "ERROR": "other", "WAIT": "1", "ARRAY_INX": "1-3"}).items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    configure(**{"job-extra-directives": ["--comment 'two words'  # why"]})
    with dasktok.cluster("slurm", queue="parked", walltime="00:09:00"):
        assert wait_until(slurm.jobs)
        (job,) = slurm.jobs()
        assert slurm.run("squeue", "-h", "-o", "%P|%l|%m|%a|%k") == "parked|9:00|1G|site|two words\n"
        assert "/other" not in slurm.run("scontrol", "show", "job", job)


def put_on_path(monkeypatch, **programs):
    Path("bin").mkdir()
    for name, script in programs.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")


def test_jobs_on_another_cluster_are_watched_and_cancelled_there(slurm, tokenize, monkeypatch):
    """--clusters needs an accounting database. So here it selects the real SLURM, and without it there is no job."""
    route = '[[ "$*" == *--clusters=far* ]] || exit 0; for a; do [[ $a == --clusters=far ]] || rest+=("$a"); done\n'
    scripts = {name: f'{route}exec {shutil.which(name)} "${{rest[@]}}"' for name in ("squeue", "scancel")}
    scripts["sbatch"] = f'{route}grep -v -e --clusters | {shutil.which("sbatch")} "${{rest[@]}}" | sed "s/$/;far/"'
    configure(queue="parked", **{"job-extra-directives": ["--clusters=far"]})
    with monkeypatch.context() as patch:
        put_on_path(patch, **scripts)
        process = start_cli("--cluster", "slurm", "--jobs", 2, "--log-interval", 0.2)
        try:
            assert any("2 pending (PartitionDown)" in line for line in process.stderr)
        finally:
            process.kill()
            process.communicate()
        tokenize("in.jsonl", output_prefix="out/slurm")
    assert slurm.jobs() == []


def test_the_jobs_in_a_note_that_names_no_batch_system_are_cancelled(slurm, unrelated, tokenize):
    slurm.run("sbatch", "-p", "parked", "-J", "dasktok-0123456789ab", "--wrap", "true")
    Path("out/data.shards/jobs").mkdir(parents=True)
    Path("out/data.shards/jobs/dasktok-0123456789ab").write_text("\n")
    tokenize("in.jsonl")
    assert slurm.jobs() == unrelated


def test_jobs_refused_past_a_limit_are_reported_once_and_the_others_go_on(slurm, monkeypatch, capfd):
    limit = '[[ "$*" == *--test-only* ]] || mkdir taken 2>/dev/null || { echo >>asked; echo QOSMax >&2; exit 1; }'
    put_on_path(monkeypatch, sbatch=f'{limit}\nexec {shutil.which("sbatch")} "$@"')
    dasktok.tokenize(cluster="slurm", jobs=14, partition_size="10kB")
    assert capfd.readouterr().err.count("A job was refused: QOSMax") == 1
    assert len(Path("asked").read_text()) == 9
    with pytest.raises(ClusterError, match=r"No job works\. A job was refused: QOSMax"):
        dasktok.tokenize(cluster="slurm", jobs=2, output_prefix="out/none")


def freeze(pid):
    """Stops a worker, its nanny and their job's script."""
    worker = psutil.Process(pid)
    processes = [worker, *itertools.takewhile(lambda each: "slurmstepd" not in each.name(), worker.parents())]
    for process in processes:
        process.suspend()
    return processes


def test_a_frozen_job_is_replaced_when_its_last_worker_is_and_none_outlives_the_cluster(slurm):
    with open_cluster(make_job({"cluster": "slurm", "cores": 2}).cluster) as cluster:
        cluster.request(2)
        cluster.client.wait_for_workers(2, timeout=120)
        (job,), pids = slurm.jobs(), cluster.client.run(os.getpid)
        frozen = [process for pid in pids.values() for process in freeze(pid)]
        first, second = pids
        cluster.replace(first)
        assert list(cluster.client.nthreads()) == [second]
        assert not wait_until(lambda: slurm.jobs() != [job], 1.5)
        cluster.replace(second)
        cluster.client.wait_for_workers(2, timeout=120)
        assert job not in slurm.jobs()
        frozen += [process for pid in cluster.client.run(os.getpid).values() for process in freeze(pid)]
    assert slurm.jobs() == []
    assert wait_until(lambda: not any(map(is_alive, frozen)), 20)


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED"])
def test_a_job_whose_workers_stay_away_is_replaced(slurm, monkeypatch, state):
    monkeypatch.setattr(watch, "RETURN_SECONDS", 2)
    monkeypatch.setattr(watch, "ASK_SECONDS", (0.2, 0.2))
    with open_cluster(make_job({"cluster": "slurm"}).cluster) as cluster:
        cluster.request(1)
        cluster.client.wait_for_workers(1, timeout=120)
        (job,), ((address, pid),) = slurm.jobs(), cluster.client.run(os.getpid).items()
        freeze(pid) if state == "RUNNING" else slurm.run("scontrol", "suspend", job)
        assert slurm.jobs(state) == [job]
        cluster.client.sync(cluster.client.cluster.scheduler.remove_worker, address, stimulus_id="test")
        assert wait_until(lambda: set(slurm.jobs()) - {job} and job not in slurm.jobs(state))


def test_a_run_goes_on_when_one_of_three_nodes_is_lost(local_digests, held_run, monkeypatch, capfd):
    monkeypatch.setattr(watch, "ASK_SECONDS", (1, 1))
    configure(**{"job-cpu": 16})
    with running_slurm(nodes=3) as slurm:
        monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
        run = held_run(jobs=3)
        assert wait_until(lambda: len(holding_jobs(slurm)) == 3)
        job = slurm.run("squeue", "--noheader", "--nodelist=node1", "--format=%i").strip()
        worker = psutil.Process(int(Path(f"held-{job}").read_text().split()[0]))
        step = next(parent for parent in worker.parents() if "slurmstepd" in parent.name())
        lost = [psutil.Process(slurm.nodes["node1"].pid), step, *step.children(recursive=True)]
        try:
            for process in lost:  # like a node without power, they close no connection
                process.suspend()
            slurm.run("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
            Path("hold").unlink()
            run.result(45)
        finally:
            for process in lost:
                process.kill()
        assert f"Job {job} ended" in capfd.readouterr().err
        assert digests("out/slurm") == local_digests
        assert slurm.jobs() == []


def write_recipe(output, tokenizer):
    """Twenty sources and a mix. The last three sources wait for as long as the file `hold` exists."""
    texts, sources = make_texts(1200), {}
    for number in range(20):
        sources[f"s{number}"] = {"input": write_jsonl(f"raw/{number}.jsonl", texts[60 * number :][:60])}
    defaults = {"tokenizer": tokenizer, "transform": "holding:text"}
    mixes = {"main": {"weights": dict.fromkeys(sources, 1), "train_tokens": 9000}}
    Path("r.yaml").write_text(
        yaml.safe_dump({"output": output, "defaults": defaults, "sources": sources, "mixes": mixes}, sort_keys=False)
    )


def test_a_build_into_a_bucket_resumes_after_a_kill_with_one_set_of_jobs_for_each_try(
    slurm, two_accounts, small_tokenizer, client
):
    s3, _ = two_accounts
    write_recipe(s3.url("tokens"), small_tokenizer)
    Path("hold").touch()
    before, flags = set(slurm.jobs("all")), ["build", "r.yaml", "--cluster", "slurm", "--jobs", 2, "--json"]
    process = start_cli(*flags)
    try:
        assert wait_until(lambda: len(holding_jobs(slurm)) == 2)
    finally:
        process.kill()
        process.communicate()
    finished = [key for key in s3.keys("tokens/") if key.endswith(".manifest.json")]
    assert len(set(slurm.jobs("all")) - before) == 2 and 10 < len(finished) < 20
    Path("hold").unlink()
    result = json.loads(cli(*flags).stdout)
    assert (len(result["fresh"]), len(result["built"])) == (len(finished), 21 - len(finished))
    assert len(set(slurm.jobs("all")) - before) == 4 and wait_until(lambda: not slurm.jobs())
    assert not [key for key in s3.keys("tokens/") if ".shards" in key] and s3.secret not in Path("r.lock").read_text()
    write_recipe("on-disk", small_tokenizer)
    assert len(dasktok.build("r.yaml", locked=True, client=client).built) == 21


def test_a_detached_build_is_checked_here_and_made_in_its_job(slurm):
    recipe = {
        "output": "tokens",
        "defaults": {"tokenizer": yaml.safe_load(Path("dasktok.yaml").read_text())["tokenizer"]},
    }
    Path("r.yaml").write_text(
        yaml.safe_dump(recipe | {"sources": {"a": {"input": "in.jsonl"}, "b": {"input": "none.jsonl"}}})
    )
    assert "none.jsonl" in cli("build", "r.yaml", "--detach", status=1).stderr and not slurm.jobs()
    job = json.loads(cli("build", "r.yaml", "--detach", "a", "--workers", 1, "--json").stdout)
    assert wait_until(lambda: not slurm.jobs(), 60)
    assert "1 built" in Path(job["log"]).read_text() and len(dasktok.open("tokens/a")) == 2000

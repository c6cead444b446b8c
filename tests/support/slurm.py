"""A real SLURM, private to the test session and bound to loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "scancel", "sinfo", "squeue")


@dataclass(frozen=True)
class Slurm:
    """Each node claims 16 cores and 64 GB, and enforces neither. Jobs in the partition `parked` never start."""

    env: dict  # add this to the environment of whatever should use the cluster
    nodes: dict = field(default_factory=dict)  # each node's slurmd process, by the node's name

    def run(self, *command):
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, f"{command[0]} failed: {done.stderr}"
        return done.stdout

    def jobs(self, states="PENDING,RUNNING"):
        """The ids of the jobs in these states."""
        return self.run("squeue", "--noheader", f"--states={states}", "--format=%i").split()

    def cancel_all(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
        wait_until(lambda: not self.run("squeue", "--noheader"))


@pytest.fixture(scope="session")
def slurm():
    with running_slurm(nodes=1) as cluster:
        yield cluster


@contextmanager
def running_slurm(nodes):
    names = [f"node{number}" for number in range(nodes)]
    if missing := [program for program in PROGRAMS if not shutil.which(program, path=SEARCH_PATH)]:
        pytest.skip(f"SLURM is not installed (no {missing[0]}): apt-get install slurm-wlm munge")
    # The daemons bind either to every address or to that of the host's name.
    address = host_address()
    if not address.startswith("127."):
        pytest.skip(f"SLURM would listen beyond loopback, as this host's name resolves to {address}")

    with ExitStack() as stack:
        # pytest's own folders can be too long for the path of a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        cluster = Slurm({"SLURM_CONF": str(configure(folder, address, names))})
        munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(daemon(cluster, folder, "munged", "-F", "-f", f"--socket={folder}/munge", *munge_files))
        assert wait_until((folder / "munge").exists), logs(folder)
        stack.enter_context(daemon(cluster, folder, "slurmctld", "-D", "-c"))
        for name in names:
            cluster.nodes[name] = stack.enter_context(daemon(cluster, folder, "slurmd", "-D", "-c", "-N", name))
        assert wait_until(lambda: nodes_are_idle(cluster)), logs(folder)
        stack.callback(cluster.cancel_all)
        yield cluster


def host_address():
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return "nothing"


def configure(folder, address, nodes):
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((address, 0))) for _ in range(1 + len(nodes))]
        controller_port, *node_ports = (server.getsockname()[1] for server in servers)
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}({address})",
        "SlurmctldPort": controller_port,
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": user,
        "SlurmdUser": user,
        "AuthInfo": f"socket={folder}/munge",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool-%n",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd-%n.pid",
        # Nothing that needs cgroups, MPI or mail, which a container lacks.
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": shutil.which("true"),
        # Several jobs share the node, and each starts at once.
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": 1024,
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1",
        "SlurmdParameters": "config_overrides",
        "EnforcePartLimits": "ALL",
        "ReturnToService": 2,
        "KillWait": 5,
    }
    lines = [
        *(f"{key}={value}" for key, value in settings.items()),
        *(
            f"NodeName={node} NodeHostname={host} NodeAddr={address} Port={port} CPUs=16 RealMemory=65536"
            for node, port in zip(nodes, node_ports, strict=True)
        ),
        "PartitionName=normal Nodes=ALL MaxTime=1-0 Default=YES",
        "PartitionName=parked Nodes=ALL MaxTime=1-0 State=DOWN",
    ]
    (folder / "state").mkdir()
    for node in nodes:
        (folder / f"spool-{node}").mkdir()
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # with v2, slurmd asks systemd for a scope
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    return folder / "slurm.conf"


@contextmanager
def daemon(cluster, folder, program, *arguments):
    with (folder / f"{program}.log").open("a") as log:
        process = subprocess.Popen(
            [shutil.which(program, path=SEARCH_PATH), *arguments],
            env=os.environ | cluster.env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # so that it outlives a Ctrl-C long enough to cancel its jobs
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def nodes_are_idle(cluster):
    command = ["sinfo", "--noheader", "--partition=normal", "--format=%t"]
    return subprocess.run(command, env=os.environ | cluster.env, capture_output=True).stdout.strip() == b"idle"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def logs(folder):
    return "SLURM did not start:\n" + "\n".join(log.read_text()[-2000:] for log in sorted(folder.glob("*.log")))

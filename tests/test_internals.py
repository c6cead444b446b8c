"""The libraries' internals that dasktok uses. A failure here names what a new release has moved, and who uses it."""

import inspect
import pkgutil
import re
import types

import pytest
import requests
from dask import delayed
from distributed import Client, Worker

import dasktok
from dasktok.clusters import dask_internals
from dasktok.clusters import dask_internals as task_internals
from dasktok.display import page as dashboard_internals
from dasktok.engines import choice
from tests.support.jobs import cli, loopback_cluster, make_texts, write_jsonl

# By what uses them. A name is followed by the parameters that dasktok relies on, or by the attributes
# that the function sets.
INTERNALS = {
    "starting workers": [
        "distributed:SpecCluster._update_worker_status(op, msg)",
        "distributed.deploy:Cluster._update_worker_status(op, msg)",
        "distributed:SpecCluster._new_worker_name(worker_number)",
        "distributed:SpecCluster._start",
        "distributed:SpecCluster._close",
        "distributed:Nanny.__init__ sets silence_logs",
        "distributed:Scheduler.start_http_server sets http_server",
        "distributed:SpecCluster.__init__ sets _created _i",
        "distributed:SpecCluster._start sets _lock",
        "distributed.deploy:Cluster.adapt sets _adaptive",
        "distributed:Scheduler.remove_worker(address, stimulus_id)",
        "distributed:Scheduler.handle_worker_status_change(status, stimulus_id)",
        "distributed:Worker.batched_send",
        "distributed.worker_memory:WorkerMemoryManager.__init__ sets memory_pause_fraction memory_spill_fraction",
        "distributed.utils:_forkserver_preload_set",
        "dask_jobqueue.core:Job._submit_job(script_filename)",
        "dask_jobqueue.core:Job.__init__ sets _command_template",
    ],
    "worker plugins": ["distributed:Scheduler.unregister_worker_plugin(comm, name)"],
    "batch settings": ["dask.config:collect_yaml(paths, return_paths)"],
    "running tasks": [
        "dask.task_spec:Task._token",
        "dask.task_spec:Task.fuse(key)",
        "dask.task_spec:Task.substitute(key)",
        "distributed:Worker.heartbeat",
        "distributed.worker_state_machine:BaseWorker.__init__ sets state",
        "distributed.scheduler:WorkerState.__init__ sets last_seen metrics processing",
    ],
    "the dashboard": [
        "distributed.dashboard.scheduler:connect(application, http_server, scheduler)",
        "distributed.dashboard.scheduler:template_variables(scheduler)",
        "distributed.dashboard.components.scheduler:env.from_string",
        "distributed.http.routing:RoutingApplication.add_application",
        "distributed.http.routing:RoutingApplication.__init__ sets applications",
        "distributed.scheduler:SchedulerState.__init__ sets task_groups task_prefixes",
    ],
    "inflating": ["distributed:Worker._instances"],
    "Python inputs": [
        "datasets:Dataset.__init__ sets _indices _fingerprint",
        "datasets.table:MemoryMappedTable.fast_gather",
        "datasets.table:MemoryMappedTable.fast_slice",
        "datasets.table:ConcatenationTable.__init__ sets blocks",
    ],
    "hub datasets": ["datasets.config:USE_PARQUET_EXPORT"],
    "the kernel": [
        "numba.core.cpu:CPUTargetOptions._nrt",
        "numba.core.base:BaseContext.make_array",
        "numba.core.base:BaseContext.populate_array",
        "numba.core.base:BaseContext.get_dummy_value",
        "numba.core.cgutils:do_boundscheck",
    ],
    "stores/access.py": ["distributed:Client._instances", "distributed:Client.__init__ sets _scheduler_identity"],
    "stores/base.py": ["fsspec:AbstractFileSystem._strip_protocol(path)", "fsspec:AbstractFileSystem._parent(path)"],
    "stores/gcs.py": [
        "gcsfs.core:GCSFileSystem._request(method, path, headers)",
        "gcsfs.core:GCSFileSystem._request.__wrapped__",
        "google.auth._cloud_sdk:get_application_default_credentials_path",
    ],
}


def is_there(internal):
    name, parameters, attributes = re.fullmatch(r"([\w.:]+)(?:\((.*)\))?(?: sets (.*))?", internal).groups("")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return all(each in inspect.signature(found).parameters for each in re.findall(r"\w+", parameters)) and all(
        re.search(rf"self\.{each}\b[^=\n]*= ", inspect.getsource(found)) for each in attributes.split()
    )


@pytest.mark.parametrize("user", INTERNALS)
def test_the_internals_are_where_dasktok_expects_them(user):
    moved = [internal for internal in INTERNALS[user] if not is_there(internal)]
    assert not moved, f"The code for {user} uses {moved}, which the installed release has changed"


@pytest.mark.parametrize("internal", ["dask.gone:x", "dask:gone", "dask:compute(gone)", "dask:compute sets gone"])
def test_a_moved_internal_is_noticed(internal):
    assert not is_there(internal)


def test_a_workers_ticks_are_slowed_if_dask_still_has_them():
    with loopback_cluster(n_workers=1, processes=False, protocol="tcp://") as cluster:
        dask_internals.slow_down_ticks(worker := cluster.workers[0])
        assert worker.periodic_callbacks["tick"].callback_time == 200 and worker in Worker._instances
    dask_internals.slow_down_ticks(types.SimpleNamespace())


def moved(*_, **__):
    raise AttributeError("moved")


@pytest.mark.parametrize("part", ["_template_variables", "CountForgotten"])
def test_a_run_goes_on_without_its_page(tokenize, monkeypatch, part):
    calls = []
    broken = type(part, (), {"name": part, "__init__": lambda *_: moved(calls.append(part))})
    monkeypatch.setattr(dashboard_internals, part, broken)
    with loopback_cluster(n_workers=1, processes=False, protocol="tcp://") as cluster, Client(cluster) as client:
        assert len(tokenize(write_jsonl("in.jsonl", make_texts(20)), client=client)) == 20
    assert calls


def test_a_run_goes_on_without_the_deferred_dashboard(tokenize, monkeypatch):
    monkeypatch.setattr(dashboard_internals._Placeholder, "__init__", moved)
    with dasktok.cluster("local", workers=1) as cluster:
        assert len(tokenize(write_jsonl("in.jsonl", make_texts(20)), client=None, cluster=cluster)) == 20
        assert requests.get(cluster.dashboard_link, timeout=30).status_code == 404


def test_tasks_are_fused_without_a_token(monkeypatch):
    monkeypatch.setattr(task_internals.Task, "fuse", lambda *chain, key: (key, len(chain)))  # takes no attribute
    assert task_internals.fused(delayed(abs)(delayed(int)("-1")), ("fused", 0)) == (("fused", 0), 2)


def test_a_run_goes_on_with_the_reference_if_a_fast_engine_breaks(tokenize, monkeypatch):
    source = write_jsonl("in.jsonl", make_texts(20))
    monkeypatch.setattr(choice, "FastEngine", moved)
    monkeypatch.setattr(choice.cache, "recall", lambda *_: None)
    data = tokenize(source)
    assert (len(data), data.manifest["engine"]) == (20, "reference")


def test_a_run_that_nobody_watches_loads_no_template(small_tokenizer):
    write_jsonl("in.jsonl", make_texts(5))
    script = f"""
import sys
from dasktok import cli
from dasktok.core import markup
assert not sys.modules.keys() & {{"jinja2", "dask"}}
assert cli.main("--input in.jsonl --tokenizer {small_tokenizer} --output-prefix out --workers 1".split()) == 0
assert not markup._environment.cache_info().misses
"""
    cli(program=["-c", script])

"""A cluster that is neither encrypted nor on this machine is sent no secret."""

import os
import pickle
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from distributed import Client

import dasktok
from dasktok.errors import DasktokError, UsageError
from dasktok.stores import Access, access, is_private
from tests.sources.reading import jsonl
from tests.support.forwarding import forwarded
from tests.support.jobs import loopback_cluster, write_jsonl
from tests.support.servers import KEY, in_thread


@pytest.mark.parametrize(
    ("reached_at", "own_address", "expected"),
    [
        ("tls://node7:8786", "tls://10.0.0.7:8786", True),
        ("tcp://localhost:8786", "tcp://127.0.0.1:8786", True),
        ("tcp://[::1]:8786", "tcp://[::1]:8786", True),
        ("tcp://node7:8786", "tcp://10.0.0.7:8786", False),
        ("tcp://127.0.0.1:8786", "tcp://10.0.0.7:8786", False),
        ("ws://127.0.0.1.example.org:8786", "tls://10.0.0.7:8786", False),
    ],
)
def test_only_tls_and_loopback_are_private(reached_at, own_address, expected):
    known = {"scheduler": SimpleNamespace(address=reached_at), "_scheduler_identity": {"address": own_address}}
    assert is_private(SimpleNamespace(**known)) == expected


def test_a_worker_gets_where_a_store_is_and_uses_its_own_account(monkeypatch):
    options = {"secret": "hush", "client_kwargs": {"endpoint_url": "http://store", "aws_session_token": "hush"}}
    with monkeypatch.context() as on_driver:
        for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY"):
            on_driver.setenv(name, "hush")
        driver = Access.fixed({"s3": options, "sftp": {"password": "hush"}, "gs": {"token": {"private_key": "hush"}}})
    for scheme in ("s3", "sftp", "gs", "hf"):
        driver.settings(scheme)
    assert b"hush" in pickle.dumps(driver.bound_for(is_private=True))
    sent = pickle.dumps(driver.bound_for(is_private=False))
    assert b"hush" not in sent
    monkeypatch.setenv("HF_TOKEN", "own")
    worker = pickle.loads(pickle.dumps(pickle.loads(sent)))  # by way of the scheduler
    assert worker.settings("hf").variables["HF_TOKEN"] == "own"
    assert worker.settings("s3").options == {"client_kwargs": {"endpoint_url": "http://store"}}


@pytest.fixture(scope="module")
def tapped():
    with (
        loopback_cluster(n_workers=1) as cluster,
        forwarded(cluster.scheduler.port) as (port, sent),
        Client(f"tcp://127.0.0.1:{port}", set_as_default=False) as client,
    ):
        yield SimpleNamespace(client=client, sent=sent)


@pytest.fixture
def far(tapped, monkeypatch):
    """A cluster on loopback that passes for one on another machine, and all that its client sends."""
    monkeypatch.setattr(access, "_is_private_address", lambda address: False)
    return tapped


def test_a_run_a_search_and_a_bag_send_no_secret(far, s3, tokenize):
    source = s3.put("in.jsonl", jsonl("one", "two"))
    job = {"client": far.client, "storage_options": {"key": "driver", "secret": "hush-hush"}}
    data = tokenize(source, output_prefix=s3.url("data"), **job)
    assert dasktok.find(data, "two", **job).count == 1
    bag = dasktok.partitions(source, storage_options=job["storage_options"])
    assert bag.map(lambda part: part.read()).compute(scheduler=far.client)
    assert s3.proxy.url.encode() in far.sent and b"hush" not in far.sent
    accounts = {re.search(r"Credential=(\w+)", each.headers["authorization"])[1] for each in s3.proxy.requests}
    assert accounts == {"driver", KEY}


def test_a_refusal_says_what_the_workers_lack(far, s3, tokenize, monkeypatch):
    def for_the_driver_alone(request):
        if "Credential=driver/" not in request.headers.get("authorization", ""):
            return s3.proxy.rules.error(403, "AccessDenied")

    source, s3.proxy.intercept = s3.put("in.jsonl", jsonl("one")), for_the_driver_alone
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "driver")
    with pytest.raises(DasktokError, match=r"AWS_SECRET_ACCESS_KEY did not reach this worker.*tls://"):
        tokenize(source, client=far.client)


def test_a_signed_address_is_refused(far, tokenize):
    write_jsonl("in.jsonl", ["one"])
    handler = partial(SimpleHTTPRequestHandler, directory=os.getcwd())
    with in_thread(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as port, pytest.raises(UsageError, match="no TLS"):
        tokenize(f"http://127.0.0.1:{port}/in.jsonl?signature=hush", client=far.client)
    assert b"hush" not in far.sent

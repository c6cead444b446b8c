"""Another user of the machine gets nothing from a run's ports or files, and the owner's link works."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from playwright.sync_api import expect

import dasktok
from tests.support.browser import UNDER_WAY
from tests.support.forwarding import forwarded
from tests.support.jobs import make_texts, write_jsonl
from tests.support.slurm import wait_until

HOLDING = """
import os, pathlib, time

def text(row):
    pathlib.Path({folder!r}, "working").touch()
    while not os.path.exists(os.path.join({folder!r}, "gate")):
        time.sleep(0.05)
    return row["text"]
"""
# Prints each port's answers to HTTP, to a websocket's opening, and to TLS without a certificate.
# It becomes `nobody` only after its imports, since that user may be unable to read this Python.
VISITOR = r"""
import contextlib, encodings.idna, json, os, socket, ssl, sys

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
if os.getuid() == 0:
    os.setgroups([]), os.setgid(65534), os.setuid(65534)
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a2V5\r\n"
PATHS = "/ /status /dasktok?after=-1 /json/identity.json /info/main/logs.html /metrics /health /sitemap.json"
REQUESTS = [(path, "") for path in [*PATHS.split(), "/status?token=", "/statics/css/base.css"]]
REQUESTS += [("/status/ws", UPGRADE), ("/eventstream", UPGRADE)]

def answer(port, request):
    with contextlib.suppress(ConnectionError, ssl.SSLError), socket.create_connection(("127.0.0.1", port), 30) as own:
        if request is None:  # Dask greets whoever it lets in
            return tls.wrap_socket(own).recv(12).decode("latin-1")
        own.sendall(("GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n" % request).encode())
        found = own.recv(12)
        return "" if found.startswith(b"\x15\x03") else found.decode("latin-1")  # a TLS alert
    return ""

def answers(port):
    found = {answer(port, request) for request in REQUESTS}
    return sorted(found if any(found) else {answer(port, None)})

print(json.dumps({port: answers(int(port)) for port in sys.argv[1:]}))
"""


def ports_of_processes_in(folder):
    """The ports of the run's processes, which all work in the test's own folder."""
    ports = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.cwd() == str(folder) and "python" in process.exe():
                ports |= {each.laddr.port for each in process.net_connections() if each.status == "LISTEN"}
    return ports


@contextlib.contextmanager
def held_run(flags, tmp_path, launcher=(), **options):
    write_jsonl("in.jsonl", make_texts(20))
    Path("holding.py").write_text(HOLDING.format(folder=str(tmp_path)))
    flags = ["--input", "in.jsonl", "--transform", "holding:text", "--output-prefix", "out", *flags]
    command = [*launcher, sys.executable, "-m", "dasktok", "--log-dir", "logs", *flags]
    with subprocess.Popen(command, **{"stderr": subprocess.PIPE, "text": True, **options}) as process:
        try:
            assert wait_until(lambda: Path("working").exists() or process.poll() is not None)
            yield process
            Path("gate").touch()
            assert process.wait(60) == 0
        finally:
            process.send_signal(signal.SIGTERM)


def printed_link(process):
    return next(line.split()[-1] for line in process.stderr if "Dashboard  " in line)


def files_that_hold(token):
    return [path for path in Path().rglob("*") if path.is_file() and token.encode() in path.read_bytes()]


@pytest.mark.parametrize("kind", ["local", "slurm", "srun"])
def test_another_user_gets_nothing_from_any_port(kind, small_flags, tmp_path, request):
    flags = {"local": "--workers 1", "slurm": "--cluster slurm --cores 1 --memory 1GiB", "srun": ""}[kind].split()
    env = os.environ | ({} if kind == "local" else request.getfixturevalue("slurm").env)
    launcher = ["srun", "-n", "2", "-t", "3"] if kind == "srun" else []
    network = [] if kind == "local" else ["--interface", "lo"]
    with held_run([*small_flags, *flags, *network], tmp_path, launcher, env=env) as process:
        link, ports = printed_link(process), ports_of_processes_in(tmp_path)
        dashboard, token = urlsplit(link).port, link.partition("?token=")[2]
        assert requests.get(link, {"after": -1}, timeout=60).json()["html"]
        answers = json.loads(subprocess.check_output([sys.executable, "-c", VISITOR, *map(str, ports)], cwd="/"))
        assert answers.pop(str(dashboard)) == ["HTTP/1.1 403"]
        assert len(answers) >= 3 and all(found == [""] for found in answers.values()), answers
        assert len(token) >= 32 and not files_that_hold(token)
    assert not files_that_hold(token)


def test_a_log_that_others_can_read_names_a_private_file_in_place_of_the_token(small_flags, tmp_path):
    Path("run.log").touch()
    Path("run.log").chmod(0o644)
    with open("run.log", "w") as log, held_run([*small_flags, "--workers", "1"], tmp_path, stderr=log):
        private = Path(re.search(r"Dashboard .* in (\S+)", Path("run.log").read_text())[1])
        link = private.read_text().strip()
        assert private.stat().st_mode & 0o077 == 0 and requests.get(link, {"after": -1}, timeout=60).ok
    assert not private.exists() and not files_that_hold(link.partition("?token=")[2])


def test_the_printed_link_works_in_a_browser_also_through_a_forwarded_port(browser, small_flags, tmp_path):
    with held_run([*small_flags, "--workers", "1"], tmp_path) as process:
        link = printed_link(process)
        with forwarded(port := urlsplit(link).port) as (near, _):
            for address in (link, link.replace(f"127.0.0.1:{port}", f"localhost:{near}")):
                with browser.new_page() as tab:
                    plain = address.partition("?")[0]
                    assert tab.goto(plain).status == 403
                    tab.goto(address)
                    expect(tab.locator(".dtk-pill")).to_have_text(UNDER_WAY)
                    assert tab.url == plain
                    tab.goto(plain.replace("/dasktok", "/status"))
                    tab.wait_for_function("window.Bokeh?.documents[0]", polling=200)  # which came by websocket


def test_a_kept_cluster_has_a_token_and_its_cookie_is_no_use_to_a_page_on_another_port():
    with dasktok.cluster("local", workers=1) as cluster:
        assert cluster.client.dashboard_link == cluster.dashboard_link
        health, browser = cluster.dashboard_link.replace("/status", "/health"), requests.Session()
        plain = health.partition("?")[0]
        assert [browser.get(url).status_code for url in (plain, health + "0", health, plain)] == [403, 403, 200, 403]
        assert browser.get(health, headers={"Accept": "text/html"}).url == plain
        origins = (plain.removesuffix("/health"), "http://127.0.0.1:1", "null")
        assert [browser.get(plain, headers={"Origin": each}).status_code for each in origins] == [200, 403, 403]

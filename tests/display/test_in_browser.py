"""The dashboard's page in a browser, on the happy path and off it. Most tests reach it as JupyterHub's users do."""

import contextlib
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

import pytest
from distributed import Client
from playwright.sync_api import expect

import dasktok
from dasktok.clusters import watchdog
from dasktok.clusters.base import SCHEDULER_OPTIONS
from dasktok.core.units import parse_size, readable_size
from dasktok.display import dashboard, page, tracker
from tests.support.browser import UNDER_WAY
from tests.support.jobs import loopback_cluster, make_texts, start_cli, write_jsonl
from tests.support.proxy import Proxy, Response
from tests.support.slurm import wait_until

ODD = "<script>alert(1)<b>[red]\x1b[2J"
ODD_AS_TEXT = "<script>alert(1)<b>[red]\\x1b[2J"
# At row 400, the work waits for the file `gate`.
HOLDING = """
import os, time

def text(row):
    while str(row["text"]).startswith("400 ") and not os.path.exists({gate!r}):
        time.sleep(0.02)
    return row["text"]
"""
STANDARD_BARS = """() => window.Bokeh?.documents[0] && [...Bokeh.documents[0]._all_models.values()]
    .map(model => model.data).filter(data => data?.["show-name"]?.includes?.("tokenize"))
    .map(data => parseInt(data.done[data["show-name"].indexOf("tokenize")]))[0]"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "LOOK_SECONDS", 0.2)
    monkeypatch.setattr(dashboard, "POST_SECONDS", 0.2)


@pytest.fixture(scope="module")
def client():
    """With one worker, which these tests may stop and kill."""
    with (
        loopback_cluster(n_workers=1, scheduler_kwargs=SCHEDULER_OPTIONS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def behind_jupyterhub(browser, port):
    """A tab, and a proxy that takes a prefix off each path and knows no other."""
    prefix = f"/user/ada/proxy/{port}"
    with Proxy(port) as proxy, browser.new_page() as tab:

        def without_prefix(request):
            if not request.target.startswith(prefix):
                return Response(404, b"", {})
            return proxy.forward(replace(request, target=request.target.removeprefix(prefix)))

        proxy.intercept, tab.hub = without_prefix, f"http://127.0.0.1:{proxy.server_port}"
        yield tab


@pytest.fixture(scope="module")
def tab(browser, client):
    with behind_jupyterhub(browser, client.scheduler_info()["services"]["dashboard"]) as tab:
        yield tab


@pytest.fixture
def job(small_tokenizer, tmp_path):
    write_jsonl("in.jsonl", make_texts(1200))
    Path("holding.py").write_text(HOLDING.format(gate=str(tmp_path / "gate")))
    yield {"tokenizer": small_tokenizer, "output_prefix": tmp_path.name + "/data", "partition_size": "10kB"}
    (tmp_path / "gate").touch()


@pytest.fixture
def watched(job, client, tab, monkeypatch):
    """Submits a job, and gives the run with its section of the page."""
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    with contextlib.ExitStack() as stack:

        def submit(**options):
            run = dasktok.submit("in.jsonl", client=client, **job | options)
            stack.callback(run.cancel)
            wait_until(lambda: (run.dashboard_link or "").endswith("/dasktok") or run.status != "running")
            assert run.dashboard_link or run.result()
            tab.goto(urljoin(tab.hub, run.dashboard_link))
            return run, tab.locator("#runs > section", has_text=job["output_prefix"])

        yield submit


def figures(section):
    shown = (text.split("\n") for text in section.locator(".dtk-figures > div").all_inner_texts())
    return {label.strip(): value for value, label in shown}


def test_the_bars_and_the_page_advance_and_the_page_ends_at_the_manifests_totals(browser, small_tokenizer, tmp_path):
    write_jsonl("in.jsonl", [*make_texts(1200), {"text": 7}])

    def in_steps(row):
        if (number := str(row["text"]).split()[0]) in ("400", "800"):
            wait_until((tmp_path / number).exists)
        return row["text"]

    job = {"tokenizer": small_tokenizer, "transform": in_steps, "on_bad_row": "skip", "partition_size": "10kB"}
    run = dasktok.submit("in.jsonl", output_prefix=f"out/{ODD}", workers=1, **job)
    try:
        assert wait_until(lambda: "/dasktok?token=" in (run.dashboard_link or ""))
        status, page = (tabs := browser.new_context()).new_page(), tabs.new_page()
        status.goto(run.dashboard_link.replace("/dasktok", "/status"))
        page.goto(status.get_by_role("link", name="Dasktok").evaluate("link => link.href"))
        expect(page.locator(".dtk-title")).to_have_text(f"out/{ODD_AS_TEXT}")
        expect(page.locator(".dtk-workers .dtk-phases")).to_have_count(1)
        for gate, share in (("400", r"^[23]\d\."), ("800", r"^[56]\d\.")):
            expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", re.compile(share))
            done = int(gate) // 150
            status.wait_for_function(f"({STANDARD_BARS})() >= {done}", polling=200)
            Path(gate).touch()
        run.result()
    finally:
        run.cancel()
    manifest = json.loads(Path(f"out/{ODD}.manifest.json").read_text())
    documents, tokens = (sum(column[key] for column in manifest["columns"]) for key in ("documents", "tokens"))
    expect(page.locator("#note")).to_contain_text("has closed")
    for text in ("finished", "100%", f"{documents:,} documents", f"{tokens:,} tokens", "-1 bad, and skipped"):
        expect(page.locator("#runs")).to_contain_text(text)


def test_a_runs_own_page_passes_jupyterhub_with_its_token_and_outlasts_a_lost_connection(browser, job, monkeypatch):
    monkeypatch.setenv("JUPYTERHUB_SERVICE_PREFIX", "/user/ada/")
    run = dasktok.submit("in.jsonl", workers=1, transform="holding:text", **job)
    try:
        assert wait_until(lambda: "/dasktok?token=" in (run.dashboard_link or ""))
        port = re.match(r"/user/ada/proxy/(\d+)/", run.dashboard_link)[1]
        with behind_jupyterhub(browser, int(port)) as tab:
            tab.goto(tab.hub + run.dashboard_link)
            expect(tab.locator(".dtk-phases")).to_have_count(1)
            tab.context.set_offline(True)
            expect(tab.locator(".dtk-pill")).to_have_text("unreachable")
            expect(tab.locator("#runs")).to_contain_text(f"To check, run dasktok status {job['output_prefix']}")
            tab.context.set_offline(False)
            expect(tab.locator(".dtk-pill")).to_have_text(UNDER_WAY)
    finally:
        Path("gate").touch()
        run.cancel()


def test_a_shuffled_run_says_what_it_is_lists_its_stages_and_ends_at_the_summarys_figures(watched, job):
    run, section = watched(shuffle=True, format="olmo", eod_token="<eod>", transform="holding:text")
    expect(section.locator(".dtk-facts")).to_have_text(f"input in.jsonl tokenizer {job['tokenizer']} format olmo")
    expect(section.locator(".dtk-stages")).to_have_text("start › tokenize › shuffle › write")
    Path("gate").touch()
    report, size = run.result().report, readable_size(os.path.getsize("in.jsonl"))
    expect(section.locator(".dtk-pill")).to_have_text("finished")
    expect(section.locator(".dtk-stages")).to_have_text(" › ".join(report.stage_seconds))
    expect(section).to_contain_text(f"{size} of {size} read")
    shown = figures(section)
    assert f"Tokenized {size} in {shown['elapsed']}, {shown['overall']} " in str(report)
    rate = parse_size(shown["in tokenize"].removesuffix("/s"))
    assert rate == pytest.approx(report.input_bytes / report.stage_seconds["tokenize"], rel=0.02)


def test_a_run_with_a_count_claims_only_what_it_read(watched):
    run, section = watched(count=500, transform="holding:text")
    expect(section.get_by_role("progressbar")).to_have_attribute("aria-valuenow", re.compile(r"^[678]\d\."))
    Path("gate").touch()
    read, size = run.result().report.input_bytes, os.path.getsize("in.jsonl")
    assert read < size / 2
    expect(section).to_contain_text(f"100% · {readable_size(read)} of {readable_size(size)} read")


def test_every_row_is_accounted_for_while_the_run_lasts_and_at_its_end(watched):
    write_jsonl(
        "in.jsonl", [{"text": text, "odd": n % 2} for n, text in enumerate([*make_texts(900), "0 ", "0 ", "0 "])]
    )
    run, section = watched(where="odd == 0", dedup=True, transform="holding:text")
    so_far = r"(\d+) rows read\s+-\d+ not matching `where`\s+\d+ documents kept so far"
    expect(section.locator(".dtk-account")).to_have_text(re.compile(so_far))
    Path("gate").touch()
    run.result()
    expect(section.locator(".dtk-account")).to_have_text(
        "903 rows read -451 not matching `where` -1 duplicates 451 documents kept"
    )


@pytest.mark.parametrize("each_token", [False, True])
def test_a_token_deep_in_a_long_document_is_marked_and_in_sight(tokenize, tab, each_token):
    text = " ".join(make_texts(800))
    data = tokenize(write_jsonl("in.jsonl", [text + "Q" + text]))
    at = data[0].tolist().index(tokenize(write_jsonl("q.jsonl", ["Q"]), output_prefix="q")[0][0])
    tab.set_viewport_size({"width": 420, "height": 700})
    tab.set_content(dasktok.show(data, token=at, each_token=each_token)._repr_html_())
    assert at > 10_000 and f"{text[-60:]}Q{text[:60]}" in tab.locator("pre").first.text_content()
    expect(tab.locator("mark")).to_have_text("Q")
    expect(tab.locator("mark")).to_be_in_viewport()


def test_a_failure_and_the_warnings_are_there_as_text(watched):
    write_jsonl("in.jsonl", make_texts(1000, words=600))  # more than is checked before the start
    with open("in.jsonl", "a") as file:
        file.write('{"text": <b>broken</b>\n')
    _, section = watched(seed=5, partition_size="1MB")
    expect(section.locator(".dtk-pill")).to_have_text("failed")
    expect(section.locator(".dtk-log .dtk-error")).to_contain_text(re.compile(r"in\.jsonl, line 1,?001"))
    expect(section.locator(".dtk-log")).to_contain_text("has no effect without")
    assert not any(label.startswith(("left", "now")) for label in figures(section))


def test_a_stopped_worker_stalls_the_run_and_a_killed_one_is_marked_as_dead(watched, client, tab, monkeypatch):
    monkeypatch.setattr(tracker, "STALLED_SECONDS", 2.5)
    (pid,) = client.run(os.getpid).values()
    run, section = watched(transform="holding:text")
    expect(section.locator(".dtk-phases")).to_have_count(1)
    os.kill(pid, signal.SIGSTOP)
    try:
        Path("gate").touch()
        expect(section.locator(".dtk-pill")).to_have_text("stalled")
        assert figures(section)["now"] == figures(section)["left (estimate)"] == "–" and "stalled" in repr(run)

        tab.set_viewport_size({"width": 420, "height": 900})
        expect(section.locator(".dtk-rates")).to_be_visible()
        assert tab.evaluate("document.querySelector('section').scrollWidth") <= 420
        assert tab.evaluate("document.querySelector('.dtk-rates *').getBoundingClientRect().height") >= 12
    finally:
        os.kill(pid, signal.SIGKILL)
    expect(section.locator(".dtk-workers .dtk-number", has_text="dead")).to_have_count(1)
    assert len(run.result()) == 1200
    expect(section.locator(".dtk-pill")).to_have_text("finished")
    expect(section.locator(".dtk-workers .dtk-number", has_text="/s")).to_have_count(1)
    expect(section).to_contain_text("1 worker died")
    expect(section.locator(".dtk-log")).to_contain_text("died. Its work is done again.")


@contextlib.contextmanager
def driver(job, *flags, env=None):
    """The command in a process of its own, and the address of its page."""
    options = [word for name, value in job.items() for word in (f"--{name.replace('_', '-')}", value)]
    with start_cli("--input", "in.jsonl", "--transform", "holding:text", *options, *flags, env=env) as process:
        try:
            yield process, next(line.split()[-1] for line in process.stderr if "Dashboard  " in line)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_run_is_unreachable_when_its_driver_is_killed_and_the_scheduler_lives(job, client, tab, monkeypatch):
    with driver(job, "--cluster", client.scheduler.address) as (process, link):
        tab.goto(link)
        section = tab.locator("#runs > section", has_text=job["output_prefix"])
        expect(section.locator(".dtk-pill")).to_have_text(UNDER_WAY)
        process.kill()
        monkeypatch.setattr(page, "UNREACHABLE_SECONDS", 1.0)
        expect(section.locator(".dtk-pill")).to_have_text("unreachable")
    assert not any(label.startswith(("left", "now")) for label in figures(section))


def test_a_run_waits_in_slurms_queue_and_is_unreachable_when_the_scheduler_dies_with_its_driver(job, slurm, tab):
    resources = ["--cores", 1, "--memory", "1GiB", "--interface", "lo", "--queue", "parked"]
    try:
        with driver(job, "--cluster", "slurm", *resources, env=slurm.env) as (process, link):
            tab.goto(link)
            expect(tab.locator(".dtk-pill")).to_have_text("waiting for workers")
            expect(tab.locator("#runs")).to_contain_text("jobs: 0 running, 1 pending (PartitionDown)")
            process.kill()
            expect(tab.locator(".dtk-pill")).to_have_text("unreachable")
            expect(tab.locator("#runs")).not_to_contain_text("pending")
    finally:
        slurm.cancel_all()


def test_a_build_shows_each_dataset_with_its_state_and_its_reason(job, client, tab, tmp_path):
    Path("bad.jsonl").write_text(f"{ODD}\n")
    sources = {"old": {"input": write_jsonl("old.jsonl", ["a"])}, "bad": {"input": "bad.jsonl"}}
    sources |= {"slow": {"input": "in.jsonl", "transform": "holding:text"}}
    mixes = {"later": {"datasets": ["slow"]}, "never": {"datasets": ["bad"]}}
    recipe = {"output": "tokens", "defaults": {"tokenizer": job["tokenizer"]}, "sources": sources, "mixes": mixes}
    Path("corpus.yaml").write_text(json.dumps(recipe))
    dasktok.build("corpus.yaml", "old", client=client)
    with ThreadPoolExecutor() as pool:
        build, port = (
            pool.submit(dasktok.build, "corpus.yaml", client=client),
            client.scheduler_info()["services"]["dashboard"],
        )
        try:
            tab.goto(f"{tab.hub}/user/ada/proxy/{port}/dasktok")
            rows = tab.locator("#runs > section", has_text="slow").locator(".dtk-datasets > div")
            states = [
                "old fresh",
                "bad failed .*bad.jsonl",
                "slow running tokenize.* it is new",
                "later waiting it is new",
                "never skipped it needs bad",
            ]
            expect(rows).to_have_text([re.compile(state.replace(" ", r"\s+")) for state in states])
        finally:
            (tmp_path / "gate").touch()
        assert build.exception().build.built == ["slow", "later"]
    expect(tab.locator("#runs > section", has_text="slow").locator(".dtk-pill")).to_have_text("failed")

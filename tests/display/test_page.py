import io
import re

import pytest
import requests
from distributed import Client
from rich.console import Console

import dasktok
from dasktok.display import view
from dasktok.display.console import ConsoleHandler, console_logging
from dasktok.display.figures import MOST_POINTS, Effort, QueueState, Timeline
from dasktok.display.scope import Scope, within
from dasktok.display.tracker import Tracker
from tests.support.jobs import loopback_cluster, make_texts, write_jsonl

ODD = "<script>alert(1)<b>[red]\x1b[2J"
ODD_AS_TEXT = "<script>alert(1)<b>[red]\\x1b[2J"


def test_the_page_joins_a_users_dashboard_once_under_its_prefix(tokenize):
    source = write_jsonl("in.jsonl", make_texts(50))
    own = {"n_workers": 1, "processes": False, "protocol": "tcp://", "scheduler_kwargs": {"http_prefix": "/team"}}
    with loopback_cluster(**own) as cluster, Client(cluster, set_as_default=False) as client:
        for name in ("first", "second"):
            tokenize(source, client=client, output_prefix=name)
        assert "dasktok-bars" not in cluster.scheduler.plugins
        base = f"http://127.0.0.1:{cluster.scheduler.http_server.port}/team"
        assert requests.get(f"{base}/status", timeout=30).text.count('href="dasktok"') == 1
        shown = requests.get(f"{base}/dasktok?after=-1", timeout=30).json()["html"]
    assert re.findall(r'dtk-title"[^>]*>(\w+)', shown) == ["second", "first"]


def test_among_a_thousand_workers_the_slow_one_comes_first_and_the_page_stays_small():
    tracker = Tracker()
    tracker.begin("tokenize", 10**12)
    for number in range(1000):
        effort = Effort(10**6, reading=9, encoding=1) if number == 777 else Effort(10**8, encoding=9, writing=1)
        tracker.report_effort(f"tcp://{number}", f"w{number}", "node", effort)
    html = view.details(tracker.state())
    assert re.findall(r"<span>(w\d+)", html)[0] == "w777" and html.count("slow:") == 1
    assert 'class="reading" style="width:90.0%"' in html and len(html) < 40_000


def test_a_week_of_throughput_fits_the_chart():
    timeline = Timeline()
    for second in range(0, 7 * 86400, 10):
        timeline.note(second, 500 * second)
    assert len(timeline.points) <= MOST_POINTS and {rate for _, rate in timeline.rates()} == {500}


def test_names_and_messages_stay_text_in_every_view(caplog):
    tracker = Tracker(ODD)
    tracker.queue_state = lambda: QueueState(1, 2, (ODD,))
    tracker.report_effort("tcp://a", ODD, ODD, Effort(1, 1))
    run = tracker.state()
    html = view.summary(run) + view.details(run) + view.messages(None, [("warn", ODD)])
    assert html.count("&lt;script&gt;alert(1)&lt;b&gt;[red]\\x1b[2J") == 5 and "<script" not in html
    console = Console(file=io.StringIO(), force_terminal=True)
    dasktok.log.warning("%s", ODD)
    ConsoleHandler(console).emit(caplog.records[-1])
    assert ODD_AS_TEXT in console.file.getvalue()


@pytest.mark.parametrize("first", ["", "status", "dasktok", "individual-progress?x=1"])
def test_any_page_can_be_the_first_that_is_opened(tokenize, first):
    with dasktok.cluster("local", workers=1) as cluster:
        tokenize(write_jsonl("in.jsonl", make_texts(5)), client=None, cluster=cluster)
        (base, token), browser = cluster.dashboard_link.split("status?token="), requests.Session()
        answer = browser.get(base + first, params={"token": token}, headers={"Accept": "text/html"}, timeout=60)
        assert answer.status_code == 200 and answer.url == base + (first or "status")
        assert browser.get(base + "status", timeout=30).text.count('href="dasktok"') == 1
        assert browser.get(base + "no-such-page", timeout=30).status_code == 404


def test_a_finished_notebook_view_no_longer_gives_the_dashboards_address():
    tracker = Tracker()
    tracker.link = "http://127.0.0.1:1/dasktok"
    live, shown = view.LiveView(tracker, moving=True), {}
    live._display = lambda name, html, update: shown.update({name: html})
    with within(Scope(tracker.run_id)), console_logging(), live.live():
        for line in ("Input      in.jsonl", f"Dashboard  {tracker.link}"):
            dasktok.log.info(line)
    assert "in.jsonl" in str(shown) and tracker.link not in str(shown)

"""A run as HTML: for the dashboard's page, and as a live view in a notebook's cell."""

import collections
import contextlib
import logging
import statistics
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from dasktok.core.markup import render, shell_quoted
from dasktok.core.units import readable_count, readable_size, readable_time
from dasktok.display.console import diverted
from dasktok.display.figures import RunState, WorkerActivity
from dasktok.display.terminal import figures_of_dataset
from dasktok.display.tracker import Tracker

MOST_ROWS = 64
SLOW_SHARE = 0.5  # of the median worker's rate
UPDATE_SECONDS = 0.5
MOST_MESSAGES = 40


def summary(run: RunState) -> str:
    """The headline, the stages, the bar of the current stage, and the main figures."""
    share = 1.0 if run.status == "finished" else run.now.share
    is_reading = run.now.unit == "input" and run.now.total
    reused = min(share, run.input.reused / run.now.total) if is_reading else 0.0
    prefix = "" if run.now.datasets else shell_quoted(run.title)
    html = render("summary.html", run=run, share=share, prefix=prefix, reused=reused, figures=_figures(run))
    if rows := run.now.datasets:
        html += render("datasets.html", rows=rows, width=max(len(row.name) for row in rows), figures=figures_of_dataset)
    return html


def details(run: RunState) -> str:
    """The throughput chart and the table of workers, which keeps the quiet and the slow ones if there are too many."""
    if not (workers := run.workers):
        return ""

    def is_quiet(worker: WorkerActivity) -> bool:
        return run.status == "running" and worker.quiet is not None

    median = statistics.median([worker.recent.rate for worker in workers if not worker.fate] or [0])
    if len(workers) > MOST_ROWS:
        workers = sorted(workers, key=lambda each: (bool(each.fate), not is_quiet(each), each.recent.rate))[:MOST_ROWS]
    rates = {"median": median, "slow": SLOW_SHARE * median, "ceiling": _ceiling(rate for _, rate in run.rates)}
    return render("details.html", run=run, workers=workers, is_quiet=is_quiet, **rates)


def on_page(run: RunState) -> str:
    failure = [("error", run.failure)] if run.failure else []
    warnings = [("warn", f"Warning: {text}") for text in run.warnings]
    return summary(run) + messages(None, failure + warnings) + details(run)


def in_notebook(run: RunState, can_be_renewed: bool) -> str:
    """A view that is saved, or whose tab is reloaded, gets no more updates. It then says how old it is."""
    if run.status != "running":
        return summary(run)
    return summary(run) + render("age.html", time=time.strftime("%Y-%m-%d %H:%M:%S %Z"), can_be_renewed=can_be_renewed)


def messages(link: str | None, lines: Iterable[tuple[str, str]]) -> str:
    """Each line is its kind (plain, dim, warn or error) and its text."""
    return render("messages.html", link=link, lines=lines)


def _figures(run: RunState) -> dict[str, str]:
    now, figures, is_running = run.now, {}, run.status == "running"
    if now.stage not in ("check", "download"):
        # While they move, the last digits are noise.
        count = "{:,}".format if run.status == "finished" else readable_count
        figures = {"documents": count(now.documents), "tokens": count(now.tokens)}
    if now.datasets:
        return figures | {"datasets done": f"{now.done:,} of {now.total:,}", "elapsed": readable_time(now.seconds)}
    if run.input.rate:
        figures[f"in {run.input.stage}"] = f"{readable_size(run.input.rate)}/s"
    elif is_running:
        figures["now"] = f"{readable_size(now.rate)}/s" if now.rate else "–"
    if run.status == "finished" and run.input.total and not run.input.reused:
        figures["overall"] = f"{readable_size(run.input.done / round(now.seconds, 3))}/s"
    figures["elapsed"] = readable_time(round(now.seconds, 3))  # as the report rounds it
    if is_running:
        figures["left (estimate)"] = "–" if now.seconds_left is None else readable_time(now.seconds_left)
    return figures


def _ceiling(rates: Iterable[float]) -> float:
    """The top of the chart: the next round number above the highest rate."""
    peak = max([1.0, *rates])
    step = 10 ** (len(str(int(peak))) - 1)
    return (peak // step + 1) * step


def notebook_shell() -> Any:
    """IPython's shell if this process is a notebook's kernel, and else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


class LiveView:
    """A run's view in a notebook. It uses display updates, which need no extension and stay in the saved file."""

    def __init__(self, tracker: Tracker, moving: bool, in_background: bool = False) -> None:
        self._tracker, self._moving, self._in_background = tracker, moving, in_background
        self._messages: collections.deque[tuple[str, str]] = collections.deque(maxlen=MOST_MESSAGES)
        self._shown: dict[str, str] = {}
        self._cell = None

    def _parts(self) -> dict[str, str]:
        """The HTML of the cell's two outputs. The link is apart from the figures, so that it holds still."""
        run, name = self._tracker.state(), f"dasktok-{self._tracker.run_id}"
        figures = in_notebook(run, self._in_background) if self._moving or run.status != "running" else ""
        failure = [("error", run.failure)] if run.failure and self._in_background else []  # or else the cell raises it
        lines = [*self._messages.copy(), *failure]
        link = self._tracker.link
        if run.status != "running":  # the dashboard usually ends with the run
            link, lines = None, [line for line in lines if not line[1].startswith(("Dashboard  ", "Tunnel  "))]
        return {name: figures, f"{name}-messages": messages(link, lines)}

    def show(self) -> None:
        """Display the view in the running cell, unless it is there already."""
        cell, self._cell = self._cell, notebook_shell().get_parent().get("header", {}).get("msg_id")
        if cell != self._cell:
            for name, html in self._parts().items():
                self._display(name, html, update=False)

    def _update(self) -> None:
        for name, html in self._parts().items():
            if html != self._shown.get(name):
                self._shown[name] = html
                self._display(name, html, update=True)

    def _display(self, name: str, html: str, update: bool) -> None:
        from IPython.display import display

        display({"text/html": html}, raw=True, display_id=name, update=update)

    def _note(self, level: int, text: str) -> None:
        self._messages.append(("dim" if level < logging.WARNING else "warn", text))

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        ended = threading.Event()

        def keep_updating() -> None:
            while not ended.wait(UPDATE_SECONDS):
                self._update()
            self._update()

        # Without a context, the thread's updates count as the running cell's, which every front end accepts.
        thread = threading.Thread(target=keep_updating, name="dasktok-view", daemon=True)
        thread.start()
        try:
            with diverted(self._tracker.run_id, self._note), self._tracker.ending():
                yield
        finally:
            ended.set()
            thread.join()

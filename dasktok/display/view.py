"""A run as HTML, for a notebook's cell and for the dashboard's page."""

import statistics
import time
from collections.abc import Iterable

from dasktok.core.markup import render
from dasktok.core.units import readable_count, readable_size, readable_time
from dasktok.display.figures import Picture, WorkerActivity

MOST_ROWS = 64
SLOW_SHARE = 0.5  # of the median worker's rate
QUIET_SECONDS = 20.0


def summary(run: Picture) -> str:
    """The bar is that of the stage at hand."""
    share = 1.0 if run.status == "finished" else run.now.share
    is_reading = run.now.unit == "input" and run.now.total
    reused = min(share, run.input.reused / run.now.total) if is_reading else 0.0
    return render("summary.html", run=run, share=share, reused=reused, figures=_figures(run))


def details(run: Picture) -> str:
    """The throughput chart and the table of workers, which keeps the quiet and the slow ones if there are too many."""
    if not (workers := run.workers):
        return ""

    def is_quiet(worker: WorkerActivity) -> bool:
        is_reading = run.status == "running" and run.now.unit == "input" and not worker.fate
        return is_reading and (bool(run.now.held_up) or run.now.seconds - worker.heard > QUIET_SECONDS)

    median = statistics.median([worker.recent.rate for worker in workers if not worker.fate] or [0])
    if len(workers) > MOST_ROWS:
        workers = sorted(workers, key=lambda each: (bool(each.fate), not is_quiet(each), each.recent.rate))[:MOST_ROWS]
    rates = {"median": median, "slow": SLOW_SHARE * median, "ceiling": _ceiling(rate for _, rate in run.rates)}
    return render("details.html", run=run, workers=workers, is_quiet=is_quiet, **rates)


def on_page(run: Picture) -> str:
    failure = [("error", run.failure)] if run.failure else []
    warnings = [("warn", f"Warning: {text}") for text in run.warnings]
    return summary(run) + messages(None, failure + warnings) + details(run)


def in_notebook(run: Picture, can_be_renewed: bool) -> str:
    """A view that is saved, or whose tab is reloaded, gets no more updates. It then says how old it is."""
    if run.status != "running":
        return summary(run)
    return summary(run) + render("age.html", time=time.strftime("%Y-%m-%d %H:%M:%S %Z"), can_be_renewed=can_be_renewed)


def messages(link: str | None, lines: Iterable[tuple[str, str]]) -> str:
    """Each line is its kind (plain, dim, warn or error) and its text."""
    return render("messages.html", link=link, lines=lines)


def _figures(run: Picture) -> dict[str, str]:
    now, figures, is_running = run.now, {}, run.status == "running"
    if now.stage not in ("check", "download"):
        # While they move, the last digits are noise.
        count = "{:,}".format if run.status == "finished" else readable_count
        figures = {"documents": count(now.documents), "tokens": count(now.tokens)}
    if run.input.rate:
        figures[f"in {run.input.stage}"] = f"{readable_size(run.input.rate)}/s"
    elif is_running:
        figures["now"] = f"{readable_size(now.rate)}/s" if now.rate else "–"
    if run.status == "finished" and run.input.total and not run.input.reused:
        figures["overall"] = f"{readable_size(run.input.done / round(now.seconds, 3))}/s"
    figures["elapsed"] = readable_time(round(now.seconds, 3))  # as the report rounds it
    if is_running:
        figures[f"left in {now.stage}"] = "–" if now.seconds_left is None else readable_time(now.seconds_left)
    return figures


def _ceiling(rates: Iterable[float]) -> float:
    """The top of the chart: the next round number above the highest rate."""
    peak = max([1.0, *rates])
    step = 10 ** (len(str(int(peak))) - 1)
    return (peak // step + 1) * step

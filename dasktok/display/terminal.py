"""A run's progress on stderr: a live bar on a terminal, a line now and then elsewhere."""

import collections
import contextlib
import logging
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dasktok.core.units import counted, readable_count, readable_size, readable_time
from dasktok.display.figures import DatasetRow, Progress
from dasktok.display.scope import repeating
from dasktok.display.tracker import Tracker
from dasktok.errors import one_line

log = logging.getLogger(__name__)

STYLES = {"running": "cyan", "failed": "bold red", "waiting": "", "skipped": "yellow", "built": "green", "fresh": "dim"}


def figures(now: Progress) -> str:
    if now.held_up:
        return f"{now.held_up}, no progress for {readable_time(now.idle_seconds)}"
    if now.stage == "start" or (now.stage == "tokenize" and not now.done):
        return (
            f"{'preparing' if now.stage == 'start' else 'waiting for the first tokens'}, {readable_time(now.seconds)}"
        )
    if now.datasets:
        states = collections.Counter(row.state for row in now.datasets)
        parts = [*(f"{count:,} {state}" for state, count in states.items()), f"{readable_count(now.tokens)} tokens"]
    elif now.stage in ("check", "download"):
        parts = [f"{readable_size(now.done)} of {readable_size(now.total)}"]
    else:
        parts = [f"{readable_count(now.documents)} docs", f"{readable_count(now.tokens)} tokens"]
    if now.rate and now.in_bytes:
        parts.append(f"{readable_size(now.rate)}/s")
    if now.seconds_left is not None:
        parts.append(f"{readable_time(now.seconds_left)} left")
    if now.quiet_workers:
        parts.append(f"{counted(now.quiet_workers, 'worker')} quiet")
    return ", ".join(parts)


def figures_of_dataset(row: DatasetRow) -> str:
    if row.now and row.state == "running":
        return f"{row.now.stage} {row.now.share:.0%}, {figures(row.now)}"
    return f"{readable_count(row.now.tokens)} tokens, {readable_time(row.now.seconds)}" if row.now else ""


def line(now: Progress) -> str:
    return f"{now.stage:<10} {now.share:4.0%}  {figures(now)}" + (f"; {now.queue}" if now.queue else "")


def _datasets(rows: Sequence[DatasetRow], height: int) -> RenderableType:
    """A line for each dataset. Where they do not fit, those that are running or have failed come first."""
    shown = sorted(rows, key=lambda row: list(STYLES).index(row.state))[: max(1, height - 5)]
    table = Table.grid(padding=(0, 2))
    for row in filter(shown.__contains__, rows):
        details = one_line("; ".join(filter(None, (figures_of_dataset(row), row.error or row.reason))))
        table.add_row(
            Text(f"  {row.name}"),
            Text(row.state, STYLES[row.state]),
            Text(details, "dim", no_wrap=True, overflow="ellipsis"),
        )
    return table


def _view(now: Progress, console: Console) -> RenderableType:
    bar = _bar(now, console.width)
    return Group(bar, _datasets(now.datasets, console.height)) if now.datasets else bar


def _bar(now: Progress, width: int) -> RenderableType:
    text = Text(f"{now.share:4.0%}  {figures(now)}", no_wrap=True)
    bar = ProgressBar(1.0, now.share, width=max(6, min(40, width - 72)), pulse=not now.done)
    row = Table.grid(padding=(0, 1))
    row.add_row(Text(f"{now.stage:<10}", "bold cyan"), bar, text)
    return Group(row, Text(f"{'':<11}{now.queue}", "dim")) if now.queue else row


@contextlib.contextmanager
def on_terminal(tracker: Tracker, console: Console, interval: float) -> Iterator[None]:
    if not interval:
        yield
    elif console.is_interactive:
        with Live(
            console=console,
            get_renderable=lambda: _view(tracker.progress(), console),
            transient=True,
            redirect_stdout=False,
        ):
            yield
    else:
        with repeating("dasktok-progress", max(interval, 0.05), lambda: log.info("%s", line(tracker.progress()))):
            yield

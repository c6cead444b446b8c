"""The scheduler's side of the dasktok page, with every use of the internals of Dask's dashboard.

A browser asks for the version after its own, and waits. That needs no websocket, so it passes any proxy, and no timer,
so a tab in the background still sees the end.
"""

import asyncio
import collections
import contextlib
import importlib
import re
import time
from collections.abc import Callable
from typing import Any

from distributed import SchedulerPlugin
from tornado import locks, web

from dasktok.core.markup import render
from dasktok.display import view
from dasktok.display.figures import RunState

_OURS = re.compile(r"[a-z]+-[0-9a-f]{12}")  # a group of tasks, as the executor names it
_FRAME = '{% extends "base.html" %}{% block content %}{{ content|safe }}{% endblock %}'
NAME = "dasktok"
MOST_RUNS = 8
WAIT_SECONDS = 3.0
UNREACHABLE_SECONDS = 10.0  # of silence from a driver
PATIENCE_SECONDS = 30.0  # of a browser with the scheduler


class _Placeholder(web.Application):
    """Answers every address until the dashboard is loaded. `waiting` is called then."""

    prefix = ""

    def __init__(self, scheduler: Any) -> None:
        super().__init__([(".*", _LoadAndRedirect, {"scheduler": scheduler})])
        self.waiting: list[Callable[[], None]] = []


class _LoadAndRedirect(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    async def get(self) -> None:
        await _load_dashboard(self._scheduler)
        # A relative address passes any proxy.
        self.redirect(f"./{self.request.path.rpartition('/')[2]}?{self.request.query}".removesuffix("?"))


def defer_dashboard(scheduler: Any) -> None:
    """Give a scheduler a dashboard that is set up on the first visit: importing bokeh is half of a driver's start."""
    with contextlib.suppress(Exception):
        scheduler.http_application.add_application(_Placeholder(scheduler))


def page_state(scheduler: Any) -> dict[str, Any]:
    """A place for a page's state, which is freed with the scheduler."""
    return scheduler.http_application.settings


def add_page(scheduler: Any, name: str, handler: type[web.RequestHandler], **arguments: Any) -> None:
    """Serve a page beside Dask's own, and list it in their navigation. The handler gets `scheduler` too."""
    route = f"{scheduler.http_application.applications[0].prefix.rstrip('/')}/{name}"

    def list_page() -> None:
        _template_variables(scheduler)["pages"].insert(1, name)

    if placeholder := _placeholder(scheduler):
        placeholder.waiting.append(list_page)
    else:
        list_page()
    scheduler.http_application.add_handlers(".*$", [(route, handler, {**arguments, "scheduler": scheduler})])


async def framed(scheduler: Any, content: str) -> str:
    """A whole page: Dask's navigation, and this HTML below it."""
    await _load_dashboard(scheduler)
    from distributed.dashboard.components.scheduler import env

    return env.from_string(_FRAME).render(_template_variables(scheduler), content=content)


def _template_variables(scheduler: Any) -> dict[str, Any]:
    from distributed.dashboard.scheduler import template_variables

    return template_variables(scheduler)


async def _load_dashboard(scheduler: Any) -> None:
    dashboard = await asyncio.to_thread(importlib.import_module, "distributed.dashboard.scheduler")
    if placeholder := _placeholder(scheduler):
        scheduler.http_application.applications.remove(placeholder)
        dashboard.connect(scheduler.http_application, scheduler.http_server, scheduler)
        for action in placeholder.waiting:
            action()


def _placeholder(scheduler: Any) -> _Placeholder | None:
    return next((each for each in scheduler.http_application.applications if isinstance(each, _Placeholder)), None)


class CountForgotten(SchedulerPlugin):
    """Keeps Dask's own progress bars moving, by counting forgotten tasks as released until their stage is over.

    The bars leave out tasks that the scheduler has forgotten, and a run lets go of each task as soon as it is done.
    """

    name = "dasktok-bars"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._added: collections.Counter[str] = collections.Counter()

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "forgotten" and isinstance(key, tuple) and _OURS.fullmatch(name := key[0]):
            group = self._scheduler.task_groups.get(name)
            goes_on = group is not None and any(n for state, n in group.states.items() if state != "forgotten")
            self._add(name, 1 if goes_on else -self._added[name])

    def _add(self, group: str, count: int) -> None:
        self._scheduler.task_prefixes[group.partition("-")[0]].states["released"] += count
        self._added[group] += count

    def withdraw(self) -> None:
        for group, count in list(self._added.items()):
            self._add(group, -count)
        self._scheduler.remove_plugin(self.name)


def keep_counting(scheduler: Any, wanted: bool) -> None:
    plugin = scheduler.plugins.get(CountForgotten.name)
    if wanted and not plugin:
        scheduler.add_plugin(CountForgotten(scheduler))
    elif plugin and not wanted:
        plugin.withdraw()


class Board:
    """The latest state of each run. HTML is made only when a browser asks."""

    def __init__(self) -> None:
        self.runs: dict[str, tuple[RunState, float | None]] = {}  # with the time that it came, if more should follow
        self.version = 0
        self.changed = locks.Condition()
        self.watched_until = 0.0

    def html(self, patience: float) -> str:
        now = time.monotonic()
        runs = (run.as_unreachable() if sent and now - sent > patience else run for run, sent in self.runs.values())
        return "".join(f"<section>{view.on_page(run)}</section>" for run in reversed(list(runs)))


class Page(web.RequestHandler):
    def initialize(self, board: Board, scheduler: Any) -> None:
        self._board, self._scheduler = board, scheduler

    async def get(self) -> None:
        board = self._board
        if (after := self.get_argument("after", None)) is None:
            self.write(await framed(self._scheduler, render("page.html", patience=PATIENCE_SECONDS)))
            return
        board.watched_until = time.monotonic() + WAIT_SECONDS
        if after == str(board.version):
            await board.changed.wait(time.time() + WAIT_SECONDS)
        # The scheduler usually lives in the driver, and then only the browser can tell that it is out of reach.
        self.write(
            {"version": board.version, "html": board.html(UNREACHABLE_SECONDS), "if_unreachable": board.html(-1)}
        )


def post(run_id: str, run: RunState, dask_scheduler: Any) -> bool | None:
    """Store a run's state. Returns whether anybody is watching, or None if the page cannot be shown here."""
    state = page_state(dask_scheduler)
    if NAME not in state:
        state[NAME] = None
        with contextlib.suppress(Exception):  # there may be no dashboard, or its internals may have changed
            add_page(dask_scheduler, NAME, Page, board=(new := Board()))
            state[NAME] = new
    if not (board := state[NAME]):
        return None
    board.runs[run_id] = run, time.monotonic() if run.status == "running" else None
    if len(board.runs) > MOST_RUNS:
        del board.runs[min(board.runs, key=lambda run: board.runs[run][1] or 0)]
    keep_counting(dask_scheduler, wanted=any(sent for _, sent in board.runs.values()))
    board.version += 1
    board.changed.notify_all()
    return time.monotonic() < board.watched_until

"""The scheduler's side of the dasktok page: it keeps what drivers last sent, and hands it to browsers.

A browser asks for the version after its own, and waits. That needs no websocket, so it passes any proxy, and no timer,
so a tab in the background still sees the end.
"""

import contextlib
import time
from typing import Any

from tornado import locks, web

from dasktok.progress.bars import keep_counting
from dasktok.progress.first_visit import load_dashboard, when_loaded
from dasktok.progress.view import STYLE

NAME = "dasktok"
MOST_RUNS = 8
WAIT_SECONDS = 10.0

_TEMPLATE = """{% extends "base.html" %}{% block content %}{{ style|safe }}
<style>body{padding-top:0}.navbar{position:sticky;margin:0 -10px}
#runs,#note{max-width:950px;margin:16px auto;color:#1f2328}#runs .dtk{font-size:14px}
#runs>section{background:#fff;border:1px solid #e3e5e8;border-radius:8px;padding:20px 24px;margin-bottom:16px}</style>
<div id="runs"></div><p id="note" class="dtk dtk-dim"></p>
<script>
(async () => {
  document.title = "dasktok";
  const runs = document.getElementById("runs"), note = document.getElementById("note");
  for (let version = -1; ; ) {
    try {
      const news = await (await fetch("dasktok?after=" + version, {cache: "no-store"})).json();
      [version, runs.innerHTML, note.textContent] = [news.version, news.html, ""];
    } catch {
      note.textContent = "The cluster has closed, or cannot be reached. This is the last that it showed.";
      await new Promise(resolve => setTimeout(resolve, 3000));
    }
  }
})();
</script>{% endblock %}"""


class Board:
    def __init__(self) -> None:
        self.runs: dict[str, tuple[str, float | None]] = {}  # the HTML, and when it came if more should follow
        self.version = 0
        self.changed = locks.Condition()
        self.watched_until = 0.0

    def html(self) -> str:
        silent = '<p class="dtk dtk-warn">The driver of this run has gone silent.</p>'
        return "".join(
            f"<section>{html}{silent if sent and time.monotonic() - sent > 3 * WAIT_SECONDS else ''}</section>"
            for html, sent in reversed(self.runs.values())
        )


class Page(web.RequestHandler):
    def initialize(self, board: Board, scheduler: Any) -> None:
        self._board, self._scheduler = board, scheduler

    async def get(self) -> None:
        board = self._board
        if (after := self.get_argument("after", None)) is None:
            await load_dashboard(self._scheduler)
            from distributed.dashboard.components.scheduler import env

            self.write(env.from_string(_TEMPLATE).render(_frame(self._scheduler), style=STYLE))
            return
        board.watched_until = time.monotonic() + WAIT_SECONDS
        if after == str(board.version):
            await board.changed.wait(time.time() + WAIT_SECONDS)
        self.write({"version": board.version, "html": board.html()})


def post(run_id: str, html: str, running: bool, dask_scheduler: Any) -> bool | None:
    """Whether anybody is watching; None if the page cannot be shown here."""
    settings = dask_scheduler.http_application.settings
    if NAME not in settings:
        settings[NAME] = None
        with contextlib.suppress(Exception):  # there may be no dashboard, and its insides are not Dask's public API
            settings[NAME] = _add_page(dask_scheduler)
    if not (board := settings[NAME]):
        return None
    board.runs[run_id] = html, time.monotonic() if running else None
    if len(board.runs) > MOST_RUNS:
        del board.runs[min(board.runs, key=lambda run: board.runs[run][1] or 0)]
    keep_counting(dask_scheduler, wanted=any(sent for _, sent in board.runs.values()))
    board.version += 1
    board.changed.notify_all()
    return time.monotonic() < board.watched_until


def _add_page(scheduler: Any) -> Board:
    prefix = scheduler.http_application.applications[0].prefix.rstrip("/")
    board, route = Board(), f"{prefix}/{NAME}"
    when_loaded(scheduler, lambda: _frame(scheduler)["pages"].insert(1, NAME))
    scheduler.http_application.add_handlers(".*$", [(route, Page, {"board": board, "scheduler": scheduler})])
    return board


def _frame(scheduler: Any) -> dict[str, Any]:
    """What Dask's own pages are drawn with, their navigation included."""
    from distributed.dashboard.scheduler import template_variables

    return template_variables(scheduler)

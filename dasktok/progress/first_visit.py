"""Dask's dashboard, set up when somebody first opens it: importing bokeh is half of a driver's start-up."""

import asyncio
import importlib
from collections.abc import Callable
from typing import Any

from tornado import web


class _Placeholder(web.Application):
    """Stands where the dashboard will."""

    prefix = ""

    def __init__(self, scheduler: Any) -> None:
        super().__init__([(".*", _AskAgain, {"scheduler": scheduler})])
        self.waiting: list[Callable[[], None]] = []


class _AskAgain(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    async def get(self) -> None:
        await load_dashboard(self._scheduler)
        # A relative address passes any proxy.
        self.redirect(f"./{self.request.path.rpartition('/')[2]}?{self.request.query}".removesuffix("?"))


def defer_dashboard(scheduler: Any) -> None:
    """For a scheduler that was made without one."""
    scheduler.http_application.add_application(_Placeholder(scheduler))


def when_loaded(scheduler: Any, action: Callable[[], None]) -> None:
    if placeholder := _placeholder(scheduler):
        placeholder.waiting.append(action)
    else:
        action()


async def load_dashboard(scheduler: Any) -> None:
    dashboard = await asyncio.to_thread(importlib.import_module, "distributed.dashboard.scheduler")
    if placeholder := _placeholder(scheduler):
        scheduler.http_application.applications.remove(placeholder)
        dashboard.connect(scheduler.http_application, scheduler.http_server, scheduler)
        for action in placeholder.waiting:
            action()


def _placeholder(scheduler: Any) -> _Placeholder | None:
    return next((each for each in scheduler.http_application.applications if isinstance(each, _Placeholder)), None)

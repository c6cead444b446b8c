"""The driver's side of the dasktok page. Whatever goes wrong with it, the run goes on."""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Iterator
from typing import Any

from dasktok.progress import page, view
from dasktok.progress.scope import start_thread
from dasktok.progress.tracker import Tracker

log = logging.getLogger(__name__)

POST_SECONDS = 1.0
PATIENCE_SECONDS = 5.0
LAST_LOOK_SECONDS = 0.3  # for a browser to fetch the end, before the cluster closes


def _post(client: Any, tracker: Tracker) -> bool | None:
    try:
        run = tracker.picture()
        content = tracker.run_id, view.summary(run) + view.details(run), run.status == "running"
        return client.sync(client._run_on_scheduler, page.post, *content, callback_timeout=PATIENCE_SECONDS)
    except Exception as error:
        log.debug("The dashboard's page was not updated: %r", error)
        return None


@contextlib.contextmanager
def on_dashboard(client: Any, tracker: Tracker, link: str | None) -> Iterator[None]:
    """Keeps the page up to date, and sets `tracker.link`: to the page, or else to the dashboard's own `link`."""
    tracker.link = link
    if not link or _post(client, tracker) is None:
        yield
        return
    tracker.link, ended = re.sub(r"/status$", f"/{page.NAME}", link), threading.Event()

    def keep_posting() -> None:
        while not ended.wait(POST_SECONDS):
            _post(client, tracker)

    thread = start_thread("dasktok-page", keep_posting)
    try:
        with tracker.ending():
            yield
    finally:
        ended.set()
        thread.join()
        if client.status == "running" and _post(client, tracker):
            time.sleep(LAST_LOOK_SECONDS)

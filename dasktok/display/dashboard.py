"""The driver's side of the dasktok page. Whatever goes wrong with it, the run goes on."""

import contextlib
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from dasktok.display import page
from dasktok.display.console import can_show_secret, is_diverted
from dasktok.display.scope import repeating
from dasktok.display.tracker import Tracker

log = logging.getLogger(__name__)

POST_SECONDS = 1.0
PATIENCE_SECONDS = 5.0
LAST_LOOK_SECONDS = 0.3  # for a browser to fetch the end, before the cluster closes


def _post(client: Any, tracker: Tracker) -> bool | None:
    try:
        content = tracker.run_id, tracker.state()
        return client.sync(client.run_on_scheduler, page.post, *content, callback_timeout=PATIENCE_SECONDS)
    except Exception as error:
        log.debug("The dashboard's page was not updated: %r", error)
        return None


@contextlib.contextmanager
def on_dashboard(client: Any, tracker: Tracker, link: str | None, tunnel: str | None) -> Iterator[None]:
    """Prints the address and keeps the page up to date. `tracker.link` is the page's address, or else `link`."""
    has_page = link is not None and _post(client, tracker) is not None
    tracker.link = re.sub(r"/status(?=\?|$)", f"/{page.NAME}", link) if link and has_page else link
    with contextlib.ExitStack() as stack:
        if tracker.link:
            _print_link(tracker.link, stack)
        if tunnel:
            log.info("Tunnel     %s", tunnel)
        if has_page:
            stack.callback(_post_the_end, client, tracker)
            stack.enter_context(repeating("dasktok-page", POST_SECONDS, lambda: _post(client, tracker)))
            stack.enter_context(tracker.ending())
        yield


def _post_the_end(client: Any, tracker: Tracker) -> None:
    if client.status == "running" and _post(client, tracker):
        time.sleep(LAST_LOOK_SECONDS)


def _print_link(link: str, stack: contextlib.ExitStack) -> None:
    """The message never holds the token. The console adds it, unless others could read it there."""
    public = re.sub(r"[?&]token=\w+$", "", link)
    if public == link or is_diverted():  # a notebook's view has a link of its own
        log.info("Dashboard  %s", public)
    elif can_show_secret():
        log.info("Dashboard  %s", public, extra={"secret": link.removeprefix(public)})
    else:
        try:
            # The home folder is the place that a login node shares with a batch job.
            folder = os.path.expanduser(os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dasktok"))
            os.makedirs(folder, exist_ok=True)
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="dashboard-", dir=folder))  # noqa: SIM115
            print(link, file=file, flush=True)
            log.info("Dashboard  %s needs a token. Only you can read the whole address, in %s", public, file.name)
        except OSError as error:
            log.info("Dashboard  not available: its token cannot be kept in %s (%s)", folder, error.strerror)

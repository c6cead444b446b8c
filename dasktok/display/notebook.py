"""A run's live view in a notebook. It uses display updates, which need no extension and stay in the saved file."""

import collections
import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from typing import Any

from dasktok.display import view
from dasktok.display.console import diverted
from dasktok.display.tracker import Tracker

UPDATE_SECONDS = 0.5
MOST_MESSAGES = 40


def notebook_shell() -> Any:
    """IPython's shell if this process is a notebook's kernel, and else None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


class LiveView:
    def __init__(self, tracker: Tracker, moving: bool, in_background: bool = False) -> None:
        self._tracker, self._moving, self._in_background = tracker, moving, in_background
        self._messages: collections.deque[tuple[str, str]] = collections.deque(maxlen=MOST_MESSAGES)
        self._shown: dict[str, str] = {}
        self._cell = None

    def _parts(self) -> dict[str, str]:
        """The HTML of each of two outputs: apart from the moving figures, the link holds still for a click."""
        run, name = self._tracker.picture(), f"dasktok-{self._tracker.run_id}"
        figures = view.in_notebook(run, self._in_background) if self._moving or run.status != "running" else ""
        failure = [("error", run.failure)] if run.failure and self._in_background else []  # or else the cell raises it
        lines = [*self._messages.copy(), *failure]
        link = self._tracker.link if run.status == "running" else None
        return {name: figures, f"{name}-messages": view.messages(link, lines)}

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

"""A run on a thread of its own, so that a notebook or a script can go on meanwhile."""

import atexit
import contextlib
import threading
from collections.abc import Callable
from typing import Any

from dasktok.dataset.dataset import Dataset
from dasktok.display.console import console_logging
from dasktok.display.scope import Scope, start_thread, within
from dasktok.display.terminal import line, on_terminal
from dasktok.display.tracker import Tracker
from dasktok.display.view import LiveView, notebook_shell
from dasktok.errors import Cancelled, UsageError, explain_interrupt, one_line
from dasktok.options import Job, as_flag
from dasktok.sources import Transform
from dasktok.stores import absolute

GOES_ON = "The run goes on for as long as this process does. Call its result() to wait again, or cancel() to stop it."
# The runs under way, with what each was asked to do, by output prefix.
_submitted: dict[str, tuple["Run", dict[str, Any]]] = {}
_submitting = threading.Lock()


class Run:
    """A job under way, made by `dasktok.submit`. It is cancelled if this process ends first."""

    def __init__(self, work: Callable[[], Dataset], tracker: Tracker, log_interval: float) -> None:
        self._tracker, self._log_interval, self._scope = tracker, log_interval, Scope(tracker.run_id)
        self._ended = threading.Event()
        self._outcome: Dataset | BaseException
        self._view = LiveView(tracker, bool(log_interval), in_background=True) if notebook_shell() else None
        if self._view:
            self._view.show()
        atexit.register(self.cancel)
        with within(self._scope):
            start_thread("dasktok-run", self._work, work)

    def _work(self, work: Callable[[], Dataset]) -> None:
        try:
            with console_logging(), self._view.live() if self._view else self._tracker.ending():
                self._outcome = work()
        except BaseException as error:
            self._outcome = error
        finally:
            self._ended.set()
            atexit.unregister(self.cancel)

    @property
    def status(self) -> str:
        """`running`, `finished`, `failed` or `cancelled`."""
        if not self._ended.is_set():
            return "running"
        if isinstance(self._outcome, BaseException):
            return "cancelled" if isinstance(self._outcome, Cancelled) else "failed"
        return "finished"

    @property
    def dashboard_link(self) -> str | None:
        """The run's page on the Dask dashboard; None until its cluster has started."""
        return self._tracker.link

    def result(self, timeout: float | None = None) -> Dataset:
        """Wait for the dataset, or raise what stopped the run. A timeout or an interrupt ends only the wait."""
        with contextlib.ExitStack() as stack:
            if not self._view and not self._ended.is_set():
                stack.enter_context(within(self._scope))
                console = stack.enter_context(console_logging())
                stack.enter_context(on_terminal(self._tracker, console, self._log_interval))
            try:
                if not self._ended.wait(timeout):
                    raise TimeoutError(f"The run is still going after {timeout} s.")
            except KeyboardInterrupt as interrupt:
                explain_interrupt(interrupt, GOES_ON)
                raise
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def cancel(self) -> bool:
        """Stop the run and wait until it has. The same job resumes later. False if it finished or failed first."""
        self._scope.cancelled.set()
        self._ended.wait()
        return self.status == "cancelled"

    def __repr__(self) -> str:
        state = " ".join(line(self._tracker.progress()).split()) if self.status == "running" else self.status
        return one_line(f"<dasktok.Run {self._tracker.title}: {state}>")

    def _ipython_display_(self) -> None:
        if self._view:
            self._view.show()
        else:
            print(self)


def joined_or_started(job: Job, python_input: Any, start: Callable[[], Run]) -> Run:
    """Start the job, or return its run if one is under way. So a cell that is run again can still show and stop it."""
    transform = job.input.transform and Transform.of(job.input.transform).fingerprint
    asked = job.recorded() | {"input": (job.input.paths, id(python_input)), "transform": transform}
    with _submitting:
        for ended in [prefix for prefix, (run, _) in _submitted.items() if run.status != "running"]:
            del _submitted[ended]
        if (prefix := absolute(job.output.prefix)) not in _submitted:
            _submitted[prefix] = start(), asked
        run, own = _submitted[prefix]
    if run._view:
        run._view.show()
    if differing := [as_flag(name) for name in asked if asked[name] != own[name]]:
        raise UsageError(
            f"A run of this process is writing {job.output.prefix}, and differs in {', '.join(differing)}. "
            "Stop it with its cancel(), or choose another --output-prefix."
        )
    return run

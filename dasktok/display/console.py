"""Messages on stderr: styled on a terminal, plain and timestamped elsewhere."""

import contextlib
import logging
import os
import re
import stat
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from dasktok.display.scope import LOGGER, attached, current_run, current_scope, spelt_record
from dasktok.errors import continued

_LABEL = re.compile(r"[A-Z][a-z]+  +")
_diversions: dict[str, Callable[[int, str], None]] = {}
_choosing = threading.Lock()


@contextlib.contextmanager
def diverted(run_id: str, receive: Callable[[int, str], None]) -> Iterator[None]:
    """The level and text of this run's messages go to `receive`, in place of stderr."""
    _diversions[run_id] = receive
    try:
        yield
    finally:
        del _diversions[run_id]


def _receivers() -> list[Callable[[int, str], None]]:
    scope, diversions = current_scope(), _diversions.copy()
    run_id = scope and (scope.build_id or scope.run_id)
    if run_id is None and threading.current_thread() is not threading.main_thread():
        return list(diversions.values())  # a kept cluster's watch, say, which serves every run
    return [diversions[run_id]] if run_id in diversions else []


def is_diverted() -> bool:
    return bool(_receivers())


def can_show_secret() -> bool:
    """Whether messages go to a console that only this user reads, and not to a log that others may open."""
    if not any(isinstance(handler, ConsoleHandler) for handler in LOGGER.handlers):
        return False
    try:
        descriptor = sys.stderr.fileno()
        mode = os.fstat(descriptor).st_mode
    except (OSError, ValueError, AttributeError):  # a buffer in this process
        return True
    if stat.S_ISREG(mode):
        return not mode & (stat.S_IRGRP | stat.S_IROTH)
    # In a batch job, a pipe such as srun's ends in the job's log.
    return os.isatty(descriptor) or os.environ.get("ENVIRONMENT", "").upper() not in ("BATCH", "BATCH_JOB")


class ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console
        self.warned: set[tuple[str | None, str]] = set()  # by run

    def filter(self, record: logging.LogRecord) -> bool:
        """A run gives each warning once. In a build, a run's own information would be noise."""
        is_information = record.levelno < logging.WARNING and not getattr(record, "verbatim", False)
        if is_information and (scope := current_scope()) and scope.dataset:
            return False
        if record.levelno == logging.WARNING:
            if (warning := (current_run(), record.getMessage())) in self.warned:
                return False
            self.warned.add(warning)
        return bool(super().filter(record))

    def emit(self, record: logging.LogRecord) -> None:
        message = continued(spelt_record(record, self.format(record)))
        if (scope := current_scope()) and scope.dataset:
            message = f"{scope.dataset}: {message}"
        level = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        if receivers := _receivers():
            for receive in receivers:
                receive(record.levelno, level + message)
            return
        message += getattr(record, "secret", "")
        with contextlib.suppress(OSError):  # a closed terminal must not fail the run
            if not self.console.is_terminal:
                print(time.strftime("%Y-%m-%d %H:%M:%S"), level + message, file=sys.stderr, flush=True)
                return
            line = Text.assemble((level, "bold red" if record.levelno >= logging.ERROR else "bold yellow"), message)
            if not level and (label := _LABEL.match(message)):
                line.stylize("bold cyan", 0, label.end())
            self.console.print(line, soft_wrap=True)


def was_shown(warning: str) -> bool:
    consoles = (handler for handler in LOGGER.handlers if isinstance(handler, ConsoleHandler))
    return any(warning == text for console in consoles for _, text in console.warned.copy())


@contextlib.contextmanager
def console_logging() -> Iterator[Console]:
    """Show dasktok's messages for the time being, unless the `dasktok` logger already has a handler."""
    if "ipykernel" in sys.modules:  # there, importing Hugging Face's libraries asks for widgets that are not used
        warnings.filterwarnings("ignore", "IProgress not found")
    with contextlib.ExitStack() as stack:
        with _choosing:
            ours = next((handler for handler in LOGGER.handlers if isinstance(handler, ConsoleHandler)), None)
            handler = ours or ConsoleHandler(Console(stderr=True, force_jupyter=False, highlight=False))
            if ours or not LOGGER.handlers:
                stack.enter_context(attached(handler, LOGGER.level or logging.INFO))
        yield handler.console

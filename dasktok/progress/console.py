"""Messages on stderr: styled on a terminal, plain and timestamped elsewhere."""

import contextlib
import logging
import re
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from dasktok.markup import printable

_LABEL = re.compile(r"[A-Z][a-z]+  +")


class ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(self.format(record))
        level = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # a closed terminal must not fail the run
            if not self.console.is_terminal:
                print(time.strftime("%Y-%m-%d %H:%M:%S"), level + message, file=sys.stderr, flush=True)
                return
            line = Text.assemble((level, "bold red" if record.levelno >= logging.ERROR else "bold yellow"), message)
            if not level and (label := _LABEL.match(message)):
                line.stylize("bold cyan", 0, label.end())
            self.console.print(line, soft_wrap=True)


@contextlib.contextmanager
def console_logging() -> Iterator[Console]:
    """Show dasktok's messages for the time being, unless the `dasktok` logger already has a handler."""
    logger = logging.getLogger("dasktok")
    ours = next((handler for handler in logger.handlers if isinstance(handler, ConsoleHandler)), None)
    handler = ours or ConsoleHandler(Console(stderr=True, force_jupyter=False, highlight=False))
    if logger.handlers:
        yield handler.console
        return
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    try:
        yield handler.console
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate

"""The command line: parse, call the API, print. Results go to stdout, and all else to stderr."""

import atexit
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence
from types import FrameType

from dasktok.cli.parser import parse
from dasktok.core.process import STOP_SIGNALS
from dasktok.errors import DasktokError, UsageError

log = logging.getLogger(__name__)

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130
CLEAN_UP_SECONDS = 30


def main(arguments: Sequence[str] | None = None) -> int:
    command, given = parse(sys.argv[1:] if arguments is None else arguments)

    from dasktok.display.console import console_logging

    _interrupt_on_signals()
    with console_logging():
        try:
            return command(given)
        except DasktokError as error:
            log.error("%s", error)
            return WRONG_USAGE if isinstance(error, UsageError) else FAILED
        except KeyboardInterrupt:
            log.warning("Interrupted. Finished work is kept: run the same command again to go on.")
            return INTERRUPTED
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILED
        except Exception:
            log.exception("Something unexpected failed on %s.", socket.gethostname())
            return FAILED


def _interrupt_on_signals() -> None:
    """The first stop signal starts the clean-up, which cancels the run's jobs. For a while, more are ignored."""
    deaf_until = 0.0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + CLEAN_UP_SECONDS
            raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):  # nohup's choice stands
            signal.signal(number, interrupt)
            # Python puts the default back as it exits, and one more signal would then replace the exit status.
            atexit.register(signal.signal, number, signal.SIG_IGN)

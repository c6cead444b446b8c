"""The command line: parse, call the API, print. Results go to stdout, and all else to stderr."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Sequence
from types import FrameType

from dasktok.cli.parser import parse
from dasktok.errors import DasktokError, UsageError

log = logging.getLogger(__name__)

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    command, given = parse(sys.argv[1:] if arguments is None else arguments)

    from dasktok.progress.console import console_logging

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, _interrupt)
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


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt

"""Turns a library's error into one that names the cause, and tries again where the cause may pass.

A library's own text is rarely passed on, as it may hold an address with a secret.

s3fs and gcsfs repeat only the later pages of a listing. Their retries cannot serve elsewhere: nothing can stop them
between tries, so a run that had lost its lease would go on writing, and a cancelled task would go on waiting. They
also log no warning, give up after a count rather than a time, and do not resume a broken stream.
"""

import contextlib
import errno
import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from dasktok.core.process import current_heartbeat
from dasktok.errors import StoreError
from dasktok.stores.access import redacted

# By name, as each file system brings its own HTTP library.
_NO_CONNECTION = {"ClientConnectorError", "ConnectionTimeoutError", "EndpointConnectionError", "ConnectTimeoutError"}
_NO_CONNECTION |= {"ConnectError", "ConnectTimeout"}
_BROKEN = {"ConnectionError", "TimeoutError", "TransportError", "ClientConnectionError", "ClientPayloadError"}
_BROKEN |= {"HTTPClientError", "IncompleteRead", "IncompleteReadError", "ResponseParserError", "ChecksumError"}
log = logging.getLogger(__name__)
T = TypeVar("T")
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
PATIENCE_SECONDS = 120.0
# An address that has never answered is more likely wrong than busy.
FIRST_CONTACT_SECONDS = 10.0
# The hub rations requests over several minutes, and a cluster's workers share the ration.
RATE_LIMIT_SECONDS = 3600.0
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 15.0
_before_retry: ContextVar[Callable[[], None]] = ContextVar("before_retry", default=lambda: None)
_is_optional: ContextVar[bool] = ContextVar("is_optional", default=False)


class Missing(StoreError):
    """An object is not there, or is shorter than it was recorded to be."""


class PastTheEnd(Missing):
    """A range begins after the object's last byte."""


class Denied(StoreError):
    """The store does not accept the credentials, or they do not allow the request."""


class Taken(StoreError):
    """An exclusive write found an object under its name."""


class Unsupported(StoreError):
    """The store does not take this kind of request."""


def cut_short(url: str, size: int) -> Missing:
    return Missing(f"{redacted(url)} ends before byte {size:,}: it was cut short.")


def of_status(what: str, status: int, answer: str, advice: str) -> Exception:
    """Turn an HTTP status into an error. `advice` is added if access is denied."""
    if status in TRANSIENT_STATUSES:
        return Transient(f"the server answered {answer}")
    if status in (404, 410):
        return Missing(f"Cannot {what}: it does not exist.")
    if status in (401, 403):
        return Denied(f"Cannot {what}: access is denied ({answer}). {advice}")
    kind = {400: Unsupported, 412: Taken, 416: PastTheEnd, 501: Unsupported}.get(status, StoreError)
    return kind(f"Cannot {what}: the server answered {answer}. Check the address and the store's settings.")


def of_connection(what: str, error: Exception, has_answered: bool) -> Exception | None:
    names = {kind.__name__ for kind in type(error).__mro__}
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        advice = "Name its authority in REQUESTS_CA_BUNDLE, or for S3 in AWS_CA_BUNDLE."
        return StoreError(f"Cannot {what}: the server's certificate is not trusted. {advice}")
    kind = NeverReached if names & _NO_CONNECTION and not has_answered else Transient
    return kind(f"the connection failed ({type(error).__name__})") if names & (_NO_CONNECTION | _BROKEN) else None


def of_system(what: str, error: Exception) -> Exception | None:
    if isinstance(error, FileNotFoundError):
        return Missing(f"Cannot {what}: it does not exist.")
    if not isinstance(error, OSError):
        return None
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    advice = " Free some space and run the same command again: finished work is kept." if is_full else ""
    return StoreError(f"Cannot {what}: {error.strerror or error}.{advice}")


@contextlib.contextmanager
def interruptible(check: Callable[[], None]) -> Iterator[None]:
    """In this thread, `check` is called before each new try, and may raise to prevent it."""
    token = _before_retry.set(check)
    try:
        yield
    finally:
        _before_retry.reset(token)


@contextlib.contextmanager
def optional() -> Iterator[None]:
    """Mark requests that a run can do without. They give up soon, and at once on an address that never answered."""
    token = _is_optional.set(True)
    try:
        yield
    finally:
        _is_optional.reset(token)


class Transient(Exception):
    """A failure that may pass. Its text goes to the log, so it holds no address."""

    least_pause = 0.0


class NeverReached(Transient):
    """No connection could be made, and none ever was."""


class RateLimited(Transient):
    """The hub's rate limit is reached."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__("the rate limit is reached (429), which `dasktok stage` avoids by downloading once")
        retry_after, window = headers.get("Retry-After", ""), headers.get("RateLimit", "")
        stated = re.fullmatch(r"\s*([0-9.]*[0-9])\s*", retry_after) or re.search(r"\bt=([0-9]+)", window)
        self.least_pause = float(stated[1]) if stated and stated[1].count(".") < 2 else LONGEST_PAUSE_SECONDS

    @classmethod
    def behind(cls, error: BaseException | None) -> Self | None:
        """The rate limit that a library's error comes from, if it does."""
        while error:
            response: Any = getattr(error, "response", error)
            if 429 in (getattr(response, "status_code", None), getattr(response, "status", None)):
                return cls(response.headers)
            error = error.__cause__ or error.__context__
        return None


class Backoff:
    """The pauses between the tries of one operation, timed from its first failure."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.reset()

    def reset(self) -> None:
        self._failures, self._since = 0, 0.0

    def pause(self, failure: Transient) -> None:
        self._since = self._since if self._failures else time.monotonic()
        self._failures += 1
        patience = {NeverReached: FIRST_CONTACT_SECONDS, RateLimited: RATE_LIMIT_SECONDS}.get(
            type(failure), PATIENCE_SECONDS
        )
        if _is_optional.get():
            patience = 0 if isinstance(failure, NeverReached) else FIRST_CONTACT_SECONDS
        left = self._since + patience - time.monotonic()
        if left <= 0:
            raise StoreError(
                f"Cannot {self.what}: {failure}, in {self._failures} tries. Check the network and the store's "
                "address, then run the same command again: finished work is kept."
            ) from None
        longest = min(LONGEST_PAUSE_SECONDS, FIRST_PAUSE_SECONDS * 2 ** min(self._failures - 1, 16))
        # Uneven, so that throttled workers do not return together.
        seconds = min(left, failure.least_pause + longest * random.uniform(0.5, 1))
        log.warning("Could not %s: %s. Trying again in %.1f s.", self.what, failure, seconds)
        with current_heartbeat().waiting():
            time.sleep(seconds)
        _before_retry.get()()


def retrying(what: str, attempt: Callable[[], T]) -> T:
    backoff = Backoff(what)
    while True:
        try:
            return attempt()
        except Transient as failure:
            backoff.pause(failure)

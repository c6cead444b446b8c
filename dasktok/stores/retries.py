"""The one way in which a store tries again. The file systems' own retries are off, as they are silent."""

import contextlib
import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from dasktok.display.scope import current_pulse
from dasktok.errors import StoreError

log = logging.getLogger(__name__)
T = TypeVar("T")

PATIENCE_SECONDS = 120.0
# An address that has never answered is more likely wrong than busy.
FIRST_CONTACT_SECONDS = 10.0
# The hub rations requests over several minutes, and a cluster's workers share the ration.
RATE_LIMIT_SECONDS = 3600.0
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 15.0

_before_retry: ContextVar[Callable[[], None]] = ContextVar("before_retry", default=lambda: None)
_is_optional: ContextVar[bool] = ContextVar("is_optional", default=False)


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
    """For requests that a run can do without. They give up soon, and at once on an address that never answered."""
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
    """The hub's ration of requests is used up."""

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
        with current_pulse().waiting():
            time.sleep(seconds)
        _before_retry.get()()


def retrying(what: str, attempt: Callable[[], T]) -> T:
    backoff = Backoff(what)
    while True:
        try:
            return attempt()
        except Transient as failure:
            backoff.pause(failure)

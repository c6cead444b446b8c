"""What a library's error means. Its own text is rarely passed on, as it may hold an address with a secret."""

import errno

from dasktok.errors import StoreError
from dasktok.stores.retries import NeverReached, Transient
from dasktok.stores.urls import redacted

# By name, as each file system brings its own HTTP library.
_NO_CONNECTION = {"ClientConnectorError", "ConnectionTimeoutError", "EndpointConnectionError", "ConnectTimeoutError"}
_NO_CONNECTION |= {"ConnectError", "ConnectTimeout"}
_BROKEN = {"ConnectionError", "TimeoutError", "TransportError", "ClientConnectionError", "ClientPayloadError"}
_BROKEN |= {"HTTPClientError", "IncompleteRead", "IncompleteReadError", "ResponseParserError", "ChecksumError"}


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
    """`advice` is for a denial."""
    if status in (408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524):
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

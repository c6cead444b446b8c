"""Plain HTTP requests, for web servers and GCS. A library's error text is never passed on: it holds the address."""

import contextlib
from collections.abc import Iterator
from typing import Any

import requests
import urllib3

from dasktok.errors import StoreError
from dasktok.stores.retries import TRANSIENT_STATUSES, NeverReached, Transient
from dasktok.stores.threads import THREADS

Response = requests.Response
_TIMEOUTS = (10, 120)  # to connect, and between bytes


class HttpClient:
    def __init__(self) -> None:
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * THREADS))
        self._has_answered = False

    def send(self, what: str, method: str, address: str, **arguments: Any) -> Response:
        """One try."""
        with self._explained(what):
            response = self._session.request(method, address, timeout=_TIMEOUTS, **arguments)
        self._has_answered = True
        if response.status_code in TRANSIENT_STATUSES:
            response.close()
            raise self.refusal(response)
        return response

    def refusal(self, response: Response) -> Transient:
        return Transient(f"the server answered {response.status_code}")

    def body(self, what: str, response: Response, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        """The stored bytes of a range, even from a server that sent the whole file or only some of the range."""
        with self._explained(what), response:
            if response.status_code == 416:
                return
            position, size = sent_range(response)
            if position > start:
                raise StoreError(f"Cannot {what}: the server sent another range than was asked. Download it first.")
            for data in response.raw.stream(chunk, decode_content=False):
                wanted = data[max(0, start - position) : None if stop is None else stop - position]
                position += len(data)
                if wanted:
                    yield wanted
                if stop is not None and position >= stop:
                    return
            if size is not None and position < size:
                raise Transient("the answer was cut short")

    @contextlib.contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                raise Transient("the secure connection failed") from None
            raise StoreError(
                f"Cannot {what}: the server's certificate is not trusted. Name its authority in REQUESTS_CA_BUNDLE."
            ) from None
        except (ValueError, requests.TooManyRedirects) as error:
            raise StoreError(f"Cannot {what}: {type(error).__name__}. Check the address.") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            could_not_connect = any(isinstance(cause, urllib3.exceptions.MaxRetryError) for cause in error.args)
            kind = NeverReached if could_not_connect and not self._has_answered else Transient
            raise kind(f"the connection failed ({type(error).__name__})") from None


def range_header(start: int, stop: int | None) -> dict[str, str]:
    return {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {}


def sent_range(response: Response) -> tuple[int, int | None]:
    """Where the body begins in the file, and the file's size if the server tells it."""
    if response.status_code == 206:
        span, _, size = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
        start = int(span.partition("-")[0])
    else:
        start, size = 0, response.headers.get("Content-Length", "")
    return start, int(size) if size.isdigit() else None

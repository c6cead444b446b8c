"""Files on web servers, for reading. An address may hold a secret, so messages show it redacted."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from dasktok.errors import StoreError
from dasktok.stores.base import CHUNK, Denied, Entry, Missing, Store
from dasktok.stores.http_client import HttpClient, Response, range_header, sent_range
from dasktok.stores.retries import retrying
from dasktok.stores.urls import redacted

log = logging.getLogger(__name__)


class Web(Store):
    def __init__(self, scheme: str) -> None:
        super().__init__(scheme)
        self._client = HttpClient()
        self._counted: dict[tuple[str, str], int] = {}  # sizes that took a download to learn, by address and version
        self._without_ranges: set[str] = set()

    def stat(self, url: str) -> Entry | None:
        with contextlib.suppress(Missing):
            return retrying(f"look up {redacted(url)}", lambda: self._describe(url))
        return None

    def _describe(self, url: str) -> Entry:
        # Not a HEAD: a signed address is good for GET alone.
        with self._get(url, 0, 1) as response:
            version = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            size = 0 if response.status_code == 416 else sent_range(response)[1]
        if size is None:
            if not version or (url, version) not in self._counted:
                self._counted[url, version] = sum(map(len, self._fetch(url, 0, None, CHUNK)))
            size = self._counted[url, version]
        return Entry(url, size, version)

    def list(self, folder: str) -> Sequence[Entry]:
        return []

    def glob(self, pattern: str) -> Sequence[Entry]:
        raise StoreError(f"{redacted(pattern)} does not exist, and a web server cannot be listed. Name each file.")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        response = self._get(url, start, stop)
        if response.status_code == 200 and start > CHUNK and url not in self._without_ranges:
            self._without_ranges.add(url)
            log.warning("%s is served only from its start, which is slow. Download it first.", redacted(url))
        return self._client.body(f"read {redacted(url)}", response, start, stop, chunk)

    def _get(self, url: str, start: int, stop: int | None) -> Response:
        what, headers = f"read {redacted(url)}", {"Accept-Encoding": "identity", **range_header(start, stop)}
        response = self._client.send(what, "GET", url, headers=headers, stream=True)
        if (status := response.status_code) in (200, 206, 416):
            return response
        response.close()
        if status in (404, 410):
            raise Missing(f"Cannot {what}: it does not exist.")
        if status in (401, 403):
            raise Denied(f"Cannot {what}: access is denied ({status}). If the address is signed, get a fresh one.")
        raise StoreError(f"Cannot {what}: the server answered {status}. Check the address.")

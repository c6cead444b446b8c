"""Any other scheme that fsspec knows, for reading."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import fsspec

from dasktok.errors import StoreError
from dasktok.stores.access import variable_prefix
from dasktok.stores.base import Entry, Missing, Store
from dasktok.stores.retries import TRANSIENT_STATUSES, RateLimited, Transient, retrying

T = TypeVar("T")
LARGEST_REQUEST = 32 << 20
# By name, as each file system brings its own HTTP library.
_BROKEN_CONNECTIONS = {"ConnectionError", "TimeoutError", "TransportError", "ClientPayloadError", "IncompleteRead"}


class Generic(Store):
    def __init__(self, scheme: str, **options: Any) -> None:
        super().__init__(scheme)
        try:
            self.fs = fsspec.filesystem(scheme, **options)
        except (ValueError, ImportError) as error:
            raise StoreError(
                f"Cannot open {scheme}:// addresses: {error}. "
                f"If that is an S3-compatible store, set {variable_prefix(scheme)}_ENDPOINT_URL."
            ) from None

    def stat(self, url: str) -> Entry | None:
        with contextlib.suppress(Missing):
            return self._entry(ask(f"look up {url}", lambda: self.fs.info(url)))
        return None

    def list(self, folder: str) -> Sequence[Entry]:
        with contextlib.suppress(Missing):
            return self._entries(ask(f"list {folder}", lambda: self.fs.find(folder, detail=True)))
        return []

    def glob(self, pattern: str) -> Sequence[Entry]:
        return self._entries(ask(f"list {pattern}", lambda: self.fs.glob(pattern, detail=True)))

    def _entries(self, found: Mapping[str, Mapping[str, Any]]) -> Sequence[Entry]:
        return sorted(map(self._entry, found.values()), key=lambda entry: entry.url)

    def _entry(self, info: Mapping[str, Any]) -> Entry:
        version = next((info[key] for key in ("blob_id", "ETag", "mtime") if info.get(key)), "")
        url = self.fs.unstrip_protocol(info["name"])
        return Entry(url, info.get("size") or 0, str(version), info["type"] == "directory")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        # Each read is a request. They grow, so that a reader who stops early has wasted little.
        with _explained(f"read {url}"), self.fs.open(url, "rb", cache_type="none") as file:
            file.seek(start)
            step = 2 * chunk
            while data := file.read(step if stop is None else min(step, stop - start)):
                start, step = start + len(data), min(2 * step, LARGEST_REQUEST)
                yield from (data[offset : offset + chunk] for offset in range(0, len(data), chunk))


def ask(what: str, call: Callable[[], T]) -> T:
    return retrying(what, _explained(what)(call))


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if limited := RateLimited.behind(error):
            raise limited from None
        if isinstance(error, FileNotFoundError):
            raise Missing(f"Cannot {what}: it does not exist.") from None
        status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
        if status in TRANSIENT_STATUSES:
            raise Transient(f"the server answered {status}") from None
        if _BROKEN_CONNECTIONS & {kind.__name__ for kind in type(error).__mro__}:
            raise Transient(f"the connection failed ({type(error).__name__})") from None
        if isinstance(error, OSError):
            raise StoreError(f"Cannot {what}: {error.strerror or error}.") from None
        raise

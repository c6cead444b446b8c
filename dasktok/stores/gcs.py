"""Google Cloud Storage, through gcsfs. A join is a tree of composes, which take 32 whole objects of any size."""

import contextlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import google.auth
from gcsfs.core import GCSFileSystem
from google.auth import exceptions
from google.auth._cloud_sdk import get_application_default_credentials_path

from dasktok.stores.access import bucket_and_key, in_parallel
from dasktok.stores.base import MARK, UNCACHED, Bucket, Entry, no_such_bucket, upload_seconds
from dasktok.stores.failures import Denied, Missing, Transient
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, cut_evenly, numbered
from dasktok.stores.web import TIMEOUT, session_options

MOST_SOURCES = 32
UPLOADED_PART = 32 << 20
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to an account's key file."


class _FileSystem(GCSFileSystem):
    async def _request(self, method: str, path: str, *arguments: Any, headers: Any = None, **more: Any) -> Any:
        # Unless gzip is accepted, an object that is marked as gzip is inflated on its way, and its range ignored.
        headers = {**(headers or {}), "Accept-Encoding": "gzip" if "alt=media" in path else "identity"}
        # gcsfs repeats a later page of a listing. `failures.py` says why it repeats nothing else.
        send = GCSFileSystem._request if more.get("pageToken") else inspect.unwrap(GCSFileSystem._request)
        return await send(self, method, path, *arguments, headers=headers, **more)

    async def _do_list_objects(self, path: str, max_results: int | None = None, *arguments: Any, **more: Any) -> Any:
        # By default, gcsfs ends a listing at 10,000,000 objects and does not say so.
        return await super()._do_list_objects(path, max_results or sys.maxsize, *arguments, **more)


async def _raise_refusal(response: Any) -> None:
    """Raise with the HTTP status, which gcsfs's errors lose. A missing object is left to gcsfs, as `glob` expects."""
    if not response.ok and not (response.status == 404 and "/o/" in response.url.raw_path):
        response.reason = await response.text(errors="replace")
        response.raise_for_status()


class Gcs(Bucket):
    _denial_advice = _LOG_IN
    _known_buckets: frozenset[str] = frozenset()

    def _finds_account(self) -> bool:
        is_named = "token" in self._settings.options or self._settings.variables
        return bool(is_named) or os.path.exists(get_application_default_credentials_path())

    def _connect(self, signed: bool) -> Any:
        settings = self._settings
        options = {"consistency": "md5", "requests_timeout": TIMEOUT, **settings.configured}
        if host := settings.variables.get("STORAGE_EMULATOR_HOST", "").rstrip("/"):
            options |= {"endpoint_url": host if "://" in host else f"http://{host}", "token": "anon"}
        elif signed and "token" not in settings.given:
            if key_file := settings.variables.get("GOOGLE_APPLICATION_CREDENTIALS"):
                options["token"] = google.auth.load_credentials_from_file(key_file, _SCOPES)[0]
            elif "token" not in options:  # gcsfs would go anonymous in silence
                options["token"] = google.auth.default(_SCOPES)[0]
        options |= {**settings.given, **({} if signed else {"token": "anon"})}
        session = session_options() | {"raise_for_status": _raise_refusal, **options.pop("session_kwargs", {})}
        return _FileSystem(session_kwargs=session, **options | UNCACHED)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        self._has_answered |= isinstance(error, FileNotFoundError)
        if "requester pays" in str(error).lower():
            advice = "Set FSSPEC_GS_REQUESTER_PAYS to the project that is to be billed."
            return Denied(f"Cannot {what}: the bucket charges its readers. {advice}")
        if isinstance(cause := error.__cause__ or error, exceptions.GoogleAuthError):
            if isinstance(cause, exceptions.TransportError) or cause.retryable:
                return Transient("no access token could be fetched")
            return Denied(f"Cannot {what}: no Google credentials were found, or they have expired. {_LOG_IN}")
        if isinstance(failure := super()._failure(what, url, error), Missing) and what.startswith("list"):
            return no_such_bucket(what, url)
        return failure

    def _head(self, url: str) -> tuple[Entry, str | None]:
        found = self._ask("look up", url, lambda fs: fs.call("GET", "b/{}/o/{}", *bucket_and_key(url), json_out=True))
        return Entry(url, int(found["size"]), self._version(found)), (found.get("metadata") or {}).get(MARK)

    def _has_objects(self, prefix: str) -> bool:
        bucket, key = bucket_and_key(prefix)
        query = {"prefix": key, "maxResults": 1}
        found = self._ask("list", prefix, lambda fs: fs.call("GET", "b/{}/o", bucket, json_out=True, **query))
        self._known_buckets |= {bucket}
        return bool(found.get("items") or found.get("nextPageToken"))

    def _version(self, info: Mapping[str, Any]) -> str:
        return str(info.get("generation") or "")

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        try:
            yield from super()._fetch(url, start, stop, chunk)
        except Missing:
            if bucket_and_key(url)[0] not in self._known_buckets:  # only a listing tells that the bucket is missing
                with contextlib.suppress(Denied):
                    self._has_objects(url)
            raise

    def _store(self, url: str, data: bytes | bytearray, mark: str | None = None) -> None:
        how = {"mode": "create", "metadata": {MARK: mark}} if mark else {}
        limits = {"chunksize": len(data) + 1, "timeout": upload_seconds(data)}
        try:
            self._ask("write", url, lambda fs: fs.pipe_file(url, data, **how, **limits))
        except Missing:
            raise no_such_bucket(f"write {url}", url) from None

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        return Join(target, scratch, size)

    def cut_join(self, join: Join, pieces: Sequence[Piece]) -> Sequence[Part]:
        return numbered(_cut_for_composing(pieces))

    def join_part(self, join: Join, part: Part) -> Receipt:
        url = f"{join.handle}-0-{part.number}"
        if not part.slices[0].whole:
            data, crcs = self._gather(part)
            self._store(url, data)
            return Receipt(crcs, url)
        self._compose(url, [each.url for each in part.slices])
        if self._head(url)[0].size != part.length:
            raise Missing(f"A piece of {join.target} no longer has the size that it was written with.")
        return Receipt(None, url)

    def seal_join(self, join: Join, receipts: Sequence[Receipt]) -> Join:
        urls, level = [receipt.tag for receipt in receipts], 0
        while len(urls) > MOST_SOURCES:
            level += 1
            groups = {
                f"{join.handle}-{level}-{start}": urls[start : start + MOST_SOURCES]
                for start in range(0, len(urls), MOST_SOURCES)
            }
            in_parallel(lambda group: self._compose(*group), groups.items())
            urls = list(groups)
        if not urls:
            self._store(join.handle, b"")
        return Join(join.target, join.handle, join.size, tuple(urls or [join.handle]))

    def commit_join(self, join: Join) -> None:
        self._compose(join.target, join.tags)

    def _compose(self, url: str, sources: Sequence[str]) -> None:
        """Join objects on the server. No source is the target, so doing it twice gives the same object."""
        try:
            self._ask("write", url, lambda fs: fs.merge(url, sources))
        except Missing:
            raise Missing(f"Cannot write {url}: one of its pieces does not exist.") from None


def _cut_for_composing(pieces: Sequence[Piece]) -> Iterator[Sequence[Slice]]:
    """Group whole objects for composing. A compose cannot take ranges, so those are cut into parts to upload."""
    for whole, run in groupby((each for each in enumerate(pieces) if each[1].length), lambda each: each[1].whole):
        indexes, own = zip(*run, strict=True)
        if whole:
            slices = [Slice(index, pieces[index].url, 0, pieces[index].length, whole=True) for index in indexes]
            yield from (slices[start : start + MOST_SOURCES] for start in range(0, len(slices), MOST_SOURCES))
        else:
            for part in cut_evenly(own, UPLOADED_PART):
                yield [Slice(indexes[each.piece], each.url, each.offset, each.length) for each in part.slices]

"""Google Cloud Storage. A join is a tree of composes, which take whole objects of any size, 32 at a time."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any
from urllib.parse import quote

from dasktok.stores.access import Settings
from dasktok.stores.base import Denied, Entry, Missing
from dasktok.stores.bucket import Bucket, no_such_bucket, upload_checksum
from dasktok.stores.gcs_client import GcsClient
from dasktok.stores.http_client import range_header
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, cut_evenly, numbered
from dasktok.stores.retries import retrying
from dasktok.stores.threads import in_parallel
from dasktok.stores.urls import bucket_and_key

MOST_SOURCES = 32
UPLOADED_PART = 32 << 20
_BINARY = "application/octet-stream"
_EMPTY_UPLOAD = "\r\n".join(
    ("--cut", "Content-Type: application/json", "", "{}", "--cut", f"Content-Type: {_BINARY}", "", "", "--cut--", "")
)


class Gcs(Bucket):
    largest_file = 5 << 40

    def __init__(self, scheme: str, settings: Settings) -> None:
        super().__init__(scheme)
        self._client = GcsClient(settings)
        self._known_buckets: set[str] = set()

    def _ask(self, what: str, method: str, path: str, **arguments: Any) -> Any:
        return retrying(what, lambda: self._client.call(what, method, path, **arguments))

    def _head(self, url: str) -> Entry:
        return _entry(url, self._ask(f"look up {url}", "GET", _object_path(url)).json())

    def _objects(self, prefix: str, page: int = 1000) -> Iterator[Entry]:
        bucket, key = bucket_and_key(prefix)
        query = {"prefix": key, "maxResults": page, "fields": "items(name,size,generation),nextPageToken"}
        while True:
            try:
                answer = self._ask(f"list {prefix}", "GET", _bucket_path(prefix), params=query).json()
            except Missing:
                raise no_such_bucket(f"list {prefix}", prefix) from None
            self._known_buckets.add(bucket)
            yield from (_entry(prefix.removesuffix(key) + each["name"], each) for each in answer.get("items", ()))
            if not answer.get("nextPageToken"):
                return
            query["pageToken"] = answer["nextPageToken"]

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        # Unless gzip is accepted, an object that is marked as gzip is inflated on its way, and its range ignored.
        what, headers = f"read {url}", {"Accept-Encoding": "gzip", **range_header(start, stop)}
        try:
            response = self._client.call(what, "GET", f"/download{_object_path(url)}?alt=media", headers, stream=True)
        except Missing:
            self._check_bucket(url)
            raise
        return self._client.http.body(what, response, start, stop, chunk)

    def _check_bucket(self, url: str) -> None:
        """A missing bucket gives the same status as a missing object, except in a listing."""
        if bucket_and_key(url)[0] not in self._known_buckets:
            with contextlib.suppress(Denied):
                next(self._objects(url, page=1), None)

    def _put(self, url: str, data: bytes | bytearray, exclusive: bool) -> None:
        name = bucket_and_key(url)[1]
        query = {"uploadType": "media", "name": name} | ({"ifGenerationMatch": "0"} if exclusive else {})
        headers = {"Content-Type": _BINARY, "X-Goog-Hash": f"md5={upload_checksum(data)}"}
        if not data:  # emulators fail on a request with no body
            query["uploadType"], headers = "multipart", {"Content-Type": "multipart/related; boundary=cut"}
            data = _EMPTY_UPLOAD.format(json.dumps({"name": name})).encode()
        try:
            self._client.call(f"write {url}", "POST", f"/upload{_bucket_path(url)}", headers, params=query, data=data)
        except Missing:
            raise no_such_bucket(f"write {url}", url) from None

    def delete(self, urls: Iterable[str]) -> None:
        in_parallel(self._delete_one, urls)

    def _delete_one(self, url: str) -> None:
        with contextlib.suppress(Missing):
            self._ask(f"delete {url}", "DELETE", _object_path(url))

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        return Join(target, scratch, size)

    def cut_join(self, pieces: Sequence[Piece]) -> Sequence[Part]:
        return numbered(_cut_for_composing(pieces))

    def join_part(self, join: Join, part: Part) -> Receipt:
        url = f"{join.handle}-0-{part.number}"
        if not part.slices[0].whole:
            data, crcs = self._gather(part)
            self._store(url, data)
            return Receipt(crcs, url)
        if self._compose(url, [each.url for each in part.slices]) != part.length:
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

    def _compose(self, url: str, sources: Sequence[str]) -> int:
        """Returns the size. No source is the target, so doing it twice gives the same object."""
        names = [{"name": bucket_and_key(source)[1]} for source in sources]
        body = {"sourceObjects": names, "destination": {"contentType": _BINARY}}
        try:
            return int(self._ask(f"write {url}", "POST", f"{_object_path(url)}/compose", json=body).json()["size"])
        except Missing:
            raise Missing(f"Cannot write {url}: one of its pieces does not exist.") from None


def _cut_for_composing(pieces: Sequence[Piece]) -> Iterator[Sequence[Slice]]:
    """Whole objects in groups that one compose takes; ranges, which no compose takes, in parts to upload."""
    for whole, run in groupby((each for each in enumerate(pieces) if each[1].length), lambda each: each[1].whole):
        indexes, own = zip(*run, strict=True)
        if whole:
            slices = [Slice(index, pieces[index].url, 0, pieces[index].length, whole=True) for index in indexes]
            yield from (slices[start : start + MOST_SOURCES] for start in range(0, len(slices), MOST_SOURCES))
        else:
            for part in cut_evenly(own, UPLOADED_PART):
                yield [Slice(indexes[each.piece], each.url, each.offset, each.length) for each in part.slices]


def _entry(url: str, described: dict[str, Any]) -> Entry:
    return Entry(url, int(described["size"]), str(described["generation"]))


def _bucket_path(url: str) -> str:
    return f"/storage/v1/b/{quote(bucket_and_key(url)[0], safe='')}/o"


def _object_path(url: str) -> str:
    return f"{_bucket_path(url)}/{quote(bucket_and_key(url)[1], safe='')}"

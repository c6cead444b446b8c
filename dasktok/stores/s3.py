"""Amazon S3. A join is a multipart upload aimed at the final name, whose big parts are copied on the server."""

import contextlib
import json
import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dasktok.errors import StoreError
from dasktok.stores.access import Settings
from dasktok.stores.base import Denied, Entry, Missing, cut_short
from dasktok.stores.bucket import Bucket, upload_checksum
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, numbered
from dasktok.stores.retries import Transient, retrying
from dasktok.stores.s3_client import PastTheEnd, S3Client, Unsupported
from dasktok.stores.threads import in_parallel
from dasktok.stores.urls import bucket_and_key

log = logging.getLogger(__name__)

SMALLEST_PART = 5 << 20
MOST_PARTS = 10_000
COPIED_PART = 512 << 20  # a piece of twice this is copied by several tasks
DELETED_AT_ONCE = 1000
_MARK = "dasktok-join"  # in a joined object's metadata: which join made it


class S3(Bucket):
    largest_file = 5 << 40

    def __init__(self, scheme: str, settings: Settings) -> None:
        super().__init__(scheme)
        self._client = S3Client(scheme, settings)

    def _try(self, action: str, operation: str, url: str, **arguments: Any) -> Any:
        return self._client.call(f"{action} {url}", operation, url, Key=bucket_and_key(url)[1], **arguments)

    def _ask(self, action: str, operation: str, url: str, **arguments: Any) -> Any:
        return retrying(f"{action} {url}", lambda: self._try(action, operation, url, **arguments))

    def _ask_bucket(self, action: str, operation: str, url: str, **arguments: Any) -> Any:
        what = f"{action} {url}"
        return retrying(what, lambda: self._client.call(what, operation, url, **arguments))

    def _head(self, url: str) -> Entry:
        answer = self._ask("look up", "head_object", url)
        return Entry(url, answer["ContentLength"], answer.get("ETag", "").strip('"'))

    def _objects(self, prefix: str, page: int = 1000) -> Iterator[Entry]:
        key = bucket_and_key(prefix)[1]
        root = prefix.removesuffix(key)
        onward: dict[str, str] = {}
        while True:
            answer = self._ask_bucket("list", "list_objects_v2", prefix, Prefix=key, MaxKeys=page, **onward)
            for each in answer.get("Contents", ()):
                yield Entry(root + each["Key"], each["Size"], each.get("ETag", "").strip('"'))
            if not answer.get("IsTruncated"):
                return
            onward = {"ContinuationToken": answer["NextContinuationToken"]}

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        wanted = {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {}
        with contextlib.suppress(PastTheEnd):
            body = self._try("read", "get_object", url, **wanted)["Body"]
            with self._client.explained(f"read {url}", url), contextlib.closing(body):
                yield from body.iter_chunks(chunk)

    def _put(self, url: str, data: bytes | bytearray, exclusive: bool) -> None:
        condition = {"IfNoneMatch": "*"} if exclusive else {}
        self._try("write", "put_object", url, Body=data, ContentMD5=upload_checksum(data), **condition)

    def delete(self, urls: Iterable[str]) -> None:
        by_bucket: dict[str, list[str]] = {}
        for url in urls:
            by_bucket.setdefault(bucket_and_key(url)[0], []).append(url)
        batches = [
            own[start : start + DELETED_AT_ONCE]
            for own in by_bucket.values()
            for start in range(0, len(own), DELETED_AT_ONCE)
        ]
        in_parallel(self._delete_batch, batches)

    def _delete_batch(self, urls: Sequence[str]) -> None:
        what = f"delete {urls[0]}" + (f" and {len(urls) - 1} more" if urls[1:] else "")
        batch = {"Objects": [{"Key": bucket_and_key(url)[1]} for url in urls], "Quiet": True}

        def attempt() -> None:
            for error in self._client.call(what, "delete_objects", urls[0], Delete=batch).get("Errors", ()):
                if (code := error.get("Code", "")) != "NoSuchKey":
                    raise self._client.refusal(what, urls[0], 403 if code == "AccessDenied" else 400, code)

        retrying(what, attempt)

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        # The note comes first, so that a kill at any moment leaves a way to find the upload.
        self._store(scratch, json.dumps({"target": target}).encode())
        mark, tries = secrets.token_hex(8), 0

        def attempt() -> str:
            nonlocal tries
            tries += 1
            return self._try("write", "create_multipart_upload", target, Metadata={_MARK: mark})["UploadId"]

        upload = retrying(f"write {target}", attempt)
        if tries > 1:
            self._abort_unnoted(target, but=upload)
        self._store(scratch, json.dumps({"target": target, "upload": upload}).encode())
        return Join(target, f"{mark} {upload}", size)

    def cut_join(self, pieces: Sequence[Piece]) -> Sequence[Part]:
        smallest = max(SMALLEST_PART, -(-sum(piece.length for piece in pieces) // MOST_PARTS))
        return numbered(_cut_for_copying(pieces, smallest))

    def join_part(self, join: Join, part: Part) -> Receipt:
        if len(part.slices) == 1 and part.length >= SMALLEST_PART:
            with contextlib.suppress(Unsupported):
                return Receipt(None, self._copy_part(join, part.number, part.slices[0]))
        data, crcs = self._gather(part)
        return Receipt(crcs, self._upload_part(join, part.number, data))

    def _copy_part(self, join: Join, number: int, source: Slice) -> str:
        # Stores differ on a range past the end, and some copy what there is.
        if self._head(source.url).size < (stop := source.offset + source.length):
            raise cut_short(source.url, stop)
        bucket, key = bucket_and_key(source.url)
        copied = {"CopySource": {"Bucket": bucket, "Key": key}, "CopySourceRange": f"bytes={source.offset}-{stop - 1}"}
        answer = self._ask("write", "upload_part_copy", join.target, **_place(join, number), **copied)
        return answer["CopyPartResult"]["ETag"]

    def _upload_part(self, join: Join, number: int, data: bytes | bytearray) -> str:
        body = {"Body": data, "ContentMD5": upload_checksum(data)}
        return self._ask("write", "upload_part", join.target, **_place(join, number), **body)["ETag"]

    def seal_join(self, join: Join, receipts: Sequence[Receipt]) -> Join:
        # An upload needs a part, even for an empty file.
        return replace(join, tags=tuple(receipt.tag for receipt in receipts) or (self._upload_part(join, 0, b""),))

    def commit_join(self, join: Join) -> None:
        mark, _, upload = join.handle.partition(" ")
        parts = {"Parts": [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(join.tags, 1)]}

        def attempt() -> None:
            try:
                self._try("publish", "complete_multipart_upload", join.target, UploadId=upload, MultipartUpload=parts)
            except (Transient, StoreError):
                with contextlib.suppress(Missing):  # it may be done, with only the answer lost
                    metadata = self._ask("look up", "head_object", join.target).get("Metadata", {})
                    if mark in metadata.values():
                        return
                raise

        retrying(f"publish {join.target}", attempt)

    def abandon_join(self, scratch: str) -> None:
        try:
            note = json.loads(self.read(scratch))
        except (Missing, ValueError):
            return
        if "upload" in note:
            self._abort(note["target"], note["upload"])
        else:
            self._abort_unnoted(note["target"])

    def _abort(self, target: str, upload: str) -> None:
        with contextlib.suppress(Missing):
            self._ask("abort the upload of", "abort_multipart_upload", target, UploadId=upload)

    def _abort_unnoted(self, target: str, but: str = "") -> None:
        """An upload whose id was never noted has no parts, which tells it from one that is in use."""
        key = bucket_and_key(target)[1]
        try:
            listed = self._ask_bucket("list the uploads of", "list_multipart_uploads", target, Prefix=key)
            for upload in (each["UploadId"] for each in listed.get("Uploads", ()) if each["Key"] == key):
                with contextlib.suppress(Missing):
                    parts = self._ask("list the parts of", "list_parts", target, UploadId=upload, MaxParts=1)
                    if upload != but and not parts.get("Parts"):
                        self._abort(target, upload)
        except (Denied, Unsupported):
            log.warning("An empty upload of %s may be left open: this account cannot list uploads.", target)


def _place(join: Join, number: int) -> dict[str, Any]:
    return {"UploadId": join.handle.partition(" ")[2], "PartNumber": number + 1}


def _cut_for_copying(pieces: Sequence[Piece], smallest: int) -> Iterator[list[Slice]]:
    """A piece that can be a part stands alone. Smaller ones are gathered, and topped up from the next."""
    gathered: list[Slice] = []
    room = smallest
    for index, piece in enumerate(pieces):
        start, stop = piece.offset, piece.offset + piece.length
        while left := stop - start:
            if gathered or left < smallest:
                length = min(room, left)
                gathered.append(Slice(index, piece.url, start, length))
                if not (room := room - length):
                    yield gathered
                    gathered, room = [], smallest
            else:
                length = left // max(1, left // max(smallest, COPIED_PART))
                yield [Slice(index, piece.url, start, length)]
            start += length
    yield gathered

"""S3 and its kin, through s3fs. A join is a multipart upload to the final name, with big parts copied on the server."""

import base64
import contextlib
import json
import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dasktok.errors import StoreError
from dasktok.stores import s3_setup
from dasktok.stores.access import Settings
from dasktok.stores.base import Entry
from dasktok.stores.bucket import MARK, Bucket, upload_seconds
from dasktok.stores.failures import Denied, Missing, PastTheEnd, Unsupported, cut_short
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, crc32, cut_evenly, numbered
from dasktok.stores.retries import Transient, retrying
from dasktok.stores.threads import in_parallel
from dasktok.stores.urls import bucket_and_key
from dasktok.stores.web import body_chunks

log = logging.getLogger(__name__)

SMALLEST_PART = 5 << 20
SMALLEST_EQUAL_PART = 8 << 20  # small, because only a part that lies within one shard can be copied on the server
MOST_PARTS = 10_000
COPIED_PART = 512 << 20  # a piece of twice this is copied by several tasks
DELETED_AT_ONCE = 1000
EXPRESS_ENDINGS = ("--x-s3", "--xa-s3")  # of the names of directory buckets and their access points


class S3(Bucket):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._options = s3_setup.options_of(settings)
        self._takes_md5 = True  # older stores know no other checksum, and S3 Express refuses this one

    def _finds_account(self) -> bool:
        return s3_setup.finds_account(self._settings, self._options)

    def _connect(self, signed: bool) -> Any:
        return s3_setup.connect(self._settings, self._options, signed, lambda: self._takes_md5)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        self._has_answered |= hasattr(error.__cause__, "response")
        return s3_setup.failure(self._settings, what, url, error) or super()._failure(what, url, error)

    @property
    def _needs_equal_parts(self) -> bool:
        """R2 does, and any unknown store may. The client knows the endpoint, which may come from a profile."""
        if self.scheme != "s3" or self._options.get("fixed_upload_size"):
            return True
        client = self._try("look up", "s3://", lambda fs: fs.connect()).meta
        return ".r2.cloudflarestorage.com" in client.endpoint_url or client.region_name == "auto"

    @property
    def largest_file(self) -> int:  # type: ignore[override]
        return (5 << 40) - (5 << 30 if self._needs_equal_parts else 0)

    def _once(self, action: str, operation: str, url: str, **arguments: Any) -> Any:
        bucket, key = bucket_and_key(url)  # s3fs leaves out the key where an operation takes none
        return self._try(action, url, lambda fs: fs.call_s3(operation, Bucket=bucket, Key=key, **arguments))

    def _call(self, action: str, operation: str, url: str, **arguments: Any) -> Any:
        return retrying(f"{action} {url}", lambda: self._once(action, operation, url, **arguments))

    def _head(self, url: str) -> tuple[Entry, str | None]:
        found = self._call("look up", "head_object", url)
        metadata = {name.lower(): value for name, value in found.get("Metadata", {}).items()}
        return Entry(url, found["ContentLength"], found.get("ETag", "").strip('"')), metadata.get(MARK)

    def _listing(self, action: str, operation: str, url: str, **arguments: Any) -> Any:
        key = bucket_and_key(url)[1]
        try:
            return self._call(action, operation, url, Prefix=key, **arguments)
        except Unsupported:  # S3 Express lists whole folders only
            return self._call(action, operation, url, Prefix=key[: key.rfind("/") + 1], **arguments)

    def _objects(self, prefix: str, page: int = 1000) -> Iterator[Entry]:
        key = bucket_and_key(prefix)[1]
        onward: dict[str, str] = {}
        while True:
            answer = self._listing("list", "list_objects_v2", prefix, MaxKeys=page, **onward)
            for each in answer.get("Contents", ()):
                if each["Key"].startswith(key):
                    yield Entry(prefix.removesuffix(key) + each["Key"], each["Size"], each.get("ETag", "").strip('"'))
            if not answer.get("IsTruncated"):
                return
            onward = {"ContinuationToken": answer["NextContinuationToken"]}

    def _fetch(self, url: str, start: int, stop: int | None, chunk: int) -> Iterator[bytes]:
        # One request for the whole range, where `cat_file` would take one for each chunk.
        wanted = {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {}
        with contextlib.suppress(PastTheEnd), self._explained("read", url):
            body = self._once("read", "get_object", url, **wanted)["Body"]
            yield from body_chunks(body.read, body.close, chunk)

    def _store(self, url: str, data: bytes | bytearray, mark: str | None = None) -> None:
        condition = {"IfNoneMatch": "*", "Metadata": {MARK: mark}} if mark else {}
        self._upload("put_object", url, data, **condition)

    def _upload(self, operation: str, url: str, data: bytes | bytearray, **arguments: Any) -> Any:
        """Send bytes with an MD5, or with a CRC-32 to a store that refuses that."""
        arguments |= {"Body": data, "timeout": upload_seconds(data)}
        if self._takes_md5 and not bucket_and_key(url)[0].endswith(EXPRESS_ENDINGS):
            with contextlib.suppress(Unsupported):
                return self._call("write", operation, url, ContentMD5=s3_setup.md5(data), **arguments)
        checksum = base64.b64encode(crc32(data).to_bytes(4, "big")).decode()
        answer = self._call("write", operation, url, ChecksumCRC32=checksum, **arguments)
        self._takes_md5 = False
        return answer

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
            for error in self._once("delete", "delete_objects", urls[0], Delete=batch).get("Errors", ()):
                if (code := error.get("Code", "")) != "NoSuchKey":
                    raise s3_setup.refusal(self._settings, what, urls[0], 400, code)

        retrying(what, attempt)

    def begin_join(self, target: str, size: int, scratch: str) -> Join:
        # The note comes first, so that a kill at any moment leaves a way to find the upload.
        self._store(scratch, json.dumps({"target": target}).encode())
        mark, tries = secrets.token_hex(8), 0

        def attempt() -> str:
            nonlocal tries
            tries += 1
            return self._once("write", "create_multipart_upload", target, Metadata={MARK: mark})["UploadId"]

        upload = retrying(f"write {target}", attempt)
        if tries > 1:
            self._abort_unnoted(target, but=upload)
        self._store(scratch, json.dumps({"target": target, "upload": upload}).encode())
        return Join(target, f"{mark} {upload}", size)

    def cut_join(self, join: Join, pieces: Sequence[Piece]) -> Sequence[Part]:
        share = -(-join.size // MOST_PARTS)
        if self._needs_equal_parts:
            return list(cut_evenly(pieces, max(SMALLEST_EQUAL_PART, share)))
        return numbered(_cut_for_copying(pieces, max(SMALLEST_PART, share)))

    def join_part(self, join: Join, part: Part) -> Receipt:
        if len(part.slices) == 1 and part.length >= SMALLEST_PART:
            with contextlib.suppress(Unsupported):
                return Receipt(None, self._copy_part(join, part.number, part.slices[0]))
        data, crcs = self._gather(part)
        return Receipt(crcs, self._upload_part(join, part.number, data))

    def _copy_part(self, join: Join, number: int, source: Slice) -> str:
        # Stores differ on a range past the end, and some copy what there is.
        if self._head(source.url)[0].size < (stop := source.offset + source.length):
            raise cut_short(source.url, stop)
        bucket, key = bucket_and_key(source.url)
        copied = {"CopySource": {"Bucket": bucket, "Key": key}, "CopySourceRange": f"bytes={source.offset}-{stop - 1}"}
        answer = self._call("write", "upload_part_copy", join.target, **_place(join, number), **copied)
        return answer["CopyPartResult"]["ETag"]

    def _upload_part(self, join: Join, number: int, data: bytes | bytearray) -> str:
        return self._upload("upload_part", join.target, data, **_place(join, number))["ETag"]

    def seal_join(self, join: Join, receipts: Sequence[Receipt]) -> Join:
        # An upload needs a part, even for an empty file.
        return replace(join, tags=tuple(receipt.tag for receipt in receipts) or (self._upload_part(join, 0, b""),))

    def commit_join(self, join: Join) -> None:
        mark, _, upload = join.handle.partition(" ")
        parts = {"Parts": [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(join.tags, 1)]}

        def attempt() -> None:
            try:
                self._once("publish", "complete_multipart_upload", join.target, UploadId=upload, MultipartUpload=parts)
            except (Transient, StoreError):
                with contextlib.suppress(Missing):  # it may be done, with only the answer lost
                    if self._head(join.target)[1] == mark:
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
            self._call("abort the upload of", "abort_multipart_upload", target, UploadId=upload)

    def _abort_unnoted(self, target: str, but: str = "") -> None:
        """An upload whose id was never noted has no parts, which tells it from one that is in use."""
        key = bucket_and_key(target)[1]
        try:
            listed = self._listing("list the uploads of", "list_multipart_uploads", target)
            for upload in (each["UploadId"] for each in listed.get("Uploads", ()) if each["Key"] == key):
                with contextlib.suppress(Missing):
                    parts = self._call("list the parts of", "list_parts", target, UploadId=upload, MaxParts=1)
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

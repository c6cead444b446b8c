"""S3 and its kin, through s3fs. A join is a multipart upload to the final name, with big parts copied on the server."""

import base64
import contextlib
import errno
import functools
import hashlib
import json
import logging
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from aiobotocore.session import AioSession
from botocore import exceptions
from fsspec.asyn import get_loop, sync, sync_wrapper
from s3fs import S3FileSystem

from dasktok.errors import StoreError
from dasktok.stores.access import MOST_THREADS, Options, Settings, bucket_and_key, in_parallel, variable
from dasktok.stores.base import MARK, UNCACHED, Bucket, Entry, no_such_bucket, upload_seconds
from dasktok.stores.failures import (
    TRANSIENT_STATUSES,
    Denied,
    Missing,
    PastTheEnd,
    Transient,
    Unsupported,
    cut_short,
    of_status,
    retrying,
)
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, crc32, cut_evenly, numbered
from dasktok.stores.web import body_chunks

log = logging.getLogger(__name__)

SMALLEST_PART = 5 << 20
SMALLEST_EQUAL_PART = 8 << 20  # small, because only a part that lies within one shard can be copied on the server
MOST_PARTS = 10_000
COPIED_PART = 512 << 20  # a piece of twice this is copied by several tasks
DELETED_AT_ONCE = 1000
PAGE_TRIES = 6
EXPRESS_ENDINGS = ("--x-s3", "--xa-s3")  # of the names of directory buckets and their access points
_KEYS = {"key": "ACCESS_KEY_ID", "secret": "SECRET_ACCESS_KEY", "token": "SESSION_TOKEN"}
_ACCOUNT = {*_KEYS, "profile", "anon", "session", "username", "password"}
_FILES = {"config_file": "CONFIG_FILE", "credentials_file": "SHARED_CREDENTIALS_FILE", "ca_bundle": "CA_BUNDLE"}
_CONFIG = {
    "retries": {"total_max_attempts": 1},
    "connect_timeout": 10,
    "read_timeout": 120,  # a server-side copy answers when it is done
    "max_pool_connections": MOST_THREADS,
    # Some stores refuse the newer checksum headers. Uploads carry an MD5 instead.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
_TRANSIENT = {"SlowDown", "InternalError", "RequestTimeout", "Throttling", "ServiceUnavailable", "BadDigest"}
_DENIED = {"AccessDenied", "ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "AuthorizationHeaderMalformed"}


class S3(Bucket):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._options = options_of(settings)
        self._takes_md5 = True  # older stores know no other checksum, and S3 Express refuses this one

    def _finds_account(self) -> bool:
        return finds_account(self._settings, self._options)

    def _connect(self, signed: bool) -> Any:
        return _new_file_system(self._settings, self._options, signed, lambda: self._takes_md5)

    def _failure(self, what: str, url: str, error: Exception) -> Exception | None:
        self._has_answered |= hasattr(error.__cause__, "response")
        return _failure_of(self._settings, what, url, error) or super()._failure(what, url, error)

    @property
    def _needs_equal_parts(self) -> bool:
        """Whether an upload's parts must be of one size. R2 requires that, and any unknown store may."""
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
        return Entry(url, found["ContentLength"], self._version(found)), metadata.get(MARK)

    def _has_objects(self, prefix: str) -> bool:
        found = self._call("list", "list_objects_v2", prefix, Prefix=bucket_and_key(prefix)[1], MaxKeys=1)
        return bool(found.get("Contents") or found.get("IsTruncated"))

    def _version(self, info: Mapping[str, Any]) -> str:
        return info.get("ETag", "").strip('"')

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
                return self._call("write", operation, url, ContentMD5=md5(data), **arguments)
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
                    raise _refusal(self._settings, what, urls[0], 400, code)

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
        """Abort the uploads of `target` whose ids were never saved. Unlike an upload in use, they have no parts."""
        key = bucket_and_key(target)[1]
        try:
            uploads = functools.partial(self._call, "list the uploads of", "list_multipart_uploads", target)
            try:
                listed = uploads(Prefix=key)
            except Unsupported:  # S3 Express lists whole folders only
                listed = uploads(Prefix=key[: key.rfind("/") + 1])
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
    """Cut pieces into parts. A piece that is big enough is a part, and smaller ones are gathered into one."""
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


_TRANSIENT |= {"IncompleteBody", "ConditionalRequestConflict", "OperationAborted"}


class _FileSystem(S3FileSystem):
    protocol = ()  # or fsspec would give the configuration of s3:// to every scheme
    retries = 1  # `failures.py` says why

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return re.sub(r"^[\w+.-]+://", "", path).rstrip("/")

    async def _find(self, path: str, withdirs: bool = False, prefix: str = "", **_: Any) -> dict[str, Any]:
        """One flat listing, for `find` and `glob`.

        s3fs's own method takes quadratic time (7 s for 20,000 folders), and for a glob it makes requests for each.
        """
        path = self._strip_protocol(path)
        try:
            files = await self._lsdir(path, delimiter="", prefix=prefix)
        except OSError as error:
            if not prefix or error.errno != errno.EINVAL:
                raise
            files = await self._lsdir(path, delimiter="")  # S3 Express lists whole folders only
        found = {info["name"]: info for info in files}
        for name in list(found) if withdirs else ():
            while len(name := name.rpartition("/")[0]) > len(path) and name not in found:
                found[name] = {"name": name, "type": "directory"}
        return found

    find = sync_wrapper(_find)  # the inherited one is bound to s3fs's own method


def options_of(settings: Settings) -> dict[str, Any]:
    """Merge s3fs's options from every source. A later source wins, and an account comes whole from one of them."""
    scheme, variables = settings.scheme, settings.variables
    usual = {"region_name": "auto" if scheme == "r2" else None}
    if scheme == "s3":
        usual["region_name"] = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
        usual["endpoint_url"] = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    own = {"endpoint_url": variables.get(variable(scheme, "ENDPOINT_URL"))}
    own["region_name"] = variables.get(variable(scheme, "REGION"))
    usual |= _keys(settings, "AWS") or {"profile": variables.get("AWS_PROFILE")}
    own |= {"profile": profile} if (profile := variables.get(variable(scheme, "PROFILE"))) else _keys(settings, scheme)
    options: dict[str, Any] = {}
    for source in (usual, _flattened(settings.configured), own, _flattened(settings.given)):
        if any(map(source.get, _ACCOUNT)):
            options = {name: value for name, value in options.items() if name not in _ACCOUNT}
        options |= {name: value for name, value in source.items() if value is not None}
    return options


def _keys(settings: Settings, prefix: str) -> dict[str, Any]:
    keys = {option: settings.variables.get(variable(prefix, name)) for option, name in _KEYS.items()}
    if keys["key"] and not keys["secret"]:
        key, secret = variable(prefix, _KEYS["key"]), variable(prefix, _KEYS["secret"])
        raise StoreError(f"{key} is set but {secret} is not. Set both.")
    return keys if keys["key"] else {}


def _flattened(options: Options) -> dict[str, Any]:
    """Move to the top level the settings that s3fs also takes in `client_kwargs`."""
    client = dict(options.get("client_kwargs", {}))
    names = {f"aws_{name.lower()}": option for option, name in _KEYS.items()}
    names |= {"endpoint_url": "endpoint_url", "region_name": "region_name"}
    lifted = {option: client.pop(name) for name, option in names.items() if name in client}
    return {**lifted, **options, "client_kwargs": client or None}


def _session(settings: Settings, options: Options) -> AioSession:
    session = AioSession(profile=options.get("profile"))
    for option, name in _FILES.items():
        if path := settings.variables.get(f"AWS_{name}"):
            session.set_config_variable(option, path)
    return session


def finds_account(settings: Settings, options: Options) -> bool:
    if any(map(options.get, _ACCOUNT)):
        return True
    session = _session(settings, options)
    session.get_component("credential_provider").remove("iam-role")
    return sync(get_loop(), session.get_credentials) is not None


def _new_file_system(settings: Settings, options: Options, signed: bool, takes_md5: Callable[[], bool]) -> S3FileSystem:
    scheme, session = settings.scheme, options.get("session") or _session(settings, options)
    options, profile = {**options, "session": session, **UNCACHED}, session.get_scoped_config()
    advice = f"Set {variable(scheme, 'ENDPOINT_URL')} to the store's address, which begins with https://."
    if options.pop("profile", None) and scheme != "s3":
        options.setdefault("endpoint_url", profile.get("endpoint_url"))
    if scheme != "s3" and not options.get("endpoint_url"):
        raise StoreError(f"Cannot open {scheme}:// addresses. {advice}")
    region = options.pop("region_name", None) or profile.get("region", "us-east-1")
    options["client_kwargs"] = {"region_name": region, **options.get("client_kwargs", {})}
    options["config_kwargs"] = _CONFIG | options.get("config_kwargs", {})
    fs = _FileSystem(**options | ({} if signed else {"anon": True}))
    if fs.kwargs:
        raise StoreError(f"s3fs has no option {min(fs.kwargs)}. Correct storage_options or fsspec's configuration.")
    try:
        events = fs.connect().meta.events
    except ValueError:
        raise StoreError(f"The endpoint or region of {scheme}:// is malformed. {advice}") from None
    events.register("before-call.s3.DeleteObjects", functools.partial(_add_md5, takes_md5))
    events.register("needs-retry.s3.ListObjectsV2", _pause_before_next_page_try)
    return fs


def _pause_before_next_page_try(attempts: int, response: Any, request_dict: dict[str, Any], **_: Any) -> float | None:
    """Has botocore repeat a later page that fails. Otherwise the whole listing would start again."""
    has_failed = response is None or response[0].status_code in TRANSIENT_STATUSES
    is_later_page = "continuation-token" in request_dict["query_string"]
    return 0.1 * 2**attempts if has_failed and is_later_page and attempts < PAGE_TRIES else None


def md5(data: bytes | bytearray) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _add_md5(takes_md5: Callable[[], bool], params: dict[str, Any], **_: Any) -> None:
    """Add an MD5 to a bulk delete, as older stores refuse it without one."""
    if takes_md5():
        params["headers"]["Content-MD5"] = md5(params["body"])


def _failure_of(settings: Settings, what: str, url: str, error: Exception) -> Exception | None:
    if isinstance(cause := error.__cause__, exceptions.ClientError):
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return _refusal(settings, what, url, status, cause.response.get("Error", {}).get("Code") or "")
    if isinstance(error, exceptions.NoCredentialsError):
        return Denied(f"Cannot {what}: no credentials were found. {_advice(settings)}")
    if isinstance(error, exceptions.ProfileNotFound):
        names = (variable(settings.scheme, "PROFILE"), "AWS_PROFILE")
        name = next((name for name in names if name in settings.variables), "the option `profile`")
        return StoreError(f"Cannot {what}: {error}. Add it to ~/.aws/credentials, or correct {name}.")
    if isinstance(error, exceptions.ParamValidationError):
        return StoreError(f"Cannot {what}: that is not a valid bucket and name. Check the address.")
    broken = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
    if isinstance(error, exceptions.BotoCoreError) and not isinstance(error, broken):
        return StoreError(f"Cannot {what}: {error}. Check the credentials for {settings.scheme}://.")
    return None


def _refusal(settings: Settings, what: str, url: str, status: int, code: str) -> Exception:
    if code == "NoSuchBucket":
        return no_such_bucket(what, url)
    if code == "NoSuchUpload":
        return Missing(f"Cannot {what}: its upload was aborted. Run the same command again.")
    status = 503 if code in _TRANSIENT else 403 if code in _DENIED else status
    paying = "If the bucket charges its readers, set FSSPEC_S3_REQUESTER_PAYS=true. " if settings.scheme == "s3" else ""
    return of_status(what, status, code or str(status), paying + _advice(settings))


def _advice(settings: Settings) -> str:
    """Say how to set the account. It names only settings that would take effect."""
    profile, key = variable(settings.scheme, "PROFILE"), variable(settings.scheme, "ACCESS_KEY_ID")
    if any(map(_flattened(settings.given).get, _ACCOUNT)):
        return "Check the account in storage_options."
    advice = f"Set {profile} to a profile that may use this bucket"
    if profile in settings.variables:  # which comes before any keys
        return f"{advice}."
    keys = settings.scheme if key in settings.variables or _ACCOUNT & set(settings.configured) else "AWS"
    return f"{advice}, or {variable(keys, 'ACCESS_KEY_ID')} and {variable(keys, 'SECRET_ACCESS_KEY')}."

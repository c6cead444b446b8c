"""Disks and buckets, through fsspec, behind one interface. A URL's scheme picks its store here."""

import functools

from dasktok.stores.access import (
    WEB_SCHEMES,
    Access,
    Settings,
    ThreadPool,
    absolute,
    bucket_and_key,
    current_access,
    is_private,
    redacted,
    scheme_of,
    unpinned,
    with_access,
)
from dasktok.stores.base import CHUNK, Entry, Store, View
from dasktok.stores.disk import Disk
from dasktok.stores.failures import Denied, Missing
from dasktok.stores.pieces import Join, Part, Piece, Receipt, Slice, combined_crc, crc32, intact

__all__ = [
    "CHUNK",
    "Access",
    "Denied",
    "Disk",
    "Entry",
    "Join",
    "Missing",
    "Part",
    "Piece",
    "Receipt",
    "Settings",
    "Slice",
    "Store",
    "ThreadPool",
    "View",
    "absolute",
    "combined_crc",
    "crc32",
    "current_access",
    "intact",
    "is_private",
    "redacted",
    "store_for",
    "unpinned",
    "with_access",
]

_DISK = Disk(Settings("file"))


def store_for(url: str) -> Store:
    """The store of `url`, with the account of the call or the task at hand."""
    if (scheme := scheme_of(url)) == "file":
        return _DISK
    settings = current_access().settings(scheme)
    return _own_store(settings) or _other_store(settings, bucket_and_key(url)[0])


@functools.lru_cache(maxsize=32)
def _own_store(settings: Settings) -> Store | None:
    """Return the special store for a scheme, if it has one. Its library is imported only now."""
    if settings.scheme in WEB_SCHEMES:
        from dasktok.stores.web import Web

        return Web(settings)
    if settings.scheme in ("gs", "gcs"):
        from dasktok.stores.gcs import Gcs

        return Gcs(settings)
    if settings.scheme == "hf":
        from dasktok.stores.web import Hub

        return Hub(settings)
    if settings.is_s3:
        from dasktok.stores.s3 import S3

        return S3(settings)
    return None


_other_store = functools.lru_cache(maxsize=32)(Store)

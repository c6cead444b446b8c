"""Disks and buckets behind one interface. A URL's scheme is looked at here and nowhere else."""

import functools
import os

from dasktok.stores.access import Access, access_for, adopt, forget, settings_for, variable_prefix
from dasktok.stores.base import CHUNK, Denied, Entry, Missing, Store, View
from dasktok.stores.disk import Disk
from dasktok.stores.pieces import Join, Part, Piece, Receipt, combined_crc, crc32, intact
from dasktok.stores.urls import WEB_SCHEMES, absolute, redacted, scheme_of

__all__ = [
    "CHUNK",
    "Access",
    "Denied",
    "Entry",
    "Join",
    "Missing",
    "Part",
    "Piece",
    "Receipt",
    "Store",
    "View",
    "absolute",
    "access_for",
    "adopt",
    "combined_crc",
    "crc32",
    "forget",
    "intact",
    "redacted",
    "store_for",
]


def store_for(url: str) -> Store:
    scheme = scheme_of(url)
    return _store(scheme, tuple(settings_for(scheme).items()), os.getpid())


@functools.lru_cache(maxsize=32)
def _store(scheme: str, variables: tuple[tuple[str, str], ...], pid: int) -> Store:
    """One store for each process, as a fork must not share connections. A client library loads with its store."""
    settings = dict(variables)
    if scheme == "file":
        return Disk()
    if scheme in WEB_SCHEMES:
        from dasktok.stores.web import Web

        return Web(scheme)
    if scheme in ("gs", "gcs"):
        from dasktok.stores.gcs import Gcs

        return Gcs(scheme, settings)
    if scheme in ("s3", "r2") or f"{variable_prefix(scheme)}_ENDPOINT_URL" in settings:
        from dasktok.stores.r2 import R2
        from dasktok.stores.s3 import S3
        from dasktok.stores.s3_client import endpoint_of

        is_s3 = scheme == "s3" and ".r2.cloudflarestorage.com" not in (endpoint_of(scheme, settings) or "")
        return S3(scheme, settings) if is_s3 else R2(scheme, settings)
    if scheme == "hf":
        from dasktok.stores.hub import Hub

        return Hub(scheme, settings)
    from dasktok.stores.generic import Generic

    return Generic(scheme)

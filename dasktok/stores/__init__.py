"""Disks and buckets behind one interface. A URL's scheme is looked at here and nowhere else."""

import functools
import os
import re

from dasktok.stores.base import Entry, Missing, Store, View
from dasktok.stores.disk import Disk
from dasktok.stores.pieces import Join, Part, Piece, Receipt, combined_crc, crc32, intact

__all__ = [
    "Entry",
    "Join",
    "Missing",
    "Part",
    "Piece",
    "Receipt",
    "Store",
    "View",
    "absolute",
    "combined_crc",
    "crc32",
    "intact",
    "store_for",
]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def absolute(path: str) -> str:
    """The name of `path` that means the same on every worker: an absolute path, or a URL as it is."""
    path = path.removeprefix("file://")
    return path if _SCHEME.match(path) else os.path.abspath(os.path.expanduser(path))


def store_for(url: str) -> Store:
    scheme = _SCHEME.match(url)
    return _store(scheme[1].lower() if scheme else "file")


@functools.cache
def _store(scheme: str) -> Store:
    return Disk() if scheme == "file" else Store.for_protocol(scheme)

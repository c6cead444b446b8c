"""How files are named."""

import os
import re

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_USERINFO = re.compile(r"(?<=://)[^/?#]*@")
_PASSWORD = re.compile(r"^([\w+.-]+://[^/:]*):[^/]*@")
WEB_SCHEMES = ("http", "https")


def scheme_of(url: str) -> str:
    scheme = _SCHEME.match(url)
    return scheme[1].lower() if scheme else "file"


def absolute(path: str) -> str:
    """The name of `path` that means the same on every worker: an absolute path, or a URL as it is."""
    if scheme_of(path) != "file":
        return path
    return os.path.abspath(os.path.expanduser(re.sub(r"(?i)^file://(localhost(?=/))?", "", path)))


def redacted(url: str) -> str:
    """The URL as it may be shown or saved: a web address loses its user, password, query and fragment."""
    if not url.isascii():  # a disk's names need not be UTF-8, and a manifest must be
        url = url.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if url.startswith("/"):
        return url
    if scheme_of(url) not in WEB_SCHEMES:
        return _PASSWORD.sub(r"\1@", url)
    return re.split("[?#]", _USERINFO.sub("", url, count=1))[0]


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def unpinned(url: str) -> str:
    """A hub file's address without its commit, so that it is the same after the repository has grown."""
    return re.sub(r"^(hf://[^@]+)@[0-9a-f]{40}/", r"\1/", url)

"""What is slow to work out about a tokenizer, kept in the user's cache folder. A fault there only costs time.

An entry is found by a hash of all that decides it, this package's code and its libraries' versions included, so none
is ever out of date. It ends in a checksum. Besides plain data, the folder holds the fast engine's object code.
"""

import contextlib
import fcntl
import functools
import importlib.metadata
import mmap
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from dasktok.core.stored import hashed
from dasktok.errors import StoreError
from dasktok.stores import store_for

T = TypeVar("T")

MOST_BYTES = 200_000_000  # a home folder's quota can be small
LOCK_SECONDS = 180
_OWN_PACKAGES = ("tokenizers", "engines", "formats", "kernel")
_LIBRARIES = ("transformers", "tokenizers", "sentencepiece", "protobuf", "tiktoken", "mistral-common")


def recall(key: object, kind: type[T]) -> T | None:
    with contextlib.suppress(ValueError, msgspec.DecodeError):  # a ValueError for a name that is not UTF-8
        return msgspec.msgpack.decode(_mapped(name_of(key)) or b"", type=kind)
    return None


def keep(key: object, value: object) -> None:
    with contextlib.suppress(ValueError):
        _store(name_of(key), msgspec.msgpack.encode(value))


def name_of(key: object) -> str:
    return hashed((_software(), key))


def has(name: str) -> bool:
    return _mapped(name) is not None


def made_once(name: str, make: Callable[[], bytes]) -> memoryview:
    """Return a cache entry, memory-mapped. If it is missing, one process calls `make` while the others wait."""
    if data := _mapped(name):
        return data
    with _locked(name):
        if data := _mapped(name):
            return data
        _store(name, made := make())
        return _mapped(name) or memoryview(made)


@contextlib.contextmanager
def _locked(name: str) -> Iterator[None]:
    """Hold the lock of a cache entry.

    The lock only saves work, so the block also runs where there are no locks, or their holder is stuck.
    """
    with contextlib.ExitStack() as files:
        with contextlib.suppress(OSError):
            _folder().mkdir(parents=True, exist_ok=True)
            lock = files.enter_context((_folder() / f"{name}.lock").open("ab"))
            deadline = time.monotonic() + LOCK_SECONDS
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.1)
        yield


def _mapped(name: str) -> memoryview | None:
    try:
        with (path := _folder() / name).open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except (OSError, ValueError):
        return None
    if data[-16:] != xxhash.xxh3_128_digest(data[:-16]):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return data[:-16]


def _store(name: str, body: bytes) -> None:
    """The entries that were used longest ago make room."""
    with contextlib.suppress(OSError, StoreError):
        store_for(path := str(_folder() / name)).write(path, [body, xxhash.xxh3_128_digest(body)])
        room = MOST_BYTES
        for entry in sorted(os.scandir(_folder()), key=lambda entry: -entry.stat().st_mtime):
            if (room := room - max(entry.stat().st_size, MOST_BYTES // 1000)) < 0:
                os.unlink(entry)


def _folder() -> Path:
    home = os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(home, "dasktok", "tokenizers")


@functools.cache
def _software() -> str:
    package = Path(__file__).parents[1]
    code = [path.read_bytes() for name in _OWN_PACKAGES for path in sorted((package / name).rglob("*.py"))]
    return hashed((code, sys.version, platform.machine(), list(map(_version, _LIBRARIES))))


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None

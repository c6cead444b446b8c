"""Inflating a stream whole: every member or frame, and an error if the last one is cut short."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import zstandard

from dasktok.errors import InputError

try:
    from isal import isal_zlib as fastest_zlib
except ImportError:
    fastest_zlib = zlib  # type: ignore[misc]

_DAMAGE: tuple[Any, ...] = (zlib.error, fastest_zlib.error, zstandard.ZstdError)


@dataclass(frozen=True)
class Compression:
    name: str
    magic: tuple[bytes, ...]
    # Gives a maker of one-frame decompressors; those that span frames cannot tell a whole stream from a cut one.
    start: Callable[[], Callable[[], Any]]
    # A decompressor's output has no limit but the size of what it is fed.
    feed: int
    padding: bytes = b""


def _start_gzip() -> Callable[[], Any]:
    return lambda: fastest_zlib.decompressobj(wbits=31)


def _start_zstd() -> Callable[[], Any]:
    return zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj


_SKIPPABLE_FRAMES = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))

COMPRESSIONS = (
    Compression("gzip", (b"\x1f\x8b",), _start_gzip, feed=64 << 10, padding=b"\0"),
    Compression("zstd", (b"\x28\xb5\x2f\xfd", *_SKIPPABLE_FRAMES), _start_zstd, feed=4 << 10),
)


def compression_of(head: bytes) -> Compression | None:
    return next((compression for compression in COMPRESSIONS if head.startswith(compression.magic)), None)


def inflate(chunks: Iterable[bytes], compression: Compression, url: str) -> Iterator[bytes]:
    new_frame, frame = compression.start(), None
    for piece in _pieces(chunks, compression.feed):
        while piece := piece if frame else piece.lstrip(compression.padding):
            frame = frame or new_frame()
            try:
                inflated = frame.decompress(piece)
            except _DAMAGE as error:
                raise InputError(f"{url} is damaged {compression.name} data ({error}). Fetch it again.") from None
            if inflated:
                yield inflated
            piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise InputError(f"{url} is truncated: its {compression.name} data ends midway. Fetch it again.")


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]

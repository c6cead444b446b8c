"""Inflating a stream whole: every member or frame, and an error if the last one is cut short."""

import bz2
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import zstandard

from dasktok.core.units import readable_size
from dasktok.errors import InputError

try:
    from isal import isal_zlib as fastest_zlib
except ImportError:
    fastest_zlib = zlib  # type: ignore[misc]

_DAMAGE: tuple[Any, ...] = (zlib.error, fastest_zlib.error, zstandard.ZstdError, lzma.LZMAError, OSError)
_OUTPUT_BYTES = 1 << 20


@dataclass(frozen=True)
class Compression:
    name: str
    magic: tuple[bytes, ...]
    # Gives a maker of one-frame decompressors; those that span frames cannot tell a whole stream from a cut one.
    start: Callable[[], Callable[[], Any]]
    # The output of gzip and zstd has no limit but the size of what they are fed.
    feed: int
    padding: bytes = b""


def _start_gzip() -> Callable[[], Any]:
    return lambda: fastest_zlib.decompressobj(wbits=31)


def _start_zstd() -> Callable[[], Any]:
    return zstandard.ZstdDecompressor(max_window_size=2**31).decompressobj


def _new_xz() -> Any:
    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


_BZIP2_STARTS = tuple(b"BZh%d%b" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90"))
_SKIPPABLE_FRAMES = tuple(bytes([first]) + b"\x2a\x4d\x18" for first in range(0x50, 0x60))

COMPRESSIONS = (
    Compression("gzip", (b"\x1f\x8b",), _start_gzip, feed=64 << 10, padding=b"\0"),
    Compression("zstd", (b"\x28\xb5\x2f\xfd", *_SKIPPABLE_FRAMES), _start_zstd, feed=4 << 10),
    Compression("bzip2", _BZIP2_STARTS, lambda: bz2.BZ2Decompressor, feed=64 << 10, padding=b"\0"),
    Compression("xz", (b"\xfd7zXZ\0",), lambda: _new_xz, feed=64 << 10, padding=b"\0"),
)


def compression_of(head: bytes) -> Compression | None:
    return next((compression for compression in COMPRESSIONS if head.startswith(compression.magic)), None)


def inflate(chunks: Iterable[bytes], compression: Compression, url: str) -> Iterator[bytes]:
    new_frame, frame = compression.start(), None
    for piece in _pieces(chunks, compression.feed):
        while piece := piece if frame else piece.lstrip(compression.padding):
            if not frame:
                _require_room(piece, url)
                frame = new_frame()
            try:
                yield from filter(None, _drain(frame, piece))
            except _DAMAGE as error:
                raise InputError(f"{url} is damaged {compression.name} data ({error}). Fetch it again.") from None
            piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise InputError(f"{url} is truncated: its {compression.name} data ends midway. Fetch it again.")


def _drain(frame: Any, piece: bytes) -> Iterator[bytes]:
    if not isinstance(frame, bz2.BZ2Decompressor | lzma.LZMADecompressor):
        yield frame.decompress(piece)
        return
    yield frame.decompress(piece, _OUTPUT_BYTES)
    while not (frame.eof or frame.needs_input):
        yield frame.decompress(b"", _OUTPUT_BYTES)


def _require_room(start: bytes, url: str) -> None:
    """A zstd frame holds up to its window in memory, and the tokenizer needs as much again."""
    with suppress(zstandard.ZstdError):  # not zstd, or damage that inflating will report
        frame = zstandard.get_frame_parameters(start)
        window = min(frame.window_size, frame.content_size)
        if window > _OUTPUT_BYTES and (limit := worker_memory_limit()) and 2 * window > limit:
            raise InputError(
                f"{url} was compressed with a window of {readable_size(window)}, so a worker needs "
                f"{readable_size(2 * window)} of memory and has {readable_size(limit)}. "
                "Use fewer workers on each machine, ask for more memory, or compress it again without --long."
            )


def worker_memory_limit() -> int | None:
    # Readers run on threads of their own, where get_worker() finds nothing.
    workers = sys.modules["distributed.worker"].Worker._instances if "distributed.worker" in sys.modules else ()
    return min(filter(None, (worker.memory_manager.memory_limit for worker in workers)), default=None)


def _pieces(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]

"""The `.sources` file beside each token file: the input row that each document came from.

Documents are packed in blocks of a fixed count, so the bytes do not depend on how the work was cut, and one document
costs two small reads. Little-endian:

    magic
    uint64 x (blocks + 1)   where each block starts in this file, then the file's size
    blocks                  zlib of a MessagePack map; `rows` and `lines` are int64 differences from the entry before,
                            and `ids`, if any of its rows has one, is a list of strings
"""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.errors import DatasetError
from dasktok.formats.base import Content, Entries
from dasktok.stores import View

ENDING = ".sources"
MAGIC = b"DTKSRC\0\1"
BLOCK = 8192


class _Packed(msgspec.Struct, omit_defaults=True):
    rows: bytes
    lines: bytes
    ids: list[str] | None = None


@dataclass(frozen=True)
class Origins:
    """The source row and line of each document.

    Rows and lines count from 0 through all input files; the manifest has each file's totals.
    """

    rows: NDArray[np.int64]
    lines: NDArray[np.int64]
    row_ids: list[str] | None


def pack_blocks(entries: Entries) -> list[bytes]:
    """The blocks of documents that begin at a block's start."""

    def steps(values: NDArray[np.int64], start: int) -> bytes:
        return np.diff(values[start : start + BLOCK], prepend=0).astype("<i8").tobytes()

    def block(start: int) -> _Packed:
        ids = entries.row_ids and entries.row_ids[start : start + BLOCK]
        return _Packed(steps(entries.rows, start), steps(entries.lines, start), ids if any(ids or ()) else None)

    return [zlib.compress(msgspec.msgpack.encode(block(start))) for start in range(0, len(entries.rows), BLOCK)]


def origins_file(block_sizes: Sequence[int], blocks: Content) -> Content:
    starts = running_total(block_sizes, len(MAGIC) + 8 * (len(block_sizes) + 1))
    return [MAGIC + starts.astype("<u8").tobytes(), *blocks]


def read_blocks(view: View, url: str, start: int, stop: int) -> Iterator[Origins]:
    bounds = np.frombuffer(view(len(MAGIC) + 8 * start, 8 * (stop - start + 1)), "<u8").tolist()
    data = view(bounds[0], bounds[-1] - bounds[0])
    for number, (low, high) in enumerate(itertools.pairwise(bounds), start):
        try:
            packed = msgspec.msgpack.decode(zlib.decompress(data[low - bounds[0] : high - bounds[0]]), type=_Packed)
        except (zlib.error, msgspec.DecodeError):
            raise DatasetError(f"{url} is damaged near document {number * BLOCK:,}.") from None
        yield Origins(
            np.frombuffer(packed.rows, "<i8").cumsum(), np.frombuffer(packed.lines, "<i8").cumsum(), packed.ids
        )

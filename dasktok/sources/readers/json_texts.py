"""The fast path for JSON lines: a block's texts go into one buffer, and no row becomes a Python object."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import SLACK, Texts
from dasktok.kernel import loading
from dasktok.kernel.frame import Entry, Frame
from dasktok.sources.readers.lines import Block
from dasktok.sources.readers.rows import Reading

SMALLEST_BLOCK = 16 << 10  # a call of the loops costs as much as decoding this much
SHORTEST_LINE = len('{"":""}')


@dataclass(frozen=True)
class Scanned:
    cells: list[Texts]  # for each column
    lines: NDArray[np.int64]  # of each row, from the block's first
    lines_read: int
    blank: int  # of those
    rest: memoryview  # a JSON array of the rows without the last column's texts. It has not been checked yet


def scan(block: Block, reading: Reading) -> Scanned | None:
    """None unless every line is blank, or an object with a string for each column."""
    is_plain = not reading.whole_rows and not any("." in column for column in reading.columns)
    looks_at_text = not set(reading.columns).isdisjoint([*reading.fields, reading.id_column])
    if not (kernel := loading.if_loaded()) or not is_plain or looks_at_text or block.size < SMALLEST_BLOCK:
        return None
    most, cells = block.size // SHORTEST_LINE + 1, []
    frame = Frame(raw=np.frombuffer(block.padded, np.uint8), rest=np.empty(block.size + 2 * SLACK, np.uint8))
    frame.reserve(starts=most, stops=most, values=most)
    for column in reading.columns:
        name = np.frombuffer(column.encode(errors="surrogatepass"), np.uint8)
        frame.set(name=name, size=block.size, text=np.empty(block.size + SLACK, np.uint8))
        if (lines_read := kernel(Entry.SCAN_LINES, frame)) < 0 or not (count := frame["count"]):
            return None
        starts, stops = frame["starts"][:count].copy(), frame["stops"][:count].copy()
        cells.append(Texts(frame["text"][: stops[-1] + SLACK], starts, stops))
    return Scanned(
        cells, frame["values"][:count].copy(), lines_read, frame["blank"], frame["rest"][: frame["size"]].data
    )

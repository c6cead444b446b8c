"""A share's rows, a batch at a time: from the input itself, or from a spool of it."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import xxhash

from dasktok.errors import InputError
from dasktok.pipeline.selection import Placed
from dasktok.pipeline.shards import Blob, Damaged, Spool, read_piece
from dasktok.pipeline.work import Share, Work
from dasktok.sources import Batch, Skipped, check_version, owned_bytes, read, read_held
from dasktok.stores import Missing, crc32


def batches_of(work: Work, share: Share, held: Any = None) -> Iterator[Placed]:
    """`held` is this share's part of an input that is a Python object."""
    if share.spool:
        return _unspooled(work, share, share.spool)
    return share.selection.of(_read(work, share, held)) if share.selection else _read(work, share, held)


def _read(work: Work, share: Share, held: Any) -> Iterator[Placed]:
    rows = lines = numbered = 0
    for number, span in enumerate(share.partition.spans):
        before = rows - span.file.first_row, lines  # a slice's rows come with their numbers in the whole file
        try:
            for batch in read(span, work.reading) if held is None else read_held(held, span, work.reading):
                rows, lines = rows + batch.rows_read, lines + batch.lines_read
                yield Placed(batch, number, *before, np.arange(numbered, numbered + len(batch.rows)), len(batch.rows))
                numbered += len(batch.rows)
        except InputError:
            check_version(span.file)  # a file that is being rewritten looks broken
            raise
        check_version(span.file)


def needs_unpacking(work: Work, share: Share) -> bool:
    """Whether this is far more than one task's share: a huge compressed file, say, or a huge row group."""
    big = (span for span in share.partition.spans if span.file.size > work.unpack_above and not span.file.is_held)
    return not share.spool and any(owned_bytes(span, work.reading) > work.unpack_above for span in big)


def write_spools(work: Work, share: Share, batches: Iterable[Placed]) -> Iterator[Spool]:
    """Each spool is named by its content, so a second attempt finds the records of the first one's."""
    packed, stored_bytes = bytearray(), 0
    encoder = msgspec.msgpack.Encoder(enc_hook=lambda array: array.astype("<i8").tobytes())

    def flush() -> Spool:
        name = f"{share.name}-{xxhash.xxh3_64_hexdigest(packed)}"
        if not work.workspace.store.stat(work.record_url(name)):
            work.workspace.store.write(f"{work.folder}/{name}.spool", [packed])
        return Spool(name, Blob(f"{name}.spool", len(packed), crc32(packed)), stored_bytes)

    for placed in batches:
        start = len(packed)
        encoder.encode_into(placed, packed, start + 8)
        packed[start : start + 8] = (len(packed) - start - 8).to_bytes(8, "little")
        stored_bytes += placed.batch.stored_bytes
        if len(packed) >= work.spool_size:
            yield flush()
            packed, stored_bytes = bytearray(), 0
    if packed:
        yield flush()


def _unspooled(work: Work, share: Share, spool: Spool) -> Iterator[Placed]:
    try:
        data = memoryview(read_piece(spool.blob.piece(work.folder)))
    except Missing as error:
        work.workspace.store.delete(
            [work.record_url(dataclasses.replace(share, spool=None).name)]
        )  # so that it is unpacked again
        raise Damaged(str(error)) from None
    while data:
        end = 8 + int.from_bytes(data[:8], "little")
        fields, data = msgspec.msgpack.decode(data[8:end]), data[end:]
        batch = Batch(**fields.pop("batch"))
        restored = dataclasses.replace(
            batch,
            rows=np.frombuffer(batch.rows, "<i8"),
            lines=np.frombuffer(batch.lines, "<i8"),
            skipped=msgspec.convert(batch.skipped, list[Skipped]),
        )
        yield Placed(restored, **fields | {"numbers": np.frombuffer(fields["numbers"], "<i8")})

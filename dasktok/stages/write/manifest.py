"""The manifest: what the first stage reported, the rows that any stage dropped, and the files with their checksums."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from dasktok.formats import Content
from dasktok.formats.manifest import Column, File, Manifest, Output
from dasktok.formats.output import OutputSpec
from dasktok.ledger import Changes, Ledger
from dasktok.shards import ShardSet
from dasktok.stores import Piece, combined_crc, crc32
from dasktok.version import __version__

MOST_RUNS = 256  # keeps the manifest small, whatever the number of shards


def make_manifest(
    output: OutputSpec,
    shards: ShardSet,
    outputs: Sequence[Output],
    contents: Mapping[str, Content],
    fingerprint: str,
) -> Manifest:
    ledger, *_ = (_ledger(output, shards, outputs, at) for at in range(len(output.columns)))
    provenance, changes = shards.provenance, ledger.changes
    skipped, filtered = changes.dropped.get("bad", 0), sum(changes.filtered.values()) + sum(changes.unused.values())

    def with_totals(number: int, column: Column) -> Column:
        own = [each for each in outputs if each.column == output.columns[number]]
        return dataclasses.replace(
            column,
            rows_with_text=max(0, ledger.came_in - skipped - filtered - column.rows_empty),
            rows_filtered=filtered,
            rows_skipped=skipped,
            documents=sum(each.documents for each in own),
            sequences=sum(each.sequences for each in own),
            tokens=sum(each.tokens for each in own),
        )

    columns = tuple(with_totals(number, column) for number, column in enumerate(provenance.columns))
    has_folders = any("/" in name for name in contents)  # which the first version of the manifest could not name
    return Manifest(
        format_version=2 if output.masked or output.pack_length or has_folders else output.format.version,
        dasktok_version=__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        fingerprint=fingerprint,
        format=output.format_name,
        dtype=output.dtype.name,
        documents=sum(column.documents for column in columns),
        tokens=sum(column.tokens for column in columns),
        ledger=ledger,
        rows_read=ledger.came_in,
        rows_skipped=skipped,
        rows_filtered=filtered,
        dropped=changes.filtered,
        unused=changes.unused,
        added=dict(changes.added),
        notes=dict(changes.notes),
        target_tokens=sum(each.target_tokens or 0 for each in outputs) if output.masked else None,
        packs=sum(each.packs or 0 for each in outputs) or None,
        pack_length=output.pack_length,
        outputs=tuple(outputs),
        files=tuple(_files(contents)),
        **vars(dataclasses.replace(provenance, columns=columns)),
    )


def _ledger(output: OutputSpec, shards: ShardSet, outputs: Sequence[Output], column: int) -> Ledger:
    """The run's ledger, closed with the documents that one column's files hold."""
    empty = 0 if output.format.keeps_empty else sum(each.shard.empty[column] for each in shards.shards)
    written = sum(each.documents for each in outputs if each.column == output.columns[column])
    return shards.ledger.then("write", written, Changes({"empty": empty}))


def _files(contents: Mapping[str, Content]) -> Iterator[File]:
    sums = {name: [_checksum(item) for item in content] for name, content in contents.items()}
    shortest_run = sum(length for own in sums.values() for _, length in own) // MOST_RUNS
    for name, own in sums.items():
        runs = [(0, 0)]
        for crc, length in own:
            if runs[-1][1] > max(shortest_run, 4096):
                runs.append((0, 0))
            runs[-1] = combined_crc([runs[-1], (crc, length)]), runs[-1][1] + length
        listed = tuple((length, f"{crc:08x}") for crc, length in runs) if len(runs) > 1 else ()
        yield File(name, sum(length for _, length in runs), f"{combined_crc(runs):08x}", listed)


def checksum(content: Content) -> tuple[int, int]:
    """The CRC-32 and the size of a file."""
    runs = list(map(_checksum, content))
    return combined_crc(runs), sum(length for _, length in runs)


def _checksum(item: bytes | Piece) -> tuple[int, int]:
    return (item.crc, item.length) if isinstance(item, Piece) else (crc32(item), len(item))

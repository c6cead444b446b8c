"""The last stage on the driver: it lays out the files, indexes them, makes the manifest and joins the pieces."""

import dataclasses
import fnmatch
import functools
import glob
import gzip
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any, ClassVar

from dasktok.core.ledger import Changes, Ledger
from dasktok.errors import DatasetError, UsageError
from dasktok.formats import Content, Format, Listed, TrainerInputs, WeightedDataset
from dasktok.formats.manifest import ENDING, TOKENIZER_ENDING, Column, File, Manifest, Output
from dasktok.formats.output import OutputSpec
from dasktok.stages.base import Runtime
from dasktok.stages.shards import ShardSet
from dasktok.stages.write.index import index_files, layout
from dasktok.stages.write.merge import merge, token_files
from dasktok.stages.write.mover import Mover
from dasktok.stages.write.tokenizer_folder import tokenizer_folder
from dasktok.stores import Join, Piece, combined_crc, crc32
from dasktok.version import __version__

ROOT = "/output/"  # stands for the folder of the prefix
MOST_RUNS = 256  # keeps the manifest small, whatever the number of shards


def check_nothing_crosses(output: OutputSpec, outputs: Sequence[Output], vocab_size: int) -> None:
    """Raise if a trainer's configuration would mix up the training and validation files, or leave one out.

    The lines are made as they will be printed, and the addresses are read back out of that text.
    """
    held_out = {_plain(written.stem) for written in outputs if written.split == "valid"}
    training = {_plain(written.stem) for written in outputs} - held_out
    for column in output.columns:
        own = {_plain(written.stem): written.tokens for written in outputs if written.column == column}
        train, valid = ({stem: own[stem] for stem in own if stem in side} for side in (training, held_out))
        given = TrainerInputs(
            [WeightedDataset(_plain(output.base), train, split=output.splits[0], valid_tokens=valid)],
            output.dtype,
            content_hash="0",
            longest=lambda: 1,
            vocab_size=vocab_size,
            masked=output.masked,
            pack_length=output.pack_length,
        )
        for trainer, lines in output.format.trainer_lines(given).items():
            trains_on, validates_on = output.format.addresses_in(lines)
            faults = {
                "train on the held-out file": _reached(output.format, trains_on, held_out),
                "validate on the training file": _reached(output.format, validates_on, training),
                "leave out the file": trains_on and train.keys() - _reached(output.format, trains_on, training),
            }
            for fault, stems in faults.items():
                if stems:
                    name = min(stems).removeprefix(ROOT) + output.format.data_ending
                    raise DatasetError(
                        f"The lines for {trainer} would {fault} {name}, so {output.prefix} was not published. "
                        "This is a fault in dasktok. Please report it, and use another --format meanwhile."
                    )


def _plain(name: str) -> str:
    """The name as an absolute path that needs no quoting in a shell, in Python or in YAML."""
    return ROOT + re.sub(r"[^A-Za-z0-9_./-]", lambda found: f"%{ord(found[0]):x}%", name)


def _reached(format: Format, addresses: Collection[str], stems: Collection[str]) -> set[str]:
    """The token files that these addresses name, match as a pattern, or hold in a folder at any depth."""
    patterns, named = list(filter(glob.has_magic, addresses)), set(addresses)

    def is_reached(stem: str) -> bool:
        files = [stem + ending for ending in (format.data_ending, *format.mask_endings)]
        is_named = not named.isdisjoint([stem, *files, *map(str, PurePosixPath(stem).parents)])
        return is_named or any(fnmatch.filter(files, pattern) for pattern in patterns)

    return set(filter(is_reached, stems))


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
        own = [written for written in outputs if written.column == output.columns[number]]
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
        target_tokens=sum(written.target_tokens or 0 for written in outputs) if output.masked else None,
        packs=sum(written.packs or 0 for written in outputs) or None,
        pack_length=output.pack_length,
        outputs=tuple(outputs),
        files=tuple(_files(contents)),
        **vars(dataclasses.replace(provenance, columns=columns)),
    )


def _ledger(output: OutputSpec, shards: ShardSet, outputs: Sequence[Output], column: int) -> Ledger:
    """Return the run's ledger, with a last stage for the documents that one column's files hold."""
    empty = 0 if output.format.keeps_empty else sum(placed.shard.empty[column] for placed in shards.shards)
    written = sum(written.documents for written in outputs if written.column == output.columns[column])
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


@dataclass(frozen=True)
class Written:
    """A whole dataset that waits to be published."""

    manifest: Manifest
    joins: Sequence[Join]


@dataclass(frozen=True)
class Write:
    name: ClassVar[str] = "write"
    version: ClassVar[int] = 1
    output: OutputSpec

    @property
    def options(self) -> Mapping[str, Any]:
        return {"format": self.output.format_name, "tokens_per_file": self.output.tokens_per_file}

    def first_names(self) -> list[str]:
        return [*self.output.first_names(), self.output.base + TOKENIZER_ENDING]

    def run(self, shards: ShardSet, runtime: Runtime, fingerprint: str, mover: Mover | None) -> Written:
        output, files = self.output, layout(self.output, shards.shards)
        for file in files:
            output.check_fits(file.extent.tokens)
            for caution in output.format.cautions(file.extent):
                raise UsageError(f"{file.stem} {caution} The tokenizing is kept.")

        # In the order of publishing: a file's data comes before its indexes, and the manifest last.
        contents: dict[str, Content] = {}
        if shards.tokenizer:
            contents[output.base + TOKENIZER_ENDING] = [_compressed(shards.tokenizer)]
        contents |= tokenizer_folder(output, shards)
        grown = mover.finish(shards.shards) if mover else {}
        indexes = index_files(output, files, shards.provenance, runtime)
        tokens, targets = token_files(output, files, grown, runtime)
        for named, indexed in zip(tokens, indexes, strict=True):
            contents |= {**named, **indexed.contents}
        outputs = [
            Output(
                file.stem,
                output.columns[file.column],
                **asdict(file.extent),
                split=file.split,
                target_tokens=own,
                packs=indexed.packs,
            )
            for file, own, indexed in zip(files, targets, indexes, strict=True)
        ]
        vocab_size = shards.provenance.recipe["vocab_size"]
        check_nothing_crosses(output, outputs, vocab_size)
        contents |= _folder_files(output, outputs, contents, vocab_size)
        contents |= {output.base + ending: rows for ending, rows in shards.lists.items() if rows}
        manifest = make_manifest(output, shards, outputs, contents, fingerprint)
        return Written(manifest, merge({**contents, output.base + ENDING: [manifest.to_json()]}, runtime, grown))


@functools.lru_cache(maxsize=1)  # for the datasets of a build
def _compressed(spec: bytes) -> bytes:
    return gzip.compress(spec, 1, mtime=0)


def _folder_files(
    output: OutputSpec, outputs: Sequence[Output], contents: Mapping[str, Content], vocab_size: int
) -> dict[str, Content]:
    folders: dict[str, list[Listed]] = {}
    for each in outputs if output.format.in_folder else ():
        name = each.stem + output.format.data_ending
        (folder, _, own), (crc, size) = name.rpartition("/"), checksum(contents[name])
        folders.setdefault(folder, []).append(Listed(own, size, crc, each.packs or each.documents, each.tokens))
    return {
        f"{folder}/{name}": [data]
        for folder, listed in folders.items()
        for name, data in output.format.folder_files(listed, vocab_size).items()
    }

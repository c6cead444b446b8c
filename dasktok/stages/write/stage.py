"""Deals documents to files, writes each index in pieces, makes the manifest, and joins every file from its pieces."""

import gzip
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from dasktok.errors import UsageError
from dasktok.formats import Content, Listed
from dasktok.formats.manifest import ENDING, TOKENIZER_ENDING, Manifest, Output
from dasktok.formats.output import OutputSpec
from dasktok.shards import ShardSet
from dasktok.stages.base import Runtime
from dasktok.stages.write.crossing import check_nothing_crosses
from dasktok.stages.write.index import index_files
from dasktok.stages.write.layout import layout
from dasktok.stages.write.manifest import checksum, make_manifest
from dasktok.stages.write.merge import merge
from dasktok.stages.write.mover import Mover
from dasktok.stages.write.token_files import token_files
from dasktok.stages.write.tokenizer_folder import tokenizer_folder
from dasktok.stores import Join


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

    def run(self, shards: ShardSet, run: Runtime, fingerprint: str, mover: Mover | None) -> Written:
        output, files = self.output, layout(self.output, shards.shards)
        for file in files:
            output.check_fits(file.extent.tokens)
            for caution in output.format.cautions(file.extent):
                raise UsageError(f"{file.stem} {caution} The tokenizing is kept.")

        # In the order of publishing: a file's data comes before its indexes, and the manifest last.
        contents: dict[str, Content] = {}
        if shards.tokenizer:
            contents[output.base + TOKENIZER_ENDING] = [gzip.compress(shards.tokenizer, 1, mtime=0)]
        contents |= tokenizer_folder(output, shards)
        grown = mover.finish(shards.shards) if mover else {}
        indexes = index_files(output, files, shards.provenance, run)
        tokens, targets = token_files(output, files, grown, run)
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
        return Written(manifest, merge({**contents, output.base + ENDING: [manifest.to_json()]}, run, grown))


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

"""datatrove's files, which nanotron reads.

.ds           every id, back to back
.ds.index     uint64 for each document: the token at which it ends
.ds.metadata  three lines: `tokenizer|bytes of an id`, the number of tokens, and that number with a metric prefix
"""

import glob
from collections.abc import Mapping, Sequence
from typing import Any

import humanize
import numpy as np

from dasktok.core.markup import python_quoted, yaml_quoted
from dasktok.errors import DatasetError
from dasktok.formats.base import (
    Content,
    Entries,
    Extent,
    Format,
    TrainerInputs,
    Vocabulary,
    existing,
    folder_of,
    side_folder,
)
from dasktok.formats.rows import EndsIndex, packed_ends, unsigned_type
from dasktok.stores import Missing, store_for


class Datatrove(Format):
    name = "datatrove"
    data_ending = ".ds"
    index_endings = (".ds.index", ".ds.metadata")
    version = 1
    blends = reads_tokenizer_json = names_tokenizer = True

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        # datatrove's end token takes the place of the tokenizer's post-processor.
        return {"append_eod": False, "add_special_tokens": not append_eod, "strip": False}

    def dtype(self, vocab_size: int) -> np.dtype:
        return unsigned_type(vocab_size)

    def side_start(self, base: str, split: str | None) -> str:
        return f"{side_folder(base, split)}/" if split else f"{base}_"

    def index_sections(self, entries: Entries, dtype: np.dtype) -> Sequence[bytes]:
        return (packed_ends(entries),)

    def index_files(
        self, extent: Extent, dtype: np.dtype, sections: Sequence[Content], tokenizer: str = ""
    ) -> Mapping[str, Content]:
        metadata = f"{tokenizer}|{dtype.itemsize}\n{extent.tokens}\n{humanize.metric(extent.tokens, unit='T')}"
        return {".ds.index": sections[0], ".ds.metadata": [metadata.encode()]}

    def obstacle(self, given: TrainerInputs) -> str | None:
        for portion in given.portions:
            folder = folder_of(next(iter(portion.tokens)))
            for entry in store_for(folder).glob(f"{glob.escape(folder)}/*.ds"):
                if entry.url.removesuffix(".ds") not in portion.tokens:
                    return (
                        f"nanotron reads every .ds file of a folder, which includes {python_quoted(entry.url)}.\n"
                        "Give each dataset or column a folder to itself, which also parts the sides of --validation:\n"
                        "  dasktok merge DATASET --output-prefix NEW_FOLDER/data"
                    )
        return super().obstacle(given)

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        lines = [*given.needs_copy("nanotron", "s3"), *given.needs_tokenizer_copy()]
        if given.scheme == "s3":
            lines.append("# Run it with FORCE_UPDATE_CACHE_S3=1, or it may use its list of an earlier dataset's files.")
        lines.append(self.trainer_config(given))
        if given.vocab_size:
            lines.append(f"vocab_size: {given.vocab_size}")
            unknown = f"# Add a tokenizer_name: a hub name or a folder, with that many ids and the EOS {given.eod_id}."
            lines.append(f"tokenizer_name: {yaml_quoted(given.tokenizer)}" if given.tokenizer else unknown)
        return {"nanotron": "\n".join(lines)}

    def trainer_config(self, given: TrainerInputs) -> str:
        portions, dtype = given.portions, given.dtype
        lines = ["dataset_folder:"]
        for portion in portions:
            folder = folder_of(next(iter(portion.tokens)))
            # Given a plain path, nanotron insists on the tokenizer's name in `.ds.metadata`. Given a URL, it does not.
            is_renamed = folder.startswith("/") and portion.tokenizer not in (None, given.tokenizer)
            lines.append(f"  - {yaml_quoted('file://' + folder if is_renamed else folder)}")
        if portions[1:] or portions[0].share:  # with no weights, nanotron would take as much of each
            shares = (f"{share:.6f}" for share in given.shares)
            lines.append(f"dataset_weights: [{', '.join(shares)}]")
        return "\n".join([*lines, f"token_size_in_bytes: {dtype.itemsize}"])

    def open_index(self, stem: str, vocabulary: Vocabulary | None = None) -> EndsIndex:
        index = EndsIndex.stored(existing(stem + ".ds.index"), existing(stem + ".ds"))
        if (width := _metadata(stem)[1]) in ("2", "4") and int(width) != index.dtype.itemsize:
            raise DatasetError(f"{stem}.ds does not have the size of {index.extent.tokens:,} ids of {width} bytes.")
        return index

    def tokenizer_name(self, stem: str) -> str | None:
        return _metadata(stem)[0] or None


def _metadata(stem: str) -> tuple[str, str]:
    """The tokenizer's name and the width. datatrove's own reader does without the file, so it may be missing."""
    try:
        head = store_for(stem).read(stem + ".ds.metadata", 0, 4096)
    except Missing:
        return "", ""
    name, _, width = head.decode(errors="replace").partition("\n")[0].rpartition("|")
    return name, width


FORMAT = Datatrove()

"""litdata's chunks of tokens, for litgpt: a folder of `index.json` and chunks. A chunk of N items has:

uint32            N
uint32 x (N + 1)  where each item starts in the file, then the file's size
int32             every id, back to back
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dasktok.core.markup import shell_quoted
from dasktok.core.stored import hashed
from dasktok.formats.base import BareIds, Listed, TrainerInputs, folder_of, side_folder
from dasktok.formats.rows import RowFormat, Rows, offsets_header
from dasktok.stores import store_for

# As litdata 0.2.59 writes it, which litgpt pins. Later versions read it too.
CONFIG = {
    "chunk_bytes": 64_000_000,
    "chunk_size": None,
    "compression": None,
    "data_format": ["no_header_tensor:16"],  # torch.int32
    "data_spec": '[1, {"type": null, "context": null, "children_spec": []}]',
    "encryption": None,
    "item_loader": "TokensLoader",
}
NO_VALIDATION = "--eval.initial_validation false --eval.final_validation false --eval.interval 1000000000"


class Litdata(RowFormat):
    name = "litdata"
    data_ending = ".bin"
    one_column = in_folder = True
    most_tokens = 2**29 - 2  # its offsets have 32 bits, and an item of one token takes 8 bytes

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": True, "add_special_tokens": False, "strip": False, "tokens_per_file": 16_000_000}

    def stem(self, base: str, split: str | None, number: int) -> str:
        return f"{side_folder(base, split)}/chunk-0-{number}"

    def encode(self, runs: Iterable[Rows], write: Callable[[bytes], None]) -> bytes:
        lengths = []
        for rows in runs:
            lengths.append(np.diff(rows.row_bounds))
            write(rows.ids.tobytes())
        return offsets_header(4 * np.concatenate(lengths))

    def folder_files(self, files: Sequence[Listed], vocab_size: int) -> Mapping[str, bytes]:
        chunks = [
            {"chunk_bytes": file.size, "chunk_size": file.rows, "dim": file.tokens, "filename": file.name}
            for file in files
        ]
        # litdata has a time in `updated_at`, and names its cache of a remote dataset by that.
        index = {"chunks": chunks, "config": CONFIG, "updated_at": hashed(files)}
        return {"index.json": json.dumps(index, sort_keys=True).encode()}

    def open_data(self, stem: str, dtype: np.dtype) -> BareIds:
        url = stem + self.data_ending
        items = int.from_bytes(store_for(url).read_exactly(url, 0, 4), "little")
        return BareIds(stem, self.data_ending, dtype, 4 * (items + 2))

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        folder, lines = folder_of(given.stems[0]), given.needs_copy("litgpt", "s3", "gs")
        if given.valid_stems:
            flags = f"{shell_quoted(folder_of(folder))} --data.split_names '[train, val]'"
        else:
            lines.append(
                "# Validation is off, as litgpt would use the training data for it. --validation makes a side."
            )
            flags = f"{shell_quoted(folder)} {NO_VALIDATION}"
        return {"litgpt": "\n".join([*lines, f'litgpt pretrain "$MODEL" --data LitData --data.data_path {flags}'])}

    def addresses_in(self, lines: str) -> tuple[list[str], list[str]]:
        folders, _ = super().addresses_in(lines)
        if names := re.search(r"split_names '\[(\w+), (\w+)\]'", lines):
            return [f"{each}/{names[1]}" for each in folders], [f"{each}/{names[2]}" for each in folders]
        return folders, [] if NO_VALIDATION in lines else folders


FORMAT = Litdata()

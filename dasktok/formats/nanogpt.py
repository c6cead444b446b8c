"""nanoGPT's folder: `train.bin` and `val.bin`, each every id as uint16, back to back."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dasktok.core.markup import shell_quoted
from dasktok.errors import UsageError
from dasktok.formats.base import Listed, TrainerInputs, folder_of
from dasktok.formats.rows import EndsFormat

GPT2_IDS = 50_257


class Nanogpt(EndsFormat):
    name = "nanogpt"
    data_ending = ".bin"
    one_column = one_file = in_folder = special_tokens_as_text = separates_empty = True

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": True, "add_special_tokens": False, "strip": False}

    def dtype(self, vocab_size: int) -> np.dtype:
        if vocab_size > 65_536:
            raise UsageError("nanoGPT reads ids of 16 bits, and these do not fit. --format llmc holds wider ones.")
        return np.dtype("<u2")

    def stem(self, base: str, split: str | None, number: int) -> str:
        return f"{base}/{'val' if split == 'valid' else 'train'}"

    def stored_dtype(self, stem: str) -> np.dtype:
        return np.dtype("<u2")

    def folder_files(self, files: Sequence[Listed], vocab_size: int) -> Mapping[str, bytes]:
        # With no such file, nanoGPT assumes GPT-2's vocabulary, and its sample.py decodes by that.
        return {} if vocab_size in (0, GPT2_IDS) else {"meta.pkl": pickle.dumps({"vocab_size": vocab_size}, 2)}

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        if not given.valid_stems:
            return {"nanoGPT": "# nanoGPT cannot run without a val.bin. Tokenize with --validation 0.005 to make one."}
        line = f"python train.py {shell_quoted('--dataset=' + folder_of(given.stems[0]))}"
        return {"nanoGPT": "\n".join([*given.needs_copy("nanoGPT"), line])}

    def addresses_in(self, lines: str) -> tuple[list[str], list[str]]:
        folders, _ = super().addresses_in(lines)
        return [f"{each}/train.bin" for each in folders], [f"{each}/val.bin" for each in folders]


FORMAT = Nanogpt()

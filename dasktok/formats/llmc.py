"""llm.c's shards, which modded-nanogpt also reads: a header of 256 int32, then every id, back to back.

The header has a magic number and a version, which tell the width of an id, then the number of ids, then zeros.
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from dasktok.core.markup import shell_quoted
from dasktok.errors import DatasetError
from dasktok.formats.base import BareIds, Extent, TrainerInputs, file_pattern
from dasktok.formats.rows import EndsFormat, unsigned_type
from dasktok.stores import store_for

HEADER = struct.Struct("<3i1012x")
KINDS: dict[np.dtype, tuple[int, int]] = {
    np.dtype("<u2"): (20240520, 1),
    np.dtype("<u4"): (20240801, 7),
}  # GPT-2's and Llama 3's
GPT2_IDS, LLAMA_3_IDS = 50_257, 128_256  # its two models have no other sizes


class Llmc(EndsFormat):
    name = "llmc"
    data_ending = ".bin"
    is_bare = False
    one_column = leads_with_separator = special_tokens_as_text = separates_empty = True
    validation_lines = r" (-j|--input_val_bin) \S+"
    most_tokens = 2**31 - 1

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": False, "add_special_tokens": False, "strip": False, "tokens_per_file": 10**8}

    def dtype(self, vocab_size: int) -> np.dtype:
        return unsigned_type(vocab_size)

    def stem(self, base: str, split: str | None, number: int) -> str:
        return f"{base}_{'val' if split == 'valid' else 'train'}_{number:06}"

    def header(self, extent: Extent, dtype: np.dtype) -> bytes:
        return HEADER.pack(*KINDS[dtype], extent.tokens)

    def stored_dtype(self, stem: str) -> np.dtype:
        url = stem + self.data_ending
        kind = HEADER.unpack(store_for(url).read_exactly(url, 0, HEADER.size))[:2]
        if not (dtype := [dtype for dtype, own in KINDS.items() if own == kind]):
            raise DatasetError(f"{url} does not begin like a shard of llm.c.")
        return dtype[0]

    def open_data(self, stem: str, dtype: np.dtype) -> BareIds:
        return BareIds(stem, self.data_ending, dtype, HEADER.size)

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        (portion,), is_gpt2 = given.portions, given.dtype.itemsize == 2
        size = given.vocab_size or (GPT2_IDS if is_gpt2 else LLAMA_3_IDS)
        if size > GPT2_IDS if is_gpt2 else size != LLAMA_3_IDS:
            return {
                "llm.c": f"# llm.c has models for up to {GPT2_IDS:,} ids and for Llama 3's, and this tokenizer has "
                f"{size:,}.\n# Tokenize with one of those, or use another --format."
            }
        smallest = min([*portion.tokens.values(), *portion.valid_tokens.values()])
        notes = [
            *given.needs_copy("llm.c"),
            f"# Keep ranks x batch x length below {smallest:,}, the tokens of the smallest file.",
        ]
        train = shell_quoted(file_pattern(given.stems, self.data_ending))
        valid = given.valid_stems and shell_quoted(file_pattern(given.valid_stems, self.data_ending))
        script = "train_gpt2.py --model d12 --write_tensors 0" if is_gpt2 else "train_llama3.py"
        python = [
            *notes,
            *([] if is_gpt2 else ["# It starts from the weights of Llama 3.1 8B, and has no way to start afresh."]),
            "# It stops after 10 steps unless --num_iterations says otherwise.",
            f"python {script} --overfit_single_batch 0 --input_bin {train}"
            + (f" --input_val_bin {valid} --val_loss_every 250" if valid else ""),
        ]
        if not is_gpt2:
            return {"llm.c": "\n".join(python)}
        if not valid:
            return {"llm.c": "\n".join(["# train_gpt2cu needs a validation side, which --validation makes.", *python])}
        cuda = [*notes, f"./train_gpt2cu -e d12 -i {train} -j {valid}"]
        return {"llm.c": "\n".join(cuda), "llm.c in PyTorch": "\n".join(python)}


FORMAT = Llmc()

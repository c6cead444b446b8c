"""Megatron-Bridge's packed Parquet: a row for each pack.

input_ids     list<int32>
loss_mask     list<int8>, shifted: whether the next token of the same document is a target
seq_start_id  list<int32>, where each document starts in the row

Nothing predicts a document's first token, so its mask is not stored, and reads back as false.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.markup import python_quoted
from dasktok.formats.base import TrainerInputs, file_pattern
from dasktok.formats.parquet import Parquet
from dasktok.formats.rows import INT32, Rows


class MegatronBridge(Parquet):
    name = "megatron-bridge"
    data_ending = ".idx.parquet"
    blends = names_tokenizer = False
    validation_lines = r"packed_val_data_path=[^\n]*"
    mask_column = "loss_mask"

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {**super().defaults(append_eod), "append_eod": True, "add_special_tokens": False}

    def columns(self, rows: Rows) -> dict[str, tuple[NDArray[np.int64], NDArray]]:
        shifted = np.ones(len(rows.ids), np.int8) if rows.mask is None else np.roll(rows.mask, -1).astype(np.int8)
        shifted[rows.bounds[1:] - 1] = 0
        packs = np.arange(len(rows.bounds)) if rows.packs is None else rows.packs
        starts = rows.bounds[:-1] - np.repeat(rows.row_bounds[:-1], np.diff(packs))
        return {
            "input_ids": (rows.row_bounds, rows.ids),
            "loss_mask": (rows.row_bounds, shifted),
            "seq_start_id": (packs, starts.astype(INT32)),
        }

    def mask_of(self, values: NDArray) -> NDArray[np.bool_]:
        return np.roll(values, 1) != 0  # each document ends with a 0

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        lines = given.needs_copy("Megatron-Bridge")
        if not given.pack_length:
            lines.append("# Each row is one document. To fill the rows, run `dasktok merge --pack --max-length N`.")
        size = given.pack_length or given.longest()
        sides = {"train": given.stems, "val": given.valid_stems}
        lines += [
            "# These are for Megatron-Bridge 0.6 and later.",
            "from megatron.bridge.data.packing import PackedSequenceSpecs",
            f"config.model.seq_length = config.dataset.seq_length = {size}",
            "config.train.micro_batch_size = 1",
            "config.dataset.enable_offline_packing, config.dataset.enable_in_batch_packing = True, False",
            "config.dataset.offline_packing_specs = PackedSequenceSpecs(",
            f"    packed_sequence_size={size},",
            *(
                f"    packed_{side}_data_path={python_quoted(file_pattern(stems, self.data_ending))},"
                for side, stems in sides.items()
                if stems
            ),
            ")",
            f"config.dataset.do_validation, config.dataset.do_test = {bool(given.valid_stems)}, False",
        ]
        return {"Megatron-Bridge": "\n".join(lines)}


FORMAT = MegatronBridge()

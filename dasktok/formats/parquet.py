"""Parquet, for TRL, `transformers.Trainer` and axolotl. Each column is a list<int32>, unpadded.

input_ids    the ids
labels       with a mask: the id where it is a target, else -100; not shifted
seq_lengths  with packs: the length of each document in the row
"""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import IGNORED, running_total
from dasktok.core.markup import python_quoted, yaml_quoted
from dasktok.errors import DatasetError
from dasktok.formats.base import TrainerInputs, existing, file_pattern
from dasktok.formats.rows import INT32, RowFormat, Rows
from dasktok.stores import store_for
from dasktok.stores.base import RangeFile

# A row group has the rows that begin within one such stretch of the file. Reading a token decodes its whole group.
GROUP_TOKENS = 1 << 17


class Parquet(RowFormat):
    name = "parquet"
    data_ending = ".parquet"
    holds_mask = blends = names_tokenizer = True
    validation_lines = r'"validation": \[.*?"\]'
    mask_column = "labels"

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": False, "add_special_tokens": True, "strip": False, "tokens_per_file": 2**25}

    def columns(self, rows: Rows) -> dict[str, tuple[NDArray[np.int64], NDArray]]:
        """Each column's offsets and values."""
        columns = {"input_ids": (rows.row_bounds, rows.ids)}
        if rows.mask is not None:
            columns["labels"] = rows.row_bounds, np.where(rows.mask, rows.ids, IGNORED)
        if rows.packs is not None:
            columns["seq_lengths"] = rows.packs, np.diff(rows.bounds).astype(INT32)
        return columns

    def mask_of(self, values: NDArray) -> NDArray[np.bool_]:
        """Return the mask, given the values of `mask_column` for whole rows."""
        return values != IGNORED

    def encode(self, runs: Iterable[Rows], write: Callable[[bytes], None]) -> bytes:
        import pyarrow as pa
        import pyarrow.parquet as pq

        writer, sink = None, _Sink(write)
        for parts in self._row_groups(runs):
            group = pa.concat_tables(parts).combine_chunks()
            # Ids rarely repeat within a group, so a dictionary would cost time and save nothing.
            writer = writer or pq.ParquetWriter(
                sink, group.schema, compression="zstd", use_dictionary=False, write_statistics=False
            )
            writer.write_table(group, row_group_size=len(group))
        if writer:
            writer.close()
        return b""

    def _row_groups(self, runs: Iterable[Rows]) -> Iterator[list[Any]]:
        import pyarrow as pa

        parts: list[Any] = []
        tokens = current = 0
        for rows in runs:
            columns = self.columns(rows).items()
            table = pa.table({name: pa.ListArray.from_arrays(at.astype(INT32), own) for name, (at, own) in columns})
            groups = (tokens + rows.row_bounds[:-1]) // GROUP_TOKENS
            for group, start, count in zip(*np.unique(groups, return_index=True, return_counts=True), strict=True):
                if group != current:
                    yield parts
                    parts, current = [], group
                parts.append(table.slice(start, count))
            tokens += len(rows.ids)
        yield parts

    def open_data(self, stem: str, dtype: np.dtype) -> "ParquetData":
        return ParquetData(stem + self.data_ending, self)

    def obstacle(self, given: TrainerInputs) -> str | None:
        if given.portions[1:] and given.portions[0].share:
            return "These trainers give files no weights. Mix the datasets with `dasktok merge --weights`."
        return super().obstacle(given)

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        sides = {
            "train": [each.tokens for each in given.portions],
            "validation": [each.valid_tokens for each in given.portions if each.valid_tokens],
        }
        files = {side: [file_pattern([*each], self.data_ending) for each in own] for side, own in sides.items() if own}
        listed = (f"{python_quoted(side)}: [{', '.join(map(python_quoted, own))}]" for side, own in files.items())
        # Given the folder, `load_dataset` would load the JSON files beside these.
        load = f'data = datasets.load_dataset("parquet", data_files={{{", ".join(listed)}}})'
        data = 'train_dataset=data["train"]' + (', eval_dataset=data["validation"]' if given.valid_stems else "")
        tokenizer = given.needs_tokenizer_copy()
        if given.tokenizer:
            tokenizer += [
                f"tokenizer = transformers.AutoTokenizer.from_pretrained({python_quoted(given.tokenizer)})",
                "tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token"
                " or tokenizer.convert_ids_to_tokens(0)",
            ]
            data += ", processing_class=tokenizer"
        if given.tokenizer_folder:
            tokenizer += [
                "model = transformers.AutoModelForCausalLM.from_pretrained(model) if isinstance(model, str) else model",
                "model.resize_token_embeddings(max(len(tokenizer), model.get_input_embeddings().num_embeddings))",
            ]
        trl = ["import datasets, transformers, trl", load, *tokenizer]
        if given.pack_length:
            trl.append("# The rows are packed. packing=True would forget their documents, and a max_length cut them.")
            settings = "packing=False, padding_free=True, max_length=None"
        else:
            settings = "max_length=None"
        trl.append(f'trainer = trl.SFTTrainer(model, trl.SFTConfig("run", {settings}), {data})')
        if given.pack_length:
            unpacked = "# It ignores seq_lengths. Give it rows that were made without --pack."
            return {"TRL": "\n".join(trl), "transformers.Trainer": unpacked, "axolotl": unpacked}
        labels = "" if given.masked else ', "labels": row["input_ids"]'
        trainer = ["import datasets, transformers", load, *tokenizer]
        if labels:
            trainer.append(f"data = data.map(lambda row: {{{labels[2:]}}})")
        trainer += [
            "collator = transformers.DataCollatorForSeq2Seq(tokenizer)  # ...ForLanguageModeling overwrites labels",
            f'trainer = transformers.Trainer(model, transformers.TrainingArguments("run"), collator, {data})',
        ]
        axolotl = [
            "# It also needs an attention_mask. In Python, once:",
            f"#   import datasets; {load}",
            f'#   data = data.map(lambda row: {{"attention_mask": [1] * len(row["input_ids"]){labels}}})',
            f'#   for side in data: data[side].to_parquet(f"axolotl-{given.content_hash}-{{side}}.parquet")',
            *given.needs_tokenizer_copy(),
            *([f"tokenizer_config: {yaml_quoted(given.tokenizer)}"] if given.tokenizer else []),
        ]
        for key, side in zip(("datasets", "test_datasets"), files, strict=False):
            path = yaml_quoted(f"axolotl-{given.content_hash}-{side}.parquet")  # its cache goes by this name alone
            axolotl += [f"{key}:", f"  - path: {path}", "    ds_type: parquet", "    split: train", "    type:"]
        return {"TRL": "\n".join(trl), "transformers.Trainer": "\n".join(trainer), "axolotl": "\n".join(axolotl)}


class _Sink(io.RawIOBase):
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(bytes(data))
        return len(data)


class ParquetData:
    def __init__(self, url: str, format: Parquet) -> None:
        self._url, self._format = url, format
        self._size, self._view = existing(url).size, store_for(url).view(url)
        self._latest: dict[str, tuple[int, NDArray]] = {}  # by column: reading in order meets each group many times
        self._metadata = self._read(lambda file: file.metadata)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._starts = running_total([group.column(0).num_values for group in groups])

    def _read(self, read: Callable[[Any], Any], metadata: Any = None) -> Any:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            return read(pq.ParquetFile(RangeFile(self._view, self._size), metadata=metadata, pre_buffer=False))
        except (pa.ArrowException, OSError, KeyError) as error:
            raise DatasetError(f"{self._url} is damaged: {error}") from None

    def _group(self, column: str, number: int) -> NDArray:
        if not (latest := self._latest.get(column)) or latest[0] != number:
            lists = self._read(lambda file: file.read_row_group(number, [column], False)[column], self._metadata)
            values = lists.combine_chunks().flatten().to_numpy(zero_copy_only=False)
            if len(values) != self._starts[number + 1] - self._starts[number]:
                raise DatasetError(f"{self._url} is damaged in row group {number:,}.")
            self._latest[column] = latest = number, values if column == "input_ids" else self._format.mask_of(values)
        return latest[1]

    def _between(self, column: str, start: int, stop: int) -> NDArray:
        if stop > self._starts[-1]:
            self.check(stop)
        last = max(0, int(np.searchsorted(self._starts, stop)) - 1)
        first = min(last, int(np.searchsorted(self._starts, start, "right")) - 1)
        places = enumerate(self._starts[first : last + 1].tolist(), first)
        values = np.concatenate([self._group(column, n)[max(0, start - at) : stop - at] for n, at in places])
        values.flags.writeable = False
        return values

    def ids(self, start: int, stop: int) -> NDArray[np.integer]:
        return self._between("input_ids", start, stop)

    def mask(self, start: int, stop: int) -> NDArray[np.bool_]:
        return self._between(self._format.mask_column, start, stop)

    def check(self, tokens: int) -> None:
        if self._starts[-1] != tokens:
            raise DatasetError(f"{self._url} has {self._starts[-1]:,} ids, and its index calls for {tokens:,}.")


FORMAT = Parquet()

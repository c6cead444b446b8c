"""Megatron's `.bin` and `.idx`.

The `.bin` is every id, back to back. The `.idx`, for N sequences in D documents, is little-endian and unpadded:

    header          magic, version, id type, N, D + 1
    int32 x N       each sequence's length, in tokens
    int64 x N       each sequence's start in the .bin, in bytes
    int64 x (D + 1) 0, then the number of sequences up to each document's end
"""

import functools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.core.markup import shell_quoted
from dasktok.errors import DatasetError
from dasktok.formats.base import Content, Entries, Extent, Format, TrainerInputs, Vocabulary, WeightedDataset
from dasktok.options import as_flags
from dasktok.stores import store_for

HEADER = struct.Struct("<9sQBQQ")
MAGIC, VERSION = b"MMIDIDX\0\0", 1
ID_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
CODES = {np.dtype(name): code for code, name in ID_TYPES.items()}
TOKENIZER_OPTIONS = (
    *("tokenizer_type", "tokenizer_model", "vocab_file", "merge_file", "vocab_size", "null_tokenizer_eod_id"),
    *("tiktoken_pattern", "tokenizer_special_tokens", "tokenizer_sentencepiece_legacy"),
)
CHECKED_AT_ONCE = 1 << 20


class Megatron(Format):
    name = "megatron"
    data_ending = ".bin"
    index_endings = (".idx",)
    version = 1
    keeps_empty = keeps_sequences = blends = states_width = True
    validation_lines = r"--valid-data-path.*?(?=\n--|\Z)"

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": False, "add_special_tokens": True, "strip": False}

    def dtype(self, vocab_size: int) -> np.dtype:
        return np.dtype("<u2" if vocab_size < 65_500 else "<i4")

    def index_sections(self, entries: Entries, dtype: np.dtype) -> Sequence[bytes]:
        starts = running_total(entries.lengths, entries.start.tokens)[:-1] * dtype.itemsize
        ends = running_total(entries.sequences, entries.start.sequences)[1:]
        return entries.lengths.astype("<i4").tobytes(), starts.astype("<i8").tobytes(), ends.astype("<i8").tobytes()

    def index_files(
        self, extent: Extent, dtype: np.dtype, sections: Sequence[Content], tokenizer: str = ""
    ) -> Mapping[str, Content]:
        lengths, starts, ends = sections
        header = HEADER.pack(MAGIC, VERSION, CODES[dtype], extent.sequences, extent.documents + 1)
        return {".idx": [header, *lengths, *starts, bytes(8), *ends]}

    def cautions(self, extent: Extent) -> Sequence[str]:
        if extent.sequences < 2**31:
            return ()
        return (
            f"holds {extent.sequences:,} sequences, and Megatron numbers them with 32 bits: add --tokens-per-file.",
        )

    def obstacle(self, given: TrainerInputs) -> str | None:
        return None  # it blends, and has a flag for a held-out side alone

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        flags = [self.trainer_config(given)]
        if flags[0].startswith("--data-path"):  # Megatron refuses --split beside the paths of each side
            flags.append("--split 100,0,0 --eval-iters 0")
        flags += filter(None, [_tokenizer_flags(given)])
        # Megatron finds its cached indexes by the files' names alone. Its own place for them is `STEM/cache`.
        if given.scheme:
            cache = f"megatron-cache/{given.content_hash}"
        else:
            cache = f"{given.stems[0]}/cache/{given.content_hash}"
        flags.append(f"--data-cache-path {shell_quoted(cache)}")
        if given.scheme == "s3":
            flags.append(f"--no-mmap-bin-files --object-storage-cache-path {cache}")
        return {"Megatron": "\n".join([*given.needs_copy("Megatron", "s3"), " \\\n".join(flags)])}

    def trainer_config(self, given: TrainerInputs) -> str:
        portions = given.portions
        if all(portion.split == "valid" for portion in portions):
            return _weighted_paths("--valid-data-path", portions)
        if valid := [replace(portion, tokens=portion.valid_tokens) for portion in portions if portion.valid_tokens]:
            sides = _weighted_paths("--train-data-path", portions), _weighted_paths("--valid-data-path", valid)
            return " \\\n".join(sides)
        return _weighted_paths("--data-path", portions)

    def open_index(self, stem: str, vocabulary: Vocabulary | None = None) -> "MegatronIndex":
        return MegatronIndex(stem + ".idx")


def _tokenizer_flags(given: TrainerInputs) -> str:
    options = dict(given.options)
    if not options.get("tokenizer_type") and given.pretrained and not options.get("eod_token"):
        options |= {"tokenizer_type": "HuggingFaceTokenizer", "tokenizer": given.pretrained}
    elif not options.get("tokenizer_type"):  # training needs only the number of ids and the end token
        null = {
            "tokenizer_type": "NullTokenizer",
            "vocab_size": given.vocab_size,
            "null_tokenizer_eod_id": given.eod_id,
        }
        options = null if given.vocab_size else {}
    options["tokenizer_model"] = options.get("tokenizer")
    values = {name: options.get(name) for name in TOKENIZER_OPTIONS}
    return " ".join(as_flags(name, value) for name, value in values.items() if value or type(value) is int)


def _weighted_paths(flag: str, portions: Sequence[WeightedDataset]) -> str:
    whole, items = sum(portion.total for portion in portions), []
    for portion in portions:
        share = portion.share or (portion.total / whole if portions[1:] else None)
        for stem, tokens in portion.tokens.items():
            items.append((f"{share * tokens / portion.total:.6g} " if share else "") + shell_quoted(stem))
    return f"{flag} " + " \\\n  ".join(items)


class MegatronIndex:
    def __init__(self, url: str) -> None:
        store = store_for(url)
        if not (entry := store.stat(url)):
            raise DatasetError(f"{url} does not exist.")
        self.url, self._view = url, store.view(url)
        header = self._view(0, HEADER.size) if entry.size >= HEADER.size else bytes(HEADER.size)
        magic, version, code, sequences, bounds = HEADER.unpack(header)
        if (magic, version) != (MAGIC, VERSION) or code not in ID_TYPES or not bounds:
            raise DatasetError(f"{url} does not begin like a Megatron index.")
        expected = HEADER.size + 12 * sequences + 8 * bounds
        if entry.size not in (expected, expected + sequences):  # multimodal files end with a mode for each sequence
            raise DatasetError(f"{url} has {entry.size:,} bytes, and its header calls for {expected:,}.")
        self.dtype = np.dtype(ID_TYPES[code])
        self._sequences, self._is_multimodal = sequences, entry.size != expected
        last = max(sequences - 1, 0)
        tokens = self.starts(last, sequences) // self.dtype.itemsize + self.lengths(last, sequences)
        self.extent = Extent(bounds - 1, sequences, int(tokens.sum()))

    def _section(self, offset: int, dtype: str, start: int, stop: int) -> NDArray[np.int64]:
        width = np.dtype(dtype).itemsize
        data = self._view(HEADER.size + offset + start * width, (stop - start) * width)
        return np.frombuffer(data, dtype).astype(np.int64)

    def lengths(self, start: int, stop: int) -> NDArray[np.int64]:
        return self._section(0, "<i4", start, stop)

    def starts(self, start: int, stop: int) -> NDArray[np.int64]:
        return self._section(4 * self._sequences, "<i8", start, stop)

    def sequence_bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        return self._section(12 * self._sequences, "<i8", start, stop + 1)

    def bounds(self, start: int, stop: int) -> NDArray[np.int64]:
        sequences = self.sequence_bounds(start, stop)
        first, last = int(sequences[0]), int(sequences[-1])
        if first < 0 or last > self._sequences or (np.diff(sequences) < 0).any():
            raise DatasetError(f"{self.url} is damaged near document {start:,}.")
        starts = self.starts(first, min(last + 1, self._sequences)) // self.dtype.itemsize
        return np.append(starts, self.extent.tokens)[sequences - first]

    def structure(self, start: int, stop: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        if self._is_multimodal:
            raise DatasetError(f"{self.url} is multimodal, and the modes of its sequences would be lost.")
        bounds = self.sequence_bounds(start, stop)
        return self.lengths(int(bounds[0]), int(bounds[-1])), np.diff(bounds)

    def checks(self) -> Iterator[Callable[[], None]]:
        for check, count in (self._check_sequences, self._sequences), (self._check_documents, self.extent.documents):
            for start in range(0, count, CHECKED_AT_ONCE):
                yield functools.partial(check, start, min(count, start + CHECKED_AT_ONCE))

    def _check_sequences(self, start: int, stop: int) -> None:
        first = max(0, start - 1)  # ranges overlap by one, so that their joints are checked too
        lengths, starts = self.lengths(first, stop), self.starts(first, stop)
        expected = running_total(lengths * self.dtype.itemsize, int(starts[0]) if start else 0)[:-1]
        if (wrong := (lengths < 0) | (starts != expected)).any():
            at = first + int(wrong.argmax())
            raise DatasetError(
                f"{self.url}: sequence {at:,} has a negative length, or does not start where the last ends."
            )

    def _check_documents(self, start: int, stop: int) -> None:
        bounds = self.sequence_bounds(start, stop)
        wrong = (np.diff(bounds) < 0) | (bounds[1:] > self._sequences)
        wrong[0] |= start == 0 and bounds[0] != 0
        wrong[-1] |= stop == self.extent.documents and bounds[-1] != self._sequences
        if wrong.any():
            at = start + int(wrong.argmax())
            raise DatasetError(f"{self.url}: the sequences of document {at:,} are out of order or out of range.")


FORMAT = Megatron()

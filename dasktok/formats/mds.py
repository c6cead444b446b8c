"""MosaicML's streaming format, for llm-foundry: a folder of `index.json` and shards. A shard of N samples has:

uint32            N
uint32 x (N + 1)  where each sample starts in the file, then the file's size
CONFIG            as JSON
samples           uint32, the bytes that follow; a byte 4, 5 or 6; n as uint8, uint16 or uint32 to match; int32 x n
"""

import itertools
import json
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.core.markup import yaml_quoted
from dasktok.errors import DatasetError
from dasktok.formats.base import Listed, TrainerInputs, check_size, folder_of, side_folder
from dasktok.formats.rows import INT32, RowFormat, Rows, offsets_header, read_offsets
from dasktok.stores import store_for

CONFIG = {
    "column_encodings": ["ndarray:int32"],
    "column_names": ["tokens"],
    "column_sizes": [None],
    "compression": None,
    "format": "mds",
    "hashes": [],
    "size_limit": 1 << 26,
    "version": 2,
}
# The bytes before a sample's ids are 6, 7 or 9, so the remainder of its size by 4 tells which.
HEAD_BYTES = np.array([0, 9, 6, 7])


class Mds(RowFormat):
    name = "mds"
    data_ending = ".mds"
    one_column = in_folder = blends = names_tokenizer = True
    validation_lines = "eval_loader:.*"
    most_tokens = 2**28  # its offsets have 32 bits, and a sample of one token takes 14 bytes

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": True, "add_special_tokens": True, "strip": False, "tokens_per_file": 16_000_000}

    def stem(self, base: str, split: str | None, number: int) -> str:
        return f"{side_folder(base, split)}/shard.{number:05}"

    def encode(self, runs: Iterable[Rows], write: Callable[[bytes], None]) -> bytes:
        sizes = []
        for rows in runs:
            samples = [_sample(rows.ids[start:stop]) for start, stop in itertools.pairwise(rows.row_bounds.tolist())]
            sizes.append(np.fromiter(map(len, samples), np.int64))
            write(b"".join(samples))
        config = json.dumps(CONFIG, sort_keys=True).encode()
        return offsets_header(np.concatenate(sizes), len(config)) + config

    def folder_files(self, files: Sequence[Listed], vocab_size: int) -> Mapping[str, bytes]:
        shards = [
            CONFIG
            | {"raw_data": {"basename": file.name, "bytes": file.size, "hashes": {}}}
            | {"samples": file.rows, "zip_data": None}
            for file in files
        ]
        return {"index.json": json.dumps({"shards": shards, "version": 2}, sort_keys=True).encode()}

    def open_data(self, stem: str, dtype: np.dtype) -> "MdsData":
        return MdsData(stem + self.data_ending)

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        lines = given.needs_copy("llm-foundry", "s3", "gs")
        if not given.pack_length:
            lines.append(
                "# Each sample is one document, and max_seq_len is the longest, as llm-foundry cuts the rest off."
            )
            lines.append("# For samples of one length, run `dasktok merge --pack concat --max-length N`.")
        length = given.pack_length or given.longest()
        lines.append(f"max_seq_len: {length}")
        if given.tokenizer:
            settings = f"name: {yaml_quoted(given.tokenizer)}, kwargs: {{model_max_length: {length}}}"
            lines += [*given.needs_tokenizer_copy(), f"tokenizer: {{{settings}}}"]
        for loader, side in ("train", "tokens"), ("eval", "valid_tokens"):
            streams = []
            for number, (portion, share) in enumerate(zip(given.portions, given.shares, strict=True)):
                for stem in list(getattr(portion, side))[:1]:
                    place = yaml_quoted(folder_of(stem))
                    if not stem.startswith("/"):
                        place = f"/tmp/mds-{given.content_hash}/{loader}-{number}, remote: {place}"
                    weight = f", proportion: {share:.6g}" if portion.share and loader == "train" else ""
                    streams.append(f"      data{number}: {{local: {place}{weight}}}")
            if streams:
                in_training = str(loader == "train").lower()
                lines += [f"{loader}_loader:", "  name: text", f"  drop_last: {in_training}", "  num_workers: 8"]
                lines += ["  dataset:", f"    max_seq_len: {length}", f"    shuffle: {in_training}"]
                lines += [] if given.eod_id is None else [f"    eos_token_id: {given.eod_id}"]
                lines += ["    streams:", *streams]
        return {"llm-foundry": "\n".join(lines)}


def _sample(ids: NDArray[np.integer]) -> bytes:
    code, kind, width = (4, "B", 1) if len(ids) < 2**8 else (5, "H", 2) if len(ids) < 2**16 else (6, "I", 4)
    return struct.pack(f"<IB{kind}", 1 + width + ids.nbytes, code, len(ids)) + ids.tobytes()


class MdsData:
    def __init__(self, url: str) -> None:
        self._url, self._view = url, store_for(url).view(url)
        offsets = read_offsets(self._view, url)
        sizes = np.diff(offsets)
        heads = HEAD_BYTES[sizes % 4]
        if not heads.all() or (sizes <= heads).any():
            raise DatasetError(f"{url} is damaged: a sample has not the size of a list of int32.")
        self._places, self._size = offsets[:-1] + heads, int(offsets[-1])
        self._starts = running_total((sizes - heads) // 4)

    def ids(self, start: int, stop: int) -> NDArray[np.integer]:
        if stop > self._starts[-1]:
            self.check(stop)
        if start == stop:
            return np.empty(0, INT32)
        first, last = (np.searchsorted(self._starts, [start, stop - 1], "right") - 1).tolist()
        starts = self._starts[first : last + 2]
        bounds = np.clip(starts, start, stop)
        lows = self._places[first : last + 1] + 4 * (bounds - starts)[:-1]
        base, highs = int(lows[0]), lows + 4 * np.diff(bounds)
        data = memoryview(self._view(base, int(highs[-1]) - base))
        parts = map(data.__getitem__, map(slice, (lows - base).tolist(), (highs - base).tolist()))
        return np.frombuffer(b"".join(parts), INT32)

    def mask(self, start: int, stop: int) -> NDArray[np.bool_]:
        raise DatasetError(f"{self._url} holds no mask.")

    def check(self, tokens: int) -> None:
        check_size(self._url, self._size)
        if self._starts[-1] != tokens:
            raise DatasetError(f"{self._url} has {self._starts[-1]:,} ids, and its index calls for {tokens:,}.")


FORMAT = Mds()

"""What dolma writes, and OLMo and OLMo-core read.

.npy      every id, back to back, with no numpy header
.csv.gz   `start,end,id,src,loc` for each document; a gzip member for each block of documents, with no time in it
.mask     with a mask: a byte for each token, 1 for a target; not shifted
.ends     dasktok's own: uint64 for each document, the token at which it ends, as a gzip file has no random access
"""

import csv
import functools
import gzip
import io
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dasktok.core.markup import python_quoted, yaml_quoted
from dasktok.errors import DatasetError, UsageError
from dasktok.formats.base import (
    MASK_ENDING,
    Content,
    Entries,
    Extent,
    Format,
    TrainerInputs,
    Vocabulary,
    WeightedDataset,
    existing,
)
from dasktok.formats.origins import BLOCK
from dasktok.formats.rows import EndsIndex, bounds_of, packed_ends, unsigned_type
from dasktok.stores import Entry, store_for

SCANNED_AT_ONCE = 32 << 20
MOST_REPEATS = 100
SHARE_TOLERANCE = 0.02  # how far a share that repeats give may be from the one asked for, as a part of it


class Olmo(Format):
    name = "olmo"
    data_ending = ".npy"
    index_endings = (".ends", ".csv.gz")
    mask_endings = (MASK_ENDING,)
    version = 1
    holds_mask = blends = names_rows = separators_once = reads_tokenizer_json = names_tokenizer = True
    validation_lines = r"# The validation side.*?\]|valid_dataset = .*?\n\)"

    def defaults(self, append_eod: bool | None) -> Mapping[str, Any]:
        return {"append_eod": True, "add_special_tokens": False, "strip": True, "tokens_per_file": 2**30}

    def dtype(self, vocab_size: int) -> np.dtype:
        return unsigned_type(vocab_size)

    def index_sections(self, entries: Entries, dtype: np.dtype) -> Sequence[bytes]:
        bounds = bounds_of(entries).tolist()
        names, lines = entries.inputs.places(entries.rows, entries.lines)
        rows = zip(bounds, bounds[1:], entries.row_ids or itertools.repeat(""), names, lines, strict=False)
        members = []
        while block := list(itertools.islice(rows, BLOCK)):
            csv.writer(text := io.StringIO()).writerows(block)
            members.append(zlib.compress(text.getvalue().encode(), 4, wbits=31))
        return packed_ends(entries), b"".join(members)

    def index_files(
        self, extent: Extent, dtype: np.dtype, sections: Sequence[Content], tokenizer: str = ""
    ) -> Mapping[str, Content]:
        return dict(zip(self.index_endings, sections, strict=True))

    def obstacle(self, given: TrainerInputs) -> str | None:
        if not _repeats(given.portions) and (given.masked or not all(each.shuffled for each in given.portions)):
            return (
                f"Listing each file up to {MOST_REPEATS} times cannot give these shares. "
                "Mix the datasets with `dasktok merge --weights`."
            )
        return super().obstacle(given)

    def trainer_lines(self, given: TrainerInputs) -> dict[str, str]:
        if given.masked:
            return {"OLMo-core": _packed_dataset(given)}
        lines = [*given.needs_copy("OLMo", "s3", "gs", "r2", "weka", "http", "https"), self.trainer_config(given)]
        if given.valid_stems:
            paths = ", ".join(yaml_quoted(stem + ".npy") for stem in given.valid_stems)
            lines += ["# The validation side, for an evaluator's data:", f"#   paths: [{paths}]"]
        if given.vocab_size:
            name = f"identifier: {yaml_quoted(given.tokenizer)}, " if given.tokenizer else ""
            lines += given.needs_tokenizer_copy()
            lines.append(f"# The tokenizer: {{{name}vocab_size: {given.vocab_size}, eos_token_id: {given.eod_id}}}")
        return {"OLMo, OLMo-core": "\n".join(lines)}

    def trainer_config(self, given: TrainerInputs) -> str:
        if given.masked:
            return _packed_dataset(given)
        portions, dtype = given.portions, given.dtype
        paths = [[yaml_quoted(stem + ".npy") for stem in portion.tokens] for portion in portions]
        lines = ["# Under `data:` in OLMo, or under `dataset:` in OLMo-core:"]
        if repeats := _repeats(portions):
            listed = [f"  - {path}" for own, times in zip(paths, repeats, strict=True) for path in own * times]
            lines += [*_shares_note(portions, repeats), "paths:", *listed]
        lines.append(f"memmap_dtype: {dtype.name}  # OLMo-core calls it dtype")
        lines.append(f"# OLMo-core also needs: {{work_dir: {_work_dir(given)}}}")
        # A source mixture takes the head of each file, which is a fair sample only of a shuffled dataset.
        if portions[0].share is None or not all(portion.shuffled for portion in portions):
            return "\n".join(lines)
        lines.append("# For the exact shares in OLMo-core, these are the sources of a source mixture:")
        for portion, own in zip(portions, paths, strict=True):
            lines += [f"# - source_name: {yaml_quoted(portion.name)}", f"#   target_ratio: {portion.share!r}"]
            if portion.epochs and portion.epochs > 1:
                lines.append(f"#   max_repetition_ratio: {math.ceil(portion.epochs)}.0")
            lines.append(f"#   paths: [{', '.join(own)}]")
        return "\n".join(lines)

    def open_index(self, stem: str, vocabulary: Vocabulary | None = None) -> EndsIndex:
        store, data = store_for(stem), existing(stem + ".npy")
        if own := store.stat(stem + ".ends"):
            return EndsIndex.stored(own, data)
        if store.read(data.url, 0, 6) == b"\x93NUMPY":
            raise DatasetError(f"{data.url} begins with a numpy header, which OLMo would read as ids.")
        if listed := store.stat(stem + ".csv.gz"):
            ends = _listed_ends(listed)
        elif vocabulary:
            ends = _separator_ends(data, vocabulary)
        else:
            raise UsageError(
                f"{data.url} has no .csv.gz beside it, so only its tokenizer can tell the width of its ids and where "
                "its documents end. Name it with --tokenizer."
            )
        return EndsIndex((listed or data).url, lambda at, length: ends[at : at + length], len(ends), data)


def _packed_dataset(given: TrainerInputs) -> str:
    repeats = _repeats(given.portions)
    train = [stem for portion, times in zip(given.portions, repeats, strict=True) for stem in [*portion.tokens] * times]
    lines = [
        "from olmo_core.data import NumpyDatasetDType, NumpyPackedFSLDatasetConfig",
        "# `tokenizer` is your TokenizerConfig. OLMo-core packs by itself, into rows whose length is a power of 2.",
        *_shares_note(given.portions, repeats),
    ]
    for name, stems in {"dataset": train, "valid_dataset": given.valid_stems}.items():
        paths, masks = (", ".join(python_quoted(stem + ending) for stem in stems) for ending in (".npy", MASK_ENDING))
        lines += bool(stems) * [
            f"{name} = NumpyPackedFSLDatasetConfig(",
            f"    paths=[{paths}],",
            f"    label_mask_paths=[{masks}],",
            f"    tokenizer=tokenizer, dtype=NumpyDatasetDType.{given.dtype.name},",
            f"    sequence_length={1 << (given.longest() - 1).bit_length()},  # no conversation is longer",
            "    generate_doc_lengths=True,  # or each conversation would attend to the others in its row",
            "    use_array_if_local=False,  # or it would cut each conversation at every EOS",
            f'    work_dir="{_work_dir(given)}",',
            ")",
        ]
    return "\n".join(lines)


def _work_dir(given: TrainerInputs) -> str:
    """Name a cache folder by the dataset's content.

    OLMo-core finds its cached indexes by the files' names and sizes alone.
    """
    return f"olmo-cache/{given.content_hash}"


def _repeats(portions: Sequence[WeightedDataset]) -> list[int]:
    """How often a list of paths, which has no weights, names each dataset. It is empty if no list gives the shares."""
    if not portions[0].share:
        return [1] * len(portions)
    sizes, shares = np.array([each.total for each in portions]), np.array([each.share for each in portions])
    rates = shares / sizes
    for most in range(1, MOST_REPEATS + 1):
        repeats = np.rint(rates / rates.max() * most)
        if np.allclose(repeats * sizes / (repeats @ sizes), shares, rtol=SHARE_TOLERANCE, atol=0):
            return list(map(int, repeats))
    return []


def _shares_note(portions: Sequence[WeightedDataset], repeats: Sequence[int]) -> list[str]:
    sizes = [portion.total * times for portion, times in zip(portions, repeats, strict=True)]
    shares = ", ".join(f"{size / sum(sizes):.1%}" for size in sizes)
    return [f"# A paths list has no weights. These repeats give the shares {shares}."] if portions[0].share else []


# These two read a whole file, and a worker is given one range of it after another.
@functools.lru_cache(maxsize=2)
def _listed_ends(entry: Entry) -> bytes:
    def ends() -> Iterator[int]:
        reached = 0
        with gzip.open(io.BytesIO(store_for(entry.url).read(entry.url)), "rt", errors="replace", newline="") as file:
            for number, (start, end, *_) in enumerate(csv.reader(file)):
                if int(start) != reached:
                    raise DatasetError(f"{entry.url}: document {number:,} does not start where the last ends.")
                yield (reached := int(end))

    try:
        return np.fromiter(ends(), "<i8").tobytes()
    except (gzip.BadGzipFile, EOFError, zlib.error, csv.Error, ValueError, OverflowError) as error:
        raise DatasetError(f"{entry.url} is damaged, or is not a list of `start,end,...`: {error}.") from None


@functools.lru_cache(maxsize=2)
def _separator_ends(data: Entry, vocabulary: Vocabulary) -> bytes:
    """Read the id of the separator. dolma ends every file with a document, so the last id is the separator."""
    store, dtype = store_for(data.url), unsigned_type(vocabulary.size)
    last = store.read(data.url, max(0, data.size - dtype.itemsize))
    if not data.size or data.size % dtype.itemsize or int.from_bytes(last, "little") not in vocabulary.special_ids:
        raise DatasetError(
            f"{data.url} has no .csv.gz, and as {dtype.name} it does not end with a special token of this tokenizer, "
            "so nothing tells where its documents end. Check --tokenizer."
        )
    ends = []
    for at in range(0, data.size, SCANNED_AT_ONCE):
        ids = np.frombuffer(store.read_exactly(data.url, at, min(SCANNED_AT_ONCE, data.size - at)), dtype)
        ends.append(np.flatnonzero(ids == int.from_bytes(last, "little")) + at // dtype.itemsize + 1)
    return np.concatenate(ends).astype("<i8").tobytes()


FORMAT = Olmo()

"""Megatron's GPTDataset: from a step, through the index arrays in the run's data cache, to the tokens."""

import hashlib
import io
import json
import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dasktok.dataset.inspect.query import Query, Replay, Sample, TokenRange
from dasktok.errors import DatasetError, UsageError
from dasktok.formats.megatron import MegatronIndex
from dasktok.stores import ThreadPool, store_for

log = logging.getLogger(__name__)

DESCRIPTION = "-description.txt"


def recognises(query: Query) -> bool:
    return bool(_descriptions(query))


def _descriptions(query: Query) -> list[str]:
    if query.run.endswith(DESCRIPTION):
        return [query.run]
    return query.find(f"*-train{DESCRIPTION}") or query.find(f"cache/GPTDataset_indices/*-train{DESCRIPTION}")


def replay(query: Query) -> Replay:
    batch, micro, world_size = query.global_batch_size, query.micro_batch_size, query.world_size
    if not (batch and micro and world_size):
        raise UsageError(
            "Megatron's cache records no batch sizes. "
            "Give --global-batch-size, --micro-batch-size and --data-parallel-size."
        )
    if batch % (micro * world_size):
        raise UsageError(f"Micro-batches of {micro} on {world_size} ranks do not divide the batch of {batch} examples.")
    data = _top_level(query, [_CachedDataset(query, url.removesuffix(DESCRIPTION)) for url in _descriptions(query)])
    first = query.steps[0]
    consumed = (first - 1) * batch if query.consumed_samples is None else query.consumed_samples
    if consumed + (query.steps[-1] - first + 1) * batch > len(data):
        raise DatasetError(f"Step {query.steps[-1]} is outside the run, whose cache holds {len(data):,} samples.")
    since = f"step {first}"
    if query.consumed_samples is None:
        since = "step 1; after a ramp or skipped steps, give --consumed-samples"
    log.info("Assuming a constant batch of %d since %s.", batch, since)
    ranks = query.ranks(world_size, batch)

    def sample_at(place: tuple[int, int, int]) -> Sample:
        step, rank, example = place
        micro_batch, within = divmod(example, micro)
        sample = consumed + (step - first) * batch + (micro_batch * world_size + rank) * micro + within
        return Sample(*place, data.ranges(sample))

    def samples() -> Iterator[Sample]:
        with ThreadPool(16) as pool:
            for step in query.steps:
                yield from pool.map(sample_at, [(step, rank, n) for rank in ranks for n in range(batch // world_size)])

    tokenizer = (data.members or [data])[0].description.get("tokenizer")
    return Replay(samples(), tokenizer.get("tokenizer_path") if isinstance(tokenizer, dict) else None)


def _top_level(query: Query, cached: list["_CachedDataset"]) -> "_CachedDataset":
    in_blends = {member.stem for each in cached for member in each.members}
    candidates = [each for each in cached if each.stem not in in_blends]
    if len(candidates) > 1:
        listed = "".join(f"\n  {each.stem}{DESCRIPTION}: {each}" for each in candidates)
        raise UsageError(f"Several runs share the cache {query.run}. Give one of these in its place:{listed}")
    return candidates[0]


class _Array:
    """An array of whole numbers in a `.npy` file, read a few rows at a time."""

    def __init__(self, url: str) -> None:
        self._url, head = url, io.BytesIO(store_for(url).read(url, 0, 4096))
        try:
            major = np.lib.format.read_magic(head)[0]
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            self.shape, by_column, self._dtype = read_header(head)
            if by_column or self._dtype.kind not in "iu" or not self.shape:
                raise ValueError("it does not hold rows of whole numbers")
        except ValueError as error:
            raise DatasetError(f"{url} is not one of Megatron's index arrays: {error}.") from None
        self._start, self._width = head.tell(), int(np.prod(self.shape[1:])) * self._dtype.itemsize

    def rows(self, start: int, stop: int) -> Any:
        if not 0 <= start < stop <= self.shape[0]:
            raise DatasetError(f"{self._url} has no entry {stop - 1:,}, so the cache's files do not belong together.")
        data = store_for(self._url).read_exactly(
            self._url, self._start + start * self._width, (stop - start) * self._width
        )
        return np.frombuffer(data, self._dtype).reshape(-1, *self.shape[1:]).tolist()

    def __getitem__(self, index: int) -> int:
        return self.rows(index, index + 1)[0]


class _CachedDataset:
    """A GPTDataset or a blend of them in the cache. `stem` is what its files' names start with."""

    def __init__(self, query: Query, stem: str, description: dict[str, Any] | None = None) -> None:
        self._query, self.stem = query, stem
        self._arrays: dict[str, _Array] = {}
        try:
            self.description = description or json.loads(store_for(stem).read(stem + DESCRIPTION))
            kind = self.description["class"]
            self.members = (
                [self._member(each) for each in self.description["datasets"]] if kind == "BlendedDataset" else []
            )
            self._path = "" if self.members else str(self.description["dataset_path"])
        except (ValueError, LookupError, TypeError):
            raise DatasetError(f"{stem}{DESCRIPTION} is not a description as Megatron writes it.") from None
        if kind not in ("GPTDataset", "BlendedDataset"):
            raise DatasetError(f"{stem}{DESCRIPTION} describes a {kind}. Only GPTDataset's order is known.")

    def _member(self, description: dict[str, Any]) -> "_CachedDataset":
        digest = hashlib.md5(json.dumps(description, indent=4).encode(), usedforsecurity=False).hexdigest()
        stem = f"{self.stem.rpartition('/')[0]}/{digest}-{description['class']}-{description['index_split']}"
        return _CachedDataset(self._query, stem, description)

    def __str__(self) -> str:
        own = (self.members or [self])[0].description
        paths = ", ".join(each._path for each in self.members or [self])
        return f"{paths} (seed {own.get('random_seed')}, length {own.get('sequence_length')}, {len(self):,} samples)"

    def __len__(self) -> int:
        return self._array("dataset_index" if self.members else "shuffle_index").shape[0]

    def _array(self, name: str) -> _Array:
        if name not in self._arrays:
            self._arrays[name] = _Array(f"{self.stem}-{name}.npy")
        return self._arrays[name]

    @cached_property
    def _index(self) -> MegatronIndex:
        size = self._query.size_of(f"{self._path}.bin")
        self._query.size_of(f"{self._path}.idx")
        index = MegatronIndex(self._query.mounted(f"{self._path}.idx"))
        if size != index.extent.tokens * index.dtype.itemsize:
            raise DatasetError(f"{index.url} does not fit the .bin beside it.")
        return index

    def ranges(self, sample: int) -> list[TokenRange]:
        if self.members:
            member = self.members[self._array("dataset_index")[sample]]
            return member.ranges(self._array("dataset_sample_index")[sample])
        place = self._array("shuffle_index")[sample]
        (first, skip), (last, end) = self._array("sample_index").rows(place, place + 2)
        index, url, ranges = self._index, self._query.mounted(f"{self._path}.bin"), []
        for at, sequence in enumerate(self._array("document_index").rows(first, last + 1), first):
            if not 0 <= sequence < index.extent.sequences:
                raise DatasetError(f"{index.url} has no sequence {sequence:,}: it is not the data that the run read.")
            start = int(index.starts(sequence, sequence + 1)[0]) // index.dtype.itemsize
            stop = start + (end + 1 if at == last else int(index.lengths(sequence, sequence + 1)[0]))
            ranges.append(TokenRange(url, index.dtype, start + (skip if at == first else 0), stop))
        if sum(each.stop - each.start for each in ranges) != self.description.get("sequence_length", 0) + 1:
            raise DatasetError(f"{index.url} does not fit the run's cache: it is not the data that the run read.")
        return ranges

"""`dasktok inspect`: what a training run read at a step. One module for each trainer turns steps into samples."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.dataset.dataset import Dataset
from dasktok.dataset.inspect import megatron, olmo, olmo_core
from dasktok.dataset.inspect.examples import Example, Passage, repeated_share
from dasktok.dataset.inspect.query import Query, Replay, Sample, TokenRange, parse_steps
from dasktok.dataset.locate import Location, locate
from dasktok.errors import DasktokError, DatasetError, TokenizerError, UsageError
from dasktok.options import as_flag
from dasktok.stores import ThreadPool, absolute, store_for
from dasktok.tokenizers import Decoder, load_named

# OLMo-core comes before OLMo, so that its runs are never taken for the older trainer's.
TRAINERS = (megatron, olmo_core, olmo)
READ_AT_ONCE = 256


def examples(query: Query, tokenizer: str | None, sources: bool, find: str | None) -> Iterator[Example]:
    if not (trainer := next((each for each in TRAINERS if each.recognises(query)), None)):
        raise DatasetError(
            f"{query.run} is no training run. Name an OLMo run's folder (config.yaml), an OLMo-core run's "
            "(stepN/config.json) or a Megatron run's data cache (*-description.txt)."
        )
    replay: Replay = trainer.replay(query)
    tracer, decoder = _Tracer(replay.eos_id), None
    with ThreadPool(16) as pool:
        while samples := list(itertools.islice(replay.samples, READ_AT_ONCE)):
            decoder = decoder or _decoder(tokenizer, replay.tokenizer, samples[0].ranges[0].url)
            for sample, ids in zip(samples, pool.map(_ids, samples), strict=True):
                text = decoder.decode(ids, replay.skip_special_tokens)
                if find and find not in text:
                    continue
                passages = tracer.passages(sample, ids, sources)
                yield Example(
                    sample.step,
                    sample.rank,
                    sample.example,
                    ids.tolist(),
                    text,
                    masked=sample.filter.masks(ids) if sample.filter else None,
                    repeats=round(repeated_share(ids), 4),
                    documents=passages if sources else None,
                    _passages=[decoder.decode(ids[each.start : each.stop]) for each in passages],
                )


def _ids(sample: Sample) -> NDArray[np.int64]:
    def read(each: TokenRange) -> NDArray[np.integer]:
        width = each.dtype.itemsize
        data = store_for(each.url).read_exactly(each.url, each.start * width, (each.stop - each.start) * width)
        return np.frombuffer(data, each.dtype)

    return np.concatenate([read(each) for each in sample.ranges]).astype(np.int64)


def _decoder(asked: str | None, named_by_run: str | None, data_url: str) -> Decoder:
    """Decode with the tokenizer that the user named, or the one stored with the data, or the one that the run names."""
    if asked:
        return Decoder(load_named(asked).spec)
    with contextlib.suppress(DasktokError):
        return Decoder(locate(data_url).tokenizer_spec())
    try:
        if not named_by_run or (named_by_run.endswith(".json") and not store_for(named_by_run).stat(named_by_run)):
            raise TokenizerError("no such file")
        return Decoder(load_named(named_by_run).spec)
    except DasktokError:
        own = (
            f"The run's tokenizer, {named_by_run}, cannot be loaded here"
            if named_by_run
            else "The run names no tokenizer"
        )
        raise TokenizerError(f"{own}. Give --tokenizer a hub name, a folder or a tokenizer.json.") from None


class _Tracer:
    def __init__(self, eos_id: int | None) -> None:
        self._eos_id = eos_id
        self._open = functools.lru_cache(maxsize=256)(_indexed)

    def passages(self, sample: Sample, ids: NDArray[np.int64], sources: bool) -> list[Passage]:
        passages: list[Passage] = []
        at = 0
        for span in sample.ranges:
            stop = at + span.stop - span.start
            if sources and (indexed := self._open(span.url)):
                passages += _by_index(*indexed, span, at)
            else:  # with no index at hand, the separators still show where documents end
                ends = at + 1 + np.flatnonzero(ids[at : stop - 1] == self._eos_id)
                passages += [Passage(*own, span.url) for own in itertools.pairwise([at, *ends.tolist(), stop])]
            at = stop
        return passages


def _indexed(url: str) -> tuple[Location, Dataset] | None:
    try:
        location = locate(url)
        return location, Dataset(location)
    except DasktokError:
        return None


def _by_index(location: Location, data: Dataset, span: TokenRange, at: int) -> Iterator[Passage]:
    first, last = data.document_at(span.start), data.document_at(span.stop - 1)
    start = data.offset(first)
    for doc, length in enumerate(data.lengths(first, last + 1).tolist(), first):
        low, high = max(start, span.start), min(start + length, span.stop)
        if low < high:
            origin = (*data.source(doc), data.row_id(doc)) if location.manifest else (None, None, None)
            yield Passage(at + low - span.start, at + high - span.start, span.url, doc, *origin)
        start += length


def stream_examples(
    run: str | os.PathLike[str],
    rank: int,
    steps: Any,
    *,
    mount: Iterable[tuple[Any, Any]] | Mapping[Any, Any] | None = None,
    tokenizer: str | None = None,
    sources: bool = False,
    find: str | None = None,
    no_data_indices: bool = False,
    checkpoint_num: int | None = None,
    world_size: int | None = None,
    global_batch_size: int | None = None,
    micro_batch_size: int | None = None,
    data_parallel_size: int | None = None,
    consumed_samples: int | None = None,
) -> Iterator[Example]:
    sizes = {
        "world_size": world_size if data_parallel_size is None else data_parallel_size,
        "global_batch_size": global_batch_size,
        "micro_batch_size": micro_batch_size,
    }
    counts = {"checkpoint_num": checkpoint_num, "consumed_samples": consumed_samples}
    for name, value in (sizes | counts).items():
        if value is not None and value < (name in sizes):
            raise UsageError(f"{as_flag(name)} cannot be {value}.")
    pairs = list(mount.items() if isinstance(mount, Mapping) else mount or ())
    if any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in pairs):
        raise UsageError(f"mount takes a list of (source, target) pairs, not {mount!r}.")
    mounts = [(_as_prefix(source, target), os.fspath(target)) for source, target in pairs]
    folder = absolute(os.fspath(run)).rstrip("/")
    query = Query(folder, rank, parse_steps(steps), mounts, no_data_indices, **sizes, **counts)
    return examples(query, tokenizer, sources, find)


def _as_prefix(source: Any, target: Any) -> str:
    """A folder ends in a slash if the prefix that it replaces does."""
    return os.fspath(source).rstrip("/") + "/" if os.fspath(target).endswith("/") else os.fspath(source)

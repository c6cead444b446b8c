"""OLMo-core with its fixed-length numpy loader. Epochs count from 1, and batches are measured in tokens."""

import functools
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dasktok.dataset.inspect.examples import RepetitionFilter
from dasktok.dataset.inspect.query import ID_TYPES, Chunks, LoaderState, Query, Replay, Sample
from dasktok.dataset.inspect.state import counter, read_state
from dasktok.errors import DatasetError, UsageError
from dasktok.stores import store_for

log = logging.getLogger(__name__)

_CHECKPOINT = re.compile(r"/step(\d+)$")
_RESHAPING = ("BatchSizeSchedulerCallback", "SequenceLengthSchedulerCallback")
_MODEL_PARALLEL = ("tp_config", "cp_config", "pp_config")


def recognises(query: Query) -> bool:
    """Looks inside config.json, because a model exported from an older OLMo has one too."""
    urls = [*query.find("config.json"), *query.find("step*/config.json")[-1:]]
    return any(b'"_CLASS_"' in store_for(url).read(url) for url in urls) or bool(query.find("step*/data_paths.txt"))


def replay(query: Query) -> Replay:
    folders = [url.rpartition("/")[0] for url in (*query.find("step*/config.json"), *query.find("config.json"))]
    checkpoints = [
        _Checkpoint(query, folder, int(name[1])) for folder in folders if (name := _CHECKPOINT.search(folder))
    ]
    checkpoints = sorted(checkpoints, key=lambda checkpoint: checkpoint.step) or [_Checkpoint(query, query.run, 0)]
    tokenizer = checkpoints[-1].dataset.get("tokenizer") or {}
    samples = (sample for step in query.steps for sample in _samples(query, checkpoints, step))
    return Replay(samples, tokenizer.get("identifier"), tokenizer.get("eos_token_id"), skip_special_tokens=True)


def _sections(value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every part of a config that names its class."""
    if isinstance(value, dict):
        yield str(value.get("_CLASS_", "")).rpartition(".")[2], value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _sections(item)


@functools.lru_cache(maxsize=2)
def _chunks(query: Query, paths: tuple[str, ...], dtype: str, length: int, group_size: int) -> Chunks:
    return Chunks(query, paths, dtype, length, group_size)


@dataclass(frozen=True)
class _Checkpoint:
    """A checkpoint's folder."""

    query: Query
    folder: str
    step: int

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            return dict(json.loads(store_for(self.folder).read(f"{self.folder}/config.json")))
        except (ValueError, TypeError) as error:
            raise DatasetError(f"{self.folder}/config.json is not an OLMo-core config: {error}.") from None

    def _section(self, key: str, supported: tuple[str, ...], numbers: tuple[str, ...]) -> dict[str, Any]:
        name, section = next(_sections(self.config.get(key)), ("", {}))
        variant = "source_mixture_config" if section.get("source_mixture_config") else section.get("name", "fsl")
        reshaping = [n for n, each in _sections(self.config) if n in _RESHAPING and each.get("enabled", True)]
        if name not in supported or variant != "fsl" or reshaping:
            what = (
                name or f"no {key}"
                if name not in supported
                else reshaping[0]
                if reshaping
                else f"{name} with {variant}"
            )
            raise DatasetError(
                f"{self.folder} is an OLMo-core run with {what}. Only the fixed-length numpy loader is known."
            )
        if wrong := [number for number in numbers if type(section.get(number)) is not int]:
            raise DatasetError(f"{key}.{wrong[0]} in {self.folder}/config.json is not a whole number.")
        return section

    @cached_property
    def loader(self) -> dict[str, Any]:
        return self._section("data_loader", ("NumpyDataLoaderConfig",), ("global_batch_size", "seed"))

    @cached_property
    def dataset(self) -> dict[str, Any]:
        _ = self.loader  # checked first: another loader's name says more than that of its dataset
        return self._section("dataset", ("NumpyFSLDatasetConfig", "NumpyDatasetConfig"), ("sequence_length",))

    @property
    def batch(self) -> int:
        return self.loader["global_batch_size"] // self.dataset["sequence_length"]

    @cached_property
    def chunks(self) -> Chunks:
        dataset, length = self.dataset, self.dataset["sequence_length"]
        lines = store_for(self.folder).read(f"{self.folder}/data_paths.txt").decode(errors="replace").splitlines()
        vocabulary = (dataset.get("tokenizer") or {}).get("vocab_size", 0)
        dtype = dataset.get("dtype") or next(name for name in ID_TYPES if vocabulary <= 2 ** int(name[4:]))
        group_size = (dataset.get("max_target_sequence_length") or length) // length
        return _chunks(self.query, tuple(filter(None, lines)), dtype, length, group_size)

    @cached_property
    def state(self) -> dict[str, int] | None:
        if not store_for(self.folder).stat(url := f"{self.folder}/train/rank0.pt"):
            return None
        state = read_state(url)
        loader = state.get("data_loader") or state.get("dataset")
        found = {
            "epoch": counter(state, url, "epoch"),
            "world_size": counter(state, url, "world_size"),
            "tokens": counter(loader, url, "tokens_processed"),
            "seed": counter(loader, url, "seed"),
        }
        if lacking := [name for name, value in found.items() if value is None]:
            raise DatasetError(f"{url} does not record the data loader's {lacking[0]}.")
        return {name: value or 0 for name, value in found.items()}

    def before(self, step: int, origin: "_Checkpoint | None") -> LoaderState:
        """This loader's state at the start of `step`, counted from `origin`, or from step 0 without one."""
        start = LoaderState(0, 1, 0)
        if origin and origin.state:
            batches = origin.state["tokens"] // self.loader["global_batch_size"]
            start = LoaderState(origin.step, origin.state["epoch"], batches * self.batch)
        return start.before(step, self.batch, self.chunks.count)


def _samples(query: Query, checkpoints: list[_Checkpoint], step: int) -> Iterator[Sample]:
    wanted = query.checkpoint_num
    earlier = next((s for s in reversed(checkpoints) if s.step < step and wanted in (None, s.step) and s.state), None)
    later = next((checkpoint for checkpoint in checkpoints if checkpoint.step >= step and checkpoint.state), None)
    if wanted is not None and not earlier:
        raise UsageError(f"--checkpoint-num {wanted}: {query.run} has no such checkpoint before step {step}.")
    checkpoint = later or earlier or checkpoints[-1]
    if later and (
        later.before(later.step + 1, earlier) != later.before(later.step + 1, later)
        or (earlier and (earlier.batch, earlier.chunks.count) != (later.batch, later.chunks.count))
    ):
        raise DatasetError(
            f"A restart changed the run's batch, its data or its place in it between steps "
            f"{earlier.step if earlier else 0} and {later.step}, and no file says when."
        )
    if not (earlier or later):
        # With no trainer state, only the configs can show that a restart changed the order.
        if len({(each.batch, each.chunks.count, each.loader["seed"]) for each in checkpoints}) > 1:
            raise DatasetError("A restart changed the run's batch, data or seed, and no trainer state says when.")
        log.warning("No checkpoint has a trainer state, so this assumes one unbroken run from step 1.")
    position = checkpoint.before(step, earlier)
    if not later:
        _check_reached(checkpoint, step, position)
    seed = (checkpoint.state["seed"] if checkpoint.state else checkpoint.loader["seed"]) + position.epoch
    world_size, rule = (
        _world_size(query, checkpoint),
        RepetitionFilter.of(checkpoint.dataset.get("instance_filter_config")),
    )
    for rank in query.ranks(world_size, checkpoint.batch):
        numbers = checkpoint.chunks.shuffled(
            seed, range(position.seen + rank, position.seen + checkpoint.batch, world_size)
        )
        yield from (
            Sample(step, rank, n, [checkpoint.chunks.token_range(number)], rule) for n, number in enumerate(numbers)
        )


def _check_reached(checkpoint: _Checkpoint, step: int, position: LoaderState) -> None:
    trainer = checkpoint.config.get("trainer") or {}
    behind = {
        "steps": step - 1,
        "tokens": (step - 1) * checkpoint.loader["global_batch_size"],
        "epochs": position.epoch - 1,
    }
    for key in ("max_duration", "hard_stop"):
        limit = trainer.get(key) or {}
        if limit.get("unit") in behind and behind[limit["unit"]] >= limit["value"]:
            raise DatasetError(f"Step {step} is outside the run, whose {key} is {limit['value']} {limit['unit']}.")


def _world_size(query: Query, checkpoint: _Checkpoint) -> int:
    """The data-parallel size. The recorded world size equals it only if the model is not split too."""
    module = checkpoint.config.get("train_module") or {}
    recorded = (
        checkpoint.state["world_size"] if checkpoint.state and not any(map(module.get, _MODEL_PARALLEL)) else None
    )
    if recorded and query.world_size not in (None, recorded):
        raise UsageError(f"--world-size {query.world_size} does not match the run's checkpoints, which say {recorded}.")
    if not (size := query.world_size or recorded):
        raise UsageError("The run's files do not tell its data-parallel size. Give it with --world-size.")
    return size

"""OLMo: the batch of a step, from the run's data-indices, or else worked out from its `config.yaml`."""

import functools
import importlib.util
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import yaml

from dasktok.dataset.inspect.examples import RepetitionFilter
from dasktok.dataset.inspect.query import Chunks, LoaderState, Query, Replay, Sample
from dasktok.dataset.inspect.state import counter, read_state
from dasktok.errors import DatasetError, UsageError
from dasktok.stores import store_for

_REFERENCE = re.compile(r"\$\{([^${}]*)\}")
STATE_FILES = ("train/rank0.pt", "train.pt", "rank0.pt")
_CHECKPOINT = re.compile(r"step(\d+)(-unsharded)?/?$")
ONLY_INDICES = "Only its data-indices can tell what it read."


class Config:
    def __init__(self, url: str, mounted: Callable[[str], str]) -> None:
        self.url, self._mounted = url, mounted
        try:
            self._values = yaml.load(store_for(url).read(url), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except yaml.YAMLError as error:
            raise DatasetError(f"{url} is not valid YAML: {error}") from None
        if not isinstance(self._values, dict) or not isinstance(self._values.get("data"), dict):
            raise DatasetError(f"{url} is not an OLMo training config: it has no `data` section.")

    def written(self, key: str) -> Any:
        """A value as it stands in the file."""
        return functools.reduce(
            lambda found, name: found.get(name) if isinstance(found, dict) else None, key.split("."), self._values
        )

    def get(self, key: str, default: Any = None) -> Any:
        try:
            value = self._resolved(self.written(key))
        except RecursionError:
            raise DatasetError(f"{key} in {self.url} refers to itself.") from None
        return default if value is None else value

    def number(self, key: str, default: int) -> int:
        try:
            return int(self.get(key, default))
        except (TypeError, ValueError):
            raise DatasetError(f"{key} in {self.url} is not a whole number.") from None

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        if not isinstance(value, str) or not (found := _REFERENCE.search(value)):  # the innermost comes first
            return value
        meant = self._meaning(found[1].strip())
        return meant if found[0] == value else self._resolved(f"{value[: found.start()]}{meant}{value[found.end() :]}")

    def _meaning(self, reference: str) -> Any:
        name, colon, listed = reference.partition(":")
        arguments = [each.strip().strip("'\"") for each in listed.split(",")]
        if not colon and self.written(name) is not None:
            return self._resolved(self.written(name))
        if name == "oc.env" and (arguments[0] in os.environ or arguments[1:]):
            return os.environ.get(arguments[0], ",".join(arguments[1:]))
        if name == "path.glob":
            # Matches keep the run's own names, so that they are mounted once, like every other path.
            return [match for pattern in arguments for match in self._matches(pattern)]
        if name == "path.choose":
            here = (path for path in arguments if "://" in path or store_for(url := self._mounted(path)).stat(url))
            return next(here, arguments[0])
        raise DatasetError(f"{self.url} refers to ${{{reference}}}, which has no value here.")

    def _matches(self, pattern: str) -> list[str]:
        here = self._mounted(pattern)
        tail = len(os.path.commonprefix([pattern[::-1], here[::-1]]))  # noqa: RUF071 (the ending, by characters)
        root, mounted_root = pattern[: len(pattern) - tail], here[: len(here) - tail]
        if not (found := store_for(here).glob(here)):
            raise DatasetError(f"The run's data {pattern} is not here. If it is somewhere else, add --mount.")
        return [root + entry.url.removeprefix(mounted_root) for entry in found]

    @property
    def paths(self) -> list[str]:
        if self.get("data.custom_dataset"):
            raise DatasetError(f"{self.url} sets data.custom_dataset, whose order only its own code knows.")
        by_label = {} if self.get("data.paths") else self.get("data.datasets", {})
        paths = self.get("data.paths") or [path for label in sorted(by_label) for path in by_label[label]]
        return [str(path) for path in paths]


def recognises(query: Query) -> bool:
    return bool(query.find("config.yaml") or query.find("step*/config.yaml"))


def replay(query: Query) -> Replay:
    run = _Run(query)
    indices = [] if query.no_data_indices else query.find("data-indices/rank*.tsv.gz")
    samples = (
        _from_indices(run, len(indices)) if indices else (sample for s in query.steps for sample in _recomputed(run, s))
    )
    return Replay(samples, _tokenizer(run), run.config.number("model.eos_token_id", 50256), skip_special_tokens=True)


@dataclass(frozen=True)
class _Checkpoint:
    step: int
    folder: str
    config: Config

    @cached_property
    def state(self) -> tuple[LoaderState, int | None] | None:
        """The loader's state and the world size; None if the checkpoint is unfinished."""
        store = store_for(self.folder)
        if not (url := next(filter(store.stat, (f"{self.folder}/{name}" for name in STATE_FILES)), None)):
            return None
        state = read_state(url)
        seen = counter(state, url, "global_train_examples_seen_this_epoch", "global_train_examples_seen")
        if seen is None:
            if (steps := counter(state, url, "global_data_step", "global_step")) is None:
                raise DatasetError(f"{url} has no step counter, so it is not OLMo's trainer state.")
            seen = steps * _batch(self.config)
        return LoaderState(self.step, counter(state, url, "epoch") or 0, seen), counter(state, url, "world_size")


class _Run:
    def __init__(self, query: Query) -> None:
        self.query = query
        own, configs = query.find("config.yaml"), query.find("step*/config.yaml")
        names = ((_CHECKPOINT.search(folder := url.rpartition("/")[0]), folder) for url in [*configs, *own])
        self._folders = sorted((int(name[1]), bool(name[2]), folder) for name, folder in names if name)
        if not own and not self._folders:
            raise DatasetError(f"{query.run} has no config.yaml and no finished checkpoint.")
        self.config = Config(own[0], query.mounted) if own else self.checkpoint(self._folders[-1]).config

    @functools.cache  # noqa: B019 (a run lives for one query)
    def checkpoint(self, place: tuple[int, bool, str]) -> _Checkpoint:
        return _Checkpoint(place[0], place[2], Config(f"{place[2]}/config.yaml", self.query.mounted))

    def checkpoints(self, steps: range) -> Iterator[_Checkpoint]:
        """The finished checkpoints among these steps, in the range's direction, sharded before unsharded."""
        places = sorted((each for each in self._folders if each[0] in steps), key=lambda each: each[0] * steps.step)
        return (found for place in places if (found := self.checkpoint(place)).state)

    def chunks(self, config: Config) -> Chunks:
        dtype, length = config.get("data.memmap_dtype", "uint16"), config.number("model.max_sequence_length", 1024)
        return self._chunks(tuple(config.paths), dtype, length)

    @functools.cache  # noqa: B019
    def _chunks(self, paths: tuple[str, ...], dtype: str, length: int) -> Chunks:
        return Chunks(self.query, paths, dtype, length)


def _batch(config: Config) -> int:
    return config.number("global_train_batch_size", 512)


def _loaded_step(config: Config) -> int | None:
    named = _CHECKPOINT.search(str(config.written("load_path") or ""))
    return int(named[1]) if named else None


def _tokenizer(run: _Run) -> str:
    name = str(run.config.get("tokenizer.identifier", "gpt2"))
    package = importlib.util.find_spec("olmo_data")
    folders = package.submodule_search_locations or [] if package else []
    files = (run.query.mounted(name), *(os.path.join(folder, name) for folder in folders))
    return next(filter(os.path.isfile, files), "openai-community/gpt2" if name == "gpt2" else name)


def _from_indices(run: _Run, files: int) -> Iterator[Sample]:
    query, batch = run.query, _batch(run.config)
    first = _read_indices(query, max(0, query.rank) if query.rank < files else 0)
    # A restart with fewer ranks leaves the others' old files behind, so the lines say more than the files do.
    world_size = batch // max(1, len(next(iter(first.values()))))
    if query.world_size not in (None, world_size):
        raise UsageError(
            f"--world-size {query.world_size} does not match the run's data-indices, of {world_size} ranks."
        )
    lines = {rank: _read_indices(query, rank) for rank in query.ranks(world_size, batch)}
    chunks = run.chunks(run.config)
    for step in query.steps:
        for rank, own in lines.items():
            yield from (Sample(step, rank, n, [chunks.token_range(number)]) for n, number in enumerate(own[step]))


def _read_indices(query: Query, rank: int) -> dict[int, list[int]]:
    url, wanted = f"{query.run}/data-indices/rank{rank}.tsv.gz", set(query.steps)
    found: dict[int, list[int]] = {}
    first = last = 0
    try:
        for line in _whole_lines(url):
            step, _, numbers = line.partition(b"\t")
            first, last = first or int(step), int(step)
            if last in wanted:
                found[last] = [int(number) for number in numbers.split()]
    except (zlib.error, ValueError) as error:
        raise DatasetError(f"{url} is damaged after step {last} ({error}). Try --no-data-indices.") from None
    if missing := wanted - found.keys():
        held = f"steps {first} to {last}" if last else "no step yet"
        raise DatasetError(
            f"Step {min(missing)} is not in {url}, which holds {held}. "
            "If the run did take that step, --no-data-indices works it out from the checkpoints."
        )
    return found


def _whole_lines(url: str) -> Iterator[bytes]:
    """A file that is still being written has no gzip trailer, and may end in half a line."""
    member, rest = zlib.decompressobj(31), b""
    for chunk in store_for(url).stream(url, chunk=1 << 18):
        while chunk:
            *lines, rest = (rest + member.decompress(chunk)).split(b"\n")
            yield from filter(None, lines)
            chunk, member = (member.unused_data, zlib.decompressobj(31)) if member.eof else (b"", member)


def _recomputed(run: _Run, step: int) -> Iterator[Sample]:
    query = run.query
    later = next(run.checkpoints(range(step, 1 << 62)), None)
    earlier = next(run.checkpoints(range(step - 1, -1, -1)), None)
    locator = _StepLocator(run, earlier, later, step)
    if (number := query.checkpoint_num) is not None:
        chosen = next(run.checkpoints(range(number, number + 1)), None)
        if not chosen or not chosen.state or number >= step:
            raise UsageError(f"--checkpoint-num {number}: {query.run} has no such checkpoint before step {step}.")
        if locator.to(chosen.state[0], step, chosen.config) != locator.position:
            raise UsageError(
                f"A restart moved the run's place in its data between checkpoint {number} and step {step}. "
                "Leave out --checkpoint-num."
            )
    config, position = locator.config, locator.position
    chunks, batch = run.chunks(config), _batch(config)
    seed = config.number("data.seed", config.number("seed", 6198)) + position.epoch
    rule = RepetitionFilter.of(config.get("data.instance_filter"))
    for rank in query.ranks(locator.world_size, batch):
        numbers = chunks.shuffled(seed, range(position.seen + rank, position.seen + batch, locator.world_size))
        yield from (Sample(step, rank, n, [chunks.token_range(number)], rule) for n, number in enumerate(numbers))


class _StepLocator:
    """Finds the loader's state at a step from the checkpoint before it and any restart; the next one checks it."""

    def __init__(self, run: _Run, earlier: _Checkpoint | None, later: _Checkpoint | None, step: int) -> None:
        self._run, self._later = run, later
        launch = later.config if later else run.config
        if earlier and not later and (_loaded_step(launch) or 0) < earlier.step:
            # The folder's own config is of a launch after the last checkpoint only if it does not begin before it.
            launch = launch if _loaded_step(launch) is None and launch.written("load_path") else earlier.config
        if not earlier and launch.written("load_path"):
            raise DatasetError(f"{run.query.run} has no checkpoint before step {step}, and began from another run's.")
        start, size_before = earlier.state if earlier and earlier.state else (LoaderState(0, 0, 0), None)
        before = earlier.config if earlier else launch
        restart = self._restart(start.step, before, launch)
        restarted = restart is not None and restart < step
        self.config = launch if restarted else before
        size_after = later.state[1] if later and later.state else None
        recorded = (size_after if restarted else size_before) or size_before or size_after
        self.world_size = self._world_size(recorded, may_have_changed=restarted and not size_after)
        resumed = self._resumed(start, restart, before, launch) if restart is not None else start
        self.position = self.to(resumed if restarted else start, step, self.config)
        if later and later.state and (restarted or restart is None):
            after = later.step + 1
            if self.to(resumed, after, launch) != self.to(later.state[0], after, launch):
                raise DatasetError(
                    f"A restart moved the run's place in its data between steps {start.step} and {later.step}, "
                    f"and no file says when. {ONLY_INDICES}"
                )
        if not later:
            self._check_reached(launch, step)
        self._check_loader(step)

    def to(self, position: LoaderState, step: int, config: Config) -> LoaderState:
        count, ranks = self._run.chunks(config).count, self.world_size
        rounded = count // ranks if config.get("data.drop_last", False) else -(-count // ranks)
        return position.before(step, _batch(config), rounded * ranks)

    def _restart(self, since: int, before: Config, launch: Config) -> int | None:
        """The step from which the launch began, if that is not before `since`."""
        if (loaded := _loaded_step(launch)) is not None:
            return loaded if loaded >= since else None
        moves = ("load_path", "fast_forward_batches", "epoch")
        is_new = not since or any(before.written(key) != launch.written(key) for key in moves)
        if is_new and not self._later and (launch.get("fast_forward_batches") or launch.get("epoch")):
            raise DatasetError(f"{launch.url} moves the loader, but does not say from which step. {ONLY_INDICES}")
        return None

    def _resumed(self, start: LoaderState, restart: int, before: Config, launch: Config) -> LoaderState:
        position = start
        if restart > start.step:  # as the state of that step would have it: an epoch's last step still names it
            last = self.to(start, restart, before)
            position = LoaderState(restart, last.epoch, last.seen + _batch(before))
        if not launch.get("restore_dataloader", True):
            position = LoaderState(restart, 0, 0)
        if launch.get("epoch") not in (None, position.epoch):
            position = LoaderState(restart, launch.number("epoch", 0), 0)
        return replace(position, seen=position.seen + launch.number("fast_forward_batches", 0) * _batch(launch))

    def _world_size(self, recorded: int | None, may_have_changed: bool) -> int:
        given = self._run.query.world_size
        if given and recorded and given != recorded and not may_have_changed:
            raise UsageError(f"--world-size {given} does not match the run's checkpoints, which say {recorded}.")
        if not (size := given or recorded):
            raise UsageError("The run's checkpoints do not record its world size. Give it with --world-size.")
        return size

    def _check_reached(self, config: Config, step: int) -> None:
        duration, tokens = str(config.get("max_duration", "")), _batch(config) * self._run.chunks(config).length
        limits = [config.number("stop_at", step)]
        if match := re.fullmatch(r"(\d[\d.e+]*)(T|ep)?", duration.replace("_", "")):
            amount = float(match[1])
            in_epochs = step - 1 if self.position.epoch >= amount else step
            limits.append({None: int(amount), "T": -int(-amount // tokens), "ep": in_epochs}[match[2]])
        if step > min(limits):
            raise DatasetError(f"Step {step} is outside the run: {config.url} ends it sooner (max_duration, stop_at).")

    def _check_loader(self, step: int) -> None:
        """Persistent workers keep a resumed position, and begin every later epoch at it."""
        config = self.config
        if not (
            config.written("load_path") and config.get("data.persistent_workers") and config.get("data.num_workers")
        ):
            return
        known = self._run.checkpoints(range(_loaded_step(config) or 0, step))
        began = next((each.state[0].epoch for each in known if each.state), None)
        if began != self.position.epoch:
            raise DatasetError(
                f"The run was resumed with persistent_workers, and step {step} may lie in a later epoch, which then "
                f"does not begin where the checkpoints say. {ONLY_INDICES}"
            )

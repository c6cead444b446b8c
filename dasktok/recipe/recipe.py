"""A recipe as jobs: each dataset's options, and the datasets that it needs. Nothing but the recipe is read here."""

import contextlib
import glob
import graphlib
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dasktok.errors import DasktokError, UsageError
from dasktok.formats.manifest import ENDING
from dasktok.options import BUILD_OPTIONS, MERGE_OPTIONS, OPTIONS, TOKENIZE_OPTIONS, Job, suggestion
from dasktok.options.job import (
    BY_NAME,
    MERGE_INPUT,
    idle_options,
    job_of,
    make_job,
    merge_job_of,
    missing_options,
    name_of_key,
    without_secrets,
)
from dasktok.options.spelling import for_recipe
from dasktok.recipe.document import Entry, read_document
from dasktok.recipe.paths import Folder

SECTIONS = ("output", "defaults", "sources", "mixes")
MOST_MISTAKES = 10
_NAME = re.compile(r"\w[\w.-]{0,99}")
_NOT_IN_A_RECIPE = {
    "output_prefix": "A dataset's prefix is `output`, a slash, and its name.",
    "overwrite": "A build replaces what is stale. For anything else, give `dasktok build` the flag.",
    "append": "A build makes a source again when its files change, so that it equals a build from nothing.",
    "detach": "Give it to `dasktok build` as a flag.",
    "json": "Give it to `dasktok build` as a flag.",
}
_OF_A_SOURCE = [name for name in TOKENIZE_OPTIONS if name not in BUILD_OPTIONS or name == "partition_size"]
_OF_A_MIX = [name for name in (*MERGE_OPTIONS, *MERGE_INPUT) if name not in BUILD_OPTIONS or name == "partition_size"]
# A mix's datasets decide these, whatever the defaults say.
_NOT_BY_DEFAULT = ("tokenizer", "tokenizer_from", "columns")
_OF_A_DRAW = [name for name, option in OPTIONS.items() if option.group == "mix"]
# Applied again, these would drop the short last pieces of split texts, and report every id as unmatched.
_APPLIED_ONCE = ("min_length", "drop_ids")


@dataclass(frozen=True)
class Target:
    """A dataset of the recipe."""

    name: str
    entry: Entry
    job: Job
    typed: dict[str, Any]  # the options that decide its data, with names and paths as the recipe gives them
    needs: dict[str, str | None]  # for each dataset that it reads: its name in the recipe, or None if it lies outside


@dataclass(frozen=True)
class RecipeFile:
    path: Path  # as it was given
    folder: Folder
    targets: dict[str, Target]  # in the recipe's order, except that each follows those that it needs
    running: Job  # has only the cluster and display options

    @property
    def address(self) -> str:
        return os.path.join(self.folder.path, self.path.name)

    def needed_for(self, names: Sequence[str]) -> list[Target]:
        if unknown := [name for name in names if name not in self.targets]:
            advice = suggestion(unknown[0], self.targets) or f" It has {', '.join(self.targets)}."
            raise UsageError(f"{self.path} has no dataset {unknown[0]}.{advice}")
        wanted = set(names or self.targets)
        for target in reversed(self.targets.values()):
            wanted.update(filter(None, target.needs.values()) if target.name in wanted else ())
        return [target for target in self.targets.values() if target.name in wanted]


class Mistakes(list[DasktokError]):
    """Gathers the mistakes of several datasets, so that one run of the command shows them all."""

    @contextlib.contextmanager
    def noting(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except DasktokError as error:
            is_placed = str(error).startswith(f"{entry.file}, line ")
            self.append(error if is_placed else type(error)(f"{entry.place}: In `{entry.name}`: {error}"))

    def raise_any(self) -> None:
        if messages := list(dict.fromkeys(map(str, self))):
            more = [f"There are {len(messages) - MOST_MISTAKES:,} more."] if messages[MOST_MISTAKES:] else []
            raise type(self[0])(for_recipe("\n".join([*messages[:MOST_MISTAKES], *more])))


def read_recipe(path: str | os.PathLike[str], given: Mapping[str, Any]) -> RecipeFile:
    """`given` has the cluster and display flags. After them come variables, `dasktok.yaml`, and `defaults`."""
    if misplaced := [name for name in given if name not in (*BUILD_OPTIONS, "config")]:
        raise UsageError(f"The recipe alone decides the data, so give `{misplaced[0]}` there, as under `defaults`.")
    file = Path(path).expanduser()
    top, folder = read_document(file), Folder(os.path.dirname(os.path.abspath(file)))
    sections = top.mapping()
    for stray in (entry for name, entry in sections.items() if name not in SECTIONS):
        is_option = name_of_key(stray.name) in BY_NAME
        advice = " An option belongs under `defaults`." if is_option else suggestion(stray.name, SECTIONS)
        raise stray.mistake(f"A recipe has {', '.join(SECTIONS)}, and no `{stray.name}`.{advice}")
    if "output" not in sections or sections["output"].is_null or not sections["output"].text():
        raise UsageError(f"{file} needs `output`, the folder or the bucket for its datasets, such as `output: tokens`.")
    sources, mixes = (sections[name].mapping() if name in sections else {} for name in ("sources", "mixes"))
    _check_names(sources, mixes, top)
    defaults = _options(sections["defaults"], OPTIONS, "") if "defaults" in sections else {}
    shared = _values({name: entry for name, entry in defaults.items() if name in BUILD_OPTIONS})
    running = make_job(given, (), BUILD_OPTIONS, {name: folder.resolved(name, own) for name, own in shared.items()})
    output = folder.address(sections["output"].text()).rstrip("/")
    datasets = sources | mixes
    reader = _Reader(folder, {name: f"{output}/{name}" for name in datasets}, datasets, mixes, defaults, running)
    targets, mistakes = {}, Mistakes()
    for name, entry in datasets.items():
        with mistakes.noting(entry):
            targets[name] = reader.mix(entry) if name in mixes else reader.source(entry)
    mistakes.raise_any()
    return RecipeFile(file, folder, _in_order(targets), running)


def _check_names(sources: Mapping[str, Entry], mixes: Mapping[str, Entry], top: Entry) -> None:
    if not (sources or mixes):
        raise UsageError(f"{top.file} names no dataset. Add `sources`, with a name and an `input` for each.")
    for name, entry in (*sources.items(), *mixes.items()):
        whole, _, side = name.rpartition("_")
        if not _NAME.fullmatch(name):
            raise entry.mistake(f"{name!r} cannot name a dataset's files. Use letters, digits, `_`, `-` and `.`.")
        if name in sources and name in mixes:
            raise mixes[name].mistake(f"`{name}` is the source on line {sources[name].line} too. Rename one.")
        if side in ("train", "valid") and (whole in sources or whole in mixes):
            raise entry.mistake(f"`{name}` is the name of one side of `{whole}`. Rename it.")


def _options(section: Entry, allowed: Collection[str], kind: str) -> dict[str, Entry]:
    """A section's entries, by the options' own names."""
    found: dict[str, Entry] = {}
    for key, entry in section.mapping().items():
        name = BY_NAME[name_of_key(key)].name if name_of_key(key) in BY_NAME else key
        if name in _NOT_IN_A_RECIPE:
            raise entry.mistake(f"`{key}` cannot stand in a recipe. {_NOT_IN_A_RECIPE[name]}")
        if name in BUILD_OPTIONS and name not in allowed:
            raise entry.mistake(f"`{key}` holds for the whole build. Move it to `defaults`, or give it as a flag.")
        if name in OPTIONS and name not in allowed:
            raise entry.mistake(f"`{key}` is not an option of {kind}.")
        if name not in allowed:
            raise entry.mistake(f"`{key}` is not an option.{suggestion(name_of_key(key), allowed)}")
        if name in found:
            raise entry.mistake(f"`{key}` is given twice, here and on line {found[name].line}. Keep one.")
        found[name] = entry
    return found


def _values(entries: Mapping[str, Entry]) -> dict[str, Any]:
    """Read each option's value. An empty value, `null` or `~` takes a default back."""

    def raw(name: str, entry: Entry) -> Any:
        if name == "chat_option" and entry.is_mapping:
            return [f"{key}={own.as_json()}" for key, own in entry.mapping().items()]
        return entry.value()

    given = {name: entry for name, entry in entries.items() if not entry.is_null}
    return {name: OPTIONS[name].value(raw(name, own), f"{own.place}: `{own.name}`") for name, own in given.items()}


@dataclass(frozen=True)
class _Reader:
    folder: Folder
    prefixes: Mapping[str, str]  # by name
    datasets: Mapping[str, Entry]
    mixes: Collection[str]
    defaults: Mapping[str, Entry]
    running: Job

    def source(self, entry: Entry) -> Target:
        entries = {name: own for name, own in self.defaults.items() if name in _OF_A_SOURCE}
        entries |= _options(entry, _OF_A_SOURCE, "a source. Only a mix takes it")
        typed, needs = _values(entries), dict[str, str | None]()
        values = self._for_job(entry, entries, typed, needs)
        if missing := missing_options(Job.of(values)):
            raise entry.mistake(f"`{entry.name}` needs `{'` and `'.join(missing)}`. Give it there, or in `defaults`.")
        return _target(entry, job_of(values), typed, needs)

    def mix(self, entry: Entry) -> Target:
        given = _options(entry, [*_OF_A_MIX, "datasets"], "a mix. Give it to the sources")
        is_join = "datasets" in given and all(given[name].is_null for name in _OF_A_DRAW if name in given)
        left_out = *_NOT_BY_DEFAULT, *(_OF_A_DRAW if is_join else ())
        if _values({name: own for name, own in self.defaults.items() if name == "chat"}).get("chat"):
            left_out += ("near_dedup", "minhash")  # which cannot compare finished conversations
        entries = {name: own for name, own in self.defaults.items() if name in _OF_A_MIX and name not in left_out}
        entries |= given
        listed = [own for name in ("weights", "datasets") if (own := entries.pop(name, None)) and not own.is_null]
        if len(listed) != 1 or listed[0].is_mapping != (listed[0].name != "datasets") or not listed[0].node.value:
            raise entry.mistake(
                f"`{entry.name}` needs either `weights`, such as {{web: 3, books: 1}}, or `datasets`, such as "
                "[web, books], to join them as they are."
            )
        weights = listed[0].mapping() if listed[0].is_mapping else {}
        members = list(weights.items()) or [(item.text(), item) for item in listed[0].items()]
        by_name = entries.pop("max_epochs") if "max_epochs" in entries and entries["max_epochs"].is_mapping else None
        typed, needs = _values(entries), dict[str, str | None]()
        if weights:
            shares = [own.text() for own in weights.values()]
            typed["weights"] = OPTIONS["weights"].value(shares, f"{listed[0].place}: `weights`")
        if by_name:
            typed["max_epochs"] = self._epochs(by_name, [name for name, _ in members])
        datasets = tuple(self._dataset(name, own, needs) for name, own in members)
        for name in _APPLIED_ONCE:
            if name not in given and all(self._takes_default(member, name) for member in needs.values()):
                typed.pop(name, None)
        values = self._for_job(entry, entries, typed, needs)
        job = merge_job_of(datasets, job_of(values), values)
        return _target(entry, job, {"datasets": tuple(name for name, _ in members), **typed}, needs)

    def _takes_default(self, dataset: str | None, option: str) -> bool:
        return dataset is not None and option not in map(name_of_key, self.datasets[dataset].mapping())

    def _epochs(self, entry: Entry, members: Sequence[str]) -> tuple[str, ...]:
        """`max_epochs` by dataset. Those that it does not name keep the default."""
        default, given = self.defaults.get("max_epochs"), entry.mapping()
        for name, own in given.items():
            if name not in (self.prefixes if entry is default else members) and name not in members:
                raise own.mistake(f"`{name}` is not one of this mix's datasets.{suggestion(name, members)}")
        usual = default.text() if default and not (default.is_mapping or default.is_null) else "1"
        epochs = [given[name].text() if name in given else usual for name in members]
        return OPTIONS["max_epochs"].value(epochs, f"{entry.place}: `{entry.name}`")

    def _for_job(
        self, entry: Entry, entries: Mapping[str, Entry], typed: dict[str, Any], needs: dict[str, str | None]
    ) -> dict[str, Any]:
        """The values for a job, in which names and paths are addresses.

        It adds to `needs`, and takes out of `typed` each default that has no effect on this dataset.
        """
        # Whether a format appends the end token is not known yet.
        for names in idle_options(job_of({"append_eod": True} | typed), has_cluster=True).values():
            for name in (name for name in names if entries[name] is self.defaults.get(name)):
                del typed[name]
        values = {name: own for name, own in self.running.values().items() if name in BUILD_OPTIONS}
        values |= {name: self.folder.resolved(name, own) for name, own in typed.items()}
        for name in typed.keys() & {"dedup_against", "after"}:
            values[name] = tuple(self._dataset(item.text(), item, needs) for item in entries[name].items())
        for item in entries["after"].items() if "after" in typed else ():
            if item.text() in self.prefixes and item.text() not in self.mixes:
                raise item.mistake(f"`after` takes mixes, and `{item.text()}` is a source.")
        return values | {"output_prefix": self.prefixes[entry.name], "detach": False}

    def _dataset(self, given: str, entry: Entry, needs: dict[str, str | None]) -> str:
        """The address of a dataset that is named by its key or by its address, or of one side, as `web_valid`."""
        whole = re.sub("_(train|valid)$", "", given) if given not in self.prefixes else given
        if whole in self.prefixes:
            address = self.prefixes[whole] + given.removeprefix(whole)
        elif "/" in given or any(Path(self.folder.path).glob(glob.escape(given) + "[._]*")):
            address = self.folder.address(given).removesuffix(ENDING)
        else:
            advice = suggestion(given, self.prefixes) or " Name a dataset outside the recipe by its path."
            raise entry.mistake(f"The recipe has no dataset `{given}`.{advice}")
        owners = {prefix: name for name, prefix in self.prefixes.items()}
        needs[address] = owners.get(address) or owners.get(re.sub("_(train|valid)$", "", address))
        return address


def _target(entry: Entry, job: Job, typed: Mapping[str, Any], needs: dict[str, str | None]) -> Target:
    deciding = {
        name: value
        for name, value in typed.items()
        if name != "datasets" and (OPTIONS[name].recorded or OPTIONS[name].group == "mix")
    }
    datasets = {"datasets": without_secrets({"input": typed["datasets"]})["input"]} if "datasets" in typed else {}
    return Target(entry.name, entry, job, datasets | without_secrets(deciding), needs)


def _in_order(targets: Mapping[str, Target]) -> dict[str, Target]:
    graph = {name: list(filter(None, target.needs.values())) for name, target in targets.items()}
    depths: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(graph).static_order():
            depths[name] = max((depths[needed] + 1 for needed in graph[name]), default=0)
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        problem = f"These datasets need each other in a circle: {' needs '.join(circle)}. Take one of the links out."
        raise targets[circle[0]].entry.mistake(problem) from None
    return {name: targets[name] for name in sorted(targets, key=depths.__getitem__)}

"""From flags or keywords, variables and a settings file to one Job, in that order of precedence."""

import itertools
import logging
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from dasktok.core.units import counted
from dasktok.errors import UsageError
from dasktok.options.groups import TOKENIZER_TYPES, DatasetOptions
from dasktok.options.job import MERGE_OPTIONS, OPTIONS, TOKENIZE_OPTIONS, Job, refuse_conflicts
from dasktok.options.option import as_flag, as_flags, suggestion

log = logging.getLogger(__name__)

DEFAULT_FILE = "dasktok.yaml"
CONFIG_VARIABLE = "DASKTOK_CONFIG"
REQUIRED = ("input", "tokenizer", "output_prefix")
MERGE_INPUT = ("format", "tokenizer", "columns", "tokenizer_from")  # unless given, the datasets decide them
PACKING = {"mds": "concat", "megatron-bridge": "fit"}  # their trainers take each row as it is
_BY_NAME = {name: option for option in OPTIONS.values() for name in (option.name, *option.aliases)}


def make_job(
    given: Mapping[str, Any], needed: Sequence[str] = REQUIRED, used: Collection[str] = TOKENIZE_OPTIONS
) -> Job:
    """The Job for these flags or keywords. `config` names the settings file; None counts as not given.

    A variable or the file has a say only in the options that are `used`.
    """
    given = dict(given)
    config = given.pop("config", None) or os.environ.get(CONFIG_VARIABLE)
    values, settings = _from_keywords(given), []
    if misplaced := [as_flag(name) for name in values if name not in (*TOKENIZE_OPTIONS, *used)]:
        raise UsageError(f"{misplaced[0]} is for `merge`: tokenize each source by itself, and then mix the datasets.")
    for source, found in ("variables", _from_variables(os.environ)), (config or DEFAULT_FILE, _from_file(config)):
        taken = {name: value for name, value in found.items() if name in used and name not in values}
        if taken:
            settings.append(f"from {source}: {' '.join(itertools.starmap(_without_secrets, taken.items()))}")
        values |= taken
    if values.get("chat"):
        values.setdefault("format", "parquet")
    if values.get("max_length") and values.get("format") in PACKING:
        values.setdefault("pack", PACKING[values["format"]])
    job = Job.of(values, settings=settings)
    stands_for = {"tokenizer": TOKENIZER_TYPES[job.text.tokenizer_type or "HuggingFaceTokenizer"]}
    names, values = [name for each in (*needed, "columns") for name in stands_for.get(each, [each])], job.values()
    if missing := [as_flag(name) for name in names if not values[name]]:
        raise UsageError(f"Missing {', '.join(missing)}. Give each as a flag, a variable or a key of dasktok.yaml.")
    refuse_conflicts(job)
    return job


def make_merge_job(datasets: Any, given: Mapping[str, Any]) -> Job:
    own = MERGE_INPUT
    if stray := [name for name in given if name not in (*MERGE_OPTIONS, *own, "config")]:
        raise UsageError(f"A merge has no option {stray[0]}.{suggestion(stray[0], (*MERGE_OPTIONS, *own, 'config'))}")
    if not (names := OPTIONS["input"].value(datasets, "A dataset")):
        raise UsageError("Name at least one dataset.")
    job = make_job(given, ["output_prefix"], MERGE_OPTIONS)
    if (count := len(job.mix.weights)) not in (0, len(names)):
        raise UsageError(f"--weights gives {count} for {counted(len(names), 'dataset')}. Give one for each, in order.")
    values = job.values()
    format, tokenizer, columns, source = (None if given.get(name) is None else values[name] for name in own)
    datasets = DatasetOptions(names, format, tokenizer, columns or (), source)
    return Job.of({name: values[name] for name in MERGE_OPTIONS}, datasets, job.settings)


def _without_secrets(name: str, value: Any) -> str:
    from dasktok.stores import redacted  # which `--help` should not wait for

    if isinstance(value, str | tuple):
        value = [redacted(item) for item in ([value] if isinstance(value, str) else value)]
    return as_flags(name, value)


def _from_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, raw in given.items():
        if name not in _BY_NAME:
            raise UsageError(f"There is no option {name}.{suggestion(name, _BY_NAME)}")
        if raw is not None:
            option = _BY_NAME[name]
            values[option.name] = option.value(raw, option.flag)
    return values


def _from_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    known = {f"DASKTOK_{name.upper()}": option for name, option in _BY_NAME.items()}
    values = {}
    if raw := environment.get("LOG_FILTER_TYPE"):  # OLMo's name
        values["log_filter"] = OPTIONS["log_filter"].value(raw, "LOG_FILTER_TYPE")
    for variable, raw in sorted(environment.items()):
        if not variable.startswith("DASKTOK_") or variable == CONFIG_VARIABLE or not raw:
            continue
        option = known.get(variable)
        if option is None:
            near = suggestion(variable.removeprefix("DASKTOK_"), map(str.upper, _BY_NAME))
            log.warning("%s is not an option, and is ignored.%s", variable, near.replace("mean ", "mean DASKTOK_"))
        elif option.explicit:
            log.warning("%s is ignored: give %s on the command line.", variable, option.flag)
        else:
            values[option.name] = option.value(_words(raw) if option.is_list else raw, variable)
    return values


def _words(value: str) -> list[str]:
    """A variable's items, split as a shell would, unless the whole of it names a file."""
    try:
        return [value] if os.path.exists(value) else shlex.split(value)
    except ValueError:
        return [value]


def _from_file(config: str | os.PathLike[str] | None) -> dict[str, Any]:
    path = Path(config or DEFAULT_FILE).expanduser()
    if not config and not path.exists():
        return {}
    values = {}
    for key, raw in read_yaml(path).items():
        name = str(key).lstrip("-").replace("-", "_")
        if name not in _BY_NAME:
            raise UsageError(f"{path} has the key {key}, which is not an option.{suggestion(name, _BY_NAME)}")
        option = _BY_NAME[name]
        if option.explicit:
            log.warning("%s in %s is ignored: give %s on the command line.", key, path, option.flag)
        elif raw is not None:
            values[option.name] = option.value(raw, f"{key} in {path}")
    return values


def read_yaml(path: Path, *, typed: bool = False) -> dict[Any, Any]:
    """A YAML mapping. Scalars stay as they were written (`no`, `007`); `typed` reads decimals and switches too."""
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    def number(loader: Loader, node: Any) -> Any:
        # YAML reads 12:00:00 as 43200, which a scheduler would take for minutes.
        return int(node.value) if typed and node.value.isdecimal() else node.value

    Loader.add_constructor("tag:yaml.org,2002:int", number)
    for kind in ("float", "timestamp") if typed else ("float", "timestamp", "bool"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda loader, node: node.value)
    try:
        with path.open("rb") as file:
            settings = yaml.load(file, Loader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict | None):
        raise UsageError(f"{path} must hold `key: value` lines.")
    return settings or {}

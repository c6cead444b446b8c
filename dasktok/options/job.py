"""The Job, which holds every group of options: how it is made from flags, variables and a file, and checked."""

import dataclasses
import itertools
import logging
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dasktok.core.units import counted
from dasktok.errors import UsageError
from dasktok.options.groups import (
    TOKENIZER_TYPES,
    ChatOptions,
    ClusterOptions,
    DatasetOptions,
    DisplayOptions,
    InputOptions,
    LengthOptions,
    MixOptions,
    OutputOptions,
    SelectionOptions,
    TextOptions,
)
from dasktok.options.option import Option, as_flag, as_flags, suggestion

log = logging.getLogger(__name__)

GROUPS: dict[str, Any] = {
    "input": InputOptions,
    "text": TextOptions,
    "chat": ChatOptions,
    "lengths": LengthOptions,
    "selection": SelectionOptions,
    "mix": MixOptions,
    "output": OutputOptions,
    "cluster": ClusterOptions,
    "display": DisplayOptions,
}
_OPTIONS = (Option.of(group, field) for group, kind in GROUPS.items() for field in dataclasses.fields(kind))
OPTIONS = {option.name: option for option in _OPTIONS}
CLUSTER_OPTIONS = tuple(name for name, each in OPTIONS.items() if each.group == "cluster")
FIND_OPTIONS = tuple(name for name in CLUSTER_OPTIONS if name not in ("detach", "partition_size"))
# What a build takes from flags, variables and `dasktok.yaml`. None of these changes the data.
BUILD_OPTIONS = (*(name for name, each in OPTIONS.items() if each.group in ("cluster", "display")), "stage_dir")
TOKENIZE_OPTIONS = tuple(name for name, each in OPTIONS.items() if each.group != "mix")
# The options with which a merge cuts, drops or repeats documents.
MERGE_STEPS = (
    *("dedup", "dedup_against", "near_dedup", "minhash", "drop_ids"),
    *(name for name, each in OPTIONS.items() if each.group in ("lengths", "mix")),
)
MERGE_OPTIONS = (
    *("output_prefix", "tokens_per_file", "shuffle", "seed", "overwrite"),
    *MERGE_STEPS,
    *(name for name, each in OPTIONS.items() if each.group in ("cluster", "display") and name != "detach"),
)
ONE_COLUMN = "Length limits and --pack take one column, as several would no longer line up. Name one with --columns."
DEFAULT_FILE = "dasktok.yaml"
CONFIG_VARIABLE = "DASKTOK_CONFIG"
REQUIRED = ("input", "tokenizer", "output_prefix")
MERGE_INPUT = ("format", "tokenizer", "columns", "tokenizer_from")  # unless given, the datasets decide them
PACKING = {"mds": "concat", "megatron-bridge": "fit"}  # their trainers take each row as it is
BY_NAME = {name: option for option in OPTIONS.values() for name in (option.name, *option.aliases)}


@dataclass(frozen=True)
class Job:
    input: InputOptions
    text: TextOptions
    chat: ChatOptions
    lengths: LengthOptions
    selection: SelectionOptions
    mix: MixOptions
    output: OutputOptions
    cluster: ClusterOptions
    display: DisplayOptions
    datasets: DatasetOptions | None = None  # a merge has these in place of an input and a tokenizer
    settings: tuple[str, ...] = dataclasses.field(default=(), compare=False)  # what a file or the variables gave

    @classmethod
    def of(
        cls, values: Mapping[str, Any], datasets: DatasetOptions | None = None, settings: Iterable[str] = ()
    ) -> Self:
        """From values by option name, such as `Job.of({"seed": 7}).selection.seed == 7`."""
        groups = {
            group: kind(
                **{OPTIONS[name].field: value for name, value in values.items() if OPTIONS[name].group == group}
            )
            for group, kind in GROUPS.items()
        }
        return cls(**groups, datasets=datasets, settings=tuple(settings))

    def values(self) -> dict[str, Any]:
        return {name: getattr(getattr(self, each.group), each.field) for name, each in OPTIONS.items()}

    def replace(self, **values: Any) -> Self:
        return self.of(self.values() | values, self.datasets, self.settings)

    def log_settings(self) -> None:
        """Log what came from variables and the settings file, so that a forgotten one cannot change the job unseen."""
        for line in self.settings:
            log.info("Settings   %s", line, extra={"verbatim": True})

    def recorded(self, *groups: str) -> dict[str, Any]:
        """The options that can change the output, as a manifest has them: those of these groups, or of all."""
        chosen = (each for each in OPTIONS.values() if each.recorded and each.group in (groups or GROUPS))
        every = self.values()
        values = {each.name: every[each.name] for each in chosen}
        if callable(function := values.get("transform")):
            values["transform"] = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '?')}"
        return values

    @property
    def addresses(self) -> tuple[str, ...]:
        selection = self.selection
        others = (
            *selection.decontaminate,
            *selection.dedup_against,
            *filter(None, [selection.drop_ids]),
            *self.mix.after,
        )
        return *(self.datasets.names if self.datasets else self.input.paths), *others, self.output.prefix


def changed_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options whose values are not the default."""
    return {name: value for name, value in values.items() if value != OPTIONS[name].default}


def refuse_conflicts(job: Job) -> None:
    lengths, columns = job.lengths, job.input.columns
    limited = lengths.min_length or lengths.max_length
    conflicts = {
        "--pack needs --max-length, the most tokens in a row.": lengths.pack and not lengths.max_length,
        "--min-length is above --max-length, so no document would be left.": lengths.pack != "concat"
        and (lengths.min_length or 0) > (lengths.max_length or 2**63),
        "--max-length can be 2^24 at most with --pack.": lengths.pack and (lengths.max_length or 0) > 1 << 24,
        "--append keeps the dataset's documents, and --overwrite replaces them. Give only one of the two "
        "(--no-append overrules a variable or dasktok.yaml).": job.output.append and job.output.overwrite,
        ONE_COLUMN: limited and columns[1:],
        "--count cannot go with --dedup, which has to see every document. De-duplicate first, and then take a part "
        "with `merge --train-tokens`.": job.selection.count and job.selection.dedups,
        "--count cannot go with --drop-ids, which would leave fewer documents than that. Take the rows out first, and "
        "then take a part with `merge --train-tokens`.": job.selection.count and job.selection.drop_ids,
        "With --chat, --columns names the one column that has the messages.": job.chat.enabled and columns[1:],
        "A conversation is one sequence, so --chat cannot go with --split-sentences.": job.chat.enabled
        and job.text.split_sentences,
    }
    for message, applies in conflicts.items():
        if applies:
            raise UsageError(message)


def without_effect(job: Job, has_cluster: bool) -> Iterator[str]:
    """A warning for each given option that has no effect. The job must have its format's defaults filled in."""
    for when, names in idle_options(job, has_cluster).items():
        yield f"{' and '.join(map(as_flag, names))} {'have' if names[1:] else 'has'} no effect {when}."


def idle_options(job: Job, has_cluster: bool) -> dict[str, list[str]]:
    """The given options that have no effect, by the reason."""
    kind, detach = None if has_cluster else job.cluster.kind, job.cluster.detach
    submits = detach or kind in ("slurm", "pbs", "lsf", "sge")
    conditions = {
        "without --shuffle": (job.selection.shuffle or job.mix.is_asked or job.lengths.pack == "fit", ["seed"]),
        "without --chat": (job.chat.enabled, ["chat_template", "chat_option", "train_on", "stop_token", "chat_date"]),
        "without --max-length": (job.lengths.max_length, ["too_long"]),
        "with --pack concat": (job.lengths.pack != "concat", ["too_long"]),
        "without --decontaminate": (job.selection.decontaminate, ["benchmark_columns"]),
        "without --near-dedup": (job.selection.near_dedup, ["minhash"]),
        "without --on-bad-row skip": (job.input.on_bad_row == "skip", ["max_bad_rows"]),
        "without --append-eod": (job.text.append_eod or job.output.format == "llmc", ["eod_token"]),
        "without --split-sentences": (job.text.split_sentences, ["sentence_splitter", "lang", "keep_newlines"]),
        "without --tokenizer-type": (job.text.tokenizer_type, ["legacy_tokenizer"]),
        "except with TikTokenizer or NullTokenizer": (
            job.text.tokenizer_type in ("TikTokenizer", "NullTokenizer"),
            ["vocab_size", "tiktoken_num_special_tokens", "null_tokenizer_eod_id"],
        ),
        "where no batch job is submitted": (submits, ["jobs", "queue", "account", "cores", "memory", "walltime"]),
        "except with --cluster local": (kind == "local", ["workers"]),
    }
    given = changed_options(job.values())
    idle = {
        when: [name for name in names if name in given] for when, (is_met, names) in conditions.items() if not is_met
    }
    return {when: names for when, names in idle.items() if names}


def make_job(
    given: Mapping[str, Any],
    needed: Sequence[str] = REQUIRED,
    used: Collection[str] = TOKENIZE_OPTIONS,
    fallback: Mapping[str, Any] | None = None,
) -> Job:
    """The Job for these flags or keywords. `config` names the settings file; None counts as not given.

    A variable or the file has a say only in the options that are `used`. After them come the values of `fallback`.
    """
    given = dict(given)
    config = given.pop("config", None) or os.environ.get(CONFIG_VARIABLE)
    values, settings = _from_keywords(given), []
    if misplaced := [as_flag(name) for name in values if name not in (*TOKENIZE_OPTIONS, *used)]:
        raise UsageError(f"{misplaced[0]} is for `merge`: tokenize each source by itself, and then mix the datasets.")
    if config and config != os.devnull and os.path.exists(DEFAULT_FILE) and _is_another_file(config):
        settings.append(f"./{DEFAULT_FILE} is not read, because {config} takes its place")
    for source, found in ("variables", _from_variables(os.environ)), (config or DEFAULT_FILE, _from_file(config)):
        taken = {name: value for name, value in found.items() if name in used and name not in values}
        if taken:
            settings.append(f"from {source}: {' '.join(itertools.starmap(as_flags, without_secrets(taken).items()))}")
        values |= taken
    job = job_of({**(fallback or {}), **values}, settings)
    if missing := list(map(as_flag, missing_options(job, needed))):
        raise UsageError(f"Missing {', '.join(missing)}. Give each as a flag, a variable or a key of dasktok.yaml.")
    return job


def job_of(values: Mapping[str, Any], settings: Iterable[str] = ()) -> Job:
    """The Job for values that have been read, with the defaults that follow from them."""
    values = dict(values)
    if values.get("chat"):
        values.setdefault("format", "parquet")
    if values.get("max_length") and values.get("format") in PACKING:
        values.setdefault("pack", PACKING[values["format"]])
    refuse_conflicts(job := Job.of(values, settings=settings))
    return job


def missing_options(job: Job, needed: Sequence[str] = REQUIRED) -> list[str]:
    stands_for = {"tokenizer": TOKENIZER_TYPES[job.text.tokenizer_type or "HuggingFaceTokenizer"]}
    names, values = [name for each in (*needed, "columns") for name in stands_for.get(each, [each])], job.values()
    return [name for name in names if not values[name]]


def make_merge_job(datasets: Any, given: Mapping[str, Any]) -> Job:
    own = MERGE_INPUT
    if stray := [name for name in given if name not in (*MERGE_OPTIONS, *own, "config")]:
        raise UsageError(f"A merge has no option {stray[0]}.{suggestion(stray[0], (*MERGE_OPTIONS, *own, 'config'))}")
    if not (names := OPTIONS["input"].value(datasets, "A dataset")):
        raise UsageError("Name at least one dataset.")
    return merge_job_of(names, make_job(given, ["output_prefix"], MERGE_OPTIONS), given)


def merge_job_of(names: tuple[str, ...], job: Job, given: Mapping[str, Any]) -> Job:
    """Make `job` a merge of these datasets. They decide each option of MERGE_INPUT that is not `given`."""
    if (count := len(job.mix.weights)) not in (0, len(names)):
        raise UsageError(f"--weights gives {count} for {counted(len(names), 'dataset')}. Give one for each, in order.")
    if (count := len(job.mix.max_epochs)) not in (0, 1, len(names)):
        raise UsageError(f"--max-epochs gives {count} for {counted(len(names), 'dataset')}. Give one, or one for each.")
    values = job.values()
    format, tokenizer, columns, source = (None if given.get(name) is None else values[name] for name in MERGE_INPUT)
    datasets = DatasetOptions(names, format, tokenizer, columns or (), source)
    return Job.of({name: values[name] for name in MERGE_OPTIONS}, datasets, job.settings)


def _is_another_file(config: str | os.PathLike[str]) -> bool:
    return Path(config).expanduser().resolve() != Path(DEFAULT_FILE).resolve()


def without_secrets(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options' values as they may be shown or stored."""
    from dasktok.stores import redacted  # which `--help` should not wait for

    def shown(value: Any) -> Any:
        return tuple(map(redacted, value)) if isinstance(value, tuple) else value and redacted(value)

    return {name: shown(value) if OPTIONS[name].is_address else value for name, value in values.items()}


def _from_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, raw in given.items():
        if name not in BY_NAME:
            raise UsageError(f"There is no option {name}.{suggestion(name, BY_NAME)}")
        if raw is not None:
            option = BY_NAME[name]
            values[option.name] = option.value(raw, option.flag)
    return values


def name_of_key(key: str) -> str:
    """A key in a file may be spelt as a flag is."""
    return key.lstrip("-").replace("-", "_")


def _from_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    known = {f"DASKTOK_{name.upper()}": option for name, option in BY_NAME.items()}
    values = {}
    if raw := environment.get("LOG_FILTER_TYPE"):  # OLMo's name
        values["log_filter"] = OPTIONS["log_filter"].value(raw, "LOG_FILTER_TYPE")
    for variable, raw in sorted(environment.items()):
        if not variable.startswith("DASKTOK_") or variable == CONFIG_VARIABLE or not raw:
            continue
        option = known.get(variable)
        if option is None:
            near = suggestion(variable.removeprefix("DASKTOK_"), map(str.upper, BY_NAME))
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
        name = name_of_key(str(key))
        if name not in BY_NAME:
            raise UsageError(f"{path} has the key {key}, which is not an option.{suggestion(name, BY_NAME)}")
        option = BY_NAME[name]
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

"""The Job, which holds every group of options, and the checks of how its options go together."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from dasktok.errors import UsageError
from dasktok.options.groups import (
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
from dasktok.options.option import Option, as_flag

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
TOKENIZE_OPTIONS = tuple(name for name, each in OPTIONS.items() if each.group != "mix")
# Those with which a merge cuts, drops or repeats documents.
MERGE_STEPS = ("dedup", "dedup_against", *(name for name, each in OPTIONS.items() if each.group in ("lengths", "mix")))
MERGE_OPTIONS = (
    *("output_prefix", "tokens_per_file", "shuffle", "seed", "overwrite"),
    *MERGE_STEPS,
    *(name for name, each in OPTIONS.items() if each.group in ("cluster", "display") and name != "detach"),
)
ONE_COLUMN = "Length limits and --pack take one column, as several would no longer line up. Name one with --columns."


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
        """A leftover file or variable would otherwise change the job unseen."""
        for line in self.settings:
            log.info("Settings   %s", line)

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
        others = *self.selection.decontaminate, *self.selection.dedup_against
        return *(self.datasets.names if self.datasets else self.input.paths), *others, self.output.prefix


def changed_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their default."""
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
        "with `merge --train-tokens`.": job.selection.count and (job.selection.dedup or job.selection.dedup_against),
        "With --chat, --columns names the one column that has the messages.": job.chat.enabled and columns[1:],
        "A conversation is one sequence, so --chat cannot go with --split-sentences.": job.chat.enabled
        and job.text.split_sentences,
    }
    for message, applies in conflicts.items():
        if applies:
            raise UsageError(message)


def without_effect(job: Job, has_cluster: bool) -> Iterator[str]:
    """A warning for each. The format's defaults must be filled in."""
    kind, detach = None if has_cluster else job.cluster.kind, job.cluster.detach
    submits = detach or kind in ("slurm", "pbs", "lsf", "sge")
    conditions = {
        "without --shuffle": (job.selection.shuffle or job.mix.is_asked or job.lengths.pack == "fit", ["seed"]),
        "without --chat": (job.chat.enabled, ["chat_template", "chat_option", "train_on", "stop_token", "chat_date"]),
        "without --max-length": (job.lengths.max_length, ["too_long"]),
        "with --pack concat": (job.lengths.pack != "concat", ["too_long"]),
        "without --decontaminate": (job.selection.decontaminate, ["benchmark_columns"]),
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
    for when, (is_met, names) in conditions.items():
        if not is_met and (idle := [as_flag(name) for name in names if name in given]):
            yield f"{' and '.join(idle)} {'have' if idle[1:] else 'has'} no effect {when}."

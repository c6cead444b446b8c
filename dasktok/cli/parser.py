"""The commands and their flags. This imports only the standard library, so that `--help` answers at once."""

import argparse
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dasktok.cli import commands, megatron
from dasktok.options import BUILD_OPTIONS, FIND_OPTIONS, MERGE_OPTIONS, OPTIONS, TOKENIZE_OPTIONS
from dasktok.options.option import Option, as_flag, suggestion, switch
from dasktok.version import __version__

Handler = Callable[[dict[str, Any]], int]

JOB_USAGE = "--input SRC... --tokenizer NAME --output-prefix P [options]"
DATASET = "an output prefix, a manifest, or a token file made by any tool"
PRECEDENCE = (
    "Each flag is also a DASKTOK_* variable and a key of dasktok.yaml, in that order of precedence. "
    "Each switch has a --no- form. Exit status: 0 done, 1 failed, 2 wrong usage, 130 interrupted."
)
EXAMPLES = {
    "tokenize": """\
  dasktok --input 'web/*.jsonl' --tokenizer openai-community/gpt2 \\
      --append-eod --output-prefix out/web
  dasktok --input chats.jsonl --tokenizer Qwen/Qwen3-0.6B --chat \\
      --max-length 4096 --pack --output-prefix out/chats
  dasktok build corpus.yaml --cluster slurm --jobs 8
  dasktok show out/web --doc 0""",
    "merge": """\
  dasktok merge out/web out/code --output-prefix out/all --shuffle
  dasktok merge out/web out/code --output-prefix out/mix --weights 3 1
  dasktok merge out/web --output-prefix out/web-olmo --format olmo""",
}
COMMON = {
    *("input", "columns", "where", "tokenizer", "append_eod", "chat", "max_length", "pack", "shuffle", "validation"),
    *(
        "dedup",
        "near_dedup",
        "datasets",
        "weights",
        "train_tokens",
        "max_epochs",
        "output_prefix",
        "format",
        "overwrite",
    ),
    *("cluster", "jobs", "workers"),
}


@dataclass(frozen=True)
class Command:
    summary: str
    usage: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    handler: Handler


def _job_flags(parser: argparse.ArgumentParser) -> None:
    _option_flags(parser, [OPTIONS[name] for name in TOKENIZE_OPTIONS])
    megatron.add_flags(parser)
    parser.epilog = f"{megatron.summary()} {parser.epilog}"


def _merge_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help=DATASET)
    parser.add_argument(
        "--format", metavar="FORMAT", help="the output's format, as for tokenizing (the first dataset's)"
    )
    _tokenizer_flags(parser, "the tokenizer that made them")
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="take only these columns (all)")
    _option_flags(parser, [OPTIONS[name] for name in MERGE_OPTIONS])


def _build_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="a YAML file with sources and mixes")
    parser.add_argument("names", nargs="*", metavar="NAME", help="make these datasets, and those that they need (all)")
    parser.add_argument("--dry-run", action="store_true", help="say what would be built and why, and write nothing")
    parser.add_argument("--locked", action="store_true", help="build the lock file's versions, and check its checksums")
    replacing = "also replace a dataset that the recipe did not build, or that has lost an input file"
    parser.add_argument("--overwrite", action="store_true", help=replacing)
    _option_flags(parser, [OPTIONS[name] for name in BUILD_OPTIONS])
    parser.epilog = "Only the recipe decides the data. " + PRECEDENCE.replace("Each flag", "Each flag below")


def _option_flags(parser: argparse.ArgumentParser, options: Sequence[Option]) -> None:
    titles = {option.group: "tokenizer" if option.group == "text" else option.group for option in options}
    groups = {group: parser.add_argument_group(title) for group, title in titles.items()}
    for option in options:
        flags, group = [as_flag(name) for name in (option.name, *option.aliases)], groups[option.group]
        help = option.help.replace("%", "%%")
        if option.read is switch:
            group.add_argument(*flags, dest=option.name, action="store_const", const=True, help=help)
            _hidden_switch(parser, "--no-" + option.flag[2:], option.name, False)
        else:
            many: dict[str, Any] = {"nargs": "+", "action": "extend"} if option.is_list else {}
            many |= {"nargs": "?", "const": option.bare} if option.bare else {}
            group.add_argument(*flags, dest=option.name, metavar=option.metavar, help=help, **many)
    parser.add_argument("--config", metavar="FILE", help="the settings file (./dasktok.yaml)")
    parser.add_argument("--help-all", action="help", help="show every flag")
    parser.epilog = PRECEDENCE


def _hidden_switch(parser: argparse.ArgumentParser, flag: str, name: str, value: bool) -> None:
    parser.add_argument(flag, dest=name, action="store_const", const=value, help=argparse.SUPPRESS)


def _status_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output_prefix", metavar="P", help="the job's --output-prefix")
    _json_flag(parser)


def _verify_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=DATASET)
    parser.add_argument("--against-source", action="store_true", help="also tokenize a sample of the input again")
    _tokenizer_flags(parser, "the vocabulary to check ids by")
    _json_flag(parser)


def _info_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="+", metavar="DATASET", help=f"{DATASET}; several make a blend")
    parser.add_argument("--weights", nargs="+", metavar="W", help="a weight for each dataset of a blend (their tokens)")
    parser.add_argument("--train-tokens", metavar="N", help="a budget such as 100B, for the epochs that each gets")
    parser.add_argument("--card", action="store_true", help="print a data card, in Markdown")
    parser.add_argument("--tokenizer", metavar="NAME", help="the tokenizer of another tool's .npy that has no .csv.gz")
    parser.add_argument("--column", metavar="NAME", help="the column to read, if there are several (the first)")
    _json_flag(parser)


def _show_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=DATASET)
    parser.add_argument("--doc", type=int, metavar="N", help="the document with this number, from 0")
    parser.add_argument("--token", type=int, metavar="N", help="the document that holds the token at this offset")
    parser.add_argument("--pack", type=int, metavar="N", help="the pack with this number, and its documents' bounds")
    parser.add_argument("--id", metavar="ID", help="the documents of the row that had this value in --id-column")
    parser.add_argument("--each-token", action="store_true", help="list each token beside its id")
    parser.add_argument("--column", metavar="NAME", help="the column to read, if there are several (the first)")
    _tokenizer_flags(parser, "what to decode them with")
    _json_flag(parser)


def _find_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help=DATASET)
    phrase = "the exact text; put -- before one that begins with a dash"
    parser.add_argument("phrase", nargs="?", metavar="PHRASE", help=phrase)
    benchmark = "in place of a phrase: find the documents that --decontaminate would drop for these benchmarks"
    parser.add_argument("--benchmark", nargs="+", action="extend", metavar="SRC", help=benchmark)
    parser.add_argument("--benchmark-columns", nargs="+", metavar="NAME", help=OPTIONS["benchmark_columns"].help)
    parser.add_argument("--limit", type=int, default=20, metavar="N", help="hits to show (20); all are counted")
    parser.add_argument("--column", metavar="NAME", help="the column to read, if there are several (the first)")
    _tokenizer_flags(parser, "what to decode them with")
    _json_flag(parser)
    _option_flags(parser, [OPTIONS[name] for name in FIND_OPTIONS])


def _inspect_flags(parser: argparse.ArgumentParser) -> None:
    def add(group: Any, name: str, help: str, **more: Any) -> None:
        group.add_argument(*dict.fromkeys([as_flag(name), f"--{name}"]), dest=name, help=help, **more)

    number: dict[str, Any] = {"type": int, "metavar": "N"}
    parser.add_argument("run", metavar="RUN", help="an OLMo or OLMo-core run's folder, or a Megatron run's data cache")
    parser.add_argument("rank", metavar="RANK", type=int, help="a data-parallel rank, or -1 for all")
    parser.add_argument("steps", metavar="STEP", nargs="+", help="a step, counted from 1, or a range such as 1200-1210")
    pair: dict[str, Any] = {"nargs": 2, "action": "append", "metavar": ("SOURCE", "TARGET")}
    add(parser, "mount", "look in SOURCE for data whose path begins with TARGET", **pair)
    add(parser, "tokenizer", "decode with this tokenizer, not the run's own", metavar="NAME")
    add(parser, "sources", "list each example's documents, with their input file and row", action="store_true")
    add(parser, "find", "print only the examples that hold this text", metavar="TEXT")
    add(parser, "json", "print one JSON object for each example", action="store_true")
    olmo, megatron = parser.add_argument_group("OLMo and OLMo-core"), parser.add_argument_group("Megatron")
    add(olmo, "no_data_indices", "work the order out from the checkpoints", action="store_true")
    add(olmo, "checkpoint_num", "the checkpoint to begin at (the latest before the step)", **number)
    add(olmo, "world_size", "data-parallel ranks, where the run's files do not tell", **number)
    add(megatron, "global_batch_size", "the value that the run was launched with", **number)
    add(megatron, "micro_batch_size", "the value that the run was launched with", **number)
    add(megatron, "data_parallel_size", "the value that the run was launched with", **number)
    add(
        megatron, "consumed_samples", "samples before the first STEP, from the log line of the step before it", **number
    )


def _tokenizer_flags(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--tokenizer", metavar="NAME", help=f"for another tool's files: {purpose}")
    parser.add_argument("--tokenizer-from", metavar="SOURCE", help=OPTIONS["tokenizer_from"].help)


def _json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help=OPTIONS["json"].help)


COMMANDS = {
    "tokenize": Command("turn text into a trainer's token files", JOB_USAGE, _job_flags, commands.tokenize),
    "plan": Command("say what a job would do and cost; start and write nothing", JOB_USAGE, _job_flags, commands.plan),
    "stage": Command(
        "download a job's input and tokenizer, so that it needs no network", JOB_USAGE, _job_flags, commands.stage
    ),
    "status": Command("say how far a run is, and whether it is alive", "P", _status_flags, commands.calling("status")),
    "merge": Command(
        "join finished datasets, or convert one to another format",
        "DATASET... --output-prefix P [options]",
        _merge_flags,
        commands.merge,
    ),
    "build": Command(
        "make the datasets of a recipe that are missing or stale",
        "RECIPE [NAME...] [options]",
        _build_flags,
        commands.build,
    ),
    "info": Command(
        "say what a dataset holds and how it was made, or blend several",
        "DATASET...",
        _info_flags,
        commands.calling("info"),
    ),
    "show": Command(
        "print one document or pack, and its source",
        "DATASET (--doc N | --token N | --pack N | --id ID)",
        _show_flags,
        commands.calling("show"),
    ),
    "find": Command(
        "search a dataset for a phrase, or for a benchmark",
        "DATASET (PHRASE | --benchmark SRC...)",
        _find_flags,
        commands.calling("find"),
    ),
    "verify": Command(
        "check a dataset's structure, ids and checksums",
        "DATASET [--against-source]",
        _verify_flags,
        commands.calling("verify"),
    ),
    "inspect": Command(
        "say what a training run read at a step", "RUN RANK STEP... [options]", _inspect_flags, commands.inspect
    ),
}


def parser_of(name: str | None) -> argparse.ArgumentParser:
    """The parser of one command. With no name, it is that of `tokenize`, and its help also lists the commands."""
    command, program = COMMANDS[name or "tokenize"], f"dasktok {name}" if name else "dasktok"
    parser = argparse.ArgumentParser(
        prog=program,
        usage=f"{program} {command.usage}",
        description=_description(name),
        formatter_class=_Formatter,
        allow_abbrev=False,
        add_help=False,
    )
    is_long = command.add_arguments in (_job_flags, _merge_flags)
    action: Any = _ShortHelp if is_long else "help"
    parser.add_argument("-h", "--help", action=action, help="show the common flags" if is_long else "show this")
    parser.add_argument("--version", action="version", version=f"dasktok {__version__}")
    command.add_arguments(parser)
    return parser


def parse(arguments: Sequence[str]) -> tuple[Handler, dict[str, Any]]:
    name = arguments[0] if arguments and not arguments[0].startswith("-") else None
    if name is not None and name not in COMMANDS:
        advice = suggestion(name, COMMANDS) or " Give input files after --input."
        parser_of(None).error(f"there is no command {name!r}.{advice}")
    parser = parser_of(name)
    given, unknown = parser.parse_known_args(arguments[1:] if name else arguments)
    # argparse settles an optional positional argument as absent once a flag comes before it.
    words = unknown[1:] if unknown[:1] == ["--"] else [word for word in unknown if not word.startswith("-")]
    if unknown in (words, ["--", *words]) and name == "build":
        given.names, unknown = [*given.names, *words], []
    elif unknown in (words, ["--", *words]) and len(words) == 1 and getattr(given, "phrase", "") is None:
        given.phrase, unknown = words[0], []
    if unknown:
        flag = unknown[0].partition("=")[0]
        parser.error(f"{flag} is not known here.{suggestion(flag, _flags(parser))}")
    return COMMANDS[name or "tokenize"].handler, vars(given)


def _flags(parser: argparse.ArgumentParser) -> Iterable[str]:
    return (flag for action in parser._actions for flag in action.option_strings)


def _description(name: str | None) -> str:
    if name not in COMMANDS:
        listed = "\n".join(f"  {name:<10}{command.summary}" for name, command in COMMANDS.items())
        return f"examples:\n{EXAMPLES['tokenize']}\n\ncommands (with none, it tokenizes):\n{listed}"
    summary = f"{COMMANDS[name].summary.capitalize()}."
    return f"{summary}\n\nexamples:\n{EXAMPLES[name]}" if name in EXAMPLES else summary


class _ShortHelp(argparse.Action):
    """One screen: the examples, and those of the command's flags that are common."""

    def __init__(self, option_strings: Sequence[str], dest: str, help: str) -> None:
        super().__init__(option_strings, argparse.SUPPRESS, nargs=0, default=argparse.SUPPRESS, help=help)

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        more = f"`{parser.prog} --help-all` lists every flag."
        short = argparse.ArgumentParser(
            parser.prog, parser.usage, parser.description, more, formatter_class=_Formatter, add_help=False
        )
        group = short.add_argument_group("common flags")
        for action in parser._actions:
            if action.dest in COMMON and action.help != argparse.SUPPRESS:
                action.option_strings = action.option_strings[:1]
                group._add_action(action)
        short.print_help()
        short.exit()


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=24)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if "\n" in text else textwrap.fill(text, width, break_on_hyphens=False)

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        if not action.option_strings or action.nargs in (0, 2):
            return super()._format_action_invocation(action)
        return f"{', '.join(action.option_strings)} {action.metavar}{'...' if action.nargs == '+' else ''}"

"""Every option, in the group of the code that uses it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from dasktok.display import ranks
from dasktok.errors import UsageError
from dasktok.options.input_formats import INPUT_FORMATS
from dasktok.options.option import (
    as_flag,
    assignments,
    day,
    epochs,
    fraction,
    function,
    natural,
    number_or_share,
    one_of,
    option,
    positive,
    seconds,
    size,
    switch,
    text,
    text_encoding,
    texts,
    weights,
    whole_count,
)

OUTPUT_FORMATS = ("megatron", "olmo", "datatrove", "parquet", "megatron-bridge", "llmc", "nanogpt", "mds", "litdata")

# Each of Megatron's tokenizer types, and the options that it is built from.
TOKENIZER_TYPES = {
    "HuggingFaceTokenizer": ("tokenizer",),
    "GPT2BPETokenizer": ("vocab_file", "merge_file"),
    "BertWordPieceLowerCase": ("vocab_file",),
    "BertWordPieceCase": ("vocab_file",),
    "GPTSentencePieceTokenizer": ("tokenizer",),
    "SentencePieceTokenizer": ("tokenizer",),
    "Llama2Tokenizer": ("tokenizer",),
    "TikTokenizer": ("tokenizer",),
    "NullTokenizer": ("vocab_size",),
}


def output_format(raw: Any) -> str:
    return one_of(*OUTPUT_FORMATS, "olmo-core")(raw).removesuffix("-core")


def packing(raw: Any) -> str | None:
    if raw in ("fit", "concat"):
        return str(raw)
    try:
        return "fit" if switch(raw) else None
    except ValueError:
        raise ValueError("expected fit or concat") from None


def bands_and_rows(raw: Any) -> str:
    found = re.fullmatch(r"([1-9][0-9]*)[x×]([1-9][0-9]*)", str(raw).strip().lower())
    if not found or int(found[1]) > 128 or int(found[2]) > 64:
        raise ValueError("expected BANDSxROWS, such as 14x8, with at most 128 bands and 64 rows")
    return f"{found[1]}x{found[2]}"


# fmt: off
@dataclass(frozen=True)
class InputOptions:
    """Which rows are read, and how."""

    paths: tuple[str, ...] = option(
        (), texts, "files, folders, globs, URLs, or a Hugging Face dataset", metavar="SRC", name="input")
    dataset_config: str | None = option(
        None, text, "the configuration of a Hugging Face dataset", metavar="NAME")
    split: str | None = option(
        None, text, "the dataset's split (train), a slice such as 'train[:1%]', or a sum such as train+test",
        metavar="SPLIT")
    data_files: tuple[str, ...] = option(
        (), texts, "take only these of the dataset's files, such as 'en/*-0000?-*'", metavar="GLOB")
    revision: str | None = option(
        None, text, "the dataset's branch, tag or commit on the hub (main)", metavar="REV")
    columns: tuple[str, ...] = option(
        ("text",), texts, "the columns to tokenize, each to its own output (text); a.b reaches a nested key",
        metavar="NAME", aliases=("json_keys",))
    id_column: str | None = option(
        None, text, "keep each row's own id, from this column, with its source", metavar="NAME")
    include: tuple[str, ...] = option(
        (), texts, "from folders and globs, take only the files that match, such as '*.py'",
        metavar="GLOB")
    exclude: tuple[str, ...] = option(
        (), texts, "from folders and globs, leave out the files and folders that match",
        metavar="GLOB")
    input_format: str | None = option(
        None, one_of(*INPUT_FORMATS),
        f"read every file as {', '.join(INPUT_FORMATS)} (told from its content and name)", metavar="KIND")
    text_unit: str = option(
        "file", one_of("file", "line", "paragraph"),
        "what makes a document of a text file: file (default), line or paragraph", metavar="UNIT")
    encoding: str | None = option(
        None, text_encoding, "the encoding of files with no byte-order mark, such as cp1252 (UTF-8)",
        metavar="NAME")
    where: str | None = option(
        None, text, "keep the rows for which this is true, such as \"score >= 3 and language in ['en', 'de']\"",
        metavar="EXPR")
    transform: str | Callable[..., Any] | None = option(
        None, function, "a function from a row to its text, or to None to drop it",
        metavar="MODULE:FUNCTION")
    on_bad_row: str = option(
        "fail", one_of("fail", "skip"), "fail (default), or skip the row and list it",
        metavar="ACTION")
    max_bad_rows: str | None = option(
        None, number_or_share, "fail all the same past this many skipped rows, such as 10 or 0.1%",
        metavar="N", recorded=False)
    stage_dir: str | None = option(
        None, text, "where `dasktok stage` keeps its copies (~/.cache/dasktok/staged)", metavar="DIR", recorded=False)

    def __post_init__(self) -> None:
        if self.transform and len(self.columns) > 1:
            raise UsageError("--transform gives one text for each row, so --columns can name only one output.")
        if len(set(self.columns)) < len(self.columns):
            raise UsageError(f"--columns names a column twice: {' '.join(self.columns)}.")


@dataclass(frozen=True)
class TextOptions:
    """How a text becomes ids. A switch left at None takes the output format's default."""

    tokenizer: str | None = option(
        None, text, "a hub name, a folder, or a file: tokenizer.json, SentencePiece, tiktoken or Tekken",
        metavar="NAME", aliases=("tokenizer_model", "tokenizer_name_or_path"))
    tokenizer_from: str | None = option(
        None, one_of("file", "transformers"),
        "for a hub name or a folder, follow its tokenizer.json (file) or AutoTokenizer (transformers; "
        "file for olmo and datatrove)", metavar="SOURCE")
    tokenizer_type: str | None = option(
        None, one_of(*TOKENIZER_TYPES), f"as in Megatron: {', '.join(TOKENIZER_TYPES)}",
        metavar="TYPE")
    vocab_file: str | None = option(
        None, text, "the vocabulary, for a --tokenizer-type that takes one", metavar="FILE")
    merge_file: str | None = option(
        None, text, "the merges, for GPT2BPETokenizer", metavar="FILE")
    legacy_tokenizer: bool = option(
        False, switch, "a --tokenizer-type behaves as in Megatron up to 0.14 (as in the newest)")
    tiktoken_pattern: str | None = option(
        None, text, "how to split a text, for an unknown rank file: a name such as llama3, or a regex",
        metavar="PATTERN")
    tokenizer_special_tokens: tuple[str, ...] = option(
        (), texts, "the special tokens of an unknown rank file, in order; other tokenizers get them added",
        metavar="TOKEN", aliases=("tiktoken_special_tokens",))
    vocab_size: int | None = option(
        None, positive, "the vocabulary size of NullTokenizer, or of TikTokenizer (131072)", metavar="N")
    tiktoken_num_special_tokens: int = option(
        1000, natural, "the ids that TikTokenizer keeps for special tokens (1000)", metavar="N")
    tokenizer_sentencepiece_legacy: bool = option(
        False, switch, "let a SentencePiece model take --tokenizer-special-tokens")
    tokenizer_sentencepiece_ignore_extra_whitespaces: bool = option(
        True, switch, "let a SentencePiece model squeeze runs of spaces, if it was trained to (on)")
    null_tokenizer_eod_id: int | None = option(
        None, natural, "the end token of NullTokenizer (its last id)", metavar="ID")
    trust_remote_code: bool = option(
        False, switch, "allow a tokenizer that brings its own code", recorded=False)
    append_eod: bool | None = option(
        None, switch, "end each document with the end token (as the format's own tool does)")
    eod_token: str | None = option(
        None, text, "the end token (the tokenizer's EOS, or else its SEP)", metavar="TOKEN")
    bos_token: str | None = option(
        None, text, "begin each document with this token", metavar="TOKEN")
    add_special_tokens: bool | None = option(
        None, switch, "let the tokenizer add its own BOS, [CLS] or </s> (as the format's own tool does)")
    special_tokens_as_text: bool = option(
        False, switch, "encode a literal <|endoftext|> in a document as ordinary text")
    strip: bool | None = option(
        None, switch, "remove whitespace from both ends of each text (off; on for olmo)")
    split_sentences: bool = option(
        False, switch, "one sequence for each sentence")
    sentence_splitter: str = option(
        "sentencex", one_of("sentencex", "punkt"),
        "sentencex (default), or punkt for Megatron's exact boundaries", metavar="NAME")
    lang: str = option(
        "english", text, "the language of the sentences: a name or a code (english)", metavar="LANGUAGE")
    keep_newlines: bool = option(
        False, switch, "keep the whitespace after a sentence on its end")
    engine: str = option(
        "auto", one_of("auto", "reference"),
        "auto takes a fast engine where it is known to be exact; reference never does",
        metavar="ENGINE", recorded=False)

    def __post_init__(self) -> None:
        stray = [name for name in ("vocab_file", "merge_file") if getattr(self, name)]
        if stray and not self.tokenizer_type:
            raise UsageError(f"{as_flag(stray[0])} needs --tokenizer-type, such as GPT2BPETokenizer.")

    @property
    def added_special_tokens(self) -> tuple[str, ...]:
        """The special tokens to add to a Hugging Face tokenizer. Megatron up to 0.14 added none."""
        return () if self.legacy_tokenizer else self.tokenizer_special_tokens


@dataclass(frozen=True)
class ChatOptions:
    """How a conversation becomes a text, and which of its tokens are targets."""

    enabled: bool = option(
        False, switch, "rows are conversations: render them with a chat template, and mark the targets", name="chat")
    template: str | None = option(
        None, text, "a Jinja template (the tokenizer's own)", metavar="FILE", name="chat_template")
    variables: tuple[str, ...] = option(
        (), assignments, "variables for the template, such as enable_thinking=false",
        metavar="KEY=VALUE", name="chat_option")
    train_on: str = option(
        "assistant", one_of("assistant", "last", "all"),
        "the targets: every assistant turn (default), the last of them, or all tokens", metavar="TURNS")
    stop_tokens: tuple[str, ...] = option(
        (), texts, "for a template that ends no turn: one of these after an answer is a target, and the first ends "
        "a last answer", metavar="TOKEN", name="stop_token")
    date: str | None = option(
        None, day, "what a template's clock says (the day of the first run)", metavar="YYYY-MM-DD", name="chat_date")


@dataclass(frozen=True)
class LengthOptions:
    """How long a document and a row of the output may be, in tokens, special ones included."""

    min_length: int | None = option(
        None, whole_count, "drop a document of fewer tokens", metavar="N")
    max_length: int | None = option(
        None, whole_count, "the most tokens in a document, and in a pack", metavar="N")
    too_long: str | None = option(
        None, one_of("split", "drop", "truncate"),
        "what becomes of a longer document: split, drop or truncate (split; drop for conversations)", metavar="ACTION")
    pack: str | None = option(
        None, packing, "make rows of at most --max-length: of whole documents (fit, or a bare --pack), or by "
        "cutting the stream (concat)", metavar="HOW", bare="fit")

    def settled(self, is_chat: bool) -> Self:
        """Fill in the default of `too_long`: split a text, which loses no token, and drop a conversation."""
        if not self.max_length or self.too_long or self.pack == "concat":
            return self
        return replace(self, too_long="drop" if is_chat else "split")


@dataclass(frozen=True)
class SelectionOptions:
    """Which documents are kept, on which side and in what order."""

    shuffle: bool = option(
        False, switch, "shuffle the documents of the whole corpus")
    seed: int = option(
        1234, natural, "the seed of the shuffle, the mix and the order of packs (1234)", metavar="N")
    count: int | None = option(
        None, whole_count, "only the first N documents, after any shuffle",
        metavar="N")
    validation: float | None = option(
        None, fraction, "the share of the documents for P_valid; the rest is P_train",
        metavar="F")
    decontaminate: tuple[str, ...] = option(
        (), texts, "drop documents that share 13 words in a row with these benchmarks", metavar="SRC")
    benchmark_columns: tuple[str, ...] = option(
        (), texts, "the benchmarks' columns whose texts are looked for (all)", metavar="NAME")
    dedup: bool = option(
        False, switch, "keep only the first of the documents with equal ids")
    dedup_against: tuple[str, ...] = option(
        (), texts, "as --dedup, and also drop the documents that these finished datasets hold", metavar="DATASET")
    near_dedup: bool = option(
        False, switch, "as --dedup, and also drop a document that is nearly the same as an earlier one")
    minhash: str = option(
        "14x8", bands_and_rows, "how near: more bands find more twins, and more rows only closer ones (14x8)",
        metavar="BANDSxROWS")
    drop_ids: str | None = option(
        None, text, "leave out the rows whose --id-column value is a line of this file", metavar="FILE")

    @property
    def dedups(self) -> bool:
        return bool(self.dedup or self.dedup_against or self.near_dedup)


@dataclass(frozen=True)
class MixOptions:
    """How much of each dataset `merge` draws. Any of them makes the merge a mix, which is shuffled."""

    weights: tuple[str, ...] = option(
        (), weights, "each dataset's share of the tokens, such as 70 20 10 (as their sizes)",
        metavar="W", recorded=False)
    train_tokens: int | None = option(
        None, whole_count, "the size of the mix, such as 20B (the most that fit)", metavar="N", recorded=False)
    max_epochs: tuple[str, ...] = option(
        (), epochs, "how often a dataset may be used: one number, or one for each (1)", metavar="E", recorded=False)
    after: tuple[str, ...] = option(
        (), texts, "draw what these mixes have not used, before anything that they have", metavar="MIX", recorded=False)

    @property
    def is_asked(self) -> bool:
        return bool(self.weights or self.train_tokens or self.max_epochs or self.after)


@dataclass(frozen=True)
class OutputOptions:
    """The files that are written."""

    prefix: str = option(
        "", text, "the path that every output file's name begins with",
        metavar="P", recorded=False, name="output_prefix")
    format: str = option(
        "megatron", output_format, f"{', '.join(OUTPUT_FORMATS)} (megatron; parquet with --chat)",
        metavar="FORMAT")
    tokens_per_file: int | None = option(
        None, whole_count, "cut the output between documents into files of at most this many "
        "tokens, such as 2B or 1e9 (the format's own)", metavar="N")
    overwrite: bool = option(
        False, switch, "replace a finished output, also with the same job done again", explicit=True, recorded=False)
    append: bool = option(
        False, switch, "bring a finished output up to date, by tokenizing only the new input files", recorded=False)

    def __post_init__(self) -> None:
        if self.prefix and self.prefix.rpartition("/")[2] in ("", ".", ".."):
            example = f"{self.prefix.rstrip('/')}/corpus"
            raise UsageError(f"--output-prefix is the start of the files' names, not a folder: try {example}.")
        if any("\ud800" <= each <= "\udfff" for each in self.prefix.rpartition("/")[2]):
            raise UsageError("--output-prefix ends in a name that is not UTF-8, which the manifest cannot list.")


@dataclass(frozen=True)
class ClusterOptions:
    """Where the work runs."""

    kind: str = option(
        "local", text, "local (default), slurm, pbs, lsf, sge, or a Dask scheduler's address",
        metavar="KIND", name="cluster")
    jobs: int | None = option(
        None, positive, "batch jobs to submit (1)", metavar="N")
    queue: str | None = option(
        None, text, "the jobs' partition; like the other job flags, it overrides jobqueue.yaml",
        metavar="NAME")
    account: str | None = option(
        None, text, "who is charged for the jobs", metavar="NAME")
    cores: int | None = option(
        None, positive, "cores for each job; every core runs one worker", metavar="N")
    memory: str | None = option(
        None, text, "memory for each job, such as 8GiB", metavar="SIZE")
    walltime: str | None = option(
        None, text, "each job's time limit, such as 01:00:00; one that runs out is replaced",
        metavar="TIME")
    interface: str | None = option(
        None, text, "the network on which the nodes reach this machine, such as ib0", metavar="NAME")
    workers: int | None = option(
        None, positive, "local processes (the cores that this process may use)", metavar="N")
    detach: bool = option(
        False, switch, "submit the driver itself as a SLURM job, and return")
    partition_size: int | None = option(
        None, size, "input for one task, such as 64MB (chosen from the input and the cluster)",
        metavar="SIZE")
    stall_timeout: float = option(
        45.0, seconds, "seconds of silence before a worker's task goes to another (45); 0 is never",
        metavar="S")


@dataclass(frozen=True)
class DisplayOptions:
    """What a run shows and logs."""

    log_interval: float = option(
        10.0, seconds, "seconds between progress lines off a terminal (10); 0 shows no progress",
        metavar="S")
    log_filter: str | None = option(
        None, ranks.log_filter, "whose information is shown: rank0_only (default), local_rank0_only, "
        "all_ranks, global ranks (0,5) or local ranks (local:0,1)", metavar="RANKS")
    log_dir: str | None = option(
        None, text, "keep a full log of the driver and of each worker here", metavar="DIR")
    json: bool = option(
        False, switch, "print the result as one JSON object")
# fmt: on


@dataclass(frozen=True)
class DatasetOptions:
    """What `merge` reads. The datasets decide what is not given, so no variable or settings file has a say in these."""

    names: tuple[str, ...]
    format: str | None
    tokenizer: str | None
    columns: tuple[str, ...]
    tokenizer_from: str | None

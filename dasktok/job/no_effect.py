"""Options that do nothing without another. Someone who gives one has probably forgotten the other."""

from collections.abc import Iterator

from dasktok.job.job import Job, changed_options
from dasktok.job.option import as_flag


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

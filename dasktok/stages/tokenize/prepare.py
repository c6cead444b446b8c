"""From options to a checked input, a tokenizer and partitions. Nothing is started or written here."""

import dataclasses
import datetime
import logging
import os
from collections.abc import Callable, Container
from functools import cached_property
from typing import Any

from dasktok.chat.documents import Chat
from dasktok.chat.options import chat_of, warnings_of
from dasktok.core.units import counted, readable_size
from dasktok.engines import Splitter, TokenizerWithEngine, with_engine
from dasktok.engines.choice import FAST, compiled
from dasktok.errors import InputError, UsageError
from dasktok.formats import FORMATS, Format
from dasktok.formats.output import OutputSpec, check_holds
from dasktok.options import ChatOptions, Job, as_flag, changed_options
from dasktok.sources import (
    InputFile,
    NothingToRead,
    Partition,
    ReadOptions,
    Source,
    Span,
    Transform,
    advice_for_code,
    check,
    in_memory_source,
    partition,
    resolve,
)
from dasktok.sources.eval_sets import Benchmark, read_benchmarks
from dasktok.sources.staged import staged_tokenizer
from dasktok.stages.lengths import Limits, splits_late
from dasktok.stages.tokenize.row_steps import RowSteps
from dasktok.stores import absolute, unpinned
from dasktok.tokenizers import Recipe, load_tokenizer
from dasktok.tokenizers.library import ChatSettings
from dasktok.tokenizers.megatron_types import version_note
from dasktok.workspace import Plan, Workspace
from dasktok.workspace.plan import earlier_time

MOST_PARTITIONS = 1_000_000
LARGEST_SPOOL = 32_000_000
# Unsplit input past this takes one task too long to risk, even with work enough for all the others.
LONGEST_ALONE = {"reference": 100_000_000}
LONGEST_ALONE_WHEN_FAST = 2_000_000_000
TASKS_A_SECOND = 100  # that the driver and its scheduler keep up with
FAST_RATE, SLOW_RATE = 300_000_000, 100_000_000  # bytes a second for one worker: on the fast engine, and at most else
log = logging.getLogger(__name__)
NO_SEPARATOR = "Documents have no separator, so a trainer that packs them cannot tell where one ends. Add --append-eod."
WORTH_COMPILING = 16_000_000  # bytes of input, which the reference engine takes about as long to encode
TEMPLATE_DECIDES = {"append_eod": False, "bos_token": None, "add_special_tokens": False, "strip": False}
# Waits for a tokenizer that another process has begun to load, and gives None if that failed.
Loading = Callable[[], TokenizerWithEngine | None]


def partition_size(asked: int | None, total: int, workers: int, rate: int = SLOW_RATE) -> int:
    """Choose the size: eight tasks a worker keep the tail short, unless they end faster than the driver sends them."""
    if not asked:
        keeps_up = workers * rate // TASKS_A_SECOND
        wanted = max(total // (8 * workers), min(keeps_up, total // workers) if rate == FAST_RATE else 0) + 1
        return min(max(64_000_000, keeps_up, total // 100_000), max(1_000_000, wanted))
    if total // asked > MOST_PARTITIONS:
        raise UsageError(
            f"--partition-size {readable_size(asked)} would make more than {MOST_PARTITIONS:,} "
            f"partitions of this input. Use more than {readable_size(total / MOST_PARTITIONS)}, or leave it out."
        )
    return asked


def make_plan(
    source: Source, asked_size: int | None, workers: int, engine: str, output_prefix: str, beside: int = 0
) -> Plan:
    size = source.in_memory.partition_size if source.in_memory else None
    size = size or partition_size(asked_size, source.size + beside, workers, FAST_RATE if engine == FAST else SLOW_RATE)
    fair_share = 0 if asked_size else source.size // (2 * workers)
    # In a bucket, the requests of more tasks would cost what a shorter tail saves.
    on_disk = all(map(os.path.isabs, [output_prefix, *(file.url for file in source.files)]))
    partitions = partition(source, size, finer=workers if on_disk and not asked_size and beside < source.size else 0)
    return Plan(
        unpack_above=max(2 * size, min(fair_share, LONGEST_ALONE.get(engine, LONGEST_ALONE_WHEN_FAST))),
        spool_size=min(LARGEST_SPOOL, 4 * size),
        cuts=tuple(tuple((s.file_index, s.start, s.stop) for s in cut.spans) for cut in partitions),
    )


def planned_partitions(plan: Plan, source: Source) -> list[Partition]:
    return [
        Partition(index, tuple(Span(file, source.files[file], start, stop) for file, start, stop in spans))
        for index, spans in enumerate(plan.cuts)
    ]


def unpacked_files(plan: Plan, source: Source) -> list[InputFile]:
    """List the files that are sure to be unpacked into spools. Only a worker finds out about a huge row group."""
    spans = (span for spans in plan.cuts for span in spans)
    return [source.files[file] for file, start, stop in spans if stop - start > plan.unpack_above]


def most_tasks(plan: Plan, source: Source) -> int:
    return len(plan.cuts) + sum(4 * file.size // plan.spool_size for file in unpacked_files(plan, source))


def completed(job: Job) -> Job:
    """The job with its format's defaults filled in, and a prefix that means the same on every worker."""
    if job.chat.enabled:  # the template alone decides the text
        job = job.replace(**TEMPLATE_DECIDES, tokenizer_from=job.text.tokenizer_from or "transformers")
    job = dataclasses.replace(job, lengths=job.lengths.settled(job.chat.enabled))
    format, given = FORMATS[job.output.format], job.recorded()
    if job.text.split_sentences and not format.keeps_sequences:
        raise UsageError(f"--format {format.name} cannot mark sentences. Drop --split-sentences, or use megatron.")
    check_holds(format, _is_masked(job.chat, format), len(job.input.columns), job.output.tokens_per_file)
    unset = {name: value for name, value in format.defaults(job.text.append_eod).items() if given[name] is None}
    return job.replace(output_prefix=job.output.prefix and absolute(job.output.prefix), **unset)


def _is_masked(chat: ChatOptions, format: Format) -> bool:
    """Whether the output has a loss mask. If every token is a target, a format that cannot hold one needs none."""
    return chat.enabled and (format.holds_mask or chat.train_on != "all")


def job_tokenizer(job: Job, copy: str | None = None) -> TokenizerWithEngine:
    """Load the tokenizer without compiling the fast engine. Only the input's size tells whether that is worth it."""
    copy = copy or staged_tokenizer(job.input.stage_dir, job.text.tokenizer)
    options, format = job.text, job.output.format
    if job.chat.enabled:  # the template's special tokens are their ids, whatever a format does with a plain text's
        options = dataclasses.replace(options, special_tokens_as_text=False)
        format = "parquet" if FORMATS[format].special_tokens_as_text else format
    return with_engine(load_tokenizer(options, format, copy), options.engine, may_compile=False)


class Prepared:
    """A completed job with its input. The tokenizer is loaded on first use, so that workers can start meanwhile."""

    def __init__(
        self, job: Job, python_input: Any = None, loading: Loading | None = None, done: Container[str] = ()
    ) -> None:
        """Files whose addresses are in `done` are `listed`, but are no part of `source`, and are not opened."""
        self.job, self._loading = completed(job), loading
        if overruled := [as_flag(name) for name in TEMPLATE_DECIDES if job.chat.enabled and getattr(job.text, name)]:
            log.warning("With --chat the template alone decides the text, so %s is left out.", " and ".join(overruled))
        options, selection = job.input, job.selection
        transform = Transform.of(options.transform) if options.transform else None
        self.reading = dataclasses.replace(
            ReadOptions.of(options, self.job.output.format, job.chat.enabled), transform=transform
        )
        if selection.count and not selection.shuffle:  # a bad row is judged later, as it may lie beyond the count
            self.reading = dataclasses.replace(self.reading, on_bad_row="skip")
        code_advice = ""
        if python_input is None:
            try:
                self.listed = listed = resolve(options, self.job.output.prefix)
            except NothingToRead as nothing:
                advice = advice_for_code(nothing.left_out, 0, _as_given(job))
                raise InputError(nothing.problem + advice) if advice else nothing from None
            new = tuple(file for file in listed.files if unpinned(file.name) not in done)
            self.source = dataclasses.replace(listed, files=new)
            code_advice = advice_for_code(listed.left_out, len(listed.files), _as_given(job))
            try:
                if new:
                    check(self.source, self.reading)
            except InputError as error:  # such as for the package.json among the code
                problem = getattr(error, "problem", error)
                raise InputError(f"{problem}{code_advice}") if code_advice else error from None
        else:
            self.listed = self.source = in_memory_source(python_input, options.split, self.reading)
        _announce(self.source, "new file" if done else None, code_advice)

    @cached_property
    def tokenizer(self) -> TokenizerWithEngine:
        tokenizer = (self._loading and self._loading()) or job_tokenizer(self.job)
        log.info("Tokenizer  %s", tokenizer.recipe.describe())
        is_small = self.source.size < WORTH_COMPILING and not (self.source.in_memory and self.source.in_memory.graph)
        needs_words = self.job.selection.decontaminate or self.job.selection.near_dedup
        tokenizer = compiled(tokenizer) if needs_words or not is_small else tokenizer
        if note := version_note(self.job.text):
            log.info("Megatron   %s", note)
        log.info("Engine     %s: %s", tokenizer.engine, tokenizer.reason)
        for warning in (*tokenizer.warnings, *self.separator_warnings(tokenizer.recipe)):
            log.warning("%s", warning)
        return tokenizer

    def separator_warnings(self, recipe: Recipe) -> tuple[str, ...]:
        """Warn if documents have no separator. A tokenizer that ends each text itself, as T5's does, needs none."""
        job = self.job
        separated = job.text.append_eod or job.chat.enabled or FORMATS[job.output.format].leads_with_separator
        return () if separated or recipe.suffix_ids else (NO_SEPARATOR,)

    @cached_property
    def chat(self) -> Chat | None:
        if not self.job.chat.enabled:
            return None
        options, prefix = self.job.chat, self.job.output.prefix
        now = options.date or (prefix and earlier_time(Workspace.at(prefix))) or datetime.date.today().isoformat()
        chat = chat_of(options, self.tokenizer, now, self.job.text.special_tokens_as_text)
        for warning in warnings_of(chat, options):
            log.warning("%s", warning)
        return chat

    @property
    def chat_settings(self) -> ChatSettings | None:
        """The chat settings that made the ids."""
        own = self.tokenizer.chat
        return self.chat.over(own) if own and self.chat else own

    @cached_property
    def benchmarks(self) -> list[Benchmark]:
        selection = self.job.selection
        columns = selection.benchmark_columns if selection.decontaminate else ()
        return read_benchmarks(selection.decontaminate, columns, self.job.input.stage_dir)

    @cached_property
    def output(self) -> OutputSpec:
        job = self.job
        return OutputSpec(
            prefix=job.output.prefix,
            format_name=job.output.format,
            dtype=FORMATS[job.output.format].dtype(self.tokenizer.recipe.vocab_size),
            columns=job.input.columns,
            validation=job.selection.validation,
            sentences=job.text.split_sentences,
            tokens_per_file=job.output.tokens_per_file,
            masked=_is_masked(job.chat, FORMATS[job.output.format]),
            pack_length=job.lengths.max_length if job.lengths.pack else None,
        )

    @cached_property
    def steps(self) -> RowSteps:
        """The steps for each row, without the benchmarks, which a run first has to store."""
        splitter = Splitter.of(self.job.text) if self.job.text.split_sentences else None
        limits = self.limits and (self.limits.before_splitting if splits_late(self.job) else self.limits)
        return RowSteps(self.output.dtype.name, splitter, self.reading.on_bad_row == "skip", self.chat, limits=limits)

    @property
    def limits(self) -> Limits | None:
        return Limits.of(self.job.lengths)


def _as_given(job: Job) -> dict[str, Any]:
    """The options that decide the job's output, for a command in a message."""
    places = {"input": job.input.paths, "tokenizer": job.text.tokenizer, "output_prefix": job.output.prefix}
    return changed_options(job.recorded()) | {name: value for name, value in places.items() if value}


def _announce(source: Source, noun: str | None, advice: str) -> None:
    what = counted(len(source.files), noun or "file") if noun or source.files[1:] else source.files[0].name
    what = f"{source.dataset.name}, {source.dataset.split}: {what}" if source.dataset else what
    log.info("Input      %s", what if source.in_memory else f"{what} ({readable_size(source.size)})")
    if source.left_out:
        examples = ", ".join(source.left_out[:3]) + (", ..." if len(source.left_out) > 3 else "")
        log.warning("Left out %s (see --include): %s", counted(len(source.left_out), "file"), examples)
    if advice:
        log.warning("%s", advice.strip())

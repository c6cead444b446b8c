"""From options to an input and a tokenizer, checked and told to the user. Nothing is started or written here."""

import dataclasses
import datetime
import logging
from collections.abc import Callable, Container
from functools import cached_property
from typing import Any

from dasktok.chat.chat import Chat
from dasktok.chat.options import chat_of, warnings_of
from dasktok.engines import Splitter, TokenizerWithEngine, with_engine
from dasktok.engines.choice import NOT_COMPILED
from dasktok.errors import UsageError
from dasktok.formats import FORMATS
from dasktok.formats.output import OutputSpec, check_holds
from dasktok.job import Job, as_flag
from dasktok.row_steps import Limits, RowSteps, splits_late
from dasktok.sources import Reading, Source, Transform, check, in_memory_source, resolve
from dasktok.sources.benchmarks import Benchmark, read_benchmarks
from dasktok.sources.staged import staged_tokenizer
from dasktok.stores import absolute, unpinned
from dasktok.tokenizers import load_tokenizer
from dasktok.tokenizers.chat_settings import ChatSettings
from dasktok.tokenizers.megatron_types import version_note
from dasktok.units import counted, readable_size
from dasktok.workspace import Workspace
from dasktok.workspace.plan import earlier_time

log = logging.getLogger(__name__)

NO_SEPARATOR = "Documents have no separator, so a trainer that packs them cannot tell where one ends. Add --append-eod."
WORTH_COMPILING = 16_000_000  # bytes of input, which the reference engine takes about as long to encode
TEMPLATE_DECIDES = {"append_eod": False, "bos_token": None, "add_special_tokens": False, "strip": False}

# Waits for a tokenizer that another process has begun to load, and gives None if that failed.
Loading = Callable[[], TokenizerWithEngine | None]


def completed(job: Job) -> Job:
    """The job with its format's defaults filled in, and a prefix that means the same on every worker."""
    if job.chat.enabled:  # the template alone decides the text
        job = job.replace(**TEMPLATE_DECIDES, tokenizer_from=job.text.tokenizer_from or "transformers")
    job = dataclasses.replace(job, lengths=job.lengths.settled(job.chat.enabled))
    format, given = FORMATS[job.output.format], job.recorded()
    if job.text.split_sentences and not format.keeps_sequences:
        raise UsageError(f"--format {format.name} cannot mark sentences. Drop --split-sentences, or use megatron.")
    check_holds(format, _is_masked(job), len(job.input.columns), job.output.tokens_per_file)
    unset = {name: value for name, value in format.defaults(job.text.append_eod).items() if given[name] is None}
    return job.replace(output_prefix=job.output.prefix and absolute(job.output.prefix), **unset)


def _is_masked(job: Job) -> bool:
    """Where every token is a target, a format with no room for a mask loses nothing."""
    return job.chat.enabled and (FORMATS[job.output.format].holds_mask or job.chat.train_on != "all")


def job_tokenizer(job: Job) -> TokenizerWithEngine:
    """It never waits for the fast engine to be compiled: only the size of the input tells whether that is worth it."""
    copy = staged_tokenizer(job.input.stage_dir, job.text.tokenizer)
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
            Reading.of(options, self.job.output.format, job.chat.enabled), transform=transform
        )
        if selection.count and not selection.shuffle:  # a bad row is judged later, as it may lie beyond the count
            self.reading = dataclasses.replace(self.reading, on_bad_row="skip")
        if python_input is None:
            self.listed = listed = resolve(options, self.job.output.prefix)
            new = tuple(file for file in listed.files if unpinned(file.name) not in done)
            self.source = dataclasses.replace(listed, files=new)
            if new:
                check(self.source, self.reading)
        else:
            self.listed = self.source = in_memory_source(python_input, options.split, self.reading)
        _announce(self.source, "new file" if done else None)

    @cached_property
    def tokenizer(self) -> TokenizerWithEngine:
        tokenizer = (self._loading and self._loading()) or job_tokenizer(self.job)
        log.info("Tokenizer  %s", tokenizer.recipe.describe())
        is_small = self.source.size < WORTH_COMPILING and not (self.source.in_memory and self.source.in_memory.graph)
        if tokenizer.reason == NOT_COMPILED and (not is_small or self.job.selection.decontaminate):
            log.info("Compiling  the fast engine for this kind of CPU, which is done once and takes some seconds")
            tokenizer = with_engine(tokenizer, self.job.text.engine)
        if note := version_note(self.job.text):
            log.info("Megatron   %s", note)
        log.info("Engine     %s: %s", tokenizer.engine, tokenizer.reason)
        for warning in (*tokenizer.warnings, *self.separator_warnings):
            log.warning("%s", warning)
        return tokenizer

    @property
    def separator_warnings(self) -> tuple[str, ...]:
        job = self.job
        separated = job.text.append_eod or job.chat.enabled or FORMATS[job.output.format].leads_with_separator
        return () if separated else (NO_SEPARATOR,)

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
        """Those that made the ids."""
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
            masked=_is_masked(job),
            pack_length=job.lengths.max_length if job.lengths.pack else None,
        )

    @cached_property
    def steps(self) -> RowSteps:
        """All but the benchmarks, which a run first has to store."""
        splitter = Splitter.of(self.job.text) if self.job.text.split_sentences else None
        limits = self.limits and (self.limits.before_splitting if splits_late(self.job) else self.limits)
        return RowSteps(self.output.dtype.name, splitter, self.reading.on_bad_row == "skip", self.chat, limits=limits)

    @property
    def limits(self) -> Limits | None:
        return Limits.of(self.job.lengths)


def _announce(source: Source, noun: str | None) -> None:
    what = counted(len(source.files), noun or "file") if noun or source.files[1:] else source.files[0].name
    what = f"{source.dataset.name}, {source.dataset.split}: {what}" if source.dataset else what
    log.info("Input      %s", what if source.in_memory else f"{what} ({readable_size(source.size)})")
    if source.left_out:
        examples = ", ".join(source.left_out[:3]) + (", ..." if len(source.left_out) > 3 else "")
        log.warning("Left out %s (see --include): %s", counted(len(source.left_out), "file"), examples)

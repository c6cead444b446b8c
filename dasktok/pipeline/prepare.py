"""From a Job to its input and its tokenizer, checked and told to the user. Nothing is started or written here."""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import xxhash

from dasktok.engines import LoadedTokenizer, Splitter, load_tokenizer
from dasktok.errors import UsageError
from dasktok.formats import FORMATS
from dasktok.job import Job
from dasktok.options import Decides
from dasktok.sources import Reading, Source, Transform, check, hold, resolve
from dasktok.sources.staged import staged_tokenizer
from dasktok.stores import absolute
from dasktok.units import counted, readable_size

log = logging.getLogger(__name__)

NO_SEPARATOR = "Documents have no separator, so a trainer that packs them cannot tell where one ends. Add --append-eod."
# These options only say where something is. What is there stands for them in a fingerprint.
_ADDRESSES = ("input", "revision", "transform", "tokenizer", "vocab_file", "merge_file")

# Waits for a tokenizer that another process has begun to load, and gives None if that failed.
Loading = Callable[[], LoadedTokenizer | None]


@dataclass(frozen=True)
class Prepared:
    job: Job
    source: Source
    reading: Reading
    tokenizer: LoadedTokenizer

    @property
    def dtype(self) -> np.dtype:
        return FORMATS[self.job.format].dtype(self.tokenizer.recipe.vocab_size)

    @cached_property
    def splitter(self) -> Splitter | None:
        return Splitter.of(self.job) if self.job.split_sentences else None

    @cached_property
    def shards_fingerprint(self) -> str:
        # The first rows of a shuffled order are picked before they are tokenized.
        return self.fingerprint if self.job.shuffle and self.job.count else self._fingerprint(Decides.TOKENS)

    @cached_property
    def fingerprint(self) -> str:
        return self._fingerprint(Decides.TOKENS, Decides.LAYOUT)

    def _fingerprint(self, *what: Decides) -> str:
        """Options at their default are left out, so that a release with a new option still knows its earlier work."""
        defaults = {field.name: field.default for field in dataclasses.fields(Job)}
        options = {name: value for name, value in self.job.deciding(*what).items() if value != defaults[name]}
        described = {
            "options": {name: value for name, value in options.items() if name not in _ADDRESSES},
            "recipe": dataclasses.replace(self.tokenizer.recipe, tokenizer=""),
            "files": [
                (file.name, file.size, file.version, *(file.rows or ()), *file.options) for file in self.source.files
            ],
            "transform": getattr(self.reading.transform, "fingerprint", None),
            "splitter": self.splitter,
        }
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(described, order="sorted"))


def completed(job: Job) -> Job:
    """The job with its format's defaults filled in, and a prefix that means the same on every worker."""
    format = FORMATS[job.format]
    if job.split_sentences and not format.keeps_sequences:
        raise UsageError(f"--format {format.name} cannot mark sentences. Drop --split-sentences, or use megatron.")
    unset = {name: value for name, value in format.defaults(job.append_eod).items() if getattr(job, name) is None}
    return dataclasses.replace(job, output_prefix=absolute(job.output_prefix), **unset)


def find_input(job: Job, python_input: Any) -> tuple[Source, Reading]:
    reading = dataclasses.replace(Reading.of(job), transform=Transform.of(job.transform) if job.transform else None)
    if job.count and not job.shuffle:  # a bad row is judged later, as it may lie beyond the count
        reading = dataclasses.replace(reading, on_bad_row="skip")
    if python_input is not None:
        source = hold(python_input, job.split, reading)
        log.info("Input      %s", source.files[0].name)
        return source, reading
    source = resolve(job)
    check(source, reading)
    what = source.files[0].name if len(source.files) == 1 else counted(len(source.files), "file")
    what = f"{source.dataset.name}, {source.dataset.split}: {what}" if source.dataset else what
    log.info("Input      %s (%s)", what, readable_size(sum(file.size for file in source.files)))
    if source.left_out:
        examples = ", ".join(source.left_out[:3]) + (", ..." if len(source.left_out) > 3 else "")
        log.warning("Left out %s (see --include): %s", counted(len(source.left_out), "file"), examples)
    return source, reading


def find_tokenizer(job: Job, loading: Loading | None = None) -> LoadedTokenizer:
    tokenizer = (loading and loading()) or load_tokenizer(job, staged_tokenizer(job))
    log.info("Tokenizer  %s", tokenizer.recipe.describe())
    log.info("Engine     %s: %s", tokenizer.engine, tokenizer.reason)
    for warning in (*tokenizer.warnings, *([] if job.append_eod else [NO_SEPARATOR])):
        log.warning("%s", warning)
    return tokenizer

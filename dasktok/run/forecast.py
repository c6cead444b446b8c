"""`dasktok plan`: what a job would do and cost. It starts nothing and writes nothing."""

import logging
import os
from dataclasses import dataclass
from typing import Any

from dasktok.chat.documents import chat_warnings
from dasktok.core.markup import Shown
from dasktok.core.units import counted, readable_count, readable_size, readable_time
from dasktok.errors import TokenizerError
from dasktok.formats import RowFormat
from dasktok.formats.output import OutputSpec
from dasktok.options import Job
from dasktok.stages.lengths import splits_late
from dasktok.stages.shards import fields
from dasktok.stages.tokenize.estimate import Sample, example, example_lines, sample
from dasktok.stages.tokenize.prepare import Prepared, unpacked_files
from dasktok.tokenizers import Decoder
from dasktok.workspace import Plan

log = logging.getLogger(__name__)

SHOWN_TOKENS = 5
FEW_DOCUMENTS = 5  # expected on a side
INDEX_BYTES = 20  # for each document
START_SECONDS = 6
READ_RATE = 500e6  # these two: bytes a second for each worker
WRITE_RATE = 200e6


@dataclass(frozen=True)
class Forecast(Shown):
    """The fields are the keys of `--json`. From `documents` to `seconds` they are estimates."""

    input_files: int
    input_bytes: int
    left_out: list[str]
    partitions: int
    workers: int
    engine: str
    recipe: str
    dtype: str
    first_tokens: list[dict[str, Any]]  # of one document, each with its `id` and `text`
    last_tokens: list[dict[str, Any]]
    documents: int
    tokens: int
    output_bytes: int
    peak_bytes: int
    seconds: float
    files: list[str]
    job_script: str | None
    rows: int = 0  # this and the next two are estimates too
    rows_matching: int | None = None  # with --where
    validation_tokens: int | None = None
    example: str | None = None  # a conversation, with its targets marked

    def __str__(self) -> str:
        def shown(tokens: list[dict[str, Any]]) -> str:
            return " ".join(f"{token['text']!r}:{token['id']}" for token in tokens)

        lines = [
            f"Input      {counted(self.input_files, 'file')}, {readable_size(self.input_bytes)}",
            f"Work       {counted(self.partitions, 'partition')} on {counted(self.workers, 'worker')}, {self.engine}",
            f"Begins     {shown(self.first_tokens)}",
            f"Ends       {shown(self.last_tokens)}",
            *([example_lines(self.example).replace("\n", "\n" + " " * 11)] if self.example else []),
            *self._selection(),
            f"Tokens     about {readable_count(self.tokens)}, in {readable_count(self.documents)} documents",
            *(
                []
                if self.validation_tokens is None
                else [f"Validation about {readable_count(self.validation_tokens)} of them"]
            ),
            f"Output     about {readable_size(self.output_bytes)} of {self.dtype} ids: {', '.join(self.files)}",
            f"Space      about {readable_size(self.peak_bytes)} at the peak",
            f"Time       roughly {readable_time(self.seconds)} once the workers are there",
        ]
        return "\n".join([*lines, *(["", self.job_script] if self.job_script else [])])

    def _selection(self) -> list[str]:
        if self.rows_matching is None:
            return []
        rows = f"{readable_count(self.rows_matching)} of {readable_count(self.rows)} rows"
        return [f"Where      about {rows} match ({self.rows_matching / max(1, self.rows):.1%})"]


def forecast(prepared: Prepared, plan: Plan, workers: int, job_script: str | None) -> Forecast:
    source, spec, shuffle = prepared.source, prepared.output, prepared.job.selection.shuffle
    found = sample(prepared)
    found.warnings.warn()
    for warning in chat_warnings(found.changes.notes):
        log.warning("In a sample of the input: %s", warning)
    _warn_of_empty_sides(found, spec.validation)
    first = found.first_document
    first_ids = first[fields.ids(0)].tolist() if first else []
    spec.check_column_fits(max(found.tokens))
    documents = found.documents * len(spec.columns)
    output = sum(found.tokens) * spec.dtype.itemsize + documents * INDEX_BYTES
    spooled = found.text_bytes * sum(file.size for file in unpacked_files(plan, source)) / max(1, source.size)
    seconds = (found.seconds + found.text_bytes / READ_RATE + (4 if shuffle else 2) * output / WRITE_RATE) / workers
    return Forecast(
        input_files=len(source.files),
        input_bytes=source.size,
        left_out=list(source.left_out),
        partitions=len(plan.cuts),
        workers=workers,
        engine=prepared.tokenizer.engine,
        recipe=prepared.tokenizer.recipe.describe(),
        dtype=spec.dtype.name,
        first_tokens=_labelled(prepared.tokenizer.spec, first_ids[:SHOWN_TOKENS]),
        last_tokens=_labelled(prepared.tokenizer.spec, first_ids[-SHOWN_TOKENS:]),
        documents=round(documents),
        tokens=round(sum(found.tokens)),
        output_bytes=round(output),
        peak_bytes=round(max(output * _copies(prepared.job, spec), output + spooled)),
        seconds=round(START_SECONDS + seconds, 1),
        files=[name for name in spec.first_names() if not name.endswith(".sources")],
        job_script=job_script,
        rows=round(found.rows),
        rows_matching=round(found.rows - found.unmatched) if prepared.reading.where else None,
        validation_tokens=round(sum(found.tokens) * spec.validation) if spec.validation else None,
        example=example(first, prepared.tokenizer.spec) if first and prepared.chat else None,
    )


def _copies(job: Job, spec: OutputSpec) -> float:
    """Estimate how many copies of the output are stored at once. On a disk, the merge needs little extra room."""
    stages = (
        job.selection.shuffle,
        job.selection.dedups,
        job.selection.drop_ids,
        splits_late(job),
        job.lengths.pack,
    )
    moves = os.path.isabs(spec.prefix) and not isinstance(spec.format, RowFormat)
    return 1 + sum(map(bool, stages)) + (0.2 if moves else 1)


def _warn_of_empty_sides(found: Sample, share: float | None) -> None:
    if found.rows and not found.documents:
        log.warning("No row of a sample of the input gives a document, so the output may be empty.")
    elif share and found.documents * min(share, 1 - share) < FEW_DOCUMENTS:
        side, expected = "valid" if share < 0.5 else "train", found.documents * min(share, 1 - share)
        log.warning("--validation %g leaves about %.1f documents for `%s`, which may be empty.", share, expected, side)


def _labelled(tokenizer_spec: bytes, ids: list[int]) -> list[dict[str, Any]]:
    try:
        decoder = Decoder(tokenizer_spec)
    except TokenizerError:  # it brings its own code, so only the ids are shown
        return [{"id": token, "text": ""} for token in ids]
    return [{"id": token, "text": decoder.decode([token])} for token in ids]

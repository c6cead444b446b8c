"""What a run tells its user at the end."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from dasktok.core.ledger import Account
from dasktok.core.markup import Shown
from dasktok.core.units import counted, readable_count, readable_size, readable_time
from dasktok.dataset.findings import QUOTING, account_lines, details_of, findings, stages_of
from dasktok.dataset.locate import Location
from dasktok.dataset.trainer_lines import trainer_lines
from dasktok.errors import one_line
from dasktok.formats import FORMATS, Extent
from dasktok.formats.manifest import ENDING, SKIPPED_ENDING, Manifest, beside
from dasktok.options.spelling import comments_for_python, for_python


@dataclass(frozen=True)
class Report(Shown):
    """The fields are the keys of `--json`. `documents` and `tokens` are sums over the columns."""

    output_prefix: str
    already_finished: bool
    rows_read: int
    rows_skipped: int
    rows_filtered: int
    rows_repaired: int
    documents: int
    tokens: int
    columns: list[dict[str, Any]]
    dtype: str
    engine: str
    input_bytes: int
    output_bytes: int
    shards_written: int
    shards_reused: int
    seconds: float
    stage_seconds: dict[str, float]
    files: list[str]
    warnings: list[str]
    trainers: dict[str, str]  # the lines that `info` prints
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)  # documents, by the reason
    ledger: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # these two: of the first column
    account: Account = dataclasses.field(default_factory=list)
    notes: dict[str, int] = dataclasses.field(default_factory=dict)
    benchmarks: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    merged: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    near_duplicates: dict[str, Any] | None = None
    listed: dict[str, Any] | None = None

    def __str__(self) -> str:
        if self.already_finished:
            lines = [f"Nothing to do: {self.output_prefix} already holds this job's output."]
        else:
            rate = "" if self.shards_reused else f", {readable_size(self.input_bytes / self.seconds)}/s"
            done = f"{readable_size(self.input_bytes)} in {readable_time(self.seconds)}{rate}"
            lines = [f"Merged {done}" if self.engine == "merge" else f"Tokenized {done} ({self.engine})"]
        for column in self.columns:
            empty = f" ({counted(column['rows_empty'], 'row')} empty)" if column["rows_empty"] else ""
            tokens = f"{readable_count(column['tokens'])} tokens"
            lines.append(f"  {column['name']}: {counted(column['documents'], 'document')}{empty}, {tokens}")
        lines += [f"    {line}" for line in account_lines(self.account) if self.account[2:]]
        found = findings(self.output_prefix, vars(self))
        lines += [f"  {line}" for own in found.values() for line in own]
        if self.rows_skipped:
            lines.append(f"  {counted(self.rows_skipped, 'bad row')} skipped: see {self.output_prefix}{SKIPPED_ENDING}")
        if self.rows_repaired:
            lines.append(f"  {counted(self.rows_repaired, 'row')} repaired: a lone surrogate became U+FFFD")
        if self.shards_reused:
            lines.append(f"  {counted(self.shards_reused, 'shard')} reused, {self.shards_written:,} written")
        lines.append(f"Output: {readable_size(self.output_bytes)}, {self.dtype} ids")
        shown = (
            self.files
            if len(self.files) <= 12
            else [*self.files[:6], f"... {len(self.files) - 7} more", self.files[-1]]
        )
        lines += [*(f"  {url}" for url in shown), *(f"Warning: {text}" for text in self.warnings)]
        (trainer, own), *others = self.trainers.items()
        more = f" (`dasktok info` also has {' and '.join(name for name, _ in others)})" if others else ""
        return "\n".join([*map(one_line, lines), "", f"# For {trainer}{more}:", own])

    def _text_in_python(self) -> str:
        summary, _, trainer = str(self).partition("\n\n")
        found = findings(self.output_prefix, vars(self))
        quoting = {one_line(f"  {line}") for heading in QUOTING for line in found.get(heading, ())}
        lines = [line if line in quoting else for_python(line) for line in summary.split("\n")]
        return "\n".join([*lines, "", comments_for_python(trainer)])


def make_report(
    prefix: str,
    manifest: Manifest,
    shard_counts: tuple[int, int] | None,
    seconds: float,
    stage_seconds: dict[str, float],
) -> Report:
    """Build the report of a run.

    `shard_counts` is (written, reused), or None if the output was finished before this run.
    """
    written, reused = shard_counts or (0, 0)
    format, part = FORMATS[manifest.format], Location.of(prefix, manifest).part()
    warnings = [
        f"{output.stem} {caution}"
        for output in manifest.outputs
        for caution in format.cautions(Extent(output.documents, output.sequences, output.tokens))
    ]
    return Report(
        output_prefix=prefix,
        already_finished=shard_counts is None,
        rows_read=manifest.rows_read,
        rows_skipped=manifest.rows_skipped,
        rows_filtered=manifest.rows_filtered,
        rows_repaired=manifest.rows_repaired,
        documents=manifest.documents,
        tokens=manifest.tokens,
        columns=[dataclasses.asdict(column) for column in manifest.columns],
        dtype=manifest.dtype,
        engine=manifest.engine,
        input_bytes=manifest.bytes_read,
        output_bytes=sum(file.size for file in manifest.files),
        shards_written=written,
        shards_reused=reused,
        seconds=round(seconds, 3),
        stage_seconds=stage_seconds,
        files=[*(beside(prefix, file.name) for file in manifest.files), prefix + ENDING],
        warnings=[*warnings, *manifest.warnings],
        trainers=trainer_lines([part], [part.portion(0)], np.dtype(manifest.dtype))[0],
        dropped=manifest.dropped,
        ledger=stages_of(manifest.ledger),
        account=manifest.ledger.account(),
        notes=manifest.notes,
        merged=[dataclasses.asdict(each) for each in manifest.merged],
        **details_of(manifest),
    )

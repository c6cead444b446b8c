"""`dasktok info`: what a dataset holds, how it was made, and how to give it to a trainer."""

import dataclasses
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dasktok.core.ledger import Account
from dasktok.core.markup import render
from dasktok.core.units import counted, readable_count
from dasktok.dataset.findings import QUOTING, account_lines, details_of, findings, stages_of
from dasktok.dataset.locate import Location
from dasktok.dataset.sources import own_options, source_states
from dasktok.dataset.trainer_lines import trainer_lines
from dasktok.errors import one_line
from dasktok.formats.manifest import Manifest
from dasktok.options import as_flags
from dasktok.options.spelling import comments_for_python, for_python
from dasktok.tokenizers import Recipe

MOST_DOCUMENTS = 1 << 20
SAMPLES = 32
PERCENTILES = {"min": 0, "p10": 10, "p50": 50, "p90": 90, "p99": 99, "max": 100}
SHOWN_INPUTS = 8
STALE = "This dataset is stale: its source {} has changed since. Run its merge again with --overwrite."
Bars = list[tuple[str, float, str]]


class Index(Protocol):
    """What a `Dataset` knows without reading a token."""

    @property
    def tokens(self) -> int: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __len__(self) -> int: ...
    def lengths(self, start: int, stop: int) -> NDArray[np.int64]: ...


@dataclass(frozen=True)
class Lengths:
    """Statistics of document lengths, in tokens. Each bin of the histogram is (shortest, longest, documents)."""

    percentiles: dict[str, int]
    histogram: list[tuple[int, int, int]]
    sampled: int | None  # the documents looked at, if not all


def lengths_of(data: Index) -> Lengths:
    count, run = len(data), MOST_DOCUMENTS // SAMPLES
    starts = np.linspace(0, count - run, SAMPLES).astype(int).tolist() if count > MOST_DOCUMENTS else [0]
    lengths = np.concatenate([data.lengths(start, start + run if starts[1:] else count) for start in starts])
    if not len(lengths):
        return Lengths({}, [], None)
    values = np.percentile(lengths, list(PERCENTILES.values()), method="inverted_cdf")
    bins = np.bincount(np.frexp(lengths)[1]) * (count / len(lengths))  # a bin for each number of binary digits
    used = range(int(np.flatnonzero(bins)[0]), len(bins))
    return Lengths(
        dict(zip(PERCENTILES, map(int, values), strict=True)),
        [(2**digits // 2, 2**digits - 1, round(bins[digits])) for digits in used],
        len(lengths) if starts[1:] else None,
    )


@dataclass(frozen=True)
class Info:
    """The fields are the keys of `--json`. Those from `column` on are None for another tool's files."""

    dataset: str
    format: str
    dtype: str
    files: list[str]
    documents: int
    tokens: int
    lengths: Lengths
    trainer_config: str
    trainers: dict[str, str]  # each trainer's complete lines
    column: str | None = None
    target_tokens: int | None = None  # with a mask
    packs: int | None = None
    pack_length: int | None = None
    other_parts: list[str] | None = None  # columns and splits of the same manifest
    bytes_per_token: float | None = None
    rows: dict[str, int] | None = None
    unknown_tokens: int | None = None
    special_tokens_in_text: int | None = None
    tokens_by_input: dict[str, int] | None = None
    recipe: str | None = None
    options: dict[str, Any] | None = None
    made: str | None = None
    warnings: list[str] | None = None
    dropped: dict[str, int] | None = None
    ledger: list[dict[str, Any]] | None = None
    account: Account | None = None
    notes: dict[str, int] | None = None
    benchmarks: list[dict[str, Any]] | None = None
    merged: list[dict[str, Any]] | None = None  # each with its `state`
    changed_sources: list[str] | None = None  # those that have been made again, with other documents
    near_duplicates: dict[str, Any] | None = None
    listed: dict[str, Any] | None = None

    @property
    def _title(self) -> str:
        return f"{one_line(self.dataset)}: {counted(self.documents, 'document')}, {readable_count(self.tokens)} tokens"

    def _facts(self) -> Iterator[tuple[str, str | Bars]]:
        each = f", {self.bytes_per_token:.2f} bytes of text for each" if self.bytes_per_token else ""
        yield "Tokens", f"{self.tokens:,}{each}"
        if self.target_tokens is not None:
            yield "Targets", f"{self.target_tokens:,} tokens ({self.target_tokens / self.tokens:.1%})"
        if self.packs and self.pack_length:
            fill = self.tokens / (self.packs * self.pack_length)
            yield "Packs", f"{self.packs:,} of at most {self.pack_length:,} tokens, {fill:.2%} full"
        yield "Format", f"{self.format}, {self.dtype} ids, {counted(len(self.files), 'token file')}"
        if self.other_parts:
            yield "Part", f"{self.column}; there is also {', '.join(self.other_parts)}"
        sample = f" (of {self.lengths.sampled:,} sampled documents)" if self.lengths.sampled else ""
        yield "Lengths", ", ".join(f"{name} {value:,}" for name, value in self.lengths.percentiles.items()) + sample
        yield "", _bars([(f"{a:,}-{b:,}" if a < b else f"{a}", n) for a, b, n in self.lengths.histogram])
        if self.rows and self.tokens_by_input is not None:
            yield from self._fates(self.rows)
            if self.unknown_tokens is not None:
                special = f"; {self.special_tokens_in_text:,} special tokens in the text"  # a template's are meant
                yield (
                    "Oddities",
                    f"{self.unknown_tokens:,} unknown{'' if (self.options or {}).get('chat') else special}",
                )
            if not any(each["tokens_asked"] for each in self.merged or ()):  # a mix has its own shares
                yield "Inputs", self._input_bars(self.tokens_by_input)
            yield "Tokenizer", one_line(self.recipe or "")
            yield "Options", " ".join(as_flags(name, value) for name, value in (self.options or {}).items())
            yield "Made", self.made or ""
        for warning in self.warnings or ():
            yield "Warning", one_line(warning)
        for trainer, lines in self.trainers.items():
            yield f"For {trainer}", lines

    def _fates(self, rows: dict[str, int]) -> Iterator[tuple[str, str]]:
        if self.account and self.account[2:]:
            yield "Rows", "\n".join(account_lines(self.account))
        else:
            yield "Rows", f"{rows['read']:,} read: {rows['with_text']:,} with text, {rows['empty']:,} empty"
        found = findings(self.dataset, vars(self))
        yield from ((heading, "\n".join(map(one_line, lines))) for heading, lines in found.items())

    def _input_bars(self, tokens: dict[str, int]) -> Bars:
        largest = sorted(tokens.items(), key=lambda item: -item[1])
        rows = [(one_line("/".join(name.split("/")[-2:])), count) for name, count in largest[:SHOWN_INPUTS]]
        if rest := largest[SHOWN_INPUTS:]:
            rows.append((f"{len(rest):,} more", sum(count for _, count in rest)))
        return _bars(rows)

    def __str__(self) -> str:
        lines = [self._title]
        for label, value in self._facts():
            if not isinstance(value, str):
                width = max((len(name) for name, _, _ in value), default=0)
                value = "\n".join(f"{a:>{width}} {_blocks(length):<24} {figure}" for a, length, figure in value)
            if label.startswith("For "):  # not indented, which Python and YAML would mind
                lines += ["", f"# {label}:", value]
            else:
                lines.append(f"  {label:<11}{textwrap.indent(value, ' ' * 13)[13:]}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = [(label, self._in_python(label, value)) for label, value in self._facts()]
        return render("facts.html", title=self._title, facts=facts)

    def _in_python(self, label: str, value: str | Bars) -> str | Bars:
        """A fact with keywords in place of flags."""
        if label == "Options":
            return ", ".join(f"{name}={each!r}" for name, each in (self.options or {}).items())
        if not isinstance(value, str) or label in QUOTING:
            return value
        return comments_for_python(value) if label.startswith("For ") else for_python(value)


def _bars(counts: list[tuple[str, int]]) -> Bars:
    most, total = max((n for _, n in counts), default=0) or 1, sum(n for _, n in counts) or 1
    return [(label, count / most, f"{readable_count(count)} ({count / total:.1%})") for label, count in counts]


def _blocks(length: float) -> str:
    whole, eighths = divmod(round(length * 24 * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()


def describe(location: Location, part: Location, data: Index) -> Info:
    """Gather what `info` prints.

    `part` is one column and split of the dataset at `location`, and `data` is that part, opened.
    """
    trainers, config = trainer_lines([part], [part.portion(data.tokens)], data.dtype)
    info = Info(
        dataset=part.prefix,
        format=part.format.name,
        dtype=data.dtype.name,
        files=[stem + part.format.data_ending for stem in part.stems],
        documents=len(data),
        tokens=data.tokens,
        lengths=lengths_of(data),
        trainer_config=config,
        trainers=trainers,
    )
    return _with_manifest(info, location, part, part.manifest) if part.manifest else info


def _with_manifest(info: Info, location: Location, part: Location, manifest: Manifest) -> Info:
    (name,) = part.parts()
    number, column = next((n, each) for n, each in enumerate(manifest.columns) if each.name == name[0])
    by_input: dict[str, int] = {}
    for each in manifest.inputs:
        by_input[each.source] = by_input.get(each.source, 0) + each.tokens[number]
    fates = {fate: getattr(column, f"rows_{fate}") for fate in ("with_text", "empty", "filtered", "skipped")}
    outputs = list(filter(None, map(part.output, part.stems)))
    recipe = Recipe.from_stored(manifest.recipe)
    # Text is counted as it is read, and an input's tokens after the row steps.
    lost_text = (
        manifest.dropped.keys() - {"where", "transform", "duplicate", "near_duplicate", "listed"}
        or "truncated" in manifest.notes
    )
    sources = list(zip(manifest.merged, source_states(location.prefix, manifest), strict=True))
    changed = [source.dataset for source, state in sources if state == "changed"]
    origin = manifest.dataset and manifest.dataset.get("commit")
    return dataclasses.replace(
        info,
        column=" ".join(filter(None, name)),
        target_tokens=sum(each.target_tokens or 0 for each in outputs) if part.masked else None,
        packs=sum(each.packs or 0 for each in outputs) or None,
        pack_length=part.pack_length,
        other_parts=[" ".join(filter(None, other)) for other in location.parts() if other != name],
        bytes_per_token=column.text_bytes / sum(by_input.values()) if column.text_bytes and not lost_text else None,
        rows={"read": manifest.rows_read, **fates},
        unknown_tokens=column.unknown_tokens,
        special_tokens_in_text=column.special_tokens_in_text,
        tokens_by_input=by_input,
        recipe=recipe.describe() if manifest.one_recipe else f"{recipe.tokenizer}, by no single recorded recipe",
        warnings=[*(STALE.format(name) for name in changed), *manifest.warnings],
        dropped=manifest.dropped,
        ledger=stages_of(ledger := manifest.ledger_of(column.name)),
        account=ledger.account(),
        notes=manifest.notes,
        merged=[dataclasses.asdict(each) | {"state": state} for each, state in sources],
        changed_sources=changed,
        **details_of(manifest),
        options=own_options(manifest),
        made=f"{manifest.created} by dasktok {manifest.dasktok_version} ({manifest.engine})"
        + (f", from commit {origin}" if origin else ""),
    )

"""Reads the evaluation sets (benchmarks) of `--decontaminate` on the driver. Any input can be one."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from dasktok.core.units import counted, readable_size
from dasktok.errors import DasktokError, InputError, UsageError
from dasktok.options import InputOptions
from dasktok.sources.batches import ReadOptions, listed
from dasktok.sources.files import Source, Span
from dasktok.sources.preview import read_preview
from dasktok.sources.resolution import resolve
from dasktok.sources.staged import input_record
from dasktok.sources.values import ABSENT, Row, lookup
from dasktok.stores import absolute, redacted, store_for

log = logging.getLogger(__name__)

MOST_CHARACTERS = 30_000_000  # of all benchmarks together, since every worker holds their patterns
_ID_COLUMN = re.compile(r"(?i)(\w+[_-])?(id|uid|uuid|qid|idx)")


@dataclass(frozen=True)
class Benchmark:
    name: str
    items: list[list[str]]  # the texts of each row that has any
    rows: list[int]  # of each item, counted through the benchmark's files
    ids: list[str | None]  # of each item, where its row has one


def read_benchmarks(names: Sequence[str], columns: Sequence[str], stage_dir: str | None) -> list[Benchmark]:
    benchmarks, room, unseen = [], MOST_CHARACTERS, dict.fromkeys(columns)
    keys: dict[str, None] = {}

    def id_and_texts(row: Row) -> list[str]:
        values = {column: value for column in columns if (value := lookup(row, column)) is not ABSENT}
        keys.update(dict.fromkeys(row))
        for column in values:
            unseen.pop(column, None)
        return [_id_of(row), *_strings(values if columns else row)]

    for name in names:
        source, benchmark = resolve_benchmark(name, stage_dir, resolve)[1], Benchmark(redacted(name), [], [], [])
        keys.clear()
        for row, (row_id, *texts) in _rows(source, ReadOptions(("text",), text_unit="line", transform=id_and_texts)):
            if any(texts):
                benchmark.items.append(texts)
                benchmark.rows.append(row)
                benchmark.ids.append(json.loads(row_id))
            if (room := room - sum(map(len, texts)) - len(texts)) < 0:
                raise UsageError(
                    f"The benchmarks hold more than {readable_size(MOST_CHARACTERS)} of text, which is the limit. "
                    "Give --decontaminate their test files alone, or name fewer --benchmark-columns."
                )
        if not benchmark.items:
            where = f" in {listed(columns)}. Its columns: {listed(list(keys))}" if columns else ""
            raise InputError(f"The benchmark {benchmark.name} has no text{where}. Check --decontaminate.")
        split = f", {source.dataset.split}" if source.dataset else ""
        log.info("Benchmark  %s%s: %s", benchmark.name, split, counted(len(benchmark.items), "item"))
        benchmarks.append(benchmark)
    if unseen:
        raise UsageError(f"No benchmark has the column {next(iter(unseen))!r}. Check --benchmark-columns.")
    return benchmarks


def _id_of(row: Row) -> str:
    """Return the row's `id`, or else a column such as `task_id`. It is JSON, since a reader passes on only texts."""
    names = sorted(filter(_ID_COLUMN.fullmatch, row), key=lambda name: name.lower() != "id")
    return json.dumps(next((str(row[name]) for name in names if isinstance(row[name], str | int)), None))


def resolve_benchmark(
    name: str, stage_dir: str | None, resolver: Callable[[InputOptions], Source]
) -> tuple[InputOptions, Source]:
    """Find a benchmark's files. A dataset's split is `test`, unless the name is NAME:SPLIT or NAME:CONFIG:SPLIT."""
    path, *chosen = name.rsplit(":", 2)
    if "://" in name or os.path.lexists(absolute(name)) or not all(re.fullmatch(r"[\w.-]+", each) for each in chosen):
        path, chosen = name, []
    options = InputOptions(paths=(path,), stage_dir=stage_dir, transform=str)
    tests = replace(options, split=chosen[-1] if chosen else "test", dataset_config=chosen[0] if chosen[1:] else None)
    try:
        if chosen:
            return tests, resolver(tests)
        # Asking plain files for a `test` split would need the network, though they may be staged.
        if "://" in path and not os.path.exists(input_record(tests, path)):
            with contextlib.suppress(InputError):
                if not (source := resolver(options)).dataset:
                    return options, source
        try:
            return tests, resolver(tests)
        except (InputError, UsageError):
            # Plain files have no splits, and what `save_to_disk` wrote of a single split leaves nothing to choose.
            with contextlib.suppress(DasktokError):
                if not (source := resolver(options)).dataset or store_for(path).stat(f"{absolute(path)}/state.json"):
                    return options, source
            raise
    except DasktokError as error:
        message = str(error).replace("--input ", "").replace("with --split", f"as {path}:SPLIT")
        message = message.replace("with --dataset-config", f"as {path}:CONFIG:SPLIT")
        raise type(error)(f"For --decontaminate: {message}") from None


def _rows(source: Source, reading: ReadOptions) -> Iterator[tuple[int, list[str]]]:
    batches = (batch for file in source.files for batch in read_preview(source, Span.whole(file), reading))
    return enumerate(list(cell or ()) for batch in batches for cell in batch.cells[0])


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)

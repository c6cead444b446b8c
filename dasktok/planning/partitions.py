"""How big a task should be, and the plan that cuts an input accordingly."""

import os

from dasktok.engines.choice import FAST
from dasktok.errors import UsageError
from dasktok.sources import InputFile, Partition, Source, Span, partition
from dasktok.units import readable_size
from dasktok.workspace import Plan

MOST_PARTITIONS = 1_000_000
LARGEST_SPOOL = 32_000_000
# Unsplit input past this takes one task too long to risk, even with work enough for all the others.
LONGEST_ALONE = {"reference": 100_000_000}
LONGEST_ALONE_WHEN_FAST = 2_000_000_000
TASKS_A_SECOND = 100  # that the driver and its scheduler keep up with
FAST_RATE, SLOW_RATE = 300_000_000, 100_000_000  # bytes a second for one worker: on the fast engine, and at most else


def partition_size(asked: int | None, total: int, workers: int, rate: int = SLOW_RATE) -> int:
    """Eight tasks a worker keep the tail short, unless they would end faster than the driver can hand them out."""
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


def make_plan(source: Source, asked_size: int | None, workers: int, engine: str, output_prefix: str) -> Plan:
    size = source.in_memory.partition_size if source.in_memory else None
    size = size or partition_size(asked_size, source.size, workers, FAST_RATE if engine == FAST else SLOW_RATE)
    fair_share = 0 if asked_size else source.size // (2 * workers)
    # In a bucket, the requests of more tasks would cost what a shorter tail saves.
    on_disk = all(map(os.path.isabs, [output_prefix, *(file.url for file in source.files)]))
    partitions = partition(source, size, finer=workers if on_disk and not asked_size else 0)
    return Plan(
        unpack_above=max(2 * size, min(fair_share, LONGEST_ALONE.get(engine, LONGEST_ALONE_WHEN_FAST))),
        spool_size=min(LARGEST_SPOOL, 4 * size),
        cuts=tuple(tuple((s.file_index, s.start, s.stop) for s in each.spans) for each in partitions),
    )


def planned_partitions(plan: Plan, source: Source) -> list[Partition]:
    return [
        Partition(index, tuple(Span(file, source.files[file], start, stop) for file, start, stop in spans))
        for index, spans in enumerate(plan.cuts)
    ]


def unpacked_files(plan: Plan, source: Source) -> list[InputFile]:
    """Those that are sure to be spooled. Only a worker finds out about a huge row group."""
    spans = (span for spans in plan.cuts for span in spans)
    return [source.files[file] for file, start, stop in spans if stop - start > plan.unpack_above]


def most_tasks(plan: Plan, source: Source) -> int:
    return len(plan.cuts) + sum(4 * file.size // plan.spool_size for file in unpacked_files(plan, source))

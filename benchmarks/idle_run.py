"""`python -m benchmarks.idle_run FOLDER PARTITIONS TOKENIZER_JSON`: a real run whose tasks do no tokenizing.

The input is sparse files of 250 MB. Each task reports progress and writes a small shard, so
the planner, the scheduler, the events, the index and the merge all do their true work. It prints one JSON object.
"""

import json
import os
import sys
import time
from typing import Any
from unittest import mock

import numpy as np

from dasktok.core.arrays import Tokens
from dasktok.core.ledger import Changes, Ledger
from dasktok.display.events import Reporter
from dasktok.display.figures import Effort
from dasktok.stages.shards import Documents, Shard, TaskRecord, fields, write_shards
from dasktok.stages.tokenize.chunks import Chunk, TokenizeConfig
from dasktok.stages.tokenize.stats import Counts, Stats

FILE_BYTES = 250_000_000
DOCUMENTS = 100  # of one token each, in every partition


def small_shard(folder: str, task: int) -> Shard:
    ones, numbers = np.ones(DOCUMENTS, np.int32), np.arange(DOCUMENTS)
    others = dict.fromkeys((fields.ROW, fields.LINE, fields.NUMBER), numbers) | {fields.HELD_OUT: ones < 0}
    return write_shards(folder, task, [Documents.of([Tokens(ones.astype("<u2"), ones, ones)], others)])[0]


def idle_task(config: TokenizeConfig, chunk: Chunk, batches: Any) -> TaskRecord:
    reporter = Reporter(config.run_id, chunk.name, config.report_seconds)
    reporter.advance(Effort(FILE_BYTES), DOCUMENTS, DOCUMENTS)
    reporter.send()
    each = {"present": (1,), "empty": (0,), "text_bytes": (FILE_BYTES,), "tokens": (DOCUMENTS,)}
    counts = Counts(chunk.partition.index, FILE_BYTES, DOCUMENTS, DOCUMENTS, numbered=DOCUMENTS, **each)
    shard = small_shard(config.folder, chunk.partition.index)
    ledger = Ledger.of("read", DOCUMENTS, DOCUMENTS, Changes()).then("encode", DOCUMENTS, Changes())
    return TaskRecord(chunk.name, config.run_id, Stats(config.engine, ledger, (counts,)), (shard,))


def main(folder: str, partitions: int, tokenizer: str) -> None:
    import dasktok
    from benchmarks import idle_run
    from dasktok.display.tracker import Tracker

    os.makedirs(f"{folder}/in")
    for number in range(partitions):
        with open(f"{folder}/in/{number:06}.jsonl", "wb") as file:
            file.truncate(FILE_BYTES)
    begin, found = Tracker.begin, {}

    def timing_begin(tracker: Tracker, stage: str, *more: Any) -> None:
        found[f"cpu_before_{stage}"] = time.process_time() - began
        begin(tracker, stage, *more)

    began = time.process_time()
    with (
        mock.patch("dasktok.stages.tokenize.prepare.check"),
        mock.patch("dasktok.pipeline.store_chunk", idle_run.idle_task),
        mock.patch.object(Tracker, "begin", timing_begin),
    ):
        options = {"tokenizer": tokenizer, "partition_size": FILE_BYTES, "workers": 2}
        data = dasktok.tokenize(f"{folder}/in", output_prefix=f"{folder}/out/data", **options)
    last = data.source(-1)
    right = data[-1].tolist() == [1] and (last.file, last.row) == (
        f"{folder}/in/{partitions - 1:06}.jsonl",
        DOCUMENTS - 1,
    )
    print(json.dumps({**found, **data.report.stage_seconds, "sequences": len(data), "right": right}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])

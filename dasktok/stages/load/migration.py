"""Reads the records of a work folder of format version 1, where they hold the only copy of a dataset.

Any other work folder of an earlier version is a cache, and is redone.
"""

import dataclasses
from typing import Any

import msgspec
import numpy as np

from dasktok.shards import Blob, Documents, Record, Shard, fields, read_piece, write_blob
from dasktok.shards.tables import pack_table
from dasktok.stages.base import Runtime
from dasktok.stages.load.task import ColumnRead
from dasktok.stores import Missing, store_for
from dasktok.tokens import Tokens
from dasktok.workspace import Plan, load_sealed, sealed
from dasktok.workspace.folder import RECORDS


def migrate_records(plan: Plan, dtype: str, run: Runtime) -> None:
    """Rewrite each record and its table in today's form. The ids stay where they are, and a kill does no harm."""
    folder, urls = run.workspace.stage(plan.id), run.workspace.find(RECORDS, below=f"{plan.id}/records")
    run.executor.call_groups("upgrade", _upgrade_record, [[(folder, url, dtype) for url in urls]])


def _upgrade_record(folder: str, url: str, dtype: str) -> None:
    if not (old := load_sealed(url, dict)) or "stats" in old:
        return
    try:
        shards = tuple(_upgraded_shard(folder, old["name"], shard, dtype) for shard in old["shards"])
    except Missing:  # the task will find its record damaged, and run again
        return
    stats = [ColumnRead(*each) for each in old["read"]]
    attachments = msgspec.convert(old["skipped"], tuple[Blob, ...])
    store_for(url).write(url, [sealed(Record(old["name"], old["run_id"], stats, shards, attachments))])


def _upgraded_shard(folder: str, record: str, old: dict[str, Any], dtype: str) -> Shard:
    table = msgspec.msgpack.decode(read_piece(Blob(**old["table"]).piece(folder)))
    columns = [
        Tokens(np.empty(0, dtype), np.frombuffer(lengths, "<i4"), np.frombuffer(sequences, "<i4"))
        for lengths, sequences in zip(table["lengths"], table["sequences"], strict=True)
    ]
    names = {fields.ROW: "rows", fields.LINE: "lines", fields.NUMBER: "numbers"}
    others = {field: np.frombuffer(table[name], "<i8") for field, name in names.items()}
    others[fields.HELD_OUT] = np.frombuffer(table["held_out"], "?")
    if table["row_ids"]:
        others[fields.ROW_ID] = np.array(table["row_ids"], object)
    blob = write_blob(folder, int(record.partition("-")[0]), ".table", [pack_table([Documents.of(columns, others)])])
    return msgspec.convert(old | {"table": dataclasses.asdict(blob), "tokens": old["ids"]}, Shard)

"""Taking over the work of release 0.1: its fingerprints, and the form of its records and tables."""

import dataclasses
import logging
from typing import Any

import msgspec
import numpy as np

from dasktok.formats.manifest import Manifest
from dasktok.pipeline import Pipeline
from dasktok.shards import Blob, Documents, Record, Shard, fields, read_piece, write_blob
from dasktok.shards.tables import pack_table
from dasktok.sources.release_0_1 import misread_file
from dasktok.stages.base import Runtime
from dasktok.stages.load.stage import Load
from dasktok.stages.load.task import ColumnRead
from dasktok.stored import fingerprint, hashed
from dasktok.stores import Missing, store_for
from dasktok.tokens import Tokens
from dasktok.workspace import Identity, Plan, Workspace, load_sealed, sealed
from dasktok.workspace.folder import RECORDS

log = logging.getLogger(__name__)

_STAGES = ("tokenize", "load", "split", "shuffle", "write")
_LAYOUT_OPTIONS = ("on_bad_row", "tokens_per_file", "shuffle", "seed", "count")


def identities(pipeline: Pipeline, workspace: Workspace, standing: Manifest | None) -> tuple[Identity, Identity]:
    """Those of the job's output and of its shards, with 0.1's fingerprints where the store has work under them."""
    output, shards = pipeline.identity, pipeline.first.identity
    old_output, old_shards = _fingerprints(pipeline.first)
    as_then = all(stage.name in _STAGES and stage.version == 1 for stage in pipeline.stages if stage.options)
    is_finished = standing and standing.fingerprint == old_output and as_then
    is_begun = isinstance(pipeline.first, Load) and workspace.store.stat(workspace.plan(old_shards))
    if (is_finished or is_begun) and _was_misread(pipeline.first):
        return output, shards
    if is_finished:
        output = dataclasses.replace(output, fingerprint=old_output)
    if is_begun:
        shards = dataclasses.replace(shards, fingerprint=old_shards)
    return output, shards


def _was_misread(first: Any) -> bool:
    if isinstance(first, Load):
        return False
    listed, own = first.prepared.listed, set(first.inputs)
    source = dataclasses.replace(listed, files=tuple(filter(own.__contains__, listed.files)))
    if file := misread_file(source, first.prepared.reading):
        log.warning("Release 0.1 misread %s, so nothing that it made of this input is reused.", file.name)
    return bool(file)


def _fingerprints(first: Any) -> tuple[str, str]:
    every = first.recorded_options
    if isinstance(first, Load):
        own, output = first.options, first.output
        options = output.format_name, output.columns, output.tokens_per_file, every["shuffle"] and (every["seed"],)
        return fingerprint("merge", own["datasets"], options, own["tokenizer"]), fingerprint(*first.deciding())
    of_tokens = {name: value for name, value in every.items() if name not in _LAYOUT_OPTIONS}
    of_shards = every if every["shuffle"] and every["count"] else of_tokens
    return hashed(first.deciding(every)), hashed(first.deciding(of_shards))


def upgraded(plan: Plan, pipeline: Pipeline, run: Runtime) -> Plan:
    """Gives a plan of 0.1 today's records and tables. Its ids stay where they are, and a kill midway does no harm."""
    if plan.format_version > 1:
        return plan
    folder, output = run.workspace.stage(plan.id), pipeline.first.output
    urls = run.workspace.find(RECORDS, below=f"{plan.id}/records")
    run.executor.call_groups("upgrade", _upgrade_record, [[(folder, url, output.dtype.name) for url in urls]])
    plan = dataclasses.replace(plan, format_version=Plan.format_version)
    plan.save(run.workspace)
    return plan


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

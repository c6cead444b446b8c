"""Reading a source from end to end, as the pipeline does, with no cluster."""

import csv
import io
import json
import os
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from dasktok import sources
from dasktok.options import InputOptions

WARNINGS = []


@dataclass
class Result:
    cells: list  # for each column
    places: list = field(default_factory=list)  # (row, line) within the file
    lines_read: int = 0
    repaired: int = 0
    filtered: int = 0
    ids: list = field(default_factory=list)
    skipped: list = field(default_factory=list)  # (row, line, reason)
    notes: Counter = field(default_factory=Counter)


def resolve(*inputs, output_prefix="/nowhere/out", **options):
    return sources.resolve(InputOptions(tuple(map(str, inputs)), **options), os.path.abspath(output_prefix))


def read_all(source, columns=("text",), size=1 << 30, **options):
    reading = sources.ReadOptions(columns, **options)
    result = Result([[] for _ in columns])
    for span in (span for part in sources.partition(source, size) for span in part.spans):
        if span.start == 0:
            rows_before = lines_before = 0
        try:
            batches = list(sources.read(span, reading))
        except sources.BadRow as bad:
            raise bad.located(rows_before, lines_before) from None
        assert sum(batch.stored_bytes for batch in batches) == sources.owned_bytes(span, reading)
        for batch in batches:
            for column, cells in zip(result.cells, batch.cells, strict=True):
                assert len(cells) == len(batch.rows) == batch.ledger("").went_out
                column += cells
            result.places += zip(
                (batch.rows + rows_before).tolist(), (batch.lines + lines_before).tolist(), strict=True
            )
            result.skipped += [
                (each.row + rows_before, each.line + lines_before, each.reason) for each in batch.skipped
            ]
            result.ids += batch.ids or []
            result.filtered += sum(map(len, batch.dropped.values()))
            WARNINGS.extend(batch.warnings)
            result.notes.update(batch.notes)
            result.repaired += batch.repaired
            result.lines_read += batch.lines_read
        rows_before += sum(batch.rows_read for batch in batches)
        lines_before += sum(batch.lines_read for batch in batches)
    return result


def texts(path, column="text", size=1 << 30, **options):
    return read_all(resolve(path, **options), (column,), size).cells[0]


def jsonl(*texts):
    return b"".join(json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n" for text in texts)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def encoded(rows, kind):
    if kind == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if kind == "json":
        return json.dumps(rows, indent=1).encode()
    if kind == "txt":
        return "".join(row["text"] + "\n" for row in rows).encode()
    if kind in ("csv", "tsv"):
        out = io.StringIO(newline="")
        csv.writer(out, delimiter="," if kind == "csv" else "\t").writerows([rows[0], *map(dict.values, rows)])
        return out.getvalue().encode()
    table, out = pa.Table.from_pylist(rows), io.BytesIO()
    if kind == "parquet":
        pq.write_table(table, out, row_group_size=700)
    else:
        with (pa.ipc.new_stream if kind == "arrow" else pa.ipc.new_file)(out, table.schema) as writer:
            writer.write_table(table, max_chunksize=700)
    return out.getvalue()

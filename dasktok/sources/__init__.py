"""The input: finding its files, cutting them into partitions, and reading their rows.

The driver calls `resolve`, `check` and `partition`; a worker calls `read` on each span of its partition.
"""

from dasktok.sources.batches import BadRow, ReadOptions, RowBatch, Skipped
from dasktok.sources.files import DatasetOrigin, InputFile, Partition, Source, Span, partition
from dasktok.sources.in_memory import in_memory_source, is_python_input, read_in_memory
from dasktok.sources.preview import check, no_such_field
from dasktok.sources.readers import missing_column, owned_bytes, read
from dasktok.sources.resolution import check_unchanged, check_version, resolve
from dasktok.sources.transform import Transform

__all__ = [
    "BadRow",
    "DatasetOrigin",
    "InputFile",
    "Partition",
    "ReadOptions",
    "RowBatch",
    "Skipped",
    "Source",
    "Span",
    "Transform",
    "check",
    "check_unchanged",
    "check_version",
    "in_memory_source",
    "is_python_input",
    "missing_column",
    "no_such_field",
    "owned_bytes",
    "partition",
    "read",
    "read_in_memory",
    "resolve",
]

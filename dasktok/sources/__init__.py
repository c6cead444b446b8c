"""The input: finding its files, cutting them into partitions, and reading their rows.

The driver calls `resolve`, `check` and `partition`; a worker calls `read` on each span of its partition.
"""

from dasktok.sources.batches import BadRow, ReadOptions, RowBatch, Skipped
from dasktok.sources.files import DatasetOrigin, InputFile, Partition, Source, Span, partition
from dasktok.sources.in_memory import in_memory_source, is_python_input, read_in_memory
from dasktok.sources.listing import NothingToRead, advice_for_code
from dasktok.sources.preview import check, no_such_field, read_preview
from dasktok.sources.readers import missing_column, owned_bytes, read
from dasktok.sources.resolution import check_unchanged, check_version, resolve
from dasktok.sources.transform import Transform

__all__ = [
    "BadRow",
    "DatasetOrigin",
    "InputFile",
    "NothingToRead",
    "Partition",
    "ReadOptions",
    "RowBatch",
    "Skipped",
    "Source",
    "Span",
    "Transform",
    "advice_for_code",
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
    "read_preview",
    "resolve",
]

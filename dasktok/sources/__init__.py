"""The input: which files it is, how they are cut into partitions, and the rows that each cut holds.

The driver calls `resolve`, `check` and `partition`; a worker calls `read` on each span of its partition.
"""

from dasktok.sources.changes import check_unchanged, check_version
from dasktok.sources.files import DatasetOrigin, InputFile, Source
from dasktok.sources.held import hold, is_python_input, read_held
from dasktok.sources.kinds import check, missing_column, owned_bytes, read
from dasktok.sources.partitions import Partition, Span, partition
from dasktok.sources.resolution import resolve
from dasktok.sources.rows import BadRow, Batch, Reading, Skipped
from dasktok.sources.transform import Transform

__all__ = [
    "BadRow",
    "Batch",
    "DatasetOrigin",
    "InputFile",
    "Partition",
    "Reading",
    "Skipped",
    "Source",
    "Span",
    "Transform",
    "check",
    "check_unchanged",
    "check_version",
    "hold",
    "is_python_input",
    "missing_column",
    "owned_bytes",
    "partition",
    "read",
    "read_held",
    "resolve",
]

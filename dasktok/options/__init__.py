"""What the user asked for. An option is defined once, in `groups.py`: its flag, variable, key and keyword follow."""

from dasktok.options.groups import (
    ChatOptions,
    ClusterOptions,
    DatasetOptions,
    InputOptions,
    LengthOptions,
    MixOptions,
    OutputOptions,
    SelectionOptions,
    TextOptions,
)
from dasktok.options.job import (
    BUILD_OPTIONS,
    CLUSTER_OPTIONS,
    FIND_OPTIONS,
    MERGE_OPTIONS,
    MERGE_STEPS,
    OPTIONS,
    TOKENIZE_OPTIONS,
    Job,
    changed_options,
    make_job,
    make_merge_job,
)
from dasktok.options.option import as_flag, as_flags, suggestion

__all__ = [
    "BUILD_OPTIONS",
    "CLUSTER_OPTIONS",
    "FIND_OPTIONS",
    "MERGE_OPTIONS",
    "MERGE_STEPS",
    "OPTIONS",
    "TOKENIZE_OPTIONS",
    "ChatOptions",
    "ClusterOptions",
    "DatasetOptions",
    "InputOptions",
    "Job",
    "LengthOptions",
    "MixOptions",
    "OutputOptions",
    "SelectionOptions",
    "TextOptions",
    "as_flag",
    "as_flags",
    "changed_options",
    "make_job",
    "make_merge_job",
    "suggestion",
]

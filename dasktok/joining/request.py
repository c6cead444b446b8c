"""What the user asked of a merge."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dasktok.errors import UsageError
from dasktok.job import MERGE_OPTIONS, OPTIONS, Job
from dasktok.options import suggestion
from dasktok.settings import make_job

# The datasets decide these, so a variable or a settings file that was written for tokenizing does not.
OWN = ("format", "tokenizer", "columns")


@dataclass(frozen=True)
class MergeRequest:
    job: Job  # its `input` names the datasets
    format: str | None
    tokenizer: str | None
    columns: tuple[str, ...]

    @classmethod
    def of(cls, datasets: Any, given: Mapping[str, Any]) -> Self:
        known = (*MERGE_OPTIONS, *OWN, "config")
        if stray := [name for name in given if name not in known]:
            raise UsageError(f"A merge has no option {stray[0]}.{suggestion(stray[0], known)}")
        if not (names := OPTIONS["input"].value(datasets, "A dataset")):
            raise UsageError("Name at least one dataset.")
        settings = make_job({**given, "input": names}, unused=("tokenizer",))
        format, tokenizer, columns = (None if given.get(name) is None else getattr(settings, name) for name in OWN)
        job = Job(input=names, tokenizer="-", **{name: getattr(settings, name) for name in MERGE_OPTIONS})
        return cls(job, format, tokenizer, columns or ())

"""What a build tells its user at the end."""

import os
from dataclasses import dataclass
from typing import Any

from dasktok.core.markup import Shown, shell_quoted
from dasktok.core.units import counted, readable_count, readable_size, readable_time
from dasktok.dataset.dataset import Dataset
from dasktok.dataset.locate import locate
from dasktok.errors import DasktokError, continued, one_line
from dasktok.options.spelling import for_python


@dataclass(frozen=True)
class Build(Shown):
    """The fields are the keys of `--json`. It is false if a dataset failed, and `build["main"]` opens one.

    Each summary in `datasets` has its `state`, its `reason` and its `output_prefix`. It also has the keys of a run's
    own summary, or in a dry run those of `plan` under `estimate`, or else an `error`.
    """

    recipe: str
    dry_run: bool
    built: list[str]
    fresh: list[str]
    failed: list[str]
    skipped: list[str]  # for want of one that failed
    datasets: dict[str, dict[str, Any]]
    seconds: float

    def __bool__(self) -> bool:
        return not self.failed

    def __getitem__(self, name: str) -> Dataset:
        return Dataset(locate(self.datasets[name]["output_prefix"]).part())

    def __str__(self) -> str:
        counts = {"would be built" if self.dry_run else "built": self.built, "fresh": self.fresh}
        counts |= {"failed": self.failed, "skipped": self.skipped}
        title = f"{self.recipe}: " + ", ".join(f"{len(names):,} {state}" for state, names in counts.items() if names)
        title += f", in {readable_time(self.seconds)}" if self.built and not self.dry_run else ""
        rows = [[name, own["state"], _figures(own), own["reason"] or ""] for name, own in self.datasets.items()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [title, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
        errors = [continued(f"{name} failed: {self.datasets[name]['error']}") for name in self.failed]
        return "\n".join([*map(one_line, lines), *errors, *self._advice()])

    def _advice(self) -> list[str]:
        if self.failed or self.dry_run:
            return [] if self.dry_run else ["Mend that, and run the same command again. Finished work is kept."]
        prefix = shell_quoted(list(self.datasets.values())[-1]["output_prefix"].removeprefix(os.getcwd() + "/"))
        return [f"For a dataset's report and its trainer's lines: `dasktok info {prefix}`"]

    def _text_in_python(self) -> str:
        return for_python(str(self))


def _figures(summary: dict[str, Any]) -> str:
    if estimate := summary.get("estimate"):
        tokens, size = readable_count(estimate["tokens"]), readable_size(estimate["output_bytes"])
        return f"about {tokens} tokens, {size}, {readable_time(estimate['seconds'])}"
    if "tokens" not in summary:
        return ""
    dropped = sum(summary["dropped"].values()) + summary["rows_skipped"] if not summary["merged"] else 0
    figures = f"{counted(summary['documents'], 'document')}, {readable_count(summary['tokens'])} tokens"
    return figures + (f", {dropped:,} dropped" if dropped else "")


class BuildFailed(DasktokError):
    """Some datasets failed. The others were built, and `build` has the result."""

    build: Build

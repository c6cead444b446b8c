"""`--min-length`, `--max-length` and `--too-long`, applied to a batch of documents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dasktok.core.arrays import running_total
from dasktok.core.ledger import Changes
from dasktok.options import Job, LengthOptions
from dasktok.stages.shards import Documents, fields


@dataclass(frozen=True)
class Limits:
    least: int | None = None
    most: int | None = None
    too_long: str = "truncate"

    @classmethod
    def of(cls, options: LengthOptions) -> Self | None:
        """Return the limits, or None if there are none. The options must have their defaults filled in by `settled`."""
        if options.max_length and options.too_long and options.pack != "concat":  # there, the packs do the cutting
            return cls(options.min_length, options.max_length, options.too_long)
        return cls(options.min_length) if options.min_length else None

    @property
    def splits(self) -> bool:
        return self.too_long == "split"

    @property
    def before_splitting(self) -> "Limits":
        return Limits(self.least) if self.splits else self

    def apply(self, documents: Documents) -> tuple[Documents, Changes]:
        """Apply the limits.

        A document is kept or dropped whole before it is cut, but a piece with no target is dropped.
        """
        documents, changes = keeping(documents, _sizes(documents) >= (self.least or 0), "too_short")
        documents, untrained = keeping(documents, _have_targets(documents), "no_target")
        changes += untrained
        if not self.most or _sizes(documents).max(initial=0) <= self.most:
            return documents, changes
        shorten = {"drop": _dropped, "truncate": _truncated, "split": _split}[self.too_long]
        documents, shortened = shorten(documents, _sizes(documents), self.most)
        return documents, changes + shortened


def _sizes(documents: Documents) -> np.ndarray:
    return np.diff(documents.bounds(0)[1])


def _dropped(documents: Documents, sizes: np.ndarray, most: int) -> tuple[Documents, Changes]:
    return keeping(documents, sizes <= most, "too_long")


def _truncated(documents: Documents, sizes: np.ndarray, most: int) -> tuple[Documents, Changes]:
    """Truncate long documents. A conversation whose targets all lie past the limit is dropped as too long."""
    starts = documents.pieces(np.arange(len(sizes)), 0 * sizes, np.minimum(sizes, most))
    is_kept = _have_targets(starts)
    lost = np.maximum(sizes - most, 0)[is_kept]
    kept, changes = keeping(starts, is_kept, "too_long")
    return kept, changes + Changes(notes={"truncated": int((lost > 0).sum()), "truncated_tokens": int(lost.sum())})


def _split(documents: Documents, sizes: np.ndarray, most: int) -> tuple[Documents, Changes]:
    counts = np.maximum(1, -(-sizes // most))
    places = np.repeat(np.arange(len(sizes)), counts)
    starts = (np.arange(len(places)) - running_total(counts)[places]) * most
    pieces = documents.pieces(places, starts, np.minimum(starts + most, sizes[places]))
    kept, changes = keeping(pieces, _have_targets(pieces), "no_target")
    return kept, changes + Changes(added={"pieces": int((counts - 1).sum())}, notes={"split": int((counts > 1).sum())})


def truncation_of(options: Mapping[str, Any]) -> int | None:
    """The length at which these options truncate."""
    return (
        options.get("max_length") if options.get("too_long") == "truncate" and options.get("pack") != "concat" else None
    )


def splits_late(job: Job) -> bool:
    """Whether long documents are split in a stage of their own, because an earlier one has to see them whole."""
    limits, selection = Limits.of(job.lengths), job.selection
    compares = selection.dedups or selection.validation or job.datasets
    return bool(limits and limits.splits and compares)


def keeping(documents: Documents, is_kept: np.ndarray, reason: str) -> tuple[Documents, Changes]:
    if is_kept.all():
        return documents, Changes()
    return documents.pick(np.flatnonzero(is_kept)), Changes({reason: int((~is_kept).sum())})


def _have_targets(documents: Documents) -> np.ndarray:
    """Flag the documents that have a target. The first token does not count, as nothing comes before it."""
    if fields.mask(0) not in documents.fields:
        return np.ones(len(documents), bool)
    mask, bounds = documents[fields.mask(0)], documents.bounds(0)[1]
    edges = np.column_stack([bounds[:-1] + 1, bounds[1:]]).ravel()
    found = np.logical_or.reduceat(np.append(mask, [False, False]), edges)[::2] if len(edges) else mask[:0]
    return found & (np.diff(bounds) > 1)

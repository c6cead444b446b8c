"""`merge --after`: finds where earlier mixes' draws of each dataset ended, and refuses what cannot be followed."""

import dataclasses
import logging
from collections.abc import Sequence

from dasktok.core.stored import fingerprint
from dasktok.dataset.locate import locate
from dasktok.errors import DatasetError, UsageError
from dasktok.formats.manifest import DrawEnd, Link, Manifest
from dasktok.options import Job
from dasktok.stages.lengths import truncation_of
from dasktok.stages.load.survey import Member
from dasktok.stores import absolute, redacted
from dasktok.tokenizers import Recipe

log = logging.getLogger(__name__)


def carried(ends_of: Sequence[tuple[str, Manifest]], prefix: str) -> list[DrawEnd]:
    """The ends that these datasets record, as the dataset at `prefix` will record them."""
    return [
        dataclasses.replace(end, link=end.link.moved(owner, prefix))
        for owner, manifest in ends_of
        for end in manifest.draws
    ]


def starts_of(job: Job, members: Sequence[Member]) -> list[DrawEnd]:
    """Where the draw of each dataset begins, followed by the ends that the earlier mixes record of other datasets."""
    prefix, seed = absolute(job.output.prefix), job.selection.seed
    ends = carried([earlier_mix(name, prefix, seed) for name in job.mix.after], prefix)
    fresh = [_unused(member, job, prefix) for member in members]
    others, starts = dict.fromkeys(ends), []
    for member, own in zip(members, fresh, strict=True):
        found = [end for end in ends if end.link.is_of(own.link, prefix) or _is_ancestor(end, member, fresh, prefix)]
        if any(end.tokenized != own.tokenized for end in found):
            raise DatasetError(
                f"--after cannot tell which documents of {member.prefix} were used: the earlier mix had them "
                "tokenized or truncated in another way. Draw both mixes from the same datasets, and cut with "
                "--too-long split."
            )
        last = max(found, key=lambda end: end.place, default=own)
        starts.append(dataclasses.replace(own, place=last.place, used=last.used, tokens=last.tokens))
        for end in found:
            others.pop(end, None)
        if job.mix.after and not found:
            log.warning("No mix of --after drew from %s, so its draw begins at the start.", redacted(member.prefix))
    return [*starts, *others]


def earlier_mix(name: str, prefix: str, seed: int) -> tuple[str, Manifest]:
    """Its prefix and manifest. Raises if the mix at `prefix` cannot come after it."""
    try:
        location = locate(name)
    except DatasetError as error:
        raise DatasetError(f"For --after: {error}") from None
    if location.prefix == prefix:
        raise UsageError(f"--after {redacted(name)} is the output itself. Choose another --output-prefix.")
    if not (location.manifest and location.manifest.draws):
        raise DatasetError(
            f"--after {redacted(name)} does not record where its draws ended: it is no mix, or an earlier version "
            "made it. Draw it with `merge --weights`, and add --overwrite if it stands."
        )
    if other := [end.seed for end in location.manifest.draws if end.seed != seed]:
        raise UsageError(
            f"--after {redacted(name)} was drawn with --seed {other[0]}, and another seed has another order. "
            f"Give this mix --seed {other[0]}."
        )
    return location.prefix, location.manifest


def _unused(member: Member, job: Job, prefix: str) -> DrawEnd:
    manifest, own, vocab_size = member.manifest, None, 0
    if manifest:
        recipe = Recipe.from_stored(manifest.recipe)
        vocab_size = recipe.vocab_size
        cut = (
            [manifest.options.get("max_length")] if "pieces" in manifest.added or "truncated" in manifest.notes else []
        )
        own = recipe.fingerprint, recipe.rules(), manifest.sentence_splitter, (manifest.chat or {}).get("template"), cut
    truncation = truncation_of(job.recorded())
    tokenized = fingerprint(own, member.columns if member.columns[1:] else None, truncation)
    link = Link.of(member.prefix, member.checksum, prefix)
    return DrawEnd(link, member.lineages, tokenized, job.selection.seed, vocab_size)


def _is_ancestor(end: DrawEnd, member: Member, present: Sequence[DrawEnd], prefix: str) -> bool:
    """Whether the dataset was made from the same rows as one that is not in this mix, as after a take-down."""
    if any(end.link.is_of(other.link, prefix) for other in present) or not member.manifest:
        return False
    return not {*member.lineages, *map(member.lineage, member.inputs)}.isdisjoint(end.lineages)

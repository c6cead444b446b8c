"""What a merged dataset knows of its sources: their own options, and whether they have changed since."""

from collections.abc import Iterator, Sequence
from typing import Any

from dasktok.core.stored import hashed
from dasktok.errors import DasktokError
from dasktok.formats import FORMATS
from dasktok.formats.manifest import Manifest, Merged, read_manifest
from dasktok.options import MERGE_STEPS, OPTIONS
from dasktok.stores import ThreadPool, redacted, store_for
from dasktok.stores.failures import optional

# A merge's manifest has the other options of its first dataset, which need not be those of the rest.
MERGE_OWN = ("input", "columns", "format", "tokens_per_file", "shuffle", "seed", *MERGE_STEPS)


def own_options(manifest: Manifest) -> dict[str, Any]:
    """The options that made a dataset, without those that were left at their defaults."""
    defaults = {name: option.default for name, option in OPTIONS.items()}
    defaults |= FORMATS[manifest.format].defaults(manifest.options.get("append_eod"))
    return {
        name: value
        for name, value in manifest.options.items()
        if value is not None
        and (tuple(value) if isinstance(value, list) else value) != defaults.get(name)
        and (name in MERGE_OWN or not manifest.merged)
    }


def checksum_of_foreign(size: int, version: str) -> str:
    """Stands for `Manifest.checksum` in another tool's token file."""
    return hashed((size, version))


def source_states(prefix: str, manifest: Manifest) -> list[str]:
    """For each source of a merge: `unchanged`, `changed`, or `not found` if it cannot be looked at from here."""
    with ThreadPool(8) as pool:
        return list(pool.map(lambda source: next(_states(prefix, manifest, source), "not found"), manifest.merged))


def _states(prefix: str, merge: Manifest, source: Merged) -> Iterator[str]:
    link = source.link
    for place in link.places(prefix) if link else [source.dataset]:
        if place == redacted(prefix):  # it was merged in place
            yield "unchanged"
        # A manifest may be anybody's, so only this machine's disk and the merge's own store are looked at.
        if not place.startswith("/") and place.split("/")[:3] != redacted(prefix).split("/")[:3]:
            continue
        try:
            with optional():
                now = read_manifest(place)
                entry = None if now else store_for(place).stat(place)
        except DasktokError:
            continue
        if now:
            is_same = now.checksum == link.checksum if link else now.created <= merge.created
            yield "unchanged" if is_same else "changed"
        elif entry and link:
            yield "unchanged" if checksum_of_foreign(entry.size, entry.version) == link.checksum else "changed"


def table_of(sources: Sequence[Merged]) -> tuple[list[str], list[list[str]]]:
    """The heading and the rows of what each source gave. For a mix, they cover the training side."""
    total, asked = sum(each.tokens for each in sources) or 1, sum(each.tokens_asked or 0 for each in sources)
    rows = [
        [f"{each.documents:,}", f"{each.tokens:,}", f"{each.tokens / total:.1%}"]
        + ([f"{(each.tokens_asked or 0) / asked:.1%}", f"{each.epochs or 0:.2f}"] if asked else [])
        for each in sources
    ]
    return ["documents", "tokens", "share", *(["asked", "epochs"] if asked else [])], rows

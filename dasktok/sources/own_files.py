"""The files that dasktok itself wrote among an input's. A manifest or a work folder says so, never a name alone."""

import functools
import re
from collections.abc import Collection

from dasktok.formats.manifest import ENDING, LIST_ENDINGS, TOKENIZER_ENDING, files_of
from dasktok.formats.output import ANY_ENDING, ANY_STEM
from dasktok.workspace import Workspace
from dasktok.workspace.publishing import files_being_published

_WORK_FILE = re.compile(
    r"(.*)\.shards/(plans/\w+\.json|leases/lease-\d+\.json|[0-9a-f]{12}/(records/|tokenizer\.json))"
)
# The names that output can have. They only tell where to look for a manifest that the listing does not hold.
_AFTER_PREFIX = re.compile(
    "|".join(map(re.escape, (*LIST_ENDINGS, TOKENIZER_ENDING)))
    + rf"|({ANY_STEM.pattern})({'|'.join(map(re.escape, ANY_ENDING))})"
    + r"|(/\w+)?/(index\.json|meta\.pkl)|\.tokenizer/[^/]+"
)
_CUT = re.compile("[_./]")


class OwnFiles:
    """`urls` are the listed files, and `output_prefix` is this job's."""

    def __init__(self, urls: Collection[str], output_prefix: str | None) -> None:
        self._files_of = functools.cache(files_of)
        working = {found[1] for url in urls if ".shards/" in url and (found := _WORK_FILE.match(url))}
        working.update(filter(None, [output_prefix]))
        finished = {url.removesuffix(ENDING) for url in urls if url.endswith(ENDING)}
        self._work_folders = {f"{prefix}.shards/": prefix for prefix in working}
        self._owners: dict[str, str] = {}
        for prefix in finished | {prefix for prefix in working if any(url.startswith(prefix) for url in urls)}:
            unpublished = files_being_published(Workspace(prefix)) if prefix in working else ()
            self._owners |= dict.fromkeys([*self._files_of(prefix), *unpublished], prefix)

    def owner(self, url: str) -> str | None:
        """The output prefix of the job that wrote the file."""
        if url in self._owners:
            return self._owners[url]
        if ".shards/" in url:
            return next((prefix for folder, prefix in self._work_folders.items() if url.startswith(folder)), None)
        cuts = (cut.start() for cut in _CUT.finditer(url, len(url.rsplit("/", 3)[0])))
        prefixes = (url[:at] for at in cuts if _AFTER_PREFIX.fullmatch(url, at))
        return next((prefix for prefix in prefixes if url in self._files_of(prefix)), None)

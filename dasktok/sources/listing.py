"""Which files of a folder or a glob are data."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dasktok.core.ledger import Changes, StageCounts
from dasktok.errors import InputError
from dasktok.sources import unnamed
from dasktok.sources.files import InputFile, Source, named_as_compressed, named_as_data
from dasktok.sources.own_files import OwnFiles
from dasktok.sources.table_formats import refuse_listed_tables
from dasktok.stores import Entry, redacted, store_for

WILDCARD = re.compile(r"[*?\[]")

# Left by Spark, Hadoop and their kin.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\d+)")
# Hidden names, and the working copies of Spark, macOS and `datasets`, which repeat rows.
_HIDDEN = re.compile(r"\..*|_temporary|_spark_metadata|__MACOSX|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow", re.DOTALL)
_NOTES = re.compile(
    r"(?i:readme([-_.][a-z-]+)?|licen[cs]e|copying|changelog|(md5|sha\d+|check)sums?)(?i:\.(txt|text|rst))?"
    r"|(LICEN[CS]E[-_.][-\w.]+|NOTICE|CITATION|AUTHORS)\.txt|(?i:.*\.(md|crc|md5|sha256))"
    r"|.*\.manifest\.json|dataset_(infos?|dict)\.json"
)
UNREPORTED = ("excluded", "marker", "own_output")  # reasons for leaving a file out that surprise nobody


@dataclass(frozen=True)
class Choice:
    """The options that choose among the files of folders and globs."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    any_ending: bool = False  # the format was given, so names need not show it
    column: str | None = None  # that a file must have, if one must


def of_folder(folder: str, entries: Collection[Entry], output_prefix: str | None, choice: Choice) -> Source:
    """The files whose names, or else whose first bytes, say that they hold data."""
    return _select(folder, folder.rstrip("/") + "/", entries, output_prefix, choice, named_as_data)


def of_glob(pattern: str, output_prefix: str | None, choice: Choice) -> Source:
    """The matches whatever their endings, as the pattern has already chosen, and the data in matching folders."""
    store, root = store_for(pattern), _literal_root(pattern)
    matches = store.glob(glob.escape(root) + pattern.removeprefix(root))
    if not matches:
        raise InputError(f"--input {redacted(pattern)} matches no file. Check the pattern.")
    matched = {match.url: match for match in matches if not match.is_folder}
    below = {entry.url: entry for match in matches if match.is_folder for entry in store.list(match.url)}
    entries = (below | matched).values()
    return _select(pattern, root, entries, output_prefix, choice, lambda url: url in matched or named_as_data(url))


def _literal_root(pattern: str) -> str:
    """The folders that the pattern begins with. Those that exist, like `run [2]`, are no part of the pattern."""
    root = ""
    for name in pattern.split("/")[:-1]:
        if WILDCARD.search(name) and not store_for(pattern).stat(root + name):
            break
        root += f"{name}/"
    return root


def _select(
    asked: str,
    root: str,
    entries: Collection[Entry],
    output_prefix: str | None,
    choice: Choice,
    is_data: Callable[[str], bool],
) -> Source:
    """Every file is read, or is left out for a reason that the ledger counts."""
    paths = {entry.url: entry.url[len(root) :].split("/") for entry in entries}
    refuse_listed_tables([url for url, parts in paths.items() if not _matches(parts, choice.exclude)])
    patterns = [part for each in (asked[len(root) :], *choice.include) for part in each.split("/")]
    spelt_out, own = [part for part in patterns if not WILDCARD.match(part)], OwnFiles(paths, output_prefix)
    wanted: list[InputFile] = []
    unknown: list[InputFile] = []
    left_out: defaultdict[str, list[str]] = defaultdict(list)  # by reason, the name under which each is reported
    for entry in entries:
        url, parts = entry.url, paths[entry.url]
        if _matches(parts, choice.exclude):
            left_out["excluded"].append(url)
        elif _MARKER.fullmatch(parts[-1]):
            left_out["marker"].append(url)
        elif owner := own.owner(url):
            reported = f"{owner}.shards" if url.startswith(f"{owner}.shards/") else url
            left_out["own_output" if owner == output_prefix else "other_output"].append(reported)
        elif hidden := _hidden(parts, spelt_out):
            left_out["hidden"].append(root + hidden)
        elif not (_matches(parts, choice.include) if choice.include else not _is_note(parts[-1], asked)):
            left_out["not_included" if choice.include else "note"].append(url)
        else:
            (wanted if choice.include or choice.any_ending or is_data(url) else unknown).append(InputFile.of(entry))
    recognised = set(unnamed.data_among(unknown, choice.column if wanted else None))
    left_out["not_data"] = [file.url for file in unknown if file not in recognised]
    wanted = sorted([*wanted, *recognised], key=lambda file: file.url)
    left_out["link"] = list(links := _links(wanted))
    files = [file for file in wanted if file.url not in links]
    reported_names = {url for reason, urls in left_out.items() if reason not in UNREPORTED for url in urls}
    if not files:
        count = len(reported_names)
        found = f" It leaves out {count}, such as {redacted(min(reported_names))}." if count else ""
        raise InputError(f"--input {redacted(asked)} holds no file to read.{found} {unnamed.advice(unknown)}")
    _refuse_copies(files)
    _refuse_saved_datasets(files, reported_names)
    changes = Changes({reason: len(urls) for reason, urls in left_out.items() if urls})
    return Source(
        tuple(files),
        tuple(map(redacted, sorted(reported_names))),
        listing=StageCounts("list", len(entries), len(files), changes),
    )


def _is_note(name: str, asked: str) -> bool:
    """Notes beside the data are not data, unless a pattern such as *.md asks for them."""
    return bool(_NOTES.fullmatch(name)) and not (asked.lower().endswith(".md") and name.lower().endswith(".md"))


def _hidden(parts: list[str], asked_for: list[str]) -> str | None:
    """The path up to its first hidden name, so that a folder such as .git is reported once."""
    for depth, part in enumerate(parts, 1):
        if _HIDDEN.fullmatch(part) and not any(fnmatchcase(part, name) for name in asked_for):
            return "/".join(parts[:depth])
    return None


def _links(files: list[InputFile]) -> set[str]:
    """The further names that symbolic links give a file. It is read once: under its own name, or else the first."""
    alike = Counter((file.size, file.version) for file in files)
    suspects = [file.url for file in files if alike[file.size, file.version] > 1 and os.path.isabs(file.url)]
    root = os.path.commonpath(suspects) if suspects else ""
    real_root, names = os.path.realpath(root), {}
    for url in suspects:
        real = os.path.realpath(url)
        if real not in names or real == os.path.join(real_root, os.path.relpath(url, root)):
            names[real] = url
    return set(suspects) - set(names.values())


def _matches(parts: list[str], patterns: tuple[str, ...]) -> bool:
    """A pattern with no slash matches any name on the path; one with a slash matches the path from its start."""
    for pattern in patterns:
        pattern = pattern.removeprefix("./").rstrip("/")
        names = ["/".join(parts[: depth + 1]) for depth in range(len(parts))] if "/" in pattern else parts
        if any(fnmatchcase(name, form) for name in names for form in (pattern, pattern.replace("**/", ""))):
            return True
    return False


def _refuse_copies(files: list[InputFile]) -> None:
    """Nothing tells which of the two is whole, or whether they are the same."""
    seen: dict[str, InputFile] = {}
    for file in files:
        plain = file.url.rpartition(".")[0] if named_as_compressed(file.url) else file.url
        if file.size and (other := seen.setdefault(plain, file)) is not file:
            raise InputError(
                f"{file.name} looks like a compressed copy of {other.name}, so its rows would be read twice. "
                "Leave one out with --exclude, or give --input both by name if they differ."
            )


def _refuse_saved_datasets(files: list[InputFile], left_out: set[str]) -> None:
    # Read as loose files, their caches would pass for more rows.
    described = {url.removesuffix("/dataset_info.json") for url in left_out}
    for file in files:
        if (folder := file.url.removesuffix("/state.json")) in described:
            raise InputError(f"{folder} is a saved Hugging Face dataset. Name that folder itself in --input.")

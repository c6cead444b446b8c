"""Which files of a folder or a glob are data."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dasktok.errors import InputError
from dasktok.formats.manifest import TOKENIZER_ENDING
from dasktok.formats.output import ANY_ENDING, ANY_STEM
from dasktok.sources import unnamed
from dasktok.sources.files import InputFile, Source, named_as_compressed, named_as_data
from dasktok.stores import Entry, redacted, store_for

log = logging.getLogger(__name__)

WILDCARD = re.compile(r"[*?\[]")

# Left by Spark, Hadoop and their kin.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|(started|committed)_\d+)")
# Hidden names, and the working copies of Spark, macOS and `datasets`, which repeat rows.
_HIDDEN = re.compile(r"\..*|_temporary|_spark_metadata|__MACOSX|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow", re.DOTALL)
_NOTES = re.compile(
    r"(?i:readme([-_.][a-z-]+)?|licen[cs]e|copying|changelog|(md5|sha\d+|check)sums?)(?i:\.(txt|text|rst))?"
    r"|(LICEN[CS]E[-_.][-\w.]+|NOTICE|CITATION|AUTHORS)\.txt|(?i:.*\.(md|crc|md5|sha256))"
    r"|.*\.(manifest\.json|skipped\.jsonl|tokenizer\.json\.gz)|dataset_(infos?|dict)\.json"
)
# The logs of table formats, whose folders keep the files of old versions.
_TABLE_LOGS = {
    "Delta": re.compile(r"(.*?)/_delta_log/"),
    "Hudi": re.compile(r"(.*?)/\.hoodie/"),
    "Iceberg": re.compile(r"(.*?)/metadata/(v\d+|\d{5}-[-0-9a-f]{36})(\.gz)?\.metadata\.json"),
}
_WORK_FILE = re.compile(
    r"(.*)\.shards/(plans/\w+\.json|leases/lease-\d+\.json|[0-9a-f]{12}/(records/|tokenizer\.json))"
)
_OUTPUT_AFTER_PREFIX = re.compile(
    r"\.shards(/.*)?|\.manifest\.json|\.tokenizer(\.json\.gz|/.*)|\.skipped\.jsonl|[._][^/]*\.(bin|idx|sources)"
    rf"|({ANY_STEM.pattern})({'|'.join(map(re.escape, ANY_ENDING))})|(/train|/val)?/(index\.json|meta\.pkl)"
)


@dataclass(frozen=True)
class Choice:
    """The options that choose among the files of folders and globs."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    any_ending: bool = False  # the format was given, so names need not show it
    column: str | None = None  # that a file must have, if one must


def of_folder(folder: str, entries: Iterable[Entry], output_prefix: str | None, choice: Choice) -> Source:
    """The files whose names, or else whose first bytes, say that they hold data."""
    return _select(folder, folder.rstrip("/") + "/", entries, output_prefix, choice, named_as_data)


def of_glob(pattern: str, output_prefix: str | None, choice: Choice) -> Source:
    """The matches whatever their endings, as the pattern has already chosen, and the data in matching folders."""
    store, root = store_for(pattern), _literal_root(pattern)
    matches = store.glob(glob.escape(root) + pattern.removeprefix(root))
    if not matches:
        raise InputError(f"--input {redacted(pattern)} matches no file. Check the pattern.")
    if store.stat(f"{root}_delta_log"):
        log.warning("%s is a Delta table, so the files that match may hold rows that it has deleted.", redacted(root))
    matched = {match.url: match for match in matches if not match.is_folder}
    below = {entry.url: entry for match in matches if match.is_folder for entry in store.list(match.url)}
    entries = (below | matched).values()
    return _select(pattern, root, entries, output_prefix, choice, lambda url: url in matched or named_as_data(url))


def is_output(url: str, prefix: str | None) -> bool:
    """Whether the job itself wrote the file. Taking it in would change the input of a rerun."""
    return bool(prefix and url.startswith(prefix) and _OUTPUT_AFTER_PREFIX.fullmatch(url, len(prefix)))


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
    entries: Iterable[Entry],
    output_prefix: str | None,
    choice: Choice,
    is_data: Callable[[str], bool],
) -> Source:
    listed = {entry.url: entry for entry in entries if not _matches(entry.url[len(root) :].split("/"), choice.exclude)}
    _refuse_versioned_tables(listed)
    patterns = [part for each in (asked[len(root) :], *choice.include) for part in each.split("/")]
    spelt_out, other_jobs = [part for part in patterns if not WILDCARD.match(part)], _output_prefixes(listed)
    wanted: list[InputFile] = []
    unknown: list[InputFile] = []
    left_out: set[str] = set()
    for url, entry in listed.items():
        parts = url[len(root) :].split("/")
        if _MARKER.fullmatch(parts[-1]) or is_output(url, output_prefix):
            continue
        if hidden := _hidden(parts, spelt_out):
            left_out.add(root + hidden)
        elif url.startswith(other_jobs) and any(is_output(url, prefix) for prefix in other_jobs):
            left_out.add(url.rpartition(".shards/")[0] + ".shards" if ".shards/" in url[len(root) :] else url)
        elif not (_matches(parts, choice.include) if choice.include else not _is_note(parts[-1], asked)):
            left_out.add(url)
        else:
            (wanted if choice.include or choice.any_ending or is_data(url) else unknown).append(InputFile.of(entry))
    wanted += unnamed.data_among(unknown, choice.column if wanted else None)
    files = _without_links(sorted(wanted, key=lambda file: file.url))
    left_out |= {file.url for file in (*wanted, *unknown)} - {file.url for file in files}
    if not files:
        found = f" It leaves out {len(left_out)}, such as {redacted(min(left_out))}." if left_out else ""
        raise InputError(f"--input {redacted(asked)} holds no file to read.{found} {unnamed.advice(unknown)}")
    _refuse_copies(files)
    _refuse_saved_datasets(files, left_out)
    return Source(tuple(files), tuple(map(redacted, sorted(left_out))))


def _is_note(name: str, asked: str) -> bool:
    """Notes beside the data are not data, unless a pattern such as *.md asks for them."""
    return bool(_NOTES.fullmatch(name)) and not (asked.lower().endswith(".md") and name.lower().endswith(".md"))


def _hidden(parts: list[str], asked_for: list[str]) -> str | None:
    """The path up to its first hidden name, so that a folder such as .git is reported once."""
    for depth, part in enumerate(parts, 1):
        if _HIDDEN.fullmatch(part) and not any(fnmatchcase(part, name) for name in asked_for):
            return "/".join(parts[:depth])
    return None


def _output_prefixes(urls: Collection[str]) -> tuple[str, ...]:
    """Those of the dasktok jobs, finished or not, that wrote among these files."""
    finished = {url.removesuffix(TOKENIZER_ENDING) for url in urls if url.endswith(TOKENIZER_ENDING)}
    return tuple(finished | {found[1] for url in urls if ".shards/" in url and (found := _WORK_FILE.match(url))})


def _without_links(files: list[InputFile]) -> list[InputFile]:
    """A file that symbolic links give several names is read once: under its own, or else under the first."""
    alike = Counter((file.size, file.version) for file in files)
    suspects = [file.url for file in files if alike[file.size, file.version] > 1 and os.path.isabs(file.url)]
    root = os.path.commonpath(suspects) if suspects else ""
    real_root, names = os.path.realpath(root), {}
    for url in suspects:
        real = os.path.realpath(url)
        if real not in names or real == os.path.join(real_root, os.path.relpath(url, root)):
            names[real] = url
    repeats = set(suspects) - set(names.values())
    return [file for file in files if file.url not in repeats]


def _matches(parts: list[str], patterns: tuple[str, ...]) -> bool:
    """A pattern with no slash matches any name on the path; one with a slash matches the path from its start."""
    for pattern in patterns:
        pattern = pattern.removeprefix("./").rstrip("/")
        names = ["/".join(parts[: depth + 1]) for depth in range(len(parts))] if "/" in pattern else parts
        if any(fnmatchcase(name, form) for name in names for form in (pattern, pattern.replace("**/", ""))):
            return True
    return False


def _refuse_versioned_tables(urls: Collection[str]) -> None:
    for url in (url for url in urls if "/_delta_log/" in url or "/.hoodie/" in url or url.endswith(".metadata.json")):
        for kind, pattern in _TABLE_LOGS.items():
            if found := pattern.match(url):
                raise InputError(
                    f"{redacted(found[1])} is a table in the {kind} format, whose old files hold deleted rows. "
                    "Export its current rows to plain Parquet, or give --input the files of its current version."
                )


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

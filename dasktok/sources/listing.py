"""Decides which files of a folder or a glob are data, and counts each file that it leaves out, by reason."""

import contextlib
import functools
import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from dasktok.core.ledger import Changes, StageCounts
from dasktok.errors import InputError, StoreError
from dasktok.formats.manifest import CARD_ENDING, ENDING, SIDE_ENDINGS, TOKENIZER_ENDING, files_of
from dasktok.formats.output import ANY_ENDING, ANY_STEM
from dasktok.options import as_flags
from dasktok.sources.batches import ReadOptions
from dasktok.sources.content import OverLimit
from dasktok.sources.files import InputFile, Source, format_named, named_as_compressed, named_as_data
from dasktok.sources.readers import open_file, reader_by_magic
from dasktok.stores import Denied, Entry, ThreadPool, redacted, store_for
from dasktok.stores.access import in_parallel
from dasktok.workspace import Workspace
from dasktok.workspace.publishing import files_being_published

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
_CODE = re.compile(
    r"\.(pyi?|[ch](pp|xx)?|cc|cu|cs|go|rs|java|kt|scala|swift|[jt]sx?|rb|php|pl|lua|sh|sql|jl|[rR]|hs|ml|exs?|dart|zig)"
)
UNREPORTED = ("excluded", "marker", "own_output")  # reasons for leaving a file out that surprise nobody
THREADS = 16
SEARCHED_BYTES = 4 << 20  # for the names of a file's columns
# Any other ending may mark a copy, as .bak does. `datasets` leaves files such as tmp8x_k2p0q when it is interrupted.
_NO_ENDING = re.compile(r"(?!tmp\w{8}$)[^.]*(\.\d+)?")
_WORK_FILE = re.compile(
    r"(.*)\.shards/(plans/\w+\.json|leases/lease-\d+\.json|[0-9a-f]{12}/(records/|tokenizer\.json))"
)
# The names that output can have. They only tell where to look for a manifest that the listing does not hold.
_AFTER_PREFIX = (
    "|".join(map(re.escape, (*SIDE_ENDINGS, CARD_ENDING, TOKENIZER_ENDING)))
    + rf"|({ANY_STEM.pattern})({'|'.join(map(re.escape, ANY_ENDING))})"
    + r"|(/\w+)?/(index\.json|meta\.pkl)|\.tokenizer/[^/]+"
)
_PREFIX_END = re.compile(rf"(?=[_./])(?=(?:{_AFTER_PREFIX})\Z)")
_LOGS = {
    "Delta": re.compile(r"(.*?)/_delta_log(/|$)"),
    "Hudi": re.compile(r"(.*?)/\.hoodie(/|$)"),
    "Iceberg": re.compile(r"(.*?)/metadata/(v\d+|\d{5}-[-0-9a-f]{36})(\.gz)?\.metadata\.json"),
}
_PARTITIONS = re.compile(r"(/[^/]+=[^/]*)*/[^/]*$")  # a file's name, after any folders such as year=2024
MOST_FOLDERS = 64  # that are looked at, each with a few requests


class NothingToRead(InputError):
    """A folder or a glob has no data file. `left_out` names its files of unknown kinds."""

    def __init__(self, problem: str, advice: str, left_out: Sequence[str]) -> None:
        super().__init__(f"{problem} {advice}")
        self.problem, self.left_out = problem, left_out

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)


@dataclass(frozen=True)
class FileFilter:
    """The options that choose among the files of folders and globs."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    any_ending: bool = False  # the format was given, so names need not show it
    column: str | None = None  # that a file must have, if one must


def of_folder(folder: str, entries: Collection[Entry], output_prefix: str | None, choice: FileFilter) -> Source:
    """Choose the data files of a folder, by their names or else by their first bytes."""
    return _select(folder, folder.rstrip("/") + "/", entries, output_prefix, choice, named_as_data)


def of_glob(pattern: str, output_prefix: str | None, choice: FileFilter) -> Source:
    """Choose the files that match a pattern, whatever their endings, and the data files in folders that match."""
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
    choice: FileFilter,
    is_data: Callable[[str], bool],
) -> Source:
    """Sort the listed files into those to read and those to leave out. The ledger counts each reason."""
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
    recognised = set(data_among(unknown, choice.column if wanted else None))
    left_out["not_data"] = [file.url for file in unknown if file not in recognised]
    wanted = sorted([*wanted, *recognised], key=lambda file: file.url)
    left_out["link"] = list(links := _links(wanted))
    files = [file for file in wanted if file.url not in links]
    reported_names = {url for reason, urls in left_out.items() if reason not in UNREPORTED for url in urls}
    if not files:
        count = len(reported_names)
        found = f" It leaves out {count}, such as {redacted(min(reported_names))}." if count else ""
        problem = f"--input {redacted(asked)} holds no file to read.{found}"
        raise NothingToRead(problem, _advice_for(unknown), [redacted(file.url) for file in unknown])
    _refuse_copies(files)
    _refuse_saved_datasets(files, reported_names)
    changes = Changes({reason: len(urls) for reason, urls in left_out.items() if urls})
    return Source(
        tuple(files),
        tuple(map(redacted, sorted(reported_names))),
        listing=StageCounts("list", len(entries), len(files), changes),
    )


def _is_note(name: str, asked: str) -> bool:
    """Whether a file is a README, a licence or the like. A pattern such as *.md makes Markdown files data."""
    return bool(_NOTES.fullmatch(name)) and not (asked.lower().endswith(".md") and name.lower().endswith(".md"))


def _hidden(parts: list[str], asked_for: list[str]) -> str | None:
    """Return the path up to its first hidden name, so that a folder such as .git is reported once."""
    for depth, part in enumerate(parts, 1):
        if _HIDDEN.fullmatch(part) and not any(fnmatchcase(part, name) for name in asked_for):
            return "/".join(parts[:depth])
    return None


def _links(files: list[InputFile]) -> set[str]:
    """Find the extra names that symbolic links give a file. It is read once, under its own name or else the first."""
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
    """Match a path. A pattern with no slash matches any name on it, and one with a slash matches from its start."""
    for pattern in patterns:
        pattern = pattern.removeprefix("./").rstrip("/")
        names = ["/".join(parts[: depth + 1]) for depth in range(len(parts))] if "/" in pattern else parts
        if any(fnmatchcase(name, form) for name in names for form in (pattern, pattern.replace("**/", ""))):
            return True
    return False


def _refuse_copies(files: list[InputFile]) -> None:
    """Refuse a file beside its compressed copy. Nothing tells whether they are the same, or which is complete."""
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


def data_among(files: Sequence[InputFile], column: str | None) -> list[InputFile]:
    """Pick the files with no ending whose first bytes show their format, and that have the column, if one is given."""

    def is_data(file: InputFile) -> bool:
        try:
            content, kind, _ = open_file(file, ReadOptions(()))
        except (InputError, Denied):
            return False
        if not reader_by_magic(content.head):
            return False
        with suppress(OverLimit):
            return not column or column in kind.column_names(open_file(file, ReadOptions(()), SEARCHED_BYTES)[0])
        return True

    files = [file for file in files if file.size and _NO_ENDING.fullmatch(PurePosixPath(file.name).name)]
    with ThreadPool(THREADS) as pool:
        return [file for file, taken in zip(files, pool.map(is_data, files), strict=True) if taken]


def _advice_for(files: Sequence[InputFile]) -> str:
    """Tell the user how to read the files with the commonest ending."""
    endings = {file: PurePosixPath(file.name).suffix for file in files if file.size}
    if not endings:
        return "Choose files with --include."
    [(ending, _)] = Counter(endings.values()).most_common(1)
    choose = f"Choose files with --include, as in --include '*{ending}'."
    try:
        open_file(next(file for file in endings if endings[file] == ending), ReadOptions(()))
    except InputError as error:
        return f"{choose} {error}"
    return choose


def advice_for_code(left_out: Sequence[str], files_read: int, options: Mapping[str, Any]) -> str:
    """The whole command that reads a folder of source code, given the job's options. Empty for any other input."""
    endings = Counter(ending for url in left_out if _CODE.fullmatch(ending := os.path.splitext(url)[1]))
    if options.get("include") or endings.total() <= files_read:
        return ""
    reading = {"include": [f"*{ending}" for ending, _ in endings.most_common()], "input_format": "text"}
    flags = {"input": list(map(redacted, options["input"])), **reading}
    flags |= {name: value for name, value in options.items() if name not in flags}
    command = " ".join(as_flags(name, value) for name, value in flags.items())
    return f" The input looks like source code, which needs --include and --input-format text: `dasktok {command}`"


class OwnFiles:
    """Tells which listed files dasktok wrote. Only a manifest or a work folder says so, never a file's name."""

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
        prefixes = (url[: end.start()] for end in _PREFIX_END.finditer(url, len(url.rsplit("/", 3)[0])))
        return next((prefix for prefix in prefixes if url in self._files_of(prefix)), None)


def refuse_listed_tables(urls: Iterable[str]) -> None:
    for url in (url for url in urls if "/_delta_log" in url or "/.hoodie" in url or url.endswith(".metadata.json")):
        for kind, pattern in _LOGS.items():
            if found := pattern.match(url):
                raise InputError(
                    f"{redacted(found[1])} is a table in the {kind} format, whose files still hold deleted rows. "
                    "Export its current rows to plain Parquet, and give --input that."
                )


def refuse_tables_above(urls: Iterable[str]) -> None:
    """Refuse Parquet files of a Delta, Hudi or Iceberg table whose log lies outside the listed input."""
    parquet = (url for url in urls if format_named(url) == "parquet" and not url.startswith(("hf://", "http")))
    folders = {_PARTITIONS.sub("", url, count=1) for url in parquet}
    # Iceberg keeps its files in `data`, and Delta can put them in folders with random names.
    roots = sorted(folders | {folder.rpartition("/")[0] for folder in folders if folder.count("/") > 2})
    on_disk, remote = ([root for root in roots if root.startswith("/") == wanted] for wanted in (True, False))
    for logs in in_parallel(_logs_in, [*on_disk, *remote[:: len(remote) // MOST_FOLDERS + 1]]):
        refuse_listed_tables(logs)


def _logs_in(folder: str) -> list[str]:
    store = store_for(folder)
    with contextlib.suppress(StoreError):  # an account may see nothing but the files that it was given
        found = [
            entry.url for name in ("_delta_log", ".hoodie", "metadata") if (entry := store.stat(f"{folder}/{name}"))
        ]
        is_iceberg = f"{folder}/metadata" in found
        return found + [entry.url for entry in (store.glob(f"{folder}/metadata/*.metadata.json") if is_iceberg else ())]
    return []

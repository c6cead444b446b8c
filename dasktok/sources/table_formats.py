"""Delta, Hudi and Iceberg tables are refused: their files still hold the rows that the table has deleted."""

import contextlib
import re
from collections.abc import Iterable

from dasktok.errors import InputError, StoreError
from dasktok.sources.files import format_named
from dasktok.stores import redacted, store_for
from dasktok.stores.threads import in_parallel

_LOGS = {
    "Delta": re.compile(r"(.*?)/_delta_log(/|$)"),
    "Hudi": re.compile(r"(.*?)/\.hoodie(/|$)"),
    "Iceberg": re.compile(r"(.*?)/metadata/(v\d+|\d{5}-[-0-9a-f]{36})(\.gz)?\.metadata\.json"),
}
_PARTITIONS = re.compile(r"(/[^/]+=[^/]*)*/[^/]*$")  # a file's name, after any folders such as year=2024
MOST_FOLDERS = 64  # that are looked at, each with a few requests


def refuse_listed_tables(urls: Iterable[str]) -> None:
    for url in (url for url in urls if "/_delta_log" in url or "/.hoodie" in url or url.endswith(".metadata.json")):
        for kind, pattern in _LOGS.items():
            if found := pattern.match(url):
                raise InputError(
                    f"{redacted(found[1])} is a table in the {kind} format, whose files still hold deleted rows. "
                    "Export its current rows to plain Parquet, and give --input that."
                )


def refuse_tables_above(urls: Iterable[str]) -> None:
    """For files that a pattern, a shell or a subfolder picked out of a table, which leaves its log unlisted."""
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

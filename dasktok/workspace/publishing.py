"""Publishing gives the output its final names. This module also checks what is already under those names."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dasktok.core.stored import Unreadable
from dasktok.errors import DatasetError
from dasktok.formats.manifest import CARD_ENDING, ENDING, Manifest, beside, files_of, read_manifest
from dasktok.stores import Join
from dasktok.workspace.folder import Workspace, load_sealed, sealed
from dasktok.workspace.lease import Lease
from dasktok.workspace.plan import Description, Identity

_NAME_CUT = re.compile("[_./]")  # what follows the prefix in the name of a dataset's file


@dataclass(frozen=True)
class Journal:
    """The final names that a publishing has begun to change. With no manifest, they are leftovers to be replaced."""

    names: tuple[str, ...]


def files_being_published(workspace: Workspace) -> list[str]:
    journal = load_sealed(workspace.journal, Journal)
    return [beside(workspace.prefix, name) for name in (journal.names if journal else ())]


def standing_manifest(workspace: Workspace, overwrite: bool) -> Manifest | None:
    try:
        return read_manifest(workspace.prefix)
    except Unreadable as error:
        if overwrite:
            return None
        raise DatasetError(f"{error} Add --overwrite to replace it, or choose another --output-prefix.") from None


def is_finished(workspace: Workspace, manifest: Manifest, output: Identity) -> bool:
    """Whether the manifest is this job's, and every file that it lists is there with the right size."""
    return manifest.fingerprint == output.fingerprint and has_its_files(workspace, manifest)


def has_its_files(workspace: Workspace, manifest: Manifest) -> bool:
    entries = (workspace.store.stat(beside(workspace.prefix, file.name)) for file in manifest.files)
    return all(entry and entry.size == file.size for entry, file in zip(entries, manifest.files, strict=True))


def replaceable(workspace: Workspace, output: Identity, names: Sequence[str], overwrite: bool) -> list[str]:
    """List the files to remove before publishing `names`, indexes first. Raises if the user has not allowed that."""
    manifest = standing_manifest(workspace, overwrite)
    if manifest and manifest.fingerprint not in (output.fingerprint, output.succeeds) and not overwrite:
        there = Description.of(manifest)
        has_grown = output.description.only_adds_files(there) and not manifest.merged
        remedies = "--append to tokenize only the new files, or --overwrite" if has_grown else "--overwrite"
        raise DatasetError(
            f"{workspace.prefix} already holds a dataset, made from another input, tokenizer or options "
            f"({manifest.created}):{output.description.against(there)}\n"
            f"Add {remedies} to replace it, or choose another --output-prefix."
        )
    journal = load_sealed(workspace.journal, Journal)
    if journal and not manifest and workspace.store.stat(workspace.survey) and not (overwrite or output.is_in_place):
        raise DatasetError(
            f"A merge or an append was cut off while it replaced {workspace.prefix}, and {workspace.folder} holds the "
            "only copy of its documents. Run that command again to finish it, or add --overwrite to give them up."
        )
    listed = [
        *(journal.names if journal else ()),
        *([workspace.prefix.rpartition("/")[2] + CARD_ENDING] if manifest and manifest.built else ()),
        *(file.name for file in reversed(manifest.files if manifest else ())),
    ]
    # A manifest that was copied from another prefix still names that prefix's files.
    base = workspace.prefix.rpartition("/")[2]
    ours = dict.fromkeys(name for name in listed if name.startswith((f"{base}_", f"{base}.", f"{base}/")))
    for folder in dict.fromkeys(name[:at] for name in names for at, each in enumerate(name) if each == "/"):
        if (entry := workspace.store.stat(beside(workspace.prefix, folder))) and not entry.is_folder:
            raise DatasetError(f"{entry.url} is a file, and must be a folder. Choose another --output-prefix.")
    whole, _, split = workspace.prefix.rpartition("_")
    if (
        split in ("train", "valid")
        and not manifest
        and any(f"_{split}" in url[len(whole) :] for url in files_of(whole))
    ):
        raise DatasetError(f"{workspace.prefix} names a side of the dataset {whole}. Choose another --output-prefix.")
    others = functools.cache(files_of)
    for name in reversed(names):
        if name not in ours and (entry := workspace.store.stat(beside(workspace.prefix, name))):
            prefixes = (entry.url[: cut.start()] for cut in _NAME_CUT.finditer(entry.url, workspace.prefix.rfind("/")))
            if owner := next((prefix for prefix in prefixes if entry.url in others(prefix)), None):
                raise DatasetError(f"{entry.url} belongs to the dataset {owner}. Choose another --output-prefix.")
            if entry.is_folder or not overwrite:
                remedy = "Move it" if entry.is_folder else "Add --overwrite to replace it"
                raise DatasetError(f"{entry.url} is in the way. {remedy}, or choose another --output-prefix.")
            ours[name] = None
    return list(ours)


def publish(lease: Lease, old: Sequence[str], joins: Sequence[Join]) -> None:
    """Remove the old manifest and files, then commit the new files and manifest, so old and new are never mixed.

    A driver may stall anywhere in this, so the lease is confirmed before each step. A commit cannot outlive the lease
    at all, since a successor begins by removing the joins.
    """
    workspace, store = lease.workspace, lease.workspace.store
    new = [join.target[workspace.prefix.rfind("/") + 1 :] for join in reversed(joins)]
    lease.guarded(store.write, workspace.journal, [sealed(Journal((*old, *new)))])
    for url in (workspace.prefix + ENDING, *(beside(workspace.prefix, name) for name in old)):
        lease.guarded(store.withdraw, url, joins[-1])
    for join in joins:
        lease.guarded(store.commit_join, join)

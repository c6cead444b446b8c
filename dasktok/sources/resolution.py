"""From the words after `--input` to a list of files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dasktok.errors import InputError, UsageError
from dasktok.sources import huggingface, listing
from dasktok.sources.files import InputFile, Source
from dasktok.stores import absolute, redacted, store_for

if TYPE_CHECKING:
    from dasktok.job import Job


def resolve(job: Job) -> Source:
    """The files of all the inputs, in the order given."""
    output_prefix = absolute(job.output_prefix) if job.output_prefix else None
    choice = listing.Choice(job.include, job.exclude, any_ending=bool(job.input_format))
    parts = [_resolve_one(given, job.dataset_config, job.split, output_prefix, choice) for given in job.input]
    if (job.split or job.dataset_config) and not any(part.dataset for part in parts):
        flag = "--split" if job.split else "--dataset-config"
        raise UsageError(f"{flag} applies to a Hugging Face dataset, but --input names plain files. Drop {flag}.")
    return Source(
        files=tuple(file for part in parts for file in part.files),
        left_out=tuple(url for part in parts for url in part.left_out),
        dataset=parts[0].dataset if len(parts) == 1 else None,
    )


def _resolve_one(
    given: str, config: str | None, split: str | None, output_prefix: str | None, choice: listing.Choice
) -> Source:
    url = absolute(given)
    store = store_for(url)
    # What exists comes first, so that brackets in a real name are never taken for a pattern.
    if entry := store.stat(url):
        if not entry.is_folder:
            return Source((InputFile.of(entry),))
        entries = store.list(url)
        dataset = huggingface.of_folder(url, entries, config, split, output_prefix)
        return dataset or listing.of_folder(url, entries, output_prefix, choice)
    if listing.WILDCARD.search(given):
        return listing.of_glob(url, output_prefix, choice)
    if huggingface.could_be_name(given):
        return huggingface.of_name(given, config, split)
    raise InputError(
        f"--input {redacted(given)} does not exist{'' if url == given else f' (looked for {url})'}. Check the path."
    )

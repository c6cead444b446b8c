"""The public functions. Each command of the command line is one of these."""

import os
from typing import TYPE_CHECKING, Any

from dasktok.errors import UsageError
from dasktok.progress.console import console_logging
from dasktok.reading.dataset import Dataset
from dasktok.reading.locate import locate
from dasktok.settings import make_job

if TYPE_CHECKING:
    from dasktok.clusters.detach import Detached
    from dasktok.job import Job
    from dasktok.pipeline.forecast import Forecast
    from dasktok.pipeline.report import Report
    from dasktok.pipeline.status import Status
    from dasktok.reading.info import Info
    from dasktok.reading.show import Document
    from dasktok.reading.verify import Verdict
    from dasktok.staging.download import Staged


def tokenize(input: Any = None, *, client: Any = None, **options: Any) -> Dataset:
    """Tokenize `input` into a trainer's files, and return the finished dataset.

    `input` is a path, a glob, a URL or a dataset's name, a list of those, a `datasets.Dataset` or a dask bag.
    Every flag of the command line is a keyword here, with underscores for dashes. What is not given comes from
    `DASKTOK_*` variables and `dasktok.yaml`. With `client`, the work runs on that Dask cluster. With `detach`, the
    result is not the dataset but a note of the submitted job.

        data = dasktok.tokenize("corpus/*.jsonl", tokenizer="openai-community/gpt2",
                                output_prefix="out/web", append_eod=True)
    """
    with console_logging():
        job, python_input = _job(input, options)
        if job.detach:
            return detach(job, client, python_input)  # type: ignore[return-value]
        report = run(job, client, python_input)
    return Dataset(locate(report.output_prefix).part(), report)


def plan(input: Any = None, *, client: Any = None, **options: Any) -> "Forecast":
    """What `tokenize` would do with the same arguments, estimated from a small sample. Starts and writes nothing."""
    from dasktok.pipeline.forecast import forecast

    with console_logging():
        job, python_input = _job(input, options)
        return forecast(job, client, python_input)


def stage(input: Any = None, **options: Any) -> "Staged":
    """Download the remote input and the tokenizer of `tokenize` with the same arguments, which then uses the copies."""
    from dasktok.progress.terminal import showing
    from dasktok.progress.tracker import Tracker
    from dasktok.staging.download import stage_job

    job, tracker = _job(input, options)[0], Tracker()
    with console_logging() as console, showing(tracker, console, job.log_interval):
        return stage_job(job, tracker)


def _job(input: Any, options: dict[str, Any]) -> tuple["Job", Any]:
    from dasktok.sources import is_python_input

    if is_python_input(input):
        return make_job({"input": f"<{type(input).__name__}>", **options}), input
    return make_job({"input": input, **options}), None


def detach(job: "Job", client: Any = None, python_input: Any = None) -> "Detached":
    from dasktok.clusters.detach import detach
    from dasktok.pipeline.prepare import completed, find_input, find_tokenizer

    if client is not None or python_input is not None:
        raise UsageError("A detached run outlives this process, so it can use neither a client nor a Python object.")
    job = completed(job)
    find_input(job, None)  # a mistake should not wait in the queue to be found
    find_tokenizer(job)
    return detach(job)


def run(job: "Job", client: Any = None, python_input: Any = None) -> "Report":
    # Reading a dataset should not wait for Dask to be imported.
    from dasktok.progress.terminal import showing
    from dasktok.progress.tracker import Tracker

    tracker = Tracker()
    with console_logging() as console, showing(tracker, console, job.log_interval):
        from dasktok.pipeline.run import run_job

        return run_job(job, tracker, client, python_input)


def open(dataset: str | os.PathLike[str], *, column: str | None = None, tokenizer: str | None = None) -> Dataset:
    """Open a finished dataset by its output prefix, its manifest or one of its token files.

    A dataset of several columns opens at the first, unless `column` names another. `tokenizer` decodes the
    files of other tools.

        data = dasktok.open("out/web")
        len(data), data[7], data.text(7), data.source(7)
    """
    return Dataset(locate(os.fspath(dataset)).part(column), tokenizer=tokenizer)


def info(dataset: str | os.PathLike[str], *, column: str | None = None) -> "Info":
    """A dataset's counts and lengths, how it was made, and the lines to paste into a trainer's config."""
    from dasktok.reading.info import describe

    location = locate(os.fspath(dataset))
    return describe(location, location.part(column))


def show(
    dataset: str | os.PathLike[str],
    *,
    doc: int | None = None,
    token: int | None = None,
    each_token: bool = False,
    column: str | None = None,
    tokenizer: str | None = None,
) -> "Document":
    """The document numbered `doc`, or the one that holds the token at offset `token`, and where it came from."""
    from dasktok.reading.show import show_document

    location = locate(os.fspath(dataset)).part(column)
    return show_document(Dataset(location, tokenizer=tokenizer), bool(location.manifest), doc, token, each_token)


def status(output_prefix: str | os.PathLike[str]) -> "Status":
    """How far the run that writes `output_prefix` is, and whether it is alive. Waits for one heartbeat to tell."""
    from dasktok.pipeline.status import status_of

    return status_of(os.fspath(output_prefix))


def verify(dataset: str | os.PathLike[str], *, against_source: bool = False, tokenizer: str | None = None) -> "Verdict":
    """Check a dataset's structure, ids and checksums. The result is false, and lists `problems`, if any is wrong.

    `against_source` also tokenizes a sample of the input again. `tokenizer` is for another tool's files.
    """
    from dasktok.engines import load_named
    from dasktok.reading.verify import verify_dataset

    location = locate(os.fspath(dataset))
    return verify_dataset(location, load_named(tokenizer).recipe.vocab_size if tokenizer else None, against_source)

"""The public functions. Each command of the command line is one of these."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from dasktok.calling import public
from dasktok.dataset.dataset import Dataset
from dasktok.dataset.locate import Location, locate
from dasktok.dataset.report import Report
from dasktok.display.console import console_logging
from dasktok.display.scope import spelling
from dasktok.errors import CallError, UsageError
from dasktok.options import CLUSTER_OPTIONS, FIND_OPTIONS, OPTIONS, Job, make_job, make_merge_job, suggestion
from dasktok.options.keywords import BuildKeywords, ClusterKeywords, InspectKeywords, JobKeywords, MergeKeywords
from dasktok.options.spelling import for_python
from dasktok.run.launch import StorageOptions, accessing, detach, run, run_staging, shown, workers_for

if TYPE_CHECKING:
    from dask.bag import Bag

    from dasktok.clusters import PersistentCluster
    from dasktok.dataset.blend import Blend
    from dasktok.dataset.card import Card
    from dasktok.dataset.find import Found
    from dasktok.dataset.info import Info
    from dasktok.dataset.inspect.examples import Inspection
    from dasktok.dataset.show import Document, Pack, Row
    from dasktok.dataset.verify import Verdict
    from dasktok.recipe.result import Build
    from dasktok.run.background import Run
    from dasktok.run.forecast import Forecast
    from dasktok.run.overlap import Contaminated
    from dasktok.run.staging import Staged
    from dasktok.workspace.status import Status


@public
def tokenize(
    input: Any = None, *, client: Any = None, storage_options: StorageOptions = None, **options: Unpack[JobKeywords]
) -> Dataset:
    """Tokenize `input` into a trainer's files, and return the finished dataset.

    `input` is a path, a glob, a URL or a dataset's name, or a list of those. It can also be the rows themselves:
    a `datasets.Dataset`, a pandas DataFrame, a list of dicts or texts, or a dask bag.
    `tokenizer` is a name, a path or a tokenizer object of `transformers`.
    Every flag of the command line is a keyword here, with underscores for dashes. What is not given comes from
    `DASKTOK_*` variables and `dasktok.yaml`. With `client`, the work runs on that Dask cluster. With `detach`, the
    result is not the dataset but a note of the submitted job.

    `storage_options`, here and in the other functions, are arguments for fsspec's file system. Where a call names
    several schemes, give them by scheme: `{"s3": {"profile": "corpus"}, "gs": {"token": "key.json"}}`.

        data = dasktok.tokenize("corpus/*.jsonl", tokenizer="openai-community/gpt2",
                                output_prefix="out/web", append_eod=True)
    """
    with console_logging():
        client, given = _client(client, options)
        job, python_input = _job(input, given)
        if job.cluster.detach and storage_options:
            raise UsageError("A detached run would have to save storage_options. Set FSSPEC_* variables instead.")
        with accessing(storage_options, job.addresses):
            if job.cluster.detach:
                return detach(job, client, python_input)  # type: ignore[return-value]
            return _dataset(run(job, client, python_input))


@public
def submit(
    input: Any = None, *, client: Any = None, storage_options: StorageOptions = None, **options: Unpack[JobKeywords]
) -> "Run":
    """Start `tokenize` with the same arguments in the background, and return at once.

    In a notebook, the cell shows the run's progress and messages while later cells run. While the run lasts, the same
    call gives the same run.

        run = dasktok.submit("corpus/*.jsonl", tokenizer="openai-community/gpt2", output_prefix="out/web")
        data = run.result()
    """
    from dasktok.display.tracker import Tracker
    from dasktok.run.background import Run, joined_or_started
    from dasktok.run.runner import run_job

    with console_logging():
        client, given = _client(client, options)
        job, python_input = _job(input, given)
    if job.cluster.detach:
        raise UsageError("A submitted run lives in this process. To detach one, use dasktok.tokenize(detach=True).")
    tracker = Tracker(job.output.prefix)

    def work() -> Dataset:
        with spelling(for_python), workers_for(job.addresses, job.cluster.kind, client) as workers:
            return _dataset(run_job(job, tracker, workers, python_input))

    with accessing(storage_options, job.addresses):
        return joined_or_started(job, python_input, lambda: Run(work, tracker, job.display.log_interval))


@public
def merge(
    datasets: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    client: Any = None,
    storage_options: StorageOptions = None,
    **options: Unpack[MergeKeywords],
) -> Dataset:
    """Join finished datasets, or convert one to another `format`, without tokenizing again.

    The options are those of `dasktok merge`. `format` is that of the first dataset unless it is given.

        data = dasktok.merge(["out/web", "out/books"], output_prefix="out/all", shuffle=True)
    """
    with console_logging():
        client, given = _client(client, options)
        datasets = [datasets] if isinstance(datasets, str | os.PathLike) else list(datasets)
        job = make_merge_job(datasets, _columns_of(datasets) | given)
        with accessing(storage_options, [*datasets, job.output.prefix]):
            return _dataset(run(job, client))


@public
def build(
    recipe: str | os.PathLike[str],
    *names: str,
    dry_run: bool = False,
    locked: bool = False,
    overwrite: bool = False,
    client: Any = None,
    storage_options: StorageOptions = None,
    **options: Unpack[BuildKeywords],
) -> "Build":
    """Make what is stale in a recipe: the named datasets and those that they need, or else all of them.

    `dry_run` only says what would be built, and why. `locked` builds the versions of the lock file. `overwrite` lets
    it replace a dataset that the recipe did not build, or one that has lost an input file. If a dataset fails, the
    others are finished first. The error's `build` then has the result.

        corpus = dasktok.build("corpus.yaml")
        corpus.built, corpus.fresh, corpus["main"]
    """
    from dasktok.recipe.build import Request
    from dasktok.recipe.launch import launch
    from dasktok.recipe.recipe import read_recipe
    from dasktok.recipe.result import Build, BuildFailed

    if wrong := [name for name in (recipe, *names) if not isinstance(name, str | os.PathLike)]:
        raise CallError(f"Expected a recipe's path and then names of its datasets, and got {wrong[0]!r:.80}.")
    with console_logging():
        client, given = _client(client, options)
        result = launch(Request(read_recipe(recipe, given), names, dry_run, locked, overwrite), client, storage_options)
    if isinstance(result, Build) and not result:
        (failure := BuildFailed(str(result))).build = result
        raise failure
    return result  # type: ignore[return-value]


def _columns_of(datasets: Sequence[Any]) -> dict[str, Any]:
    """The `columns` option for merging these datasets. An open `Dataset` stands for only its own column."""
    opened = [each._location for each in datasets if isinstance(each, Dataset)]
    columns = {each.parts()[0][0] for each in opened if each.manifest and each.manifest.columns[1:]}
    if len(columns) > 1:
        raise UsageError(f"These datasets are open at different columns: {', '.join(sorted(columns))}.")
    return {"columns": list(columns)} if columns else {}


@public
def cluster(kind: str | None = None, **options: Unpack[ClusterKeywords]) -> "PersistentCluster":
    """Start a cluster for several runs. `kind` is the `cluster` option, and the rest are those that go with it.

    It returns before the workers arrive, and watches its batch jobs until it is closed.

        with dasktok.cluster("slurm", jobs=8) as workers:
            dasktok.tokenize(..., cluster=workers)
    """
    from dasktok.clusters import PersistentCluster

    with console_logging():
        job = make_job({"cluster": kind, **options}, (), CLUSTER_OPTIONS)
        job.log_settings()
        return PersistentCluster(job.cluster)


@public
def partitions(input: Any = None, *, storage_options: StorageOptions = None, **options: Unpack[JobKeywords]) -> "Bag":
    """A dask bag with one item for each piece of the input: its `index`, its byte `ranges`, and `read()`."""
    from dasktok.run.bags import partition_bag

    with console_logging():
        job = _bag_job(input, options, "input")
        with accessing(storage_options, job.input.paths):
            return partition_bag(job)


@public
def token_arrays(input: Any = None, *, storage_options: StorageOptions = None, **options: Unpack[JobKeywords]) -> "Bag":
    """A dask bag of the input's tokens, in order. An item is a few megabytes of documents: flat `ids` and `offsets`."""
    from dasktok.run.bags import token_bag

    with console_logging():
        job = _bag_job(input, options, "input", "tokenizer")
        with accessing(storage_options, job.input.paths):
            return token_bag(job)


@public
def plan(
    input: Any = None, *, client: Any = None, storage_options: StorageOptions = None, **options: Unpack[JobKeywords]
) -> "Forecast":
    """What `tokenize` would do with the same arguments, estimated from a small sample. Starts and writes nothing."""
    from dasktok.run.runner import forecast_job

    with console_logging():
        client, given = _client(client, options)
        job, python_input = _job(input, given)
        with accessing(storage_options, job.addresses):
            return forecast_job(job, client, python_input)


@public
def stage(input: Any = None, *, storage_options: StorageOptions = None, **options: Unpack[JobKeywords]) -> "Staged":
    """Download the remote input and the tokenizer of `tokenize` with the same arguments, which then uses the copies."""
    with console_logging():
        return run_staging(_job(input, _client(None, options)[1])[0], storage_options)


def _check_whole_numbers(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral | None):
            raise CallError(f"`{name}` cannot be {value!r:.80}: expected a whole number.")


def _dataset(report: Report) -> Dataset:
    return Dataset(locate(report.output_prefix).part(), report)


def _client(client: Any, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Split the arguments into a Dask client, which may come as `client` or as `cluster`, and the other options."""
    options = dict(given)
    if not isinstance(options.get("cluster"), str | None):
        if client is not None:
            raise UsageError("Give the cluster as cluster= or as client=, not both.")
        client = options.pop("cluster")
    if client is None:
        return None, options
    from dasktok.clusters import PersistentCluster

    return client._open() if isinstance(client, PersistentCluster) else client, options


def _bag_job(input: Any, options: Mapping[str, Any], *needed: str) -> Job:
    from dasktok.sources import is_python_input

    if is_python_input(input):
        raise UsageError("The bags are made from files or a dataset's name, not from a Python object.")
    job = make_job({"input": input, **options}, needed)
    job.log_settings()
    return job


def _job(input: Any, options: dict[str, Any]) -> tuple[Job, Any]:
    from dasktok.sources import is_python_input

    if is_python_input(input):
        return make_job({"input": f"<{type(input).__name__}>", **options}), input
    return make_job({"input": input, **options}), None


@public
def open(
    dataset: str | os.PathLike[str],
    *,
    column: str | None = None,
    split: str | None = None,
    tokenizer: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a finished dataset by its output prefix, its manifest or one of its token files.

    A dataset of several columns opens at the first, unless `column` names another, and one with
    validation at `train`, unless `split` is `valid`. `tokenizer` decodes the files of other tools.

        data = dasktok.open("out/web")
        len(data), data[7], data.text(7), data.source(7)
    """
    with accessing(storage_options, [dataset]):
        return _opened(dataset, tokenizer, None, column, split)


def _opened(
    dataset: str | os.PathLike[str],
    tokenizer: str | None,
    tokenizer_from: str | None,
    column: str | None,
    split: str | None = None,
) -> Dataset:
    location = _locate(dataset, tokenizer, tokenizer_from).part(column, split)
    return Dataset(location, tokenizer=tokenizer or (dataset._tokenizer if isinstance(dataset, Dataset) else None))


def _sides(
    dataset: str | os.PathLike[str], tokenizer: str | None, tokenizer_from: str | None, column: str | None
) -> list[list[Dataset]]:
    """Open each column of each side that the name stands for."""
    location = _locate(dataset, tokenizer, tokenizer_from).only(column)
    parts: Sequence[tuple[str | None, str | None]] = location.parts() or [(None, None)]
    return [
        [_opened(dataset, tokenizer, tokenizer_from, *part) for part in parts if part[1] == split]
        for split in dict.fromkeys(split for _, split in parts)
    ]


def _locate(dataset: str | os.PathLike[str], tokenizer: str | None, tokenizer_from: str | None = None) -> Location:
    location = dataset._location if isinstance(dataset, Dataset) else locate(os.fspath(dataset))
    location = location.reading_tokenizers_from(tokenizer_from)
    return location.knowing(location.tokenizer_named(tokenizer)) if tokenizer and not location.manifest else location


@public
def info(
    dataset: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *more: str | os.PathLike[str],
    column: str | None = None,
    tokenizer: str | None = None,
    weights: Sequence[float] | None = None,
    train_tokens: int | str | None = None,
    card: bool = False,
    storage_options: StorageOptions = None,
) -> "Info | Blend | Card":
    """A dataset's counts and lengths, how it was made, and the lines to paste into a trainer's config.

    Of several datasets, a blend: each one's share, by its tokens or by `weights`, and its epochs in `train_tokens`.
    With `card`, a data card in Markdown.

        dasktok.info("out/web", "out/books", weights=[3, 1], train_tokens="100B")
    """
    from dasktok.dataset.blend import blend
    from dasktok.dataset.info import describe

    names = [
        *(dataset if isinstance(dataset, Iterable) and not isinstance(dataset, str | os.PathLike) else [dataset]),
        *more,
    ]
    with accessing(storage_options, names):
        if not (locations := [_locate(name, tokenizer) for name in names]):
            raise UsageError("Name at least one dataset.")
        if card:
            from dasktok.dataset.card import card_of

            if locations[1:] or weights is not None or train_tokens is not None:
                raise UsageError("--card describes one dataset, and not a blend.")
            return card_of(Location.of(locations[0].prefix, locations[0].needs_manifest("origin")))
        if locations[1:] or weights is not None or train_tokens is not None:
            return blend([location.part(column) for location in locations], weights, train_tokens)
        part = locations[0].part(column)
        return describe(locations[0], part, Dataset(part))


@public
def show(
    dataset: str | os.PathLike[str],
    *,
    doc: int | None = None,
    token: int | None = None,
    pack: int | None = None,
    id: str | int | None = None,
    each_token: bool = False,
    column: str | None = None,
    tokenizer: str | None = None,
    tokenizer_from: str | None = None,
    storage_options: StorageOptions = None,
) -> "Document | Pack | Row":
    """The document numbered `doc`, or the one that holds the token at offset `token`, and where it came from.

    With `pack`, the pack of that number: its documents, and their bounds. With `id`, the documents of the row that
    had this value in `id_column`, on either side.
    """
    from dasktok.dataset.show import show_document, show_pack, show_row

    if [doc, token, pack, id].count(None) != 3:
        raise UsageError("Give one of --doc, --token, --pack and --id.")
    _check_whole_numbers(doc=doc, token=token, pack=pack)
    with accessing(storage_options, [dataset]):
        if id is not None:
            return show_row(
                [side[0] for side in _sides(dataset, tokenizer, tokenizer_from, column)], str(id), each_token
            )
        data = _opened(dataset, tokenizer, tokenizer_from, column)
        if pack is not None:
            return show_pack(data, pack, each_token)
        return show_document(data, bool(data._location.manifest), doc, token, each_token)


@public
def find(
    dataset: str | os.PathLike[str],
    phrase: str | None = None,
    *,
    benchmark: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    benchmark_columns: str | Sequence[str] | None = None,
    limit: int = 20,
    column: str | None = None,
    tokenizer: str | None = None,
    tokenizer_from: str | None = None,
    client: Any = None,
    storage_options: StorageOptions = None,
    **options: Unpack[ClusterKeywords],
) -> "Found | Contaminated":
    """How often a phrase stands in a dataset's text, and the first `limit` hits, each with its context and source row.

    With `benchmark` in place of a phrase, the documents that `decontaminate` would drop, on both sides.
    A big dataset is searched on local workers. The other options choose a cluster, as they do for `tokenize`.

        found = dasktok.find("out/web", "a phrase")
        found.count, found.documents, found.hits[0].source
    """
    from dasktok.dataset.find import Search
    from dasktok.display.tracker import Tracker
    from dasktok.run.search import needs_cluster, on_cluster

    if (phrase is None) == (benchmark is None):
        raise UsageError("Give a phrase, or --benchmark, and not both.")
    benchmarks = OPTIONS["decontaminate"].value(benchmark or (), "--benchmark")
    with console_logging(), accessing(storage_options, [dataset, *benchmarks]):
        client, given = _client(client, options)
        if stray := [name for name in given if name not in (*FIND_OPTIONS, "config")]:
            raise UsageError(f"A search has no option {stray[0]}.{suggestion(stray[0], (*FIND_OPTIONS, 'limit'))}")
        search: Any
        if phrase is None:
            from dasktok.run.overlap import benchmark_search

            columns = OPTIONS["benchmark_columns"].value(benchmark_columns or (), "--benchmark-columns")
            search = benchmark_search(_sides(dataset, tokenizer, tokenizer_from, column), benchmarks, columns, limit)
        else:
            search = Search(_opened(dataset, tokenizer, tokenizer_from, column), phrase, limit)
        # A cluster that is named only by a variable or the settings file is not worth its queue to a small search.
        if not needs_cluster(search, client is not None or any(each is not None for each in given.values())):
            return search.found(list(map(search.tally, search.ranges(1))))
        job = make_job(given, (), FIND_OPTIONS)
        job.log_settings()
        with shown(tracker := Tracker("Searching"), job.display.log_interval):
            return on_cluster(search, job.cluster, client, tracker)


@public
def status(output_prefix: str | os.PathLike[str], *, storage_options: StorageOptions = None) -> "Status":
    """How far the run that writes `output_prefix` is, and whether it is alive. Waits for one heartbeat to tell."""
    from dasktok.workspace.status import status_of

    with accessing(storage_options, [output_prefix]):
        is_open = isinstance(output_prefix, Dataset)
        return status_of(_locate(output_prefix, None).prefix if is_open else os.fspath(output_prefix))


@public
def verify(
    dataset: str | os.PathLike[str],
    *,
    against_source: bool = False,
    tokenizer: str | None = None,
    tokenizer_from: str | None = None,
    storage_options: StorageOptions = None,
) -> "Verdict":
    """Check a dataset's structure, ids and checksums. The result is false, and lists `problems`, if any is wrong.

    `against_source` also tokenizes a sample of the input again. `tokenizer` is for another tool's files.
    """
    from dasktok.dataset.verify import verify_dataset

    with accessing(storage_options, [dataset]):
        location = _locate(dataset, None, tokenizer_from)
        named = location.tokenizer_named(tokenizer) if tokenizer else None
        return verify_dataset(location.knowing(named), named.recipe.vocab_size if named else None, against_source)


@public
def inspect(
    run: str | os.PathLike[str],
    rank: int,
    steps: Any,
    *,
    storage_options: StorageOptions = None,
    **options: Unpack[InspectKeywords],
) -> "Inspection":
    """The examples that `rank` (-1 for all) of an OLMo, OLMo-core or Megatron run read at `steps`.

    `steps` is a number, a range, a text such as "1200-1210", or a list of those. The command's flags are the keywords,
    and `mount` is a list of (source, target).

        batch = dasktok.inspect("runs/olmo-1b", -1, 1200, sources=True)
        worst = max(batch, key=lambda example: example.repeats)
    """
    from dasktok.dataset.inspect import stream_examples
    from dasktok.dataset.inspect.examples import Inspection

    _check_whole_numbers(rank=rank)
    with console_logging(), accessing(storage_options, [run]):
        return Inspection(list(stream_examples(run, rank, steps, **options)))

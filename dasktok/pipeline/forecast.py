"""`dasktok plan`: what a job would do and cost. It starts nothing and writes nothing."""

from dataclasses import dataclass
from typing import Any

from dasktok.clusters import open_cluster
from dasktok.engines import Decoder
from dasktok.errors import TokenizerError
from dasktok.job import Job
from dasktok.markup import Shown
from dasktok.pipeline.estimate import check_fits, sample
from dasktok.pipeline.layout import first_names
from dasktok.pipeline.plan import Plan, make_plan
from dasktok.pipeline.prepare import Prepared, completed, find_input, find_tokenizer
from dasktok.pipeline.workspace import Workspace
from dasktok.units import counted, readable_count, readable_size, readable_time

SHOWN_TOKENS = 5
INDEX_BYTES = 20  # for each document
START_SECONDS = 6
READ_RATE = 500e6  # these two: bytes a second for each worker
WRITE_RATE = 200e6


@dataclass(frozen=True)
class Forecast(Shown):
    """The fields are the keys of `--json`. From `documents` to `seconds` they are estimates."""

    input_files: int
    input_bytes: int
    left_out: list[str]
    partitions: int
    workers: int
    engine: str
    recipe: str
    dtype: str
    first_tokens: list[dict[str, Any]]  # of one document, each with its `id` and `text`
    last_tokens: list[dict[str, Any]]
    documents: int
    tokens: int
    output_bytes: int
    peak_bytes: int
    seconds: float
    files: list[str]
    job_script: str | None

    def __str__(self) -> str:
        def shown(tokens: list[dict[str, Any]]) -> str:
            return " ".join(f"{token['text']!r}:{token['id']}" for token in tokens)

        lines = [
            f"Input      {counted(self.input_files, 'file')}, {readable_size(self.input_bytes)}",
            f"Work       {counted(self.partitions, 'partition')} on {counted(self.workers, 'worker')}, {self.engine}",
            f"Begins     {shown(self.first_tokens)}",
            f"Ends       {shown(self.last_tokens)}",
            f"Tokens     about {readable_count(self.tokens)}, in {readable_count(self.documents)} documents",
            f"Output     about {readable_size(self.output_bytes)} of {self.dtype} ids: {', '.join(self.files)}",
            f"Space      about {readable_size(self.peak_bytes)} at the peak",
            f"Time       roughly {readable_time(self.seconds)} once the workers are there",
        ]
        return "\n".join([*lines, *(["", self.job_script] if self.job_script else [])])


def forecast(job: Job, client: Any = None, python_input: Any = None) -> Forecast:
    job = completed(job)
    source, reading = find_input(job, python_input)
    prepared, workspace = Prepared(job, source, reading, find_tokenizer(job)), Workspace(job.output_prefix)
    with open_cluster(job, client) as cluster:
        plan = workspace.load(workspace.plan(prepared.shards_fingerprint), Plan) or make_plan(prepared, cluster.size)
        workers, script = min(cluster.size, plan.most_tasks(source)), cluster.job_script()
    found = sample(prepared)
    check_fits(job, min(max(found.tokens), job.tokens_per_file or max(found.tokens)), prepared.dtype)
    documents, size = found.documents * len(job.columns), sum(file.size for file in source.files)
    output = sum(found.tokens) * prepared.dtype.itemsize + documents * INDEX_BYTES
    spooled = found.text_bytes * sum(file.size for file in plan.unpacked(source)) / max(1, size)
    seconds = (found.seconds + found.text_bytes / READ_RATE + (4 if job.shuffle else 2) * output / WRITE_RATE) / workers
    return Forecast(
        input_files=len(source.files),
        input_bytes=size,
        left_out=list(source.left_out),
        partitions=len(plan.cuts),
        workers=workers,
        engine=prepared.tokenizer.engine,
        recipe=prepared.tokenizer.recipe.describe(),
        dtype=prepared.dtype.name,
        first_tokens=_labelled(prepared, found.first_ids[:SHOWN_TOKENS]),
        last_tokens=_labelled(prepared, found.first_ids[-SHOWN_TOKENS:]),
        documents=round(documents),
        tokens=round(sum(found.tokens)),
        output_bytes=round(output),
        peak_bytes=round(output + max(output * (2 if job.shuffle else 1), spooled)),
        seconds=round(START_SECONDS + seconds, 1),
        files=[name for name in first_names(job) if not name.endswith(".sources")],
        job_script=script,
    )


def _labelled(prepared: Prepared, ids: list[int]) -> list[dict[str, Any]]:
    try:
        decoder = Decoder(prepared.tokenizer.spec)
    except TokenizerError:  # it brings its own code, so only the ids are shown
        return [{"id": token, "text": ""} for token in ids]
    return [{"id": token, "text": decoder.decode([token])} for token in ids]

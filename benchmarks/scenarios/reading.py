"""Training from a finished dataset, on a disk and in a bucket, and searching it. Each in this one process."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import dasktok
from benchmarks.bench import Bench
from benchmarks.findings import Finding
from benchmarks.measure import measure
from dasktok.dataset.find import Search
from tests.support import servers
from tests.support.oracles import PYTHON
from tests.support.places import S3Bucket
from tests.support.providers import S3Rules
from tests.support.proxy import Proxy

LENGTH, BATCH, STEPS = 4096, 512, 40
LATENCY, RANK_ROWS = 0.1, 32
MEGATRON = """
import sys, time, torch, types
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

stem, cache, length, rows = *sys.argv[1:3], *map(int, sys.argv[3:])
torch.distributed.get_rank = lambda *given: 0
tokenizer = types.SimpleNamespace(eod=50256, pad=-1, vocab_size=50257, unique_identifiers={"class": "benchmark"})
config = GPTDatasetConfig(
    random_seed=0, sequence_length=length, blend=([stem], None), split="100,0,0", tokenizer=tokenizer,
    path_to_cache=cache, reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False,
    create_attention_mask=False)
train = BlendedMegatronDatasetBuilder(GPTDataset, [rows, 0, 0], lambda: True, config).build()[0]
for _ in range(2):
    wall, cpu = time.perf_counter(), time.process_time()
    for row in range(rows):
        train[row]
print(time.perf_counter() - wall, time.process_time() - cpu)
"""


def windows_and_find(bench: Bench) -> Iterator[Finding]:
    token_file = next(bench.kept.prefix.parent.glob("*.bin"))
    data = dasktok.open(token_file)
    yield from _from_disk(bench, data, token_file)
    for phrase in "the kernel", "e":
        search = Search(data, phrase, 20)
        wall, cpu = _timed(bench, lambda search=search: search.tally((0, len(data))))
        yield Finding(f"find {phrase!r}", _rate(data.tokens, wall, cpu), "50M or more", data.tokens / wall >= 50e6)
    yield from _from_bucket(bench, token_file.parent)


def _from_disk(bench: Bench, data: dasktok.Dataset, token_file: Path) -> Iterator[Finding]:
    windows, tokens = data.windows(LENGTH, seed=0), LENGTH * BATCH * STEPS
    wall, cpu = _timed(bench, lambda: sum(len(windows.batch(step, BATCH)) for step in range(STEPS)))
    yield Finding("shuffled windows", _rate(tokens, wall, cpu), "200M or more", tokens / wall >= 200e6)
    if PYTHON.exists():
        arguments = token_file.with_suffix(""), bench.scratch / "megatron-cache", LENGTH, BATCH * STEPS
        theirs = list(map(float, measure([PYTHON, "-c", MEGATRON, *arguments]).stdout.split()[-2:]))
        yield Finding("Megatron's GPTDataset", _rate(tokens, *theirs), "slower", theirs[0] > wall)


def _from_bucket(bench: Bench, folder: Path) -> Iterator[Finding]:
    with mock.patch.dict(os.environ):
        servers.forget_real_accounts()
        server = servers.minio(bench.scratch / "minio-reading") if servers.MINIO else servers.moto()
        with server as port, Proxy(port, S3Rules()) as proxy:
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            bucket = S3Bucket("s3", proxy, {})
            for file in folder.iterdir():
                bucket.client.upload_file(str(file), bucket.name, file.name)
            windows, steps = dasktok.open(bucket.url("data")).windows(LENGTH, seed=0), itertools.count()
            near = _timed(bench, lambda: windows.batch(next(steps), RANK_ROWS))[0]
            proxy.latency = LATENCY
            far = _timed(bench, lambda: windows.batch(next(steps), RANK_ROWS))[0]
    trips = (far - near) / LATENCY
    yield Finding(f"{RANK_ROWS} rows from a bucket, with no delay", f"{near * 1000:.0f} ms")
    yield Finding("round trips that they wait for", f"{trips:.1f}", "one, and one for the manifest", trips < 2.5)


def _timed(bench: Bench, call: Callable[[], object]) -> tuple[float, float]:
    """The median seconds, on the clock and of the CPU, after one call that warms the caches."""
    times = []
    for _ in range(bench.repeats + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return statistics.median(wall for wall, _ in times[1:]), statistics.median(cpu for _, cpu in times[1:])


def _rate(tokens: int, wall: float, cpu: float) -> str:
    return f"{tokens / wall / 1e6:.0f}M/s ({tokens / cpu / 1e6:.0f}M of CPU)"

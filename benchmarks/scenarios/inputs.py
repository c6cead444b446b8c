"""The same text in other kinds of file, in many small files, and as tiny documents."""

import functools
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow.json
import pyarrow.parquet as pq
import zstandard
from isal import igzip

from benchmarks.bench import WORKERS, Bench, Run, files_of
from benchmarks.derived import split, tiny_documents
from benchmarks.findings import SHARE, Finding, Spread, equal
from benchmarks.scenarios.peers import against_slow_peer, datasets_map

GZIP_FILES, SMALL_FILES, SMALL_FILE_BYTES, TINY_DOCUMENTS = 64, 20_000, 5000, 5_000_000


def other_kinds(bench: Bench) -> Iterator[Finding]:
    folder = bench.new_folder()
    kinds = {"Parquet": _parquet, "one zstd file": _zstd, f"{GZIP_FILES} gzip files": _gzip}
    parquet, zstd, gzip = (make(bench.mixed, folder) for make in kinds.values())
    runs = (functools.partial(bench.run, source) for source in (parquet, zstd, gzip))
    rounds = bench.in_turns(
        bench.plain,
        *runs,
        lambda: (_seconds_to_inflate([zstd], zstandard.open), _seconds_to_inflate(files_of(gzip), igzip.open)),
    )
    for at, name in enumerate(kinds, 1):
        shares = Spread((each[0].steady_seconds / each[at].steady_seconds for each in rounds), SHARE)
        what = f"{name}: steady rate against JSONL"
        yield shares.at_least(1.0, what) if name == "Parquet" else shares.shown(what)
        if name != "Parquet":
            shares = Spread(
                (_least_seconds(each[0], each[-1][at - 2], at == 2) / each[at].steady_seconds for each in rounds), SHARE
            )
            what = "  against what inflating allows"
            yield shares.at_least(0.8, what) if at == 2 else shares.shown(what)
    yield equal("ids", len({run.crc for each in rounds for run in each[:-1]}) == 1)
    shutil.rmtree(folder)


def _parquet(corpus: Path, folder: Path) -> Path:
    table = pyarrow.json.read_json(corpus, pyarrow.json.ReadOptions(block_size=16 << 20))
    pq.write_table(table, path := folder / "mixed.parquet", row_group_size=1000)
    return path


def _zstd(corpus: Path, folder: Path) -> Path:
    with corpus.open("rb") as plain, (path := folder / "mixed.jsonl.zst").open("wb") as packed:
        zstandard.ZstdCompressor(threads=-1).copy_stream(plain, packed)
    return path


def _gzip(corpus: Path, folder: Path) -> Path:
    (folder := folder / "gzip").mkdir()
    for file in files_of(split(corpus, folder, GZIP_FILES)):
        file.with_suffix(".jsonl.gz").write_bytes(igzip.compress(file.read_bytes()))
        file.unlink()
    return folder


def _least_seconds(plain: Run, inflating: float, is_one_file: bool) -> float:
    """The workers share the inflating with the plain run's work, but only one of them can inflate a file."""
    return max(plain.steady_seconds + inflating / WORKERS, inflating * is_one_file)


def _seconds_to_inflate(files: list[Path], open_file: Callable) -> float:
    began = time.process_time()
    for file in files:
        with open_file(file) as data:
            while data.read(1 << 20):
                pass
    return time.process_time() - began


def small_things(bench: Bench) -> Iterator[Finding]:
    files, some = (
        split(bench.mixed, bench.new_folder(), count, count * SMALL_FILE_BYTES)
        for count in (SMALL_FILES, SMALL_FILES // 10)
    )
    name = f"{SMALL_FILES:,} small files: datasets.map"
    yield from against_slow_peer(bench, name, lambda: bench.run(files), datasets_map(bench, some, files), 10)
    tiny = tiny_documents(bench.mixed, bench.scratch / "tiny.jsonl", TINY_DOCUMENTS)
    name, part = f"{TINY_DOCUMENTS:,} tiny documents: datasets.map", bench.head(tiny, tiny.stat().st_size // 10)
    yield from against_slow_peer(bench, name, lambda: bench.run(tiny), datasets_map(bench, part, tiny), 10)

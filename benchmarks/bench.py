"""What the scenarios share: the corpus, a scratch folder, and runs of the whole command."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from huggingface_hub import hf_hub_download

from benchmarks.measure import Measurement, measure

WORK = Path(__file__).parent / "work"
TOKENIZER = "openai-community/gpt2"
WORKERS = 2


@dataclass(frozen=True)
class Finding:
    """One line of the report."""

    what: str
    value: str
    target: str | None = None
    holds: bool = True


@dataclass(frozen=True)
class Run:
    measured: Measurement
    report: dict[str, Any]  # what --json printed
    token_file: Path
    crc: str
    warm_up: Callable[[], float] = float  # the tokenize stage of the same job on a few rows: building the engines

    @property
    def steady_seconds(self) -> float:
        """From the first batch to the last shard: no start-up and no merge."""
        stage = self.report["stage_seconds"]["tokenize"]
        return max(stage - self.warm_up(), stage / 10)


class Bench:
    """Entering makes the scratch folder, and leaving removes it."""

    def __init__(self, corpus: Path, repeats: int) -> None:
        self.repeats = repeats
        self.rates: dict[str, float] = {}  # steady, in bytes a second, for the chart
        self.prose = corpus / "prose.jsonl"
        self.mixed = corpus / "mixed.jsonl"
        self._runs: dict[tuple[object, ...], Run] = {}

    def __enter__(self) -> Self:
        WORK.mkdir(exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix="run-", dir=WORK))
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    @cached_property
    def tokenizer_json(self) -> str:
        return hf_hub_download(TOKENIZER, "tokenizer.json")

    def dasktok(
        self,
        file: Path,
        *flags: object,
        tokenizer: object = TOKENIZER,
        workers: int = WORKERS,
        copies: int = 1,
        repeats: int | None = None,
    ) -> Run:
        """The whole command: the median of its repeats, which are run once however many scenarios ask."""
        words = ("--input", *[file] * copies, "--tokenizer", tokenizer, "--append-eod", "--workers", workers, *flags)
        if words not in self._runs:
            self.warm_caches(file)
            runs = [self._run(words, self.scratch / f"out-{len(self._runs)}") for _ in range(repeats or self.repeats)]

            def warm_up() -> float:
                few_rows = self.dasktok(self.head(self.mixed, 20_000), *flags, tokenizer=tokenizer, workers=workers)
                return few_rows.report["stage_seconds"]["tokenize"]

            median = sorted(runs, key=lambda run: run.measured.seconds)[len(runs) // 2]
            self._runs[words] = replace(median, warm_up=warm_up)
        return self._runs[words]

    def _run(self, words: tuple[object, ...], folder: Path) -> Run:
        shutil.rmtree(folder, ignore_errors=True)
        os.sync()  # so that no run waits for the writes of the one before
        measured = measure([sys.executable, "-m", "dasktok", *words, "--output-prefix", folder / "data", "--json"])
        files = json.loads((folder / "data.manifest.json").read_text())["files"]
        (tokens,) = (file for file in files if file["name"].endswith(".bin"))
        return Run(measured, json.loads(measured.stdout), folder / tokens["name"], tokens["crc32"])

    def head(self, file: Path, size: int) -> Path:
        """A file of about the first `size` bytes of another, in whole lines."""
        if not (path := self.scratch / f"head-{size}-{file.name}").exists():
            with file.open("rb") as whole:
                path.write_bytes(b"".join(whole.readlines(size)))
        return path

    def warm_caches(self, file: Path) -> None:
        """Whoever runs first must not pay for the download or the disk."""
        for path in (self.tokenizer_json, file):
            with open(path, "rb") as data:
                while data.read(2**24):
                    pass

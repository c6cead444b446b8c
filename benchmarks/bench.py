"""What the scenarios share: the corpus, a scratch folder, and runs of the whole command."""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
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


class Bench:
    """Entering makes the scratch folder, and leaving removes it."""

    def __init__(self, corpus: Path) -> None:
        self.prose = corpus / "prose.jsonl"
        self.mixed = corpus / "mixed.jsonl"
        self._runs: dict[Path, Run] = {}

    def __enter__(self) -> Self:
        WORK.mkdir(exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix="run-", dir=WORK))
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    @cached_property
    def tokenizer_json(self) -> str:
        return hf_hub_download(TOKENIZER, "tokenizer.json")

    def dasktok(self, file: Path) -> Run:
        """The whole command on a file, run once however many scenarios ask."""
        if file not in self._runs:
            self.warm_caches(file)
            prefix = self.scratch / file.stem
            flags = ["--tokenizer", TOKENIZER, "--append-eod", "--workers", WORKERS, "--json"]
            measured = measure([sys.executable, "-m", "dasktok", "--input", file, "--output-prefix", prefix, *flags])
            self._runs[file] = Run(measured, json.loads(measured.stdout), Path(f"{prefix}_text_document.bin"))
        return self._runs[file]

    def warm_caches(self, file: Path) -> None:
        """Whoever runs first must not pay for the download or the disk."""
        for path in (self.tokenizer_json, file):
            with open(path, "rb") as data:
                while data.read(2**24):
                    pass

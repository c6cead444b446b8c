"""Each tokenizer's engine alone, in MB of JSONL for a CPU second, which other work on the machine disturbs least."""

import argparse
import time
from pathlib import Path

import msgspec
from huggingface_hub import hf_hub_download

from benchmarks.configurations import CONFIGURATIONS
from benchmarks.families import configuration_tokenizer
from benchmarks.makers import MAKERS
from dasktok.core.arrays import Texts
from dasktok.engines import Encoder, with_engine
from dasktok.options import TextOptions
from dasktok.tokenizers import load_tokenizer

PLACES = 80  # of the file. A megabyte is read at each, and every other one only warms the engine
HUB_FILES = {
    "GPT-2": ("openai-community/gpt2", "tokenizer.json"),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"),
    "T5's model": ("google-t5/t5-small", "spiece.model"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rates", description=__doc__)
    parser.add_argument("corpus", type=Path, metavar="DIR", help="holds mixed.jsonl")
    names = [*HUB_FILES, *MAKERS, *CONFIGURATIONS]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="which to time (all)")
    arguments = parser.parse_args()
    mixed = arguments.corpus / "mixed.jsonl"
    batches = [_lines_at(mixed, mixed.stat().st_size * place // PLACES) for place in range(PLACES)]
    megabytes = sum(len(line) for lines in batches[1::2] for line in lines) / 1e6
    texts = [Texts.of([msgspec.json.decode(line)["text"] for line in lines]) for lines in batches]
    for name in arguments.only:
        path = hf_hub_download(*HUB_FILES[name]) if name in HUB_FILES else MAKERS.get(name)
        options = TextOptions(tokenizer=str(path or configuration_tokenizer(name, mixed)))
        loaded = with_engine(load_tokenizer(options), "auto")
        encoder = Encoder(loaded.recipe, loaded.spec, loaded.engine)
        _, seconds = _seconds(encoder, texts[::2]), _seconds(encoder, texts[1::2])
        print(f"{name}: {loaded.engine}, {megabytes / seconds:.0f} MB for a CPU second", flush=True)


def _lines_at(file: Path, offset: int) -> list[bytes]:
    with file.open("rb") as data:
        data.seek(offset)
        data.readline()
        return data.readlines(1_000_000)


def _seconds(encoder: Encoder, batches: list[Texts]) -> float:
    started = time.process_time()
    for texts in batches:
        encoder.encode(texts, "<u4")
    return time.process_time() - started


if __name__ == "__main__":
    main()

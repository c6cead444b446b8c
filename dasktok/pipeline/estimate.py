"""What a job will make, judged from a small sample of its input."""

import numpy as np

from dasktok.engines import Encoder, LoadedTokenizer
from dasktok.errors import UsageError
from dasktok.formats import FORMATS
from dasktok.job import Job
from dasktok.sources import Reading, Source, Span, read
from dasktok.stores import store_for
from dasktok.units import readable_size

# No compression and tokenizer together make more output than this from a byte of ordinary input.
MOST_GROWTH = 100


def check_file_size(job: Job, source: Source, tokenizer: LoadedTokenizer) -> None:
    """Refuse now a token file that the store would refuse after all the work."""
    limit, size = store_for(job.output_prefix).largest_file, sum(file.size for file in source.files)
    if limit is None or size * MOST_GROWTH < limit:
        return
    width = FORMATS[job.format].dtype(tokenizer.recipe.vocab_size).itemsize
    tokens = size * _tokens_per_byte(job, source, tokenizer)
    check_fits(job, min(tokens, job.tokens_per_file or tokens) * width, width)


def check_fits(job: Job, size: float, width: int) -> None:
    limit = store_for(job.output_prefix).largest_file
    if limit is not None and size > limit:
        advised = 10 ** int(np.log10(limit / width))
        raise UsageError(
            f"One token file would take about {readable_size(size)}, and this store holds at most "
            f"{readable_size(limit)} in an object. Add --tokens-per-file {advised:_} or less."
        )


def _tokens_per_byte(job: Job, source: Source, tokenizer: LoadedTokenizer) -> float:
    encoder, file = Encoder(tokenizer.recipe, tokenizer.spec, tokenizer.engine), max(source.files, key=lambda f: f.size)
    batch = next(read(Span(0, file, 0, file.size), Reading.of(job)))
    return max(len(encoder.encode(cells, "<u4").ids) for cells in batch.cells) / max(1, batch.stored_bytes)

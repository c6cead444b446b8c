"""What a job will make, judged from a small sample of its input, and one document to look at."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dasktok.core.arrays import running_total, text_size
from dasktok.core.ledger import Changes
from dasktok.engines import Encoder
from dasktok.errors import InputError, UsageError
from dasktok.sources import BadRow, InputFile, ReadOptions, RowBatch, Span, owned_bytes, read_preview
from dasktok.stages.shards import Documents, fields
from dasktok.stages.tokenize.prepare import Prepared
from dasktok.stages.tokenize.row_steps import BatchResult, RowSteps
from dasktok.stages.tokenize.stats import TokenWarnings, doubled_ends
from dasktok.tokenizers import Decoder
from dasktok.tokenizers.decoder import CLOSE, OPEN, marked

SHOWN_CHARACTERS = 1500
PLACES = 48
PLACE_BYTES = 128 << 10
UNSPLIT_BYTES = 16 << 20  # read of files that cannot be cut, where progress is known only coarsely
ENCODING_SECONDS = 1.5
TRIED_ROWS = 20  # for a document to show
# No compression and tokenizer together make more output than this from a byte of ordinary input.
MOST_GROWTH = 100


def example(document: Documents, spec: bytes) -> str:
    text = marked(Decoder(spec).decode, document[fields.ids(0)], document[fields.mask(0)])
    half = SHOWN_CHARACTERS // 2
    return f"{text[:half]} … {text[-half:]}" if text[SHOWN_CHARACTERS:] else text


def example_lines(text: str) -> str:
    return f"Example    targets are between {OPEN} and {CLOSE}\n{text.rstrip()}"


@dataclass
class Sample:
    """Sums over the sampled places, each weighted by the share of the input that it stands for."""

    warnings: TokenWarnings  # from the tokens that were really made, unweighted
    documents: float = 0
    text_bytes: float = 0
    tokens: list[float] = field(default_factory=list)  # for each column
    seconds: float = 0  # of one worker
    first_document: Documents | None = None
    rows: float = 0
    unmatched: float = 0  # rows that --where rejects
    changes: Changes = field(default_factory=Changes)  # unweighted

    def first(self, count: int) -> "Sample":
        share = min(1.0, count / max(1.0, self.documents))
        tokens = [share * each for each in self.tokens]
        scaled = {name: share * getattr(self, name) for name in ("documents", "text_bytes", "seconds")}
        return replace(self, tokens=tokens, **scaled)


def sample(prepared: Prepared) -> Sample:
    tokenizer = prepared.tokenizer
    encoder = Encoder(tokenizer.recipe, tokenizer.spec, tokenizer.engine)
    found, places = (
        Sample(TokenWarnings(tokenizer.recipe), tokens=[0.0] * len(prepared.output.columns)),
        list(_places(prepared.source.files, prepared.reading)),
    )
    rates = []
    for span, stands_for in places:
        batches = list(read_preview(prepared.source, span, prepared.reading, enough=UNSPLIT_BYTES // len(places)))
        weight = stands_for / max(1, sum(batch.stored_bytes for batch in batches))
        text_bytes = sum(text_size(cells) for batch in batches for cells in batch.cells)
        found.rows += weight * sum(batch.rows_read for batch in batches)
        found.unmatched += weight * sum(len(batch.unmatched) for batch in batches)
        found.text_bytes += weight * text_bytes
        tokens, encoded_bytes, started = np.zeros(len(found.tokens)), 0, time.perf_counter()
        rows = documents = 0
        for batch in itertools.chain.from_iterable(map(_in_small_parts, batches)):
            result = _apply_steps(prepared.steps, encoder, span, batch)
            rows, documents = rows + len(batch.rows), documents + len(result.documents)
            tokens += [result.documents.extent(column).tokens for column in result.documents.columns]
            found.changes += result.changes
            for column in result.encoded:
                unknown = encoder.token_stats.of(column)[0] if encoder.token_stats else 0
                doubled = doubled_ends(column, tokenizer.recipe.eod_id)
                found.warnings.add(len(column.sequences), len(column.ids), unknown, doubled)
            encoded_bytes += sum(map(text_size, batch.cells))
            found.first_document = found.first_document or _first_filled(result.documents)
            if time.perf_counter() - started > ENCODING_SECONDS / len(places):
                break
        found.documents += weight * sum(len(batch.rows) for batch in batches) * documents / max(1, rows)
        rates.append((time.perf_counter() - started) / max(1, encoded_bytes))
        found.tokens = (found.tokens + tokens * weight * (text_bytes / encoded_bytes if encoded_bytes else 1)).tolist()
    found.seconds = found.text_bytes * float(np.median(rates)) if rates else 0
    count = prepared.job.selection.count
    return found.first(count) if count else found


def first_document(prepared: Prepared) -> Documents | None:
    """Return one of the input's first documents to show. A bad row gives None here, and the run reports it."""
    tokenizer, source = prepared.tokenizer, prepared.source
    encoder = Encoder(tokenizer.recipe, tokenizer.spec, "reference")
    spans = (Span(at, file, 0, file.size) for at, file in enumerate(source.files) if file.size)
    with contextlib.suppress(InputError, UsageError):
        for span in itertools.islice(spans, 1):
            for batch in itertools.islice(read_preview(source, span, prepared.reading, enough=1), 1):
                rows = (batch.keeping(np.array([at])) for at in range(min(len(batch.rows), TRIED_ROWS)))
                result = (prepared.steps.apply(encoder, span, each).documents for each in rows)
                return next(filter(None, map(_first_filled, result)), None)
    return None


def _first_filled(documents: Documents) -> Documents | None:
    return documents.pick(np.flatnonzero(documents[fields.sequences(0)])[:1]) or None


def _apply_steps(steps: RowSteps, encoder: Encoder, span: Span, batch: RowBatch) -> BatchResult:
    try:
        return steps.apply(encoder, span, batch)
    except BadRow as bad:
        raise InputError(str(bad)) from None


def _places(files: Sequence[InputFile], reading: ReadOptions) -> Iterator[tuple[Span, float]]:
    """Spans spread evenly over the input's bytes, and the bytes that each stands for."""
    starts = running_total([file.size for file in files])
    step = int(starts[-1]) / PLACES
    points = [(number + 0.5) * step for number in range(PLACES)] if step else []
    for index, own in itertools.groupby(points, lambda point: int(np.searchsorted(starts, point, "right")) - 1):
        file, offsets = files[index], [int(point - starts[index]) for point in own]
        spans = [Span(index, file, offset, min(file.size, offset + PLACE_BYTES)) for offset in offsets]
        small = file.size <= PLACE_BYTES * len(spans)
        if not small and (file.is_in_memory or owned_bytes(spans[0], reading) == spans[0].size):
            yield from ((span, step) for span in spans)
        else:
            yield Span(index, file, 0, file.size), step * len(spans)


def _in_small_parts(batch: RowBatch) -> Iterator[RowBatch]:
    """Cut a batch into small parts, so that a slow engine can stop on time."""
    step = max(1, len(batch.rows) * 32_000 // max(32_000, sum(map(text_size, batch.cells))))
    for start in range(0, len(batch.rows), step):
        yield batch.keeping(np.arange(start, min(start + step, len(batch.rows))))


def check_file_size(prepared: Prepared) -> None:
    """Refuse now a token file that the store would refuse after all the work."""
    output, source = prepared.output, prepared.source
    if not source.in_memory and source.size * MOST_GROWTH >= output.most_tokens * output.dtype.itemsize:
        output.check_column_fits(max(sample(prepared).tokens))

"""Small tokenizers of the makers' kinds, and the ids that a loaded one gives."""

import base64
import io
import itertools
from pathlib import Path

import sentencepiece

from dasktok.core.arrays import running_total
from dasktok.engines import Encoder
from tests.support.awkward import awkward_texts
from tests.support.jobs import make_texts


def train_sentencepiece(path, **options):
    lines = [*make_texts(300), *(line for text in awkward_texts([], 50) for line in text.splitlines())]
    settings = {"vocab_size": 900, "hard_vocab_limit": False, "character_coverage": 0.99, "minloglevel": 2, **options}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, num_threads=1, **settings
    )
    Path(path).write_bytes(model.getvalue())
    return str(path)


def write_ranks(path, tokens):
    Path(path).write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), n) for n, token in enumerate(tokens)))
    return str(path)


def read_ranks(path, count=None):
    return [base64.b64decode(line.split()[0]) for line in Path(path).read_bytes().splitlines()[:count]]


def assert_ids(loaded, texts, right):
    """With the engine that a run would use."""
    tokens = Encoder(loaded.recipe, loaded.spec, loaded.engine).encode(texts, "<u4")
    bounds = running_total(tokens.lengths)[running_total(tokens.sequences)]
    ours = [tokens.ids[start:stop].tolist() for start, stop in itertools.pairwise(bounds)]
    different = [ascii(text[:200]) for text, a, b in zip(texts, ours, right, strict=True) if a != b]
    assert not different, different[:5]

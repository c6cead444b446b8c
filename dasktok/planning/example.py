"""One conversation as it will be trained on, to look at before the work is done."""

from dasktok.shards import Documents, fields
from dasktok.tokenizers import Decoder
from dasktok.tokenizers.targets import CLOSE, OPEN, marked

SHOWN_CHARACTERS = 1500


def example(document: Documents, spec: bytes) -> str:
    text = marked(Decoder(spec).decode, document[fields.ids(0)], document[fields.mask(0)])
    half = SHOWN_CHARACTERS // 2
    return f"{text[:half]} … {text[-half:]}" if text[SHOWN_CHARACTERS:] else text


def example_lines(text: str) -> str:
    return f"Example    targets are between {OPEN} and {CLOSE}\n{text.rstrip()}"

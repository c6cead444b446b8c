"""From texts to ids: `load_tokenizer` runs once on the driver, and each worker builds an `Encoder` from its result."""

from dasktok.engines.decoder import Decoder, refuse_own_code
from dasktok.engines.encoder import Encoder
from dasktok.engines.engine import UnencodableText
from dasktok.engines.loading import LoadedTokenizer, load_named, load_tokenizer
from dasktok.engines.recipe import Recipe
from dasktok.engines.sampling import EngineMismatch
from dasktok.engines.sentences import Splitter

__all__ = [
    "Decoder",
    "Encoder",
    "EngineMismatch",
    "LoadedTokenizer",
    "Recipe",
    "Splitter",
    "UnencodableText",
    "load_named",
    "load_tokenizer",
    "refuse_own_code",
]

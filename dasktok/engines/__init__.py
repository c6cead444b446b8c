"""From texts to ids: the driver picks an engine with `with_engine`, and each worker builds an `Encoder` on it."""

from dasktok.engines.choice import EngineMismatch, TokenizerWithEngine, with_engine
from dasktok.engines.encoder import Encoder
from dasktok.engines.engine import UnencodableText
from dasktok.engines.sentences import Splitter

__all__ = ["Encoder", "EngineMismatch", "Splitter", "TokenizerWithEngine", "UnencodableText", "with_engine"]

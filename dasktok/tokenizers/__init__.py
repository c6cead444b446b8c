"""From a tokenizer's name or file to one description of it: a `Recipe`, and a spec that the engines can run."""

from dasktok.tokenizers.decoder import Decoder, refuse_own_code
from dasktok.tokenizers.library import Recipe
from dasktok.tokenizers.loading import LoadedTokenizer, load_named, load_tokenizer

__all__ = ["Decoder", "LoadedTokenizer", "Recipe", "load_named", "load_tokenizer", "refuse_own_code"]

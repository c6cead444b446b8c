import functools
import json

import pytest

from dasktok.engines import with_engine
from dasktok.options import TextOptions
from dasktok.tokenizers import load_tokenizer
from dasktok.tokenizers.pretrained import load_pretrained


@pytest.fixture(scope="session")
def load():
    """`load(tokenizer, **options)`, with Megatron's defaults, once for each set of arguments."""

    @functools.cache
    def load(tokenizer=None, format="megatron", **options):
        options = {"append_eod": False, "add_special_tokens": True, "strip": False, **options}
        text = TextOptions(tokenizer=tokenizer and str(tokenizer), **options)
        return with_engine(load_tokenizer(text, format), text.engine)

    return load


@pytest.fixture(scope="session")
def auto():
    """`auto(name)` is the AutoTokenizer."""
    return functools.cache(lambda name: load_pretrained(name, trust_remote_code=False))


@pytest.fixture(scope="session")
def small_bpe(auto):
    """`small_bpe(**parts)` is GPT-2's tokenizer.json cut to 5,000 merges, to load quickly, with parts replaced."""
    spec = json.loads(auto("openai-community/gpt2").backend_tokenizer.to_str())
    model = spec["model"]
    model["merges"] = model["merges"][:5000]
    model["vocab"] = {token: index for token, index in model["vocab"].items() if index < 5256}
    spec["added_tokens"][0]["id"] = 5256

    def small_bpe(model=(), **parts):
        return json.dumps({**spec, "model": {**spec["model"], **dict(model)}, **parts}).encode()

    return small_bpe

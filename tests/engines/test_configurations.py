"""Current models' `tokenizer.json` configurations take a fast path, and give the reference's ids."""

import copy
import itertools
import json
import random

import pytest

from benchmarks.configurations import CONFIGURATIONS
from dasktok.engines.choice import choose_engine
from dasktok.engines.engine import Reference
from dasktok.engines.fast import FastEngine
from dasktok.engines.fast.byte_level import PATTERNS
from dasktok.tokenizers import patterns
from dasktok.tokenizers.patterns import byte_level
from dasktok.tokenizers.ranks import Settings, Tiktoken
from tests.support.awkward import assert_same_ids, awkward_texts, every_character

SEPARATED = {name: CONFIGURATIONS[name] for name in ("StarCoder2", "Falcon")}
SEPARATED["digits in runs"] = copy.deepcopy(CONFIGURATIONS["StarCoder2"])
SEPARATED["digits in runs"]["pre_tokenizer"]["pretokenizers"][0]["individual_digits"] = False


@pytest.fixture(scope="module")
def every_pair(small_bpe):
    """A model in which any two bytes merge, so that a wrong split cannot hide."""
    letters = list(json.loads(small_bpe())["model"]["vocab"])[:256]
    merges = [[left, right] for left in letters for right in letters]
    return {"vocab": {token: n for n, token in enumerate([*letters, *map("".join, merges)])}, "merges": merges}


def fast_and_reference(small_bpe, model, configuration, strips=False, as_text=False):
    flags = {"single_word": False, "normalized": False, "special": True, "lstrip": strips, "rstrip": strips}
    added = [{"id": len(model["vocab"]) + n, "content": f"<|t{n}|>", **flags} for n in range(3)]
    spec = small_bpe(model, added_tokens=added, **configuration)
    reference = Reference(spec, as_text)
    assert choose_engine(reference)[0] == "fast"
    return FastEngine(reference), reference


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_is_fast_and_exact(small_bpe, every_pair, name):
    fast, reference = fast_and_reference(small_bpe, every_pair, CONFIGURATIONS[name], strips=name == "Phi-4")
    assert_same_ids(fast, reference, [*awkward_texts(reference.added_tokens()), *every_character(step=37)])


SPLITS = {name: {"pre_tokenizer": byte_level([pattern])} for name, (pattern, _) in PATTERNS.items()}
# One of each kind of byte by which texts are cut, with the letters, digits, signs and spaces that are not ASCII.
ALPHABET = "sB1(/' \t\n\x0b\x01я中٣。\xa0\u0301"


def short_texts():
    chance = random.Random(0)
    yield from map("".join, itertools.product(ALPHABET, repeat=3))
    yield from ("".join(chance.choices(ALPHABET + "  \n", k=12)) for _ in range(8000))


@pytest.mark.parametrize("name", {"GPT-2": {}} | SPLITS | CONFIGURATIONS)
def test_a_text_is_cut_into_pieces_only_where_its_pattern_cuts(small_bpe, every_pair, name):
    assert_same_ids(
        *fast_and_reference(small_bpe, every_pair, (SPLITS | CONFIGURATIONS).get(name, {})), [*short_texts()]
    )


@pytest.mark.parametrize("name", sorted(patterns.NAMED.keys() - {"llama4", "v2"}))
def test_each_named_pattern_of_a_rank_file_is_exact(name):
    tokens = [bytes(each) for size in (1, 2) for each in itertools.product(range(256), repeat=size)] + [b" the", b"zzz"]
    settings = Settings(patterns.NAMED[name], {"<|e|>": len(tokens)}, dict(zip(tokens, itertools.count())))
    reference = Reference(Tiktoken(settings).spec())
    assert_same_ids(FastEngine(reference), reference, [*short_texts(), *awkward_texts(["<|e|>"]), *every_character(53)])


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("name", SEPARATED)
def test_digits_and_punctuation_are_split_off_whichever_pairs_merge(small_bpe, every_pair, name, share):
    chance = random.Random(0)
    merges = chance.sample(every_pair["merges"], int(share * len(every_pair["merges"])))
    fast, reference = fast_and_reference(small_bpe, every_pair | {"merges": merges}, SEPARATED[name], as_text=share < 1)
    pieces = [*"0123456789" * 2, *"    \n\n\t\r''.,-$<>astd\x00\x1c\x85\xa0\u2003²½٣۱Ⅷ𝟘é¹—。ò中", "'ll", "<|t1|>"]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(16))) for _ in range(6000)]
    assert_same_ids(fast, reference, [*texts, *every_character(step=401)])


def test_a_conversation_stays_on_the_fast_path_with_the_file_of_smollm2(load, monkeypatch):
    loaded = load("HuggingFaceTB/SmolLM2-135M-Instruct", tokenizer_from="file")
    reference = Reference(loaded.spec)
    fast = FastEngine(reference)
    assert_same_ids(fast, reference, [*awkward_texts(reference.added_tokens()), *every_character(step=101)])
    chat = ["<|im_start|>user\nWhat is  12 + 30?<|im_end|>\n<|im_start|>assistant\n42<|im_end|>\n"]
    right = reference.encode(chat).to_lists()
    monkeypatch.setattr(reference, "encode", None)
    assert fast.encode(chat).to_lists() == right


def test_the_patterns_that_no_installed_package_states_are_as_published():
    assert patterns.DEEPSEEK_V3[1:] == (
        "[一-龥぀-ゟ゠-ヿ]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    )
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
    lead, tail = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    assert (
        rf"[\p{{Han}}]+|{lead}{upper}*{lower}+{tail}|{lead}{upper}+{lower}*{tail}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ) == patterns.KIMI

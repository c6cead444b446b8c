"""A tokenizer from one file, whose content tells its kind, with what the makers' code adds to a rank file."""

import base64
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from dasktok.errors import TokenizerError, UsageError
from dasktok.options import TextOptions
from dasktok.tokenizers import patterns, ranks, sentencepiece_model
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.library import Opened
from dasktok.tokenizers.probe import HARD_STRINGS
from dasktok.tokenizers.sentencepiece_model import SentencePiece

_RESERVED = "reserved_special_token"
_TEXT, _VISION, _REASONING = (f"{part}_{_RESERVED}" for part in ("text_post_train", "vision", "reasoning"))
# A Tekken file up to version 7 does not list them.
TEKKEN_SPECIAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_JSON = re.compile(rb"\s*\{")
_JSON_LIST = re.compile(rb"\s*\[\s*\{")
_RANK_LINE = re.compile(rb"([A-Za-z0-9+/]+=*) +(\d+)\s*")
_FIRST_PIECE = re.compile(rb"\n.\n", re.DOTALL)  # in protobuf


@dataclass(frozen=True)
class RankFile:
    pattern: str
    special_tokens: dict[str, int]
    end_token: str | None
    nfc: bool = False


def _numbered(name: str, start: int, stop: int) -> list[str]:
    return [f"{name}_{number}" for number in range(start, stop)]


def _from(first_id: int, names: Iterable[str]) -> dict[str, int]:
    return {f"<|{name}|>": number for number, name in enumerate(names, first_id)}


_LLAMA_3 = [
    *("begin_of_text", "end_of_text", *_numbered(_RESERVED, 0, 2), "finetune_right_pad_id", "step_id"),
    *("start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image", *_numbered(_RESERVED, 2, 246)),
]
_LLAMA_4 = [
    *("begin_of_text", "end_of_text", "fim_prefix", "fim_middle", "fim_suffix"),
    *("header_start", "header_end", "eom", "eot", "step", *_numbered(_TEXT, 0, 6)),
    *("python_start", "python_end", "finetune_right_pad", *_numbered(_TEXT, 8, 69)),
    *("image_start", "image_end", *_numbered(_VISION, 0, 2), "tile_x_separator", "tile_y_separator"),
    *(*_numbered(_VISION, 2, 6), "image", *_numbered(_VISION, 6, 7), "patch", *_numbered(_VISION, 7, 1048)),
    *(*_numbered(_REASONING, 0, 8), "reasoning_thinking_start", "reasoning_thinking_end"),
    *_numbered(_RESERVED, 0, 904),
]
_QWEN = ["endoftext", "im_start", "im_end", *_numbered("extra", 0, 205)]
_CL100K = _from(100_257, ["endoftext", "fim_prefix", "fim_middle", "fim_suffix"]) | _from(100_276, ["endofprompt"])
_O200K = _from(199_999, ["endoftext"]) | _from(200_018, ["endofprompt"])

RANK_FILES = {
    "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55": RankFile(
        patterns.LLAMA_3, _from(128_000, _LLAMA_3), "<|end_of_text|>"
    ),
    "d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed": RankFile(
        patterns.O200K, _from(200_000, _LLAMA_4), "<|end_of_text|>"
    ),
    "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186": RankFile(
        patterns.QWEN, _from(151_643, _QWEN), "<|endoftext|>", nfc=True
    ),
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7": RankFile(
        patterns.CL100K, _CL100K, "<|endoftext|>"
    ),
    "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d": RankFile(
        patterns.O200K, _O200K, "<|endoftext|>"
    ),
    # p50k
    "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069": RankFile(
        patterns.R50K, _from(50_256, ["endoftext"]), "<|endoftext|>"
    ),
    "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930": RankFile(
        patterns.R50K, _from(50_256, ["endoftext"]), "<|endoftext|>"
    ),
}


class Token(msgspec.Struct):
    """An entry of a Tekken vocabulary, and of Megatron's file for TikTokenizer."""

    rank: int
    token_bytes: bytes


class _SpecialToken(msgspec.Struct):
    rank: int
    token_str: str


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[Token]
    special_tokens: list[_SpecialToken] | None = None


def open_file(path: str, options: TextOptions) -> Opened:
    with reading(path, "a tokenizer") as data:
        if _JSON_LIST.match(data):
            raise UsageError(f"{path} is a list of tokens, as Megatron has them. Add --tokenizer-type TikTokenizer.")
        if _RANK_LINE.match(data):
            return _rank_file(path, data, options)
        if _JSON.match(data):
            is_tekken = {"config", "vocab"} <= msgspec.json.decode(data, type=dict[str, msgspec.Raw]).keys()
            return _tekken(data, options) if is_tekken else open_tokenizer_json(data, options)
        if _FIRST_PIECE.match(data):
            return open_sentencepiece(data, options)
        raise ValueError("it is no tokenizer.json, SentencePiece model, tiktoken rank file or Tekken JSON")


@contextmanager
def reading(path: str, kind: str) -> Iterator[bytes]:
    """Give the file's bytes to a block, and turn a ValueError in it into an error that names the file."""
    try:
        yield Path(path).read_bytes()
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise TokenizerError(
            f"Cannot read {path} as {kind}: {error}. Give --tokenizer a whole, unchanged file of the tokenizer."
        ) from error


def open_tokenizer_json(data: bytes, options: TextOptions) -> Opened:
    backend = Backend(data, options.special_tokens_as_text)
    backend.add_special_tokens(options.added_special_tokens)
    return Opened(backend, around=backend.special_ids())


def open_sentencepiece(data: bytes, options: TextOptions) -> Opened:
    """Open a SentencePiece model. It gives the library's plain ids, unless the options ask for Megatron's additions."""
    if options.tokenizer_special_tokens and not options.tokenizer_sentencepiece_legacy:
        raise UsageError(
            "A SentencePiece model gets its special tokens in training. "
            "To find --tokenizer-special-tokens in the text all the same, add --tokenizer-sentencepiece-legacy."
        )
    model = SentencePiece(sentencepiece_model.Settings(data))
    squeezes = model.processor.encode("x  y") == model.processor.encode("x y")
    keeps_spaces = squeezes and not options.tokenizer_sentencepiece_ignore_extra_whitespaces
    if (tokens := options.tokenizer_special_tokens) or keeps_spaces:
        if (unknown := model.piece(model.processor.unk_id())) in tokens:
            raise UsageError(f"Megatron would give {unknown} a second id. Leave it out of --tokenizer-special-tokens.")
        model = SentencePiece(sentencepiece_model.Settings(data, tokens, bool(tokens), keeps_spaces))
    return Opened(model, model.piece(model.processor.eos_id()))


def _rank_file(path: str, data: bytes, options: TextOptions) -> Opened:
    known = RANK_FILES.get(hashlib.sha256(data).hexdigest())
    if not known and not options.tiktoken_pattern:
        raise UsageError(
            f"{path} is a tiktoken rank file, but none of the published ones, and such a file does not say how to "
            f"split a text. Give --tiktoken-pattern a regular expression or one of {', '.join(patterns.NAMED)}, and "
            "give --tokenizer-special-tokens the tokens that follow the last rank, in order."
        )
    known = known or RankFile("", {}, None)
    tokens: dict[bytes, int] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if (found := _RANK_LINE.fullmatch(line)) and (token := base64.b64decode(found[1])) not in tokens:
            tokens[token] = int(found[2])
        elif line:
            raise ValueError(f"line {number:,} is not a new token in base64 and its rank")
    special = _ids_from(max(tokens.values()) + 1, options.tokenizer_special_tokens) or known.special_tokens
    library = _tiktoken(ranks.Settings(pattern_of(options, known.pattern), special, tokens, known.nfc))
    return Opened(library, known.end_token if known.end_token in special else None)


def _tekken(data: bytes, options: TextOptions) -> Opened:
    """Open a Tekken JSON file. Mistral's own code never finds a special token in a text."""
    file = msgspec.json.decode(data, type=_Tekken)
    listed = [token.token_str for token in sorted(file.special_tokens or (), key=lambda token: token.rank)]
    names = options.tokenizer_special_tokens or listed or TEKKEN_SPECIAL_TOKENS
    config, pattern = file.config, pattern_of(options, file.config.pattern)
    library = after_special_tokens(
        file.vocab, pattern, config.default_vocab_size, config.default_num_special_tokens, names
    )
    return Opened(library, "</s>", special_tokens_as_text=True)


def after_special_tokens(
    vocabulary: Sequence[Token], pattern: str, size: int, reserved: int, names: Sequence[str]
) -> ranks.Tiktoken:
    """The first `reserved` ids are special tokens, and the vocabulary fills the rest of `size`."""
    if not len(names) <= reserved < size <= reserved + len(vocabulary):
        raise ValueError(
            f"its {len(vocabulary):,} tokens, after {reserved:,} ids for {len(names):,} special tokens, "
            f"do not make a vocabulary of {size:,} (--vocab-size, --tiktoken-num-special-tokens)"
        )
    tokens = {token.token_bytes: reserved + token.rank for token in vocabulary[: size - reserved]}
    if list(tokens.values()) != list(range(reserved, size)):
        raise ValueError("it has a token twice, or its ranks do not count up from 0")
    special = _ids_from(0, [*names, *(f"<SPECIAL_{number}>" for number in range(len(names), reserved))])
    return _tiktoken(ranks.Settings(pattern, special, tokens))


def pattern_of(options: TextOptions, default: str) -> str:
    asked = options.tiktoken_pattern
    return patterns.NAMED.get(asked, asked) if asked else default


def _ids_from(first: int, tokens: Sequence[str]) -> dict[str, int]:
    for token, following in itertools.pairwise(sorted(tokens)):
        if following.startswith(token):  # tiktoken would pick one of them at random
            raise UsageError(f"--tokenizer-special-tokens has {following!r}, which is or begins with its {token!r}.")
    return {token: number for number, token in enumerate(tokens, first)}


def _tiktoken(settings: ranks.Settings) -> ranks.Tiktoken:
    if settings.pattern not in patterns.NAMED.values():
        _check_pattern(settings.pattern)
    return ranks.Tiktoken(settings)


def _check_pattern(pattern: str) -> None:
    """Refuse a pattern that leaves some text unmatched.

    tiktoken drops, with no error, whatever text the pattern does not match.
    """
    advice = f"Give a regular expression that matches every character, or one of {', '.join(patterns.NAMED)}."
    # The empty token shows an empty match, at which the library would panic.
    tokens = {bytes([byte]): byte for byte in range(256)} | {b"": 256}
    try:
        rows = ranks.Tiktoken(ranks.Settings(pattern, {}, tokens)).encode(list(HARD_STRINGS))
    except ValueError as error:
        raise UsageError(f"--tiktoken-pattern {pattern!r} cannot be used: {error}. {advice}") from error
    for text, ids in zip(HARD_STRINGS, rows, strict=True):
        if list(ids) != list(text.encode()):
            raise UsageError(
                f"--tiktoken-pattern {pattern!r} leaves out text, or matches none, in {text[:40]!a}. {advice}"
            )

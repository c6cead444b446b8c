"""The files of `P.tokenizer/`. A maker's file is converted to a `tokenizer.json`, which must give the same ids."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from dasktok.formats import Content
from dasktok.formats.output import OutputSpec
from dasktok.stages.shards import ShardSet
from dasktok.tokenizers import Recipe, patterns
from dasktok.tokenizers.backend import BYTE_CHARACTERS, Backend
from dasktok.tokenizers.folder import CONFIG_ENDING, FOLDER_ENDING, is_on_hub
from dasktok.tokenizers.pretrained import PretrainedSpec
from dasktok.tokenizers.probe import probe, probe_texts
from dasktok.tokenizers.ranks import Tiktoken
from dasktok.tokenizers.sentencepiece_model import MARK, SentencePiece
from dasktok.tokenizers.specs import open_spec


def tokenizer_folder(output: OutputSpec, shards: ShardSet) -> dict[str, Content]:
    """There are none if a hub name gives the tokenizer, nothing needs it, or no `tokenizer.json` can stand for it.

    A dataset of conversations has them in any format, so that its template is still known after a conversion.
    """
    options, recipe = shards.provenance.options, Recipe.from_stored(shards.provenance.recipe)
    is_needed = output.format.names_tokenizer or options.get("chat")
    if not (is_needed and shards.tokenizer) or PretrainedSpec.parse(shards.tokenizer):
        return {}
    if not shards.tokenizer_config and is_on_hub(recipe, options):
        return {}
    if not (converted := _as_backend(shards.tokenizer, recipe)):
        return {}
    backend, as_text = converted
    # `transformers` would make a special token of any other that the configuration names, which changes ids.
    vocabulary = backend.vocabulary()
    added: dict[int | None, str] = {vocabulary[token]: token for token in backend.added_tokens()}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    config |= shards.tokenizer_config
    if end := added.get(recipe.eod_id) or options.get("eod_token"):
        config["eos_token"] = end
    config = {key: value for key, value in config.items() if not key.endswith("_token") or value in added.values()}
    config["split_special_tokens"] = as_text
    return {
        f"{output.base}{FOLDER_ENDING}/tokenizer.json": [backend.spec()],
        output.base + CONFIG_ENDING: [json.dumps(config, indent=1, sort_keys=True).encode()],
    }


def _as_backend(spec: bytes, recipe: Recipe) -> tuple[Backend, bool] | None:
    """The tokenizer on the `tokenizers` library, and whether it must read special tokens in a text as text."""
    as_text = recipe.special_tokens_as_text
    match library := open_spec(spec, as_text):
        case Backend():
            return library, as_text
        case Tiktoken():
            parts = from_ranks(library)
        case SentencePiece():
            parts, as_text = _from_sentencepiece(library), not library.matched_tokens
        case _:
            return None
    try:
        backend = Backend(msgspec.json.encode(parts), as_text)
    except Exception:  # the library refuses a pattern or a vocabulary with a bare Exception
        return None
    backend.put_around(recipe.prefix_ids, recipe.suffix_ids)
    texts = probe_texts(library.added_tokens())
    # Unigram breaks a tie between two orders of the same pieces by rounding, which the libraries do differently.
    form = sorted if isinstance(library, SentencePiece) and not library.is_bpe else list
    right = probe(lambda text: form(library.encode([text])[0]), texts)
    return (backend, as_text) if probe(lambda text: form(backend.encode([text])[0]), texts) == right else None


def _added(tokens: Mapping[str, int]) -> list[dict[str, Any]]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return [{"id": number, "content": token, "special": True, **flags} for token, number in tokens.items()]


def from_ranks(library: Tiktoken) -> dict[str, Any]:
    """A rank file as the parts of a `tokenizer.json`. Every way to cut a token in two is a merge."""
    settings = library.settings
    in_order = sorted(settings.ranks, key=settings.ranks.__getitem__)
    vocabulary = {token.decode("latin-1").translate(BYTE_CHARACTERS): settings.ranks[token] for token in in_order}
    halves = ((token[:cut], token[cut:]) for token in vocabulary for cut in range(1, len(token)))
    merges = [f"{left} {right}" for left, right in halves if left in vocabulary and right in vocabulary]
    vocabulary |= settings.special_tokens
    # The vocabulary's size must cover every id. No text can reach a token that is spelt outside the bytes' characters.
    unused = set(range(max(vocabulary.values()))).difference(vocabulary.values())
    vocabulary |= {f"\u2400{number}": number for number in unused}
    # Oniguruma reads `{1,3}+` as a repetition of a repetition, and `$` as the end of any line.
    pattern = settings.pattern.replace("{1,3}+", "{1,3}").replace(r"\s++$", r"\s++\z")
    return {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "ignore_merges": True},
        "added_tokens": _added(settings.special_tokens),
        "normalizer": {"type": "NFC"} if settings.nfc else None,
        "pre_tokenizer": patterns.byte_level([pattern]),
        "decoder": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False},
    }


def _from_sentencepiece(library: SentencePiece) -> dict[str, Any]:
    pieces, rules = library.proto.pieces, library.proto.normalizer_spec
    vocabulary, byte_fallback = library.vocabulary(), library.proto.trainer_spec.byte_fallback
    special_ids = set(library.special_token_ids())
    special = {token: number for token, number in vocabulary.items() if number in special_ids}
    steps: list[dict[str, Any]] = []
    if rules.precompiled_charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": rules.precompiled_charsmap})
    if rules.remove_extra_whitespaces:
        steps.append({"type": "Replace", "pattern": {"Regex": rf"\A +|[ {MARK}]+\z|(?<= ) +"}, "content": ""})
    if rules.add_dummy_prefix:
        steps.append({"type": "Prepend", "prepend": MARK})
    steps.append({"type": "Replace", "pattern": {"String": " "}, "content": MARK})
    # A user's own piece is cut out whole before any other is looked for.
    own = sorted((piece.piece for piece in pieces if piece.type == piece.USER_DEFINED), key=len, reverse=True)
    split = {
        "type": "Split",
        "pattern": {"Regex": "|".join(map(re.escape, own))},
        "behavior": "Isolated",
        "invert": False,
    }
    model: dict[str, Any]
    if library.is_bpe:
        ranked = [each.piece for each in sorted(pieces, key=lambda each: -each.score) if each.type == each.NORMAL]
        cuts = ((token[:at], token[at:]) for token in ranked for at in range(1, len(token)))
        merges = [cut for cut in cuts if cut[0] in vocabulary and cut[1] in vocabulary]
        unknown = library.piece(library.processor.unk_id())
        model = {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": unknown, "fuse_unk": True}
        model["ignore_merges"] = bool(own)
    else:
        # Only the normal pieces and the user's own can be found in a text, so the others get a score that never wins.
        scored = [
            (piece.piece, piece.score if piece.type in (piece.NORMAL, piece.USER_DEFINED) else -1e4) for piece in pieces
        ]
        model = {"type": "Unigram", "vocab": scored, "unk_id": library.unknown_id()}
    decoders: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": MARK}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders.append({"type": "Strip", "content": " ", "start": int(rules.add_dummy_prefix), "stop": 0})
    return {
        "added_tokens": _added(special),
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": split if own else None,
        "model": model | {"byte_fallback": byte_fallback},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }

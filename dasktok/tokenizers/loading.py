"""From the options to a recipe and a spec. The driver does this once, and checks them before any worker starts."""

import difflib
import hashlib
import os
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from dasktok.errors import TokenizerError, UsageError
from dasktok.formats import FORMATS, Format, Vocabulary
from dasktok.options import TextOptions
from dasktok.tokenizers import cache, files, megatron_types, pretrained
from dasktok.tokenizers.backend import Backend, encode_alike
from dasktok.tokenizers.library import Around, ChatSettings, Library, Opened, Recipe
from dasktok.tokenizers.pretrained import contents
from dasktok.tokenizers.probe import first_difference, probe, probe_texts


@dataclass(frozen=True, repr=False)
class LoadedTokenizer:
    recipe: Recipe
    spec: bytes  # a Library's, or a PretrainedSpec as JSON
    special_ids: tuple[int, ...] = ()
    needs_transformers: str | None = None  # why, if the spec is a PretrainedSpec
    warnings: tuple[str, ...] = ()
    chat: ChatSettings | None = None  # only for one that runs on `tokenizers`, whose offsets place a mask
    follows_file: bool = False  # whether it is a tokenizer.json that differs from what AutoTokenizer loads by its name

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.recipe.vocab_size, self.special_ids)


def load_tokenizer(options: TextOptions, format_name: str = "megatron", copy: str | None = None) -> LoadedTokenizer:
    """Load the tokenizer that the options name. `copy` is a staged folder to load in place of the hub name."""
    places = [place for place in (copy or options.tokenizer, options.vocab_file, options.merge_file) if place]
    asked, before = (options, format_name, copy), contents(places, ask_hub=True)
    if before and (known := cache.recall((asked, before), LoadedTokenizer)):
        return known
    loaded = _load(options, FORMATS[format_name], copy)
    # Loading downloads files, and another process may change some meanwhile. A tokenizer's own code can read any.
    after = None if loaded.needs_transformers else contents(places, ask_hub=False)
    if after and (after == before or not any(map(os.path.exists, places))):
        cache.keep((asked, after), loaded)
    return loaded


def _load(options: TextOptions, format: Format, copy: str | None) -> LoadedTokenizer:
    if options.tokenizer_type in megatron_types.TYPES:
        kind, built = options.tokenizer_type, megatron_types.TYPES[options.tokenizer_type](options)
        if isinstance(built, Opened):
            return _from_library(options, format, options.tokenizer or kind, built)
        return _from_transformers(options, format, kind, built)
    if not options.tokenizer:
        raise UsageError("Name a tokenizer with --tokenizer: a hub name, a tokenizer's folder or its file.")
    if os.path.isfile(options.tokenizer):
        return _from_library(options, format, options.tokenizer, files.open_file(options.tokenizer, options))
    return _from_repository(options, format, options.tokenizer, copy or options.tokenizer)


def load_named(
    name: str | os.PathLike[str], format_name: str = "megatron", tokenizer_from: str | None = None
) -> LoadedTokenizer:
    """Load a tokenizer to decode the ids of files in this format."""
    return load_tokenizer(TextOptions(tokenizer=os.fspath(name), tokenizer_from=tokenizer_from), format_name)


def _from_library(options: TextOptions, format: Format, name: str, opened: Opened) -> LoadedTokenizer:
    begin_id = next(iter(opened.around[0]), None) if opened.around else None
    recipe = _recipe(options, format, name, opened.library.vocabulary(), opened.end_token, begin_id)
    recipe = replace(recipe, special_tokens_as_text=recipe.special_tokens_as_text or opened.special_tokens_as_text)
    return _on_library(recipe, opened.library, opened.around)


def _from_repository(options: TextOptions, format: Format, name: str, place: str) -> LoadedTokenizer:
    """Load a tokenizer from a hub name or a folder.

    A hub name or a folder can be read in two ways, which do not always agree.
    """
    tokenizer = pretrained.load_pretrained(place, options.trust_remote_code)
    tokenizer.add_tokens(list(options.added_special_tokens), special_tokens=True)
    built = _from_transformers(options, format, name, tokenizer)
    if built.needs_transformers and options.added_special_tokens:
        raise UsageError(f"Each worker loads {name} by itself, so save it with its --tokenizer-special-tokens added.")
    if options.tokenizer_from == "transformers" or not (path := pretrained.saved_tokenizer_json(place)):
        return built
    follows_file = options.tokenizer_from == "file" or format.reads_tokenizer_json
    try:
        with files.reading(path, "a tokenizer.json") as data:
            opened = replace(files.open_tokenizer_json(data, options), end_token=_end_token(tokenizer))
        saved = replace(_from_library(options, format, name, opened), chat=ChatSettings.of(tokenizer, opened.around))
    except (TokenizerError, UsageError) as error:
        if follows_file:
            raise type(error)(f"{error} This run follows {path}; --tokenizer-from transformers does not.") from error
        return built
    if replace(saved.recipe, fingerprint=built.recipe.fingerprint) == built.recipe and encode_alike(
        saved.spec, built.spec
    ):
        return built  # one fingerprint, whichever way was asked for

    texts = probe_texts(opened.library.added_tokens())
    built_ids = probe(pretrained.ids_function(tokenizer, built.recipe), texts)
    text = first_difference(texts, built_ids, _probe_whole(opened.library, opened.around, saved.recipe, texts))
    saved = replace(saved, follows_file=True)
    loaded, followed, other = (saved, "the file", "transformers") if follows_file else (built, "AutoTokenizer", "file")
    if options.tokenizer_from or not (text or follows_file):
        return loaded
    how = f"give different ids, for example for {text}" if text else "are not the same"
    warning = (
        f"AutoTokenizer and the tokenizer.json of {name} {how}. This run follows {followed}, as the tools of "
        f"--format {format.name} do. For the other, pass --tokenizer-from {other}."
    )
    return replace(loaded, warnings=(warning,))


def _end_token(tokenizer: Any) -> str | None:
    return tokenizer.eos_token or tokenizer.sep_token


def _from_transformers(options: TextOptions, format: Format, name: str, tokenizer: Any) -> LoadedTokenizer:
    recipe = _recipe(options, format, name, tokenizer.get_vocab(), _end_token(tokenizer), tokenizer.bos_token_id)
    # A tokenizer's own settings can ask for this too, and its tokenizer.json does not record it.
    as_text = recipe.special_tokens_as_text or bool(getattr(tokenizer, "split_special_tokens", False))
    recipe = replace(recipe, vocab_size=max(recipe.vocab_size, len(tokenizer)), special_tokens_as_text=as_text)

    if pretrained.has_own_code(tokenizer):
        return _on_transformers(recipe, tokenizer, "the tokenizer brings its own code")
    if (spec := pretrained.backend_spec(tokenizer)) is None:
        return _on_transformers(recipe, tokenizer, "the tokenizer has no `tokenizers` backend")
    backend = Backend(spec, as_text)
    texts = probe_texts(backend.added_tokens())
    right_ids = probe(pretrained.ids_function(tokenizer, recipe), texts)
    if text := first_difference(texts, right_ids, _probe_whole(backend, backend.special_ids(), recipe, texts)):
        return _on_transformers(recipe, tokenizer, f"the tokenizer's backend alone gives other ids for {text}")
    loaded = _on_library(recipe, backend, backend.special_ids())
    return replace(loaded, chat=ChatSettings.of(tokenizer, backend.special_ids()))


def _on_library(recipe: Recipe, library: Library, around: Around | None) -> LoadedTokenizer:
    special_ids = around if recipe.add_special_tokens else ((), ())
    if special_ids is None:
        raise TokenizerError(
            f"The post-processor of {recipe.tokenizer} does more than put special tokens around a text. "
            "Leave it out with --no-add-special-tokens."
        )
    prefix, suffix = special_ids
    spec = library.spec()
    vocab_size = max([recipe.vocab_size, *(token + 1 for token in prefix + suffix)])
    recipe = replace(recipe, fingerprint=_hash(spec), vocab_size=vocab_size, prefix_ids=prefix, suffix_ids=suffix)
    special, chat = tuple(library.special_token_ids()), None
    if isinstance(library, Backend):
        chat = ChatSettings(around, control_tokens=library.tokens_of(special), added_tokens=(*library.added_tokens(),))
    return LoadedTokenizer(recipe, spec, special, chat=chat)


def _on_transformers(recipe: Recipe, tokenizer: Any, cause: str) -> LoadedTokenizer:
    spec = msgspec.json.encode(pretrained.PretrainedSpec.of(tokenizer, recipe.tokenizer))
    return LoadedTokenizer(replace(recipe, fingerprint=_hash(spec)), spec, needs_transformers=cause)


def _probe_whole(library: Library, around: Around | None, recipe: Recipe, texts: list[str]) -> list[list[int] | None]:
    """The probe's ids as a worker would write them, special tokens included."""
    prefix, suffix = (recipe.add_special_tokens and around) or ((), ())
    return probe(lambda text: [*prefix, *library.encode([text])[0], *suffix], texts)


def _recipe(
    options: TextOptions,
    format: Format,
    name: str,
    vocabulary: dict[str, int],
    end_token: str | None,
    begin_id: int | None,
) -> Recipe:
    """The part of the recipe that is known before the spec is."""

    def id_of(token: str | None, flag: str) -> int | None:
        if token is None or token in vocabulary:
            return None if token is None else vocabulary[token]
        close = difflib.get_close_matches(token, vocabulary, n=1, cutoff=0.75)
        advice = f"Did you mean {close[0]!r}?" if close else "Give one token, spelt as in the vocabulary."
        raise UsageError(f"{flag} {token!r} is not a token of {name}. {advice}")

    eod_id = id_of(end_token if options.eod_token is None and options.append_eod else options.eod_token, "--eod-token")
    if options.append_eod and eod_id is None:
        raise UsageError(f"--append-eod needs an end token, and {name} names none. Choose one with --eod-token.")
    bos_id = id_of(options.bos_token, "--bos-token")
    if format.leads_with_separator and bos_id is None and not options.append_eod:
        bos_id = next((each for each in (eod_id, begin_id, vocabulary.get(end_token or "")) if each is not None), None)
        if bos_id is None:
            raise UsageError(f"--format {format.name} needs a separator, and {name} names none. Give --bos-token.")
    return Recipe(
        tokenizer=name,
        fingerprint="",
        vocab_size=max(len(vocabulary), max(vocabulary.values(), default=0) + 1),
        eod_id=eod_id if options.append_eod else None,
        bos_id=bos_id,
        add_special_tokens=bool(options.add_special_tokens),
        strip=bool(options.strip),
        special_tokens_as_text=options.special_tokens_as_text or format.special_tokens_as_text,
        drops_empty=None if format.separates_empty else not format.keeps_empty,
        separators_once=format.separators_once,
    )


def _hash(spec: bytes) -> str:
    return hashlib.sha256(spec).hexdigest()

"""Megatron's `--tokenizer-type`, as its newest release has each, or with `--legacy-tokenizer` as up to 0.14."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from dasktok.errors import TokenizerError, UsageError
from dasktok.options import TextOptions
from dasktok.tokenizers import files, original_bert, patterns
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.library import Opened
from dasktok.tokenizers.pretrained import import_transformers
from dasktok.tokenizers.sentencepiece_model import SentencePiece, Settings
from dasktok.tokenizers.specs import LARGEST_SIZE, Null

_BERT_DIFFERENCE = ("[CLS] and [SEP] around each text", "no [CLS] or [SEP], and a new [EOS] as the end token")
# Where the two differ: what the newest does, and what the old one did.
DIFFERENCES = {
    "GPT2BPETokenizer": ("a literal <|endoftext|> is that token", "a literal <|endoftext|> is text"),
    "BertWordPieceLowerCase": _BERT_DIFFERENCE,
    "BertWordPieceCase": _BERT_DIFFERENCE,
    "SentencePieceTokenizer": ("the model's EOS is the end token", "<EOD> and other tokens are added to the model"),
    "Llama2Tokenizer": ("no BOS", "a BOS before each text"),
    "TikTokenizer": ("a literal </s> is that token", "a literal </s> is text"),
    "NullTokenizer": ("the end token is --vocab-size less 1", "the end token is --vocab-size"),
}


def gpt2_vocabulary(vocab_file: str | None) -> dict[str, int]:
    try:
        return msgspec.json.decode(_read(vocab_file, "--vocab-file"), type=dict[str, int])
    except msgspec.DecodeError as error:
        raise TokenizerError(
            f"--vocab-file {vocab_file} is not a JSON object from tokens to ids, like GPT-2's vocab.json: {error}."
        ) from error


def gpt2_merges(
    merge_file: str | None, vocabulary: dict[str, int], vocab_file: str | None, inner_lines: bool
) -> list[tuple[str, str]]:
    """Read GPT-2's merges file.

    With `inner_lines`, the first line and what follows the last line break are left out, whatever they hold.
    """
    lines, merges = list(enumerate(_read(merge_file, "--merge-file").split("\n"), 1)), []
    for number, line in lines[1:-1] if inner_lines else lines:
        if not line or line.startswith("#version"):
            continue
        pair = tuple(line.split(" "))
        if len(pair) != 2 or not all(token in vocabulary for token in (*pair, "".join(pair))):
            raise TokenizerError(
                f"--merge-file {merge_file}, line {number}: {line[:60]!r} is not a merge of two tokens of "
                f"{vocab_file}. Give the merges.txt that was made with that vocabulary."
            )
        merges.append(pair)
    return merges


def bert_vocabulary(vocab_file: str | None, strip: bool) -> dict[str, int]:
    lines = _read(vocab_file, "--vocab-file").removesuffix("\n").split("\n")
    vocabulary = {token.strip() if strip else token: index for index, token in enumerate(lines)}
    if missing := [token for token in ("[UNK]", "[CLS]", "[SEP]") if token not in vocabulary]:
        raise TokenizerError(
            f"--vocab-file {vocab_file} lacks {', '.join(missing)}. Give one token a line, like BERT's vocab.txt."
        )
    return vocabulary


def _read(path: str | None, flag: str) -> str:
    if path is None:
        raise UsageError(f"This --tokenizer-type needs {flag}.")
    try:
        return Path(path).read_text("utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise TokenizerError(f"Cannot read {flag} {path}: {error}.") from error


def version_note(options: TextOptions) -> str | None:
    """Return a note on which version of Megatron the run follows, or None if the versions agree."""
    if options.tokenizer_type not in DIFFERENCES:
        return None
    new, old = DIFFERENCES[options.tokenizer_type]
    if options.legacy_tokenizer:
        return f"{options.tokenizer_type} as up to 0.14: {old}. In the newest, {new}"
    return f"{options.tokenizer_type} as in the newest: {new}. With --legacy-tokenizer, as up to 0.14: {old}"


def _gpt2(options: TextOptions) -> Any:
    vocabulary = gpt2_vocabulary(options.vocab_file)
    merges = gpt2_merges(options.merge_file, vocabulary, options.vocab_file, inner_lines=options.legacy_tokenizer)
    tokenizer = import_transformers().GPT2Tokenizer(vocab=vocabulary, merges=merges)
    tokenizer.split_special_tokens = options.legacy_tokenizer
    tokenizer.add_tokens(list(options.added_special_tokens), special_tokens=True)
    return tokenizer


def _bert(options: TextOptions, lower_case: bool) -> Any:
    vocabulary = bert_vocabulary(options.vocab_file, strip=options.legacy_tokenizer)
    if options.legacy_tokenizer:
        for token in ("[BOS]", "[EOS]"):
            vocabulary.setdefault(token, len(vocabulary))
        return Opened(Backend(original_bert.tokenizer_json(vocabulary, lower_case)), "[EOS]")
    tokenizer = import_transformers().BertTokenizer(vocab=vocabulary, do_lower_case=lower_case)
    added = options.added_special_tokens if lower_case else [f"<extra_id_{number}>" for number in range(100)]
    tokenizer.add_tokens(list(added), special_tokens=True)
    return tokenizer


def _sentencepiece(options: TextOptions, as_of_old: Callable[[SentencePiece], Opened]) -> Opened:
    with files.reading(str(options.tokenizer), "a SentencePiece model") as data:
        if options.legacy_tokenizer:
            return as_of_old(SentencePiece(Settings(data)))
        return files.open_sentencepiece(data, options)


def _plain(model: SentencePiece) -> Opened:
    return Opened(model, model.piece(model.processor.eos_id()))


def _with_bos(model: SentencePiece) -> Opened:
    if (bos := model.processor.bos_id()) < 0:
        raise UsageError("This model has no BOS to put first. Use --tokenizer-type GPTSentencePieceTokenizer.")
    return Opened(model, _plain(model).end_token, around=((bos,), ()))


def _with_added_tokens(model: SentencePiece) -> Opened:
    own = {"<PAD>": model.processor.pad_id(), "<BOS>": model.processor.bos_id(), "<EOS>": model.processor.eos_id()}
    tokens = ("<CLS>", "<SEP>", "<EOD>", "<MASK>", *(model.piece(number) or name for name, number in own.items()))
    return Opened(SentencePiece(Settings(model.settings.model, tokens)), "<EOD>")


def _tiktoken(options: TextOptions) -> Opened:
    if options.legacy_tokenizer and not options.tiktoken_pattern:
        raise UsageError("The old TikTokenizer has no default pattern. Add --tiktoken-pattern v1 or v2.")
    usual = ("<unk>", "<s>", "</s>", *(() if options.legacy_tokenizer else ("<mask>", "<pad>", "<cls>", "<sep>")))
    names, pattern = options.tokenizer_special_tokens or usual, files.pattern_of(options, patterns.TEKKEN)
    size, reserved = options.vocab_size or 2**17, options.tiktoken_num_special_tokens
    with files.reading(str(options.tokenizer), "TikTokenizer's JSON list of tokens") as data:
        vocabulary = msgspec.json.decode(data, type=list[files.Token])
        library = files.after_special_tokens(vocabulary, pattern, size, reserved, names)
    return Opened(library, "</s>" if "</s>" in names else None, special_tokens_as_text=options.legacy_tokenizer)


def _null(options: TextOptions) -> Opened:
    if not options.vocab_size or options.vocab_size > LARGEST_SIZE:
        raise UsageError(f"NullTokenizer needs a --vocab-size, of at most {LARGEST_SIZE:,}.")
    size = options.vocab_size + 1 if options.legacy_tokenizer else options.vocab_size
    end = size - 1 if options.null_tokenizer_eod_id is None else options.null_tokenizer_eod_id
    if end >= size:
        raise UsageError(f"--null-tokenizer-eod-id {end} is outside the vocabulary. Raise --vocab-size above it.")
    return Opened(Null(size), str(end))


# Each gives an Opened, or a tokenizer of `transformers`. HuggingFaceTokenizer is the same as no type.
TYPES: dict[str, Callable[[TextOptions], Any]] = {
    "GPT2BPETokenizer": _gpt2,
    "BertWordPieceLowerCase": partial(_bert, lower_case=True),
    "BertWordPieceCase": partial(_bert, lower_case=False),
    "GPTSentencePieceTokenizer": partial(_sentencepiece, as_of_old=_plain),
    "SentencePieceTokenizer": partial(_sentencepiece, as_of_old=_with_added_tokens),
    "Llama2Tokenizer": partial(_sentencepiece, as_of_old=_with_bos),
    "TikTokenizer": _tiktoken,
    "NullTokenizer": _null,
}

"""A tokenizer.json for each family that is not byte-level, and for each configuration that has to be trained."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from benchmarks.bench import WORK
from benchmarks.configurations import trained

FOLDER = WORK / "tokenizers"
MARK = "▁"
PUBLISHED = {
    "BERT uncased": "google-bert/bert-base-uncased",
    "BERT cased": "google-bert/bert-base-cased",
    "T5": "google-t5/t5-small",
    "XLM-R": "FacebookAI/xlm-roberta-base",
}
TRAINED = "Llama-2-style BPE"
TRAINING_ROWS_APART = 20


def family_tokenizers(prose: Path) -> list[tuple[str, Path]]:
    """(family, tokenizer.json), made once and kept. Llama 2 is gated, so one like it is trained on the prose."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    paths = {family: FOLDER / f"{family.lower().replace(' ', '-')}.json" for family in (TRAINED, *PUBLISHED)}
    for family, path in paths.items():
        if not path.exists():
            _build(family, prose).backend_tokenizer.save(str(path))
    return list(paths.items())


def configuration_tokenizer(name: str, mixed: Path) -> Path:
    """With a vocabulary that is trained on some rows of the corpus, made once and kept."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (path := FOLDER / f"{name.lower().replace(' ', '-')}.json").exists():
        with mixed.open("rb") as lines:
            texts = [json.loads(line)["text"][:4000] for row, line in enumerate(lines) if row % 200 == 0]
        trained(name, texts, 32_000).save(str(path))
    return path


def _build(family: str, prose: Path) -> Any:
    from transformers import AutoTokenizer, LlamaTokenizer

    if family in PUBLISHED:
        return AutoTokenizer.from_pretrained(PUBLISHED[family])
    with prose.open("rb") as lines:
        texts = (json.loads(line)["text"] for row, line in enumerate(lines) if row % TRAINING_ROWS_APART == 0)
        vocabulary, merges = train_like_sentencepiece(texts, 32_000)
    return LlamaTokenizer(vocab=vocabulary, merges=merges)


def train_like_sentencepiece(texts: Iterable[str], size: int) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """As for Llama 2: a space leads a word, scripts stay apart, digits stand alone, and line breaks are bytes."""
    tokenizer = Tokenizer(models.BPE())
    pattern = rf"{MARK}?\p{{L}}+|{MARK}?[^{MARK}\s\p{{L}}\p{{N}}]+|{MARK}{{1,16}}|\p{{N}}"
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=reserved, limit_alphabet=1000, show_progress=False)
    tokenizer.train_from_iterator((text.replace(" ", MARK) for text in texts), trainer)
    vocabulary = dict(sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]))
    # transformers converts a SentencePiece model so: every way to cut a token in two is a merge.
    cuts = ((token[:cut], token[cut:]) for token in list(vocabulary)[len(reserved) :] for cut in range(1, len(token)))
    return vocabulary, [pair for pair in cuts if all(half in vocabulary for half in pair)]

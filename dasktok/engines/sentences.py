"""From a text to its sentences."""

import functools
import importlib.metadata
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from dasktok.core.arrays import Cell
from dasktok.errors import UsageError
from dasktok.options import TextOptions, suggestion

# Punkt's languages, which Megatron names in full, and their codes, which sentencex takes.
CODES = {
    "czech": "cs", "danish": "da", "dutch": "nl", "english": "en", "estonian": "et", "finnish": "fi", "french": "fr",
    "german": "de", "greek": "el", "italian": "it", "malayalam": "ml", "norwegian": "no", "polish": "pl",
    "portuguese": "pt", "russian": "ru", "slovene": "sl", "spanish": "es", "swedish": "sv", "turkish": "tr",
}  # fmt: skip
PUNKT_CHARACTERS = 1_000_000  # Megatron cuts a text here first
SENTENCEX_CHARACTERS = 20_000  # its time grows with the square of what it is given

_WIDE_SPACE = re.compile(r"[^\S\x00-\x7f]")  # sentencex takes every space for one byte


@dataclass(frozen=True)
class Splitter:
    name: str
    version: str  # boundaries change between releases
    language: str
    keep_newlines: bool

    @classmethod
    def of(cls, options: TextOptions) -> Self:
        return cls.of_options(vars(options))

    @classmethod
    def of_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the splitter from a job's options, or from the options in a manifest."""
        name, word = options["sentence_splitter"], options["lang"].lower()
        if name == "punkt":
            language = next((full for full, code in CODES.items() if code == word), word)
        elif len(language := CODES.get(word, word)) > 3 and "-" not in language:
            raise UsageError(f"--lang {word} is not known. Give a code such as en.{suggestion(word, CODES)}")
        splitter = cls(name, _version(name), language, options["keep_newlines"])
        splitter.split(["A test."])
        return splitter

    def split(self, cells: Sequence[Cell]) -> list[Cell]:
        sentences = _function(self)
        items = ([cell] if isinstance(cell, str) else cell or [] for cell in cells)
        return [[sentence for text in texts for sentence in sentences(text)] for texts in items]

    def __str__(self) -> str:
        return f"{self.name} {self.version}, {self.language}"


def _version(name: str) -> str:
    package = "nltk" if name == "punkt" else name
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(f"--sentence-splitter {name} needs the {package} package: pip install {package}") from None


@functools.lru_cache(maxsize=1)
def _function(splitter: Splitter) -> Callable[[str], Any]:
    if (found := _version(splitter.name)) != splitter.version:
        raise UsageError(
            f"A worker has {splitter.name} {found}, not the driver's {splitter.version}. Install the same."
        )
    if splitter.name == "punkt":
        return functools.partial(_by_punkt, _punkt(splitter.language, splitter.keep_newlines))
    import sentencex

    return functools.partial(
        _by_sentencex, functools.partial(sentencex.segment, splitter.language), splitter.keep_newlines
    )


def _by_sentencex(segment: Callable[[str], list[str]], keep_newlines: bool, text: str) -> list[str]:
    """Split a text into sentences with sentencex.

    The library can drop characters, so it only says where to cut. The sentences joined are the text.
    """
    cuts, position = [], 0
    plain = text if text.isascii() else _WIDE_SPACE.sub(" ", text)
    for part in _parts(plain):
        end = position + len(part)
        for sentence in _segments(segment, part):
            if (words := sentence.strip()) and (start := plain.find(words, position, end)) >= 0:
                position = start + len(words)
                cuts.append(start if keep_newlines else position)
        position = end
    bounds = [0, *(cuts[1:] if keep_newlines else cuts[:-1]), len(text)]
    return [text[start:stop] for start, stop in itertools.pairwise(bounds) if start < stop]


def _segments(segment: Callable[[str], list[str]], text: str) -> list[str]:
    try:
        return segment(text)
    except BaseException as error:  # a panic in Rust is no Exception
        if type(error).__name__ != "PanicException":
            raise
        return text.splitlines()


def _parts(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > SENTENCEX_CHARACTERS:
        low, high = start + SENTENCEX_CHARACTERS // 2, start + SENTENCEX_CHARACTERS
        breaks = (text.rfind(mark, low, high) + len(mark) for mark in ("\n\n", ".\n", ". ", "。", "\n", " "))
        stop = next((place for place in breaks if place > low), high)
        yield text[start:stop]
        start = stop
    yield text[start:]


def _punkt(language: str, keep_newlines: bool) -> Any:
    from nltk.tokenize import punkt

    try:
        tokenizer = punkt.PunktTokenizer(language)
    except (LookupError, OSError):
        raise UsageError(
            f"NLTK has no punkt model for --lang {language} here. Fetch the models with "
            "`python -m nltk.downloader punkt_tab`, into a folder that the workers see too."
        ) from None

    class KeepingWhitespace(punkt.PunktLanguageVars):
        # A sentence's end takes in the whitespace that follows it.
        _period_context_fmt = punkt.PunktLanguageVars._period_context_fmt.replace(
            "%(SentEndChars)s", r"\S*%(SentEndChars)s\s*"
        ).replace(r"\s+(?P<next_tok>", "(?P<next_tok>")

    return (
        punkt.PunktSentenceTokenizer(tokenizer._params, lang_vars=KeepingWhitespace()) if keep_newlines else tokenizer
    )


def _by_punkt(tokenizer: Any, text: str) -> list[str]:
    parts = (text[start : start + PUNKT_CHARACTERS] for start in range(0, len(text), PUNKT_CHARACTERS))
    return [sentence for part in parts for sentence in tokenizer.tokenize(part)]

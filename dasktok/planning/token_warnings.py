"""Signs that a tokenizer does not suit the text or the options, seen in `plan`'s sample or a run's first partitions."""

import logging
from dataclasses import dataclass, field

from dasktok.tokenizers import Recipe
from dasktok.tokens import Tokens

log = logging.getLogger(__name__)

UNKNOWN_SHARE = 0.01  # of the tokens
DOUBLED_SHARE = 0.1  # of the documents
ENOUGH_TOKENS = 20_000


def doubled_ends(tokens: Tokens, eod_id: int | None) -> int:
    """How many documents end in two end tokens."""
    if eod_id is None:
        return 0
    bounds = tokens.bounds()
    return int((tokens.ids[bounds[1:][bounds[1:] - bounds[:-1] > 1] - 2] == eod_id).sum())


@dataclass
class TokenWarnings:
    """It is given counts as they come, and gives each warning once, as soon as it has seen enough."""

    recipe: Recipe
    documents: int = 0
    tokens: int = 0
    unknown: int = 0
    doubled: int = 0
    _given: set[str] = field(default_factory=set)

    def add(self, documents: int, tokens: int, unknown: int, doubled: int) -> None:
        self.documents, self.tokens = self.documents + documents, self.tokens + tokens
        self.unknown, self.doubled = self.unknown + unknown, self.doubled + doubled

    def warn(self, is_final: bool = True) -> None:
        if not is_final and self.tokens < ENOUGH_TOKENS:
            return
        for kind, message in self.messages().items():
            if kind not in self._given:
                self._given.add(kind)
                log.warning("%s", message)

    def messages(self) -> dict[str, str]:
        messages = {}
        if self.unknown > UNKNOWN_SHARE * self.tokens:
            messages["unknown"] = (
                f"About {self.unknown / self.tokens:.1%} of the tokens are the unknown token of {self.recipe.tokenizer}"
                ", so that text is lost. Choose a --tokenizer that covers it: a byte-level one, or one with byte "
                "fallback, loses nothing."
            )
        if self.doubled > DOUBLED_SHARE * self.documents:
            cause = "the texts end with it already. Drop --append-eod"
            if self.recipe.suffix_ids[-1:] == (self.recipe.eod_id,):
                cause = "the tokenizer adds it by itself. Drop --append-eod, or add --no-add-special-tokens"
            share = self.doubled / self.documents
            messages["doubled"] = f"{share:.0%} of the documents end in two end tokens ({self.recipe.eod_id}): {cause}."
        return messages

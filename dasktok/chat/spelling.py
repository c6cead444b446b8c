"""Special tokens that a conversation spells out. Under `--special-tokens-as-text` only the template makes their ids."""

import re
from collections.abc import Collection
from typing import Any

from dasktok.chat.documents import Rendered, Span
from dasktok.chat.marks import digits

_FENCE = digits("fence")  # followed by 0 before a token, and by 1 after it


class Spelling:
    def __init__(self, tokens: Collection[str]) -> None:
        self._tokens = re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")
        self._fenced = re.compile(f"{_FENCE}0({self._tokens.pattern}){_FENCE}1|{_FENCE}[01]")
        self.is_in = self._tokens.search

    def fenced(self, value: Any) -> Any:
        """The value with a fence on each side of each token, by which that is found after rendering."""
        if isinstance(value, dict):
            return {self.fenced(key): self.fenced(own) for key, own in value.items()}
        if isinstance(value, list):
            return list(map(self.fenced, value))
        return self._tokens.sub(rf"{_FENCE}0\g<0>{_FENCE}1", value) if isinstance(value, str) else value

    def unfenced(self, document: Rendered) -> Rendered:
        """A fence that the template parted from its token still cuts the text, so that no token can form across it."""
        as_text: list[Span] = []
        edges = [edge for span in document.spans for edge in span]
        moved, removed = list(edges), 0
        for found in self._fenced.finditer(document.text):
            start, size = found.start() - removed, len(found[1] or "")
            as_text.append((start, start + size))
            removed += len(found[0]) - size
            moved = [edge - removed if edge >= found.end() else own for edge, own in zip(edges, moved, strict=True)]
        text = self._fenced.sub(lambda found: found[1] or "", document.text)
        return Rendered(text, list(zip(moved[::2], moved[1::2], strict=True)), document.is_plain, as_text)

"""From ids back to text, with the targets marked if there is a mask."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import SLACK, Texts, running_total
from dasktok.errors import TokenizerError
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.pretrained import PretrainedSpec
from dasktok.tokenizers.ranks import Tiktoken
from dasktok.tokenizers.specs import open_spec

OPEN, CLOSE = "⟦", "⟧"
CONTEXT = 4  # tokens before a run, enough to complete a character
Decode = Callable[[Sequence[int]], str]


def refuse_own_code(spec: bytes) -> None:
    """Refuse a spec that would run code.

    A spec may come with anybody's dataset, so it is never a reason to run a tokenizer's own code.
    """
    if (pretrained := PretrainedSpec.parse(spec)) and pretrained.own_code:
        raise TokenizerError(
            f"The tokenizer {pretrained.pretrained} brings its own code, which reading a dataset never runs. "
            "If you trust it, load it with AutoTokenizer and trust_remote_code=True, and decode the ids there."
        )


class Decoder:
    def __init__(self, spec: bytes) -> None:
        try:
            refuse_own_code(spec)
            pretrained = PretrainedSpec.parse(spec)
            self._tokenizer: Any = pretrained.load() if pretrained else open_spec(spec)
        except ValueError as error:
            raise TokenizerError(f"The stored tokenizer is damaged: {error}.") from error

    def decode(self, ids: NDArray[np.integer] | Sequence[int], skip_special_tokens: bool = False) -> str:
        return self._tokenizer.decode(np.asarray(ids).tolist(), skip_special_tokens=skip_special_tokens)

    @cached_property
    def token_bytes(self) -> Any:
        """Each id's bytes as an Arrow array, whose last is empty. None unless decoding only joins those."""
        import pyarrow as pa

        found = self._tokenizer.token_bytes() if isinstance(self._tokenizer, Backend | Tiktoken) else None
        return (
            pa.array([found.get(number, b"") for number in range(max(found) + 2)], pa.large_binary()) if found else None
        )

    def joined_bytes(self, ids: NDArray[np.integer]) -> tuple[bytes, NDArray[np.int64]]:
        """The ids' bytes, and where each begins and the last ends. Only where there are `token_bytes`."""
        unknown = len(self.token_bytes) - 1
        if not len(ids) or ids.dtype.kind == "f" or not 0 <= ids.min() <= ids.max() <= unknown:
            ids = np.where((ids >= 0) & (ids < unknown), ids.astype(np.int64), unknown)  # decoding leaves them out
        _, offsets, text = self.token_bytes.take(ids).buffers()
        return text.to_pybytes(), np.frombuffer(offsets, np.int64, len(ids) + 1)

    def texts(self, ids: NDArray[np.integer], bounds: NDArray[np.int64], left_out: Sequence[int]) -> Texts:
        """Decode the ids between each two bounds, without those in `left_out`."""
        import pyarrow as pa

        is_text = ~np.isin(ids, left_out)
        ids, bounds = ids[is_text], running_total(is_text)[bounds]
        if self.token_bytes is None:
            return Texts.of([self.decode(ids[start:stop], True) for start, stop in itertools.pairwise(bounds)])
        data, offsets = self.joined_bytes(ids)
        edges = offsets[bounds]
        try:
            pa.LargeStringArray.from_buffers(len(edges) - 1, *map(pa.py_buffer, (edges, data))).validate(full=True)
        except pa.ArrowInvalid:  # a document was cut within a character
            return Texts.of([data[start:stop].decode(errors="replace") for start, stop in itertools.pairwise(edges)])
        return Texts(np.frombuffer(data + bytes(SLACK), np.uint8), edges[:-1], edges[1:])


def shared_length(text: str, other: str) -> int:
    """Return the length of the start that the two texts share."""
    return bisect.bisect_left(range(1, len(text) + 1), True, key=lambda length: not other.startswith(text[:length]))


def runs(decode: Decode, ids: NDArray[np.integer], mask: NDArray[np.bool_]) -> list[tuple[str, bool]]:
    """The text of each run of targets, or of other tokens, and which it is."""
    edges, found = [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)], []
    for start, stop in itertools.pairwise(edges if len(ids) else ()):
        # Alone, a run would lose its first space to a SentencePiece decoder.
        before, text = (decode(ids[max(0, start - CONTEXT) : end].tolist()) for end in (start, stop))
        found.append((text[shared_length(before, text) :], bool(mask[start])))
    return found


def marked(decode: Decode, ids: NDArray[np.integer], mask: NDArray[np.bool_]) -> str:
    return with_marks(runs(decode, ids, mask))


def with_marks(texts: Sequence[tuple[str, bool]]) -> str:
    return "".join(f"{OPEN}{text}{CLOSE}" if is_target else text for text, is_target in texts)

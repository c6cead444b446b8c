"""`--chat`: from a batch of conversations to ids with a mask."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.engines import Encoder
from dasktok.ledger import Changes
from dasktok.tokenizers.chat import Chat, Rendered, Unrenderable
from dasktok.tokens import Cell, Tokens


def rendered(chat: Chat, cells: Sequence[Cell]) -> tuple[list[list[Rendered]], dict[int, str], Counter[str]]:
    """The documents of each row; the reason for each row that is bad; and what gave cause for a warning."""
    rows: list[list[Rendered]] = []
    bad: dict[int, str] = {}
    doubts: Counter[str] = Counter()
    for cell in cells:
        try:
            rows.append(chat.documents(str(cell), doubts))
        except Unrenderable as reason:
            bad[len(rows)] = str(reason)
            rows.append([])
    return rows, bad, doubts


def masked(
    chat: Chat, encoder: Encoder, documents: Sequence[Rendered], tokens: Tokens
) -> tuple[Tokens, NDArray, Changes]:
    """`tokens` are those of the documents' texts alone."""
    bounds = tokens.bounds()
    mask = encoder.masker.mask(
        [each.text for each in documents], [each.spans for each in documents], tokens.ids, bounds
    )
    unclosed = 0 if chat.train_on == "all" else encoder.masker.unclosed(tokens.ids, mask, bounds)
    (before, after), plain = chat.around, np.flatnonzero([each.is_plain for each in documents])
    if len(plain) and (before or after):
        places = np.column_stack([bounds[plain]] * len(before) + [bounds[plain + 1]] * len(after)).ravel()
        ids = np.insert(tokens.ids, places, np.tile([*before, *after], len(plain)))
        mask = np.insert(
            mask, places, np.tile([chat.train_on == "all"] * len(before) + [True] * len(after), len(plain))
        )
        sizes = np.diff(bounds)
        sizes[plain] += len(before) + len(after)
        tokens = Tokens(ids, sizes[sizes > 0].astype(np.int32), (sizes > 0).astype(np.int32))
    return tokens, mask, Changes(notes={"no_stop_token": unclosed})

"""`--chat`: from a batch of conversations to ids with a mask."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.chat.chat import Chat
from dasktok.chat.documents import OutOfTime, Rendered, Unrenderable
from dasktok.chat.rows import rows_of
from dasktok.engines import Encoder, UnencodableText
from dasktok.ledger import Changes
from dasktok.tokens import Cell, Tokens


def rendered(
    chat: Chat, cells: Sequence[Cell], skips: bool
) -> tuple[list[list[Rendered]], dict[int, Unrenderable], Counter[str]]:
    """The documents of each row; the reason for each row that is bad; and what gave cause for a warning."""
    rows: list[list[Rendered]] = []
    bad: dict[int, Unrenderable] = {}
    doubts: Counter[str] = Counter()
    documents = rows_of(chat).documents
    for cell in cells:
        try:
            rows.append(documents(str(cell), doubts))
        except Unrenderable as reason:
            bad[len(rows)] = reason
            rows.append([])
            if not skips or isinstance(reason, OutOfTime):
                break
    return rows, bad, doubts


def masked(
    chat: Chat, encoder: Encoder, documents: Sequence[Rendered], tokens: Tokens
) -> tuple[Tokens, NDArray, Changes]:
    """`tokens` are those of the documents' texts alone."""
    masker, ids, bounds = encoder.masker, tokens.ids, tokens.bounds()
    mask = masker.mask([each.text for each in documents], [each.spans for each in documents], ids, bounds)
    unclosed = 0 if chat.train_on == "all" else masker.unclosed(ids, mask, bounds)
    is_framed = any(chat.around)
    if odd := [at for at, each in enumerate(documents) if each.as_text or (each.is_plain and is_framed)]:
        own_ids, own_masks = np.split(ids, bounds[1:-1]), np.split(mask, bounds[1:-1])
        for at in odd:
            own = own_ids[at].tolist(), own_masks[at].tolist()
            try:
                own = masker.in_pieces(*documents[at][:2], documents[at].as_text) if documents[at].as_text else own
            except ValueError as reason:
                raise UnencodableText(at, str(reason)) from None
            own = _framed(chat, *own) if documents[at].is_plain else own
            own_ids[at], own_masks[at] = np.array(own[0], ids.dtype), np.array(own[1], bool)
        sizes, mask = np.array(list(map(len, own_ids)), np.int32), np.concatenate(own_masks)
        tokens = Tokens(np.concatenate(own_ids), sizes[sizes > 0], (sizes > 0).astype(np.int32))
    return tokens, mask, Changes(notes={"no_stop_token": unclosed})


def _framed(chat: Chat, ids: list[int], mask: list[bool]) -> tuple[list[int], list[bool]]:
    """With the tokenizer's own special tokens, unless the text has them already."""
    before, after = map(list, chat.around)
    before, after = (
        [] if ids[: len(before)] == before else before,
        [] if ids[len(ids) - len(after) :] == after else after,
    )
    return before + ids + after, [chat.train_on == "all"] * len(before) + mask + [True] * len(after)

"""The names of what documents carry. A stage may define a field of its own: nothing has to list it."""

import functools
from typing import Literal, NamedTuple


class Field(NamedTuple):
    """An array with a value for each token, sequence or document. Tokens and sequences belong to one text column."""

    name: str
    per: Literal["token", "sequence", "document"]
    column: int | None = None


# These take a column's number: `ids(0)`.
ids = functools.partial(Field, "ids", "token")
mask = functools.partial(Field, "mask", "token")  # booleans, true for a target; only with --chat
lengths = functools.partial(Field, "length", "sequence")
sequences = functools.partial(Field, "sequences", "document")

# These three count through the whole input. A first stage stores them from its task's start, and reading adds the rest.
ROW = Field("row", "document")
LINE = Field("line", "document")
NUMBER = Field("number", "document")  # as ROW, but of the documents that were kept; after a shuffle, the position

ROW_ID = Field("row_id", "document")  # strings; only with an id column
TEXT_HASH = Field("text_hash", "document")  # only with --validation
HELD_OUT = Field("held_out", "document")  # true for the validation side
STARTS_PACK = Field("starts_pack", "document")  # only with --pack; true of every shard's first document

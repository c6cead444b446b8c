"""Cloudflare R2, and any other S3-compatible store: equal parts are what all of them accept."""

from collections.abc import Sequence

from dasktok.stores.pieces import Part, Piece, cut_evenly
from dasktok.stores.s3 import MOST_PARTS, S3

# Small, because only a part that lies within one shard can be copied on the server.
SMALLEST_PART = 8 << 20


class R2(S3):
    largest_file = (5 << 40) - (5 << 30)

    def cut_join(self, pieces: Sequence[Piece]) -> Sequence[Part]:
        size = sum(piece.length for piece in pieces)
        return list(cut_evenly(pieces, max(SMALLEST_PART, -(-size // MOST_PARTS))))

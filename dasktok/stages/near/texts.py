"""Documents as text again, where their source is not at hand: in a merge, in a reference, and for the report."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dasktok.clusters.tasks import checkpoint
from dasktok.core.arrays import running_total
from dasktok.core.process import current_heartbeat
from dasktok.stages.near.minhash import MinHash
from dasktok.stages.shards import Documents, Stored, fields
from dasktok.tokenizers import Decoder

DECODED_AT_ONCE = 1 << 20  # tokens


@functools.lru_cache(maxsize=1)
def _decoder(spec: Stored[bytes]) -> Decoder:
    with current_heartbeat().waiting():
        return Decoder(spec.loaded())


@dataclass(frozen=True)
class Decoding:
    spec: Stored[bytes]
    separators: tuple[int, ...]

    def texts(self, documents: Documents) -> Sequence[str]:
        """Each document's text. Its columns and its sequences are parted by line breaks."""
        decode, columns = functools.partial(_decoder(self.spec).texts, left_out=self.separators), []
        if not documents.columns[1:] and documents[fields.sequences(0)].max(initial=0) <= 1:
            return decode(documents[fields.ids(0)], documents.bounds(0)[1])
        for column in documents.columns:
            sequences = decode(documents[fields.ids(column)], running_total(documents[fields.lengths(column)]))
            bounds = itertools.pairwise(documents.bounds(column)[0].tolist())
            columns.append(["\n".join(sequences[start:stop]) for start, stop in bounds])
        return list(map("\n".join, zip(*columns, strict=True)))

    def text(self, document: Documents) -> str:
        """One document's text, for a person to read."""
        columns = (document[fields.ids(column)] for column in document.columns)
        return "\n".join(_decoder(self.spec).decode(ids[~np.isin(ids, self.separators)]) for ids in columns)

    def bands(self, minhash: MinHash, documents: Documents) -> NDArray[np.void]:
        bounds = np.sum([documents.bounds(column)[1] for column in documents.columns], axis=0)
        cuts = np.unique(np.searchsorted(bounds, range(DECODED_AT_ONCE, bounds[-1], DECODED_AT_ONCE)))
        parts = []
        for places in np.split(np.arange(len(documents)), cuts):
            checkpoint()
            parts.append(minhash.of_texts(self.texts(documents.pick(places))))
        return np.concatenate(parts)

"""Documents in memory, and in the store as shards. Every stage takes and gives these, whatever fields they have."""

from dasktok.stages.shards.documents import Documents, joined
from dasktok.stages.shards.shard import (
    Blob,
    Damaged,
    Pair,
    PlacedShard,
    Record,
    Shard,
    ShardSet,
    numbered_through,
    pairs,
    read_pair,
    read_piece,
    record_url,
    recorded,
    size_of,
    sound_record,
    write_blob,
    write_shards,
)

__all__ = [
    "Blob",
    "Damaged",
    "Documents",
    "Pair",
    "PlacedShard",
    "Record",
    "Shard",
    "ShardSet",
    "joined",
    "numbered_through",
    "pairs",
    "read_pair",
    "read_piece",
    "record_url",
    "recorded",
    "size_of",
    "sound_record",
    "write_blob",
    "write_shards",
]

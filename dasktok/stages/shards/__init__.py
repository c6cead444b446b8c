"""Documents in memory, and in the store as shards. Every stage takes and gives these, whatever fields they have."""

from dasktok.stages.shards.documents import Documents, joined
from dasktok.stages.shards.shard import (
    Blob,
    Damaged,
    Pair,
    PlacedShard,
    Shard,
    ShardSet,
    TaskRecord,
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
    "Shard",
    "ShardSet",
    "TaskRecord",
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

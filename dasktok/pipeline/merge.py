"""The merge: every output file is joined from its pieces in parallel, under a name that no trainer looks at."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from dasktok.clusters import Cluster
from dasktok.formats import Content, Format
from dasktok.formats.manifest import beside
from dasktok.pipeline.graph import run_groups
from dasktok.pipeline.index import file_contents, index_ranges, write_index_share
from dasktok.pipeline.layout import TokenFile
from dasktok.pipeline.shards import Damaged
from dasktok.pipeline.workspace import Workspace, new_id
from dasktok.progress.tracker import Tracker
from dasktok.stores import Join, Part, Piece, Receipt, intact, store_for


def build_indexes(
    cluster: Cluster, tracker: Tracker, workspace: Workspace, files: Sequence[TokenFile], format: Format, dtype: str
) -> dict[str, Content]:
    """The content of every output file, by its name."""
    folder, numbers = workspace.merging(new_id()), itertools.count()
    calls = [
        [(format.name, dtype, wanted, f"{folder}/{next(numbers)}.index") for wanted in index_ranges(file)]
        for file in files
    ]
    tracker.begin("index", sum(map(len, calls)))
    shares = run_groups(cluster, "index", write_index_share, calls, lambda *_: tracker.advance(1))
    contents: dict[str, Content] = {}
    for file, own in zip(files, shares, strict=True):
        contents |= file_contents(file, format, dtype, own)
    return contents


def merge(cluster: Cluster, tracker: Tracker, workspace: Workspace, contents: Mapping[str, Content]) -> list[Join]:
    store, folder = workspace.store, workspace.merging(new_id())
    pieces = [_stored(content, f"{folder}/{number}.head") for number, content in enumerate(contents.values())]
    joins = [
        store.begin_join(beside(workspace.prefix, name), _size(own), f"{folder}/{number}.join")
        for number, (name, own) in enumerate(zip(contents, pieces, strict=True))
    ]
    parts = [store.cut_join(own) for own in pieces]
    calls = [[(join, part) for part in own] for join, own in zip(joins, parts, strict=True)]
    tracker.begin("merge", sum(join.size for join in joins))
    receipts = run_groups(cluster, "merge", join_part, calls, lambda _, part: tracker.advance(part.length))
    for name, sound in zip(contents, map(intact, pieces, parts, receipts), strict=True):
        if not sound:
            raise Damaged(f"A shard of {name} does not match its checksum.")
    return list(map(store.seal_join, joins, receipts))


def join_part(join: Join, part: Part) -> Receipt:
    return store_for(join.target).join_part(join, part)


def _stored(content: Content, url: str) -> list[Piece]:
    """The content as pieces alone: bytes at hand go to the store first."""
    pieces = (
        item if isinstance(item, Piece) else store_for(url).write(f"{url}-{number}", [item])
        for number, item in enumerate(content)
    )
    return [piece for piece in pieces if piece.length]


def _size(pieces: Iterable[Piece]) -> int:
    return sum(piece.length for piece in pieces)

import pickle

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from dasktok.sources import DatasetOrigin, InputFile, Partition, Source, partition
from dasktok.sources.files import MAX_SPANS


def source_of(sizes, ending=".jsonl"):
    return Source(tuple(InputFile(f"/absent/{index}{ending}", size, "1") for index, size in enumerate(sizes)))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 500), max_size=8), st.integers(1, 300))
def test_partitions_cover_every_file_once_in_order_and_evenly(sizes, limit):
    partitions = partition(source_of(sizes), limit)
    spans = [span for part in partitions for span in part.spans]
    assert [part.index for part in partitions] == list(range(len(partitions)))
    assert all(part.size <= limit for part in partitions)
    assert spans == sorted(spans, key=lambda span: (span.file_index, span.start))
    for index, size in enumerate(sizes):
        own = [span for span in spans if span.file_index == index]
        assert [0, *(span.stop for span in own)] == [*(span.start for span in own), size]
        assert max(span.size for span in own) - min(span.size for span in own) <= 1


def test_the_last_partitions_are_finer_and_still_cover_the_input():
    partitions = partition(source_of([240_000_000]), 60_000_000, finer=2)
    assert [part.size for part in partitions] == [60_000_000] * 2 + [10_000_000] * 12
    spans = [span for part in partitions for span in part.spans]
    assert [0, *(span.stop for span in spans)] == [*(span.start for span in spans), 240_000_000]
    assert [part.size for part in partition(source_of([90_000_000], ".gz"), 60_000_000, finer=2)] == [90_000_000]


def test_a_compressed_file_is_not_cut():
    assert [part.size for part in partition(source_of([5, 900, 5], ".jsonl.zst"), 100)] == [5, 900, 5]


def test_tiny_files_share_partitions_up_to_a_count():
    assert [len(part.spans) for part in partition(source_of([1] * (MAX_SPANS + 3)), 1 << 30)] == [MAX_SPANS, 3]


def test_descriptions_survive_json_and_pickle():
    source = Source(source_of([1 << 40]).files, ("README.md",), DatasetOrigin("a/b", None, "train", "c0ffee"))
    plan = (source, partition(source, 1 << 39))
    assert msgspec.json.decode(msgspec.json.encode(plan), type=tuple[Source, list[Partition]]) == plan
    assert pickle.loads(pickle.dumps(plan)) == plan

import bz2
import gzip
import lzma

import pytest
import zstandard

from dasktok import sources
from dasktok.errors import InputError
from dasktok.sources import content
from tests.sources.reading import jsonl, resolve, texts, write

TEXTS = [f"東京 {number}" for number in range(12)]
DATA = jsonl(*TEXTS)


@pytest.fixture(params=["gzip", "zstd", "bzip2", "xz"])
def compress(request):
    others = {
        "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
        "bzip2": lambda data: bz2.compress(data, 1),
        "xz": lambda data: lzma.compress(data, preset=0),
    }
    return others.get(request.param, gzip.compress)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "misnamed.jsonl"])
def test_all_members_are_read_once_whatever_the_name(tmp_path, compress, name):
    inside_a_character = DATA.index("東".encode()) + 1
    stored = compress(DATA[:inside_a_character]) + compress(b"") + compress(DATA[inside_a_character:])
    assert texts(write(tmp_path / name, stored), size=20) == TEXTS


def test_members_may_end_anywhere_in_what_is_fed(tmp_path, compress):
    many = [str(number) for number in range(5000)]
    assert texts(write(tmp_path / "a.gz", b"".join(compress(jsonl(text)) for text in many))) == many


def test_a_cut_anywhere_in_a_member_is_an_error(tmp_path, compress):
    member = compress(DATA)
    for length in range(1, len(member)):
        with pytest.raises(InputError, match=r"a.jsonl.gz is truncated"):
            texts(write(tmp_path / "a.jsonl.gz", member + member[:length]))


def test_a_wrong_checksum_or_trailing_junk_is_an_error(tmp_path, compress):
    member = compress(DATA)
    flipped = [member[:place] + bytes([member[place] ^ 1]) + member[place + 1 :] for place in (-6, -2)]
    for stored in (*flipped, member + b"junk after the last member"):
        with pytest.raises(InputError, match=r"a.jsonl.gz is (damaged|truncated)"):
            texts(write(tmp_path / "a.jsonl.gz", stored))


def test_zeros_after_gzip_members_are_padding(tmp_path):
    assert texts(write(tmp_path / "a.gz", (gzip.compress(DATA) + bytes(512)) * 2)) == TEXTS * 2


def test_zstd_may_begin_with_a_skippable_frame_and_have_a_long_window(tmp_path):
    parameters = zstandard.ZstdCompressionParameters(window_log=28)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    stored = b"\x53\x2a\x4d\x18\x02\0\0\0hi" + stream.compress(DATA) + stream.flush()
    assert texts(write(tmp_path / "a.zst", stored)) == TEXTS


def test_a_zstd_window_too_big_for_the_worker_is_refused_with_its_need(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "worker_memory_limit", lambda: 300_000_000)
    stream = zstandard.ZstdCompressor(
        compression_params=zstandard.ZstdCompressionParameters(window_log=28)
    ).compressobj()
    with pytest.raises(InputError, match=r"a worker needs 53\d.* MB"):
        texts(write(tmp_path / "a.zst", stream.compress(DATA) + stream.flush()))


def test_batches_stay_small_however_well_a_file_compresses(tmp_path, compress):
    [part] = sources.partition(resolve(write(tmp_path / "a.gz", compress(jsonl("x" * 1000) * 20_000))), 1 << 30)
    rows = [batch.rows_read for batch in sources.read(part.spans[0], sources.ReadOptions(("text",)))]
    assert sum(rows) == 20_000
    assert max(rows) <= 4000

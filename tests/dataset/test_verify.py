import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import dasktok
from tests.support.jobs import cli, make_texts, write_jsonl

STEM = "out/data_text_document"


@pytest.fixture
def data(tokenize):
    return tokenize(write_jsonl("in.jsonl", make_texts(2000)), partition_size="30kB")


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def problems(name="out/data", **options):
    verdict = dasktok.verify(name, **options)
    assert bool(verdict) == (not verdict.problems)
    return "\n".join(verdict.problems)


def test_a_sound_dataset_passes_and_a_damaged_one_exits_with_1(data):
    verdict = json.loads(cli("verify", "out/data", "--against-source", "--json").stdout)
    assert verdict["ok"] and "2,000 documents against the input" in verdict["checked"][-1]
    os.remove(STEM + ".sources")
    assert "data_text_document.sources does not exist" in cli("verify", "out/data", status=1).stdout


@pytest.mark.parametrize("name", [STEM + ".bin", STEM + ".idx", STEM + ".sources", "out/data.tokenizer.json.gz"])
def test_any_flipped_byte_or_cut_tail_is_found(data, name):
    whole = Path(name).read_bytes()
    for offset in [0, 17, len(whole) // 3, len(whole) - 1]:
        patch(name, offset, bytes([whole[offset] ^ 1]))
        assert os.path.basename(name) in problems()
        Path(name).write_bytes(whole)
    os.truncate(name, len(whole) - 2)
    assert os.path.basename(name) in problems()


def test_damage_is_narrowed_down_to_a_range(data):
    size = os.path.getsize(STEM + ".bin")
    patch(STEM + ".bin", size // 4 * 2, b"\xff\xff")
    stray, checksum = dasktok.verify("out/data").problems
    assert "id 65535, outside the vocabulary of 3" in stray and f"at token {size // 4:,}" in stray
    start, stop = (int(word.replace(",", "")) for word in checksum.rstrip(".").split("bytes ")[1].split(" to "))
    assert start <= size // 4 * 2 < stop and stop - start < size / 4


def test_another_runs_index_is_found_even_with_the_same_totals(data, tokenize):
    tokenize(write_jsonl("reversed.jsonl", make_texts(2000)[::-1]), output_prefix="other/data")
    shutil.copy("other/data_text_document.idx", STEM + ".idx")
    assert "data_text_document.idx does not match its checksum" in problems()


def test_against_source_finds_what_checksums_cannot(data):
    Path("in.jsonl").write_bytes(Path("in.jsonl").read_bytes().replace(b'"1234 ', b'"9234 '))
    assert problems() == ""
    assert "document 1,234 differs from row 1,234 of" in problems(against_source=True)


def test_another_tools_files_are_checked_for_structure(data, small_tokenizer):
    os.remove("out/data.manifest.json")
    assert problems(STEM + ".bin") == ""
    patch(STEM + ".bin", 10, b"\xff\xff")
    assert "at token 5" in problems(STEM, tokenizer=small_tokenizer)
    patch(STEM + ".idx", 34 + 4 * 2000 + 8 * 700, np.int64(2).tobytes())
    assert "sequence 700 " in problems(STEM)
    patch(STEM + ".idx", 34 + 12 * 2000 + 8 * 900, np.int64(2).tobytes())
    assert "document 899 " in problems(STEM)


def test_a_manifest_that_contradicts_itself_is_named_and_never_sound(tokenize):
    manifest = tokenize(write_jsonl("in.jsonl", ["a", "b"])).manifest
    for key, value in {"outputs": [], "columns": [], "inputs": [], "recipe": {}, "dtype": "zz"}.items():
        Path("out/data.manifest.json").write_text(json.dumps(manifest | {key: value}))
        with pytest.raises(dasktok.DasktokError, match=f"manifest.json is damaged.*`{key}`"):
            dasktok.verify("out/data")

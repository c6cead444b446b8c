"""The lines that give a finished dataset, or a blend of several, to each trainer that reads its format."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dasktok.core.stored import hashed
from dasktok.dataset.locate import Location
from dasktok.formats import TrainerInputs, WeightedDataset
from dasktok.formats.base import existing
from dasktok.tokenizers.folder import FOLDER_ENDING, has_folder, pretrained_name

LENGTHS_AT_ONCE = 1 << 20


def trainer_lines(
    parts: Sequence[Location], portions: Sequence[WeightedDataset], dtype: np.dtype
) -> tuple[dict[str, str], str]:
    """Return each trainer's lines, with the main trainer first, and the part of its lines that names the files."""
    first = parts[0]
    longest = functools.cache(lambda: max(map(_longest, parts, portions)))
    content = hashed(list(map(_content, parts, portions)))[:16]
    given = TrainerInputs(list(map(_described, parts, portions)), dtype, content, longest)
    if manifest := first.manifest:
        recipe = first.recipe
        given = replace(
            given,
            options=manifest.options,
            vocab_size=recipe.vocab_size if recipe else None,
            eod_id=recipe.eod_id if recipe else None,
            pretrained=pretrained_name(recipe, manifest.options) if recipe else None,
            tokenizer_folder=first.prefix + FOLDER_ENDING if has_folder(manifest) else None,
            masked=all(part.masked for part in parts),
            pack_length=max(part.pack_length or 0 for part in parts) or None,
        )
    if obstacle := first.format.obstacle(given):
        comment = "\n".join(f"# {line}" for line in obstacle.splitlines())
        return {"Trainer": comment}, comment
    return first.format.trainer_lines(given), first.format.trainer_config(given)


def _described(part: Location, portion: WeightedDataset) -> WeightedDataset:
    if not (manifest := part.manifest):
        return portion
    return replace(portion, shuffled=bool(manifest.options.get("shuffle")), tokenizer=manifest.recipe.get("tokenizer"))


def _content(part: Location, portion: WeightedDataset) -> object:
    """The files' checksums, or for another tool's files, the versions that the store gives them."""
    if part.manifest:
        return list(portion.tokens), [(file.name, file.size, file.crc32) for file in part.manifest.files]
    return [existing(stem + part.format.data_ending) for stem in part.stems]


def _longest(part: Location, portion: WeightedDataset) -> int:
    if part.manifest and (limit := part.manifest.options.get("max_length")):
        return int(limit)
    longest = 1
    for stem in (*portion.tokens, *portion.valid_tokens):
        index = part.format.open_index(stem, part.vocabulary)
        for start in range(0, index.extent.documents, LENGTHS_AT_ONCE):
            bounds = index.bounds(start, min(index.extent.documents, start + LENGTHS_AT_ONCE))
            longest = max(longest, int(np.diff(bounds).max()))
    return longest

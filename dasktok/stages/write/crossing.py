"""The law that nothing crosses, for files: a trainer's lines train on the training side and validate on the other.

The lines are made as they will be printed, and the addresses are read back out of that text.
"""

import fnmatch
import glob
import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from dasktok.errors import DatasetError
from dasktok.formats import Format, Handover, Portion
from dasktok.formats.manifest import Output
from dasktok.formats.output import OutputSpec

ROOT = "/output/"  # stands for the folder of the prefix


def check_nothing_crosses(output: OutputSpec, outputs: Sequence[Output], vocab_size: int) -> None:
    held_out = {_plain(each.stem) for each in outputs if each.split == "valid"}
    training = {_plain(each.stem) for each in outputs} - held_out
    for column in output.columns:
        own = {_plain(each.stem): each.tokens for each in outputs if each.column == column}
        train, valid = ({stem: own[stem] for stem in own if stem in side} for side in (training, held_out))
        given = Handover(
            [Portion(_plain(output.base), train, split=output.splits[0], valid_tokens=valid)],
            output.dtype,
            content_hash="0",
            longest=lambda: 1,
            vocab_size=vocab_size,
            masked=output.masked,
            pack_length=output.pack_length,
        )
        for trainer, lines in output.format.trainer_lines(given).items():
            trains_on, validates_on = output.format.addresses_in(lines)
            faults = {
                "train on the held-out file": _reached(output.format, trains_on, held_out),
                "validate on the training file": _reached(output.format, validates_on, training),
                "leave out the file": trains_on and train.keys() - _reached(output.format, trains_on, training),
            }
            for fault, stems in faults.items():
                if stems:
                    name = min(stems).removeprefix(ROOT) + output.format.data_ending
                    raise DatasetError(
                        f"The lines for {trainer} would {fault} {name}, so {output.prefix} was not published. "
                        "This is a fault in dasktok. Please report it, and use another --format meanwhile."
                    )


def _plain(name: str) -> str:
    """The name as an absolute path that needs no quoting in a shell, in Python or in YAML."""
    return ROOT + re.sub(r"[^A-Za-z0-9_./-]", lambda found: f"%{ord(found[0]):x}%", name)


def _reached(format: Format, addresses: Collection[str], stems: Collection[str]) -> set[str]:
    """The token files that these addresses name, match as a pattern, or hold in a folder at any depth."""
    patterns, named = list(filter(glob.has_magic, addresses)), set(addresses)

    def is_reached(stem: str) -> bool:
        files = [stem + ending for ending in (format.data_ending, *format.mask_endings)]
        is_named = not named.isdisjoint([stem, *files, *map(str, PurePosixPath(stem).parents)])
        return is_named or any(fnmatch.filter(files, pattern) for pattern in patterns)

    return set(filter(is_reached, stems))

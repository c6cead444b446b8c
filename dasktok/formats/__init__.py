"""How each trainer lays tokens out, and the files that dasktok keeps beside them.

To add a format, write a module here that ends in `FORMAT = ...`, and add its name to OUTPUT_FORMATS in the options.
"""

from importlib import import_module

from dasktok.formats.base import (
    Content,
    Entries,
    Extent,
    Format,
    Index,
    Inputs,
    Listed,
    TrainerInputs,
    Vocabulary,
    WeightedDataset,
)
from dasktok.formats.rows import RowFormat, Rows
from dasktok.options.groups import OUTPUT_FORMATS

__all__ = [
    "FORMATS",
    "Content",
    "Entries",
    "Extent",
    "Format",
    "Index",
    "Inputs",
    "Listed",
    "RowFormat",
    "Rows",
    "TrainerInputs",
    "Vocabulary",
    "WeightedDataset",
]

FORMATS: dict[str, Format] = {
    name: import_module(f"dasktok.formats.{name.replace('-', '_')}").FORMAT for name in OUTPUT_FORMATS
}

"""How each trainer lays tokens out, and the files that dasktok keeps beside them."""

from dasktok.formats.base import Content, Entries, Extent, Format, Handover, Index, Inputs, Listed, Portion, Vocabulary
from dasktok.formats.datatrove import Datatrove
from dasktok.formats.litdata import Litdata
from dasktok.formats.llmc import Llmc
from dasktok.formats.mds import Mds
from dasktok.formats.megatron import Megatron
from dasktok.formats.megatron_bridge import MegatronBridge
from dasktok.formats.nanogpt import Nanogpt
from dasktok.formats.olmo import Olmo
from dasktok.formats.parquet import Parquet
from dasktok.formats.rows import RowFormat, Rows

__all__ = [
    "FORMATS",
    "Content",
    "Entries",
    "Extent",
    "Format",
    "Handover",
    "Index",
    "Inputs",
    "Listed",
    "Portion",
    "RowFormat",
    "Rows",
    "Vocabulary",
]

FORMATS: dict[str, Format] = {
    kind.name: kind() for kind in (Megatron, Olmo, Datatrove, Parquet, MegatronBridge, Llmc, Nanogpt, Mds, Litdata)
}

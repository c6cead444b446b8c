"""How each trainer lays tokens out, and the files that dasktok keeps beside them."""

from dasktok.formats.base import Content, Documents, Extent, Format, Index
from dasktok.formats.megatron import Megatron

__all__ = ["FORMATS", "Content", "Documents", "Extent", "Format", "Index"]

FORMATS: dict[str, Format] = {"megatron": Megatron()}

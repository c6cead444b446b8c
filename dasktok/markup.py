"""The little HTML that notebook views share. Colours come from the page, so light and dark themes both work."""

import html
import re
from collections.abc import Iterable

ACCENT = "#2a7de1"
MUTED = "opacity:.65"
_MONO = "font-family:var(--jp-code-font-family,monospace);font-size:12.5px"
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text that a terminal or a page will show, not obey: control characters become their escapes."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def escaped(value: object) -> str:
    return html.escape(printable(str(value)))


def card(title: str, *blocks: str) -> str:
    """`title` is text; the blocks are HTML from this module's other functions."""
    style = f"border:1px solid #8884;border-left:3px solid {ACCENT};border-radius:6px;padding:10px 14px;max-width:920px"
    heading = f'<div style="font-weight:600;margin-bottom:6px;overflow-wrap:anywhere">{escaped(title)}</div>'
    # The classes keep MathJax from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{heading}{"".join(blocks)}</div>'


def facts(rows: Iterable[tuple[str, str]]) -> str:
    """Labels, which are text, beside values, which are HTML."""
    cells = "".join(
        f'<div style="{MUTED}">{escaped(label)}</div><div style="min-width:0;overflow-wrap:anywhere">{value}</div>'
        for label, value in rows
    )
    return f'<div style="display:grid;grid-template-columns:max-content 1fr;gap:4px 16px">{cells}</div>'


def verbatim(markup: str) -> str:
    style = f"{_MONO};white-space:pre-wrap;overflow-wrap:anywhere;margin:0;padding:0;background:none"
    return f'<pre style="{style};max-height:24em;overflow:auto">{markup}</pre>'


def bars(rows: Iterable[tuple[str, float, str]]) -> str:
    """A bar for each (label, length from 0 to 1, figure)."""
    cells = "".join(
        f'<div style="text-align:right;overflow-wrap:anywhere">{escaped(label)}</div><div><div style="height:10px;'
        f'margin-top:4px;border-radius:2px;background:{ACCENT};width:{length:.1%}"></div></div>'
        f'<div style="{MUTED}">{escaped(figure)}</div>'
        for label, length, figure in rows
    )
    columns = "grid-template-columns:fit-content(45%) minmax(60px,260px) max-content"
    return f'<div style="display:grid;{columns};gap:0 10px;font-size:12px">{cells}</div>'


class Shown:
    """A result whose notebook view is what the command line prints."""

    def _repr_html_(self) -> str:
        title, _, rest = str(self).partition("\n")
        return card(title, verbatim(escaped(rest)))

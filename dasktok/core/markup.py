"""Quoting users' text for a shell, Python or YAML, and HTML views from the jinja2 templates in `templates/`."""

import functools
import math
import os
import re
import shlex
import string
from pathlib import Path
from typing import Any

from dasktok.core.units import counted, readable_size, readable_time
from dasktok.errors import one_line, printable

_TEMPLATES = Path(__file__).parents[1] / "display" / "templates"
_PLAIN = string.ascii_letters + string.digits + "/._-"


def shell_quoted(text: str) -> str:
    """Quote text as one shell word, with control characters escaped so that it is safe to print."""
    if one_line(text) == text:
        return shlex.quote(text)
    return "$'" + "".join(chr(byte) if chr(byte) in _PLAIN else f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def python_quoted(text: str) -> str:
    """Quote text as a Python string literal that is safe to print."""
    return f'"{text}"' if text.isprintable() and not {'"', "\\"} & set(text) else repr(text)


def yaml_quoted(text: str) -> str:
    import yaml  # only when a trainer's lines are asked for

    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip()


def render(template: str, **values: Any) -> str:
    """Render a template to HTML. Every value in it is made printable and escaped."""
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> Any:
    import jinja2  # only when a view is drawn

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
    )
    environment.filters.update(counted=counted, size=readable_size, time=readable_time)
    environment.filters["percent"] = lambda share, digits=0: f"{share:.{digits}%}"
    return environment


def _source(template: str) -> str:
    """A template without its line breaks and indentation, which would show inside `<pre>` and between tokens."""
    return re.sub(r"\n\s*", "", (_TEMPLATES / template).read_text(encoding="utf-8"))


class Shown:
    """A result whose notebook view is what the command line prints."""

    def _text_in_python(self) -> str:
        """A result that gives advice overrides this, to name keywords in place of flags."""
        return str(self)

    def _repr_html_(self) -> str:
        title, _, text = self._text_in_python().partition("\n")
        return render("text.html", title=title, text=text)

"""Prints `docs/reference.md`, for `make docs`: every command's flags, from its parser and the options' definitions."""

import argparse
import html
from collections.abc import Iterator

from dasktok.cli.parser import COMMANDS, parser_of

HEAD = """# Every command and flag

<!-- `make docs` writes this page from the definitions of the options. Change those, and not this page. -->

A default stands in brackets. In Python, each flag is a keyword with underscores for dashes. [Options](options.md) says
how to give an option as a variable or in a file, and which of Megatron's flags also work."""
OWN_TITLES = ("positional arguments", "options")  # of argparse's default groups


def _row(action: argparse.Action) -> str:
    value = " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar or ""
    value = {"+": f"{value}...", "?": f"[{value}]"}.get(str(action.nargs), value)
    first, *aliases = [flag for flag in action.option_strings if "_" not in flag] or [""]
    also = f". Also {', '.join(f'`{flag}`' for flag in aliases)}" if aliases else ""
    meaning = html.escape(str(action.help).replace("%%", "%"), quote=False).replace("|", r"\|").replace("*", r"\*")
    return f"| `{f'{first} {value}'.strip()}` | {meaning}{also} |"


def _tables(name: str) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for group in parser_of(name)._action_groups:
        shown = (each for each in group._group_actions if each.help != argparse.SUPPRESS)
        rows = [_row(each) for each in shown if not {"--help", "--help-all", "--version"} & {*each.option_strings}]
        groups.setdefault("general" if group.title in OWN_TITLES else str(group.title), []).extend(rows)
    for title, rows in groups.items():
        if rows:
            yield "\n".join([f"| {title} | meaning |", "| --- | --- |", *rows])


def page() -> str:
    parts = [HEAD]
    for name, command in COMMANDS.items():
        summary = command.summary[0].upper() + command.summary[1:]
        parts += [f"## `dasktok {name}`", f"{summary}.", f"`dasktok {name} {command.usage}`"]
        is_like_tokenize = name != "tokenize" and command.add_arguments is COMMANDS["tokenize"].add_arguments
        parts += ["It takes the flags of [`tokenize`](#dasktok-tokenize)."] if is_like_tokenize else _tables(name)
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())

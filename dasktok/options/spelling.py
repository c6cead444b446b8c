"""Rewrites a message for a caller in Python: `--on-bad-row skip` becomes `on_bad_row="skip"`.

A message is written once, with flags. It has to be rewritten as text, because warnings and the reasons for bad rows
are stored as text, in manifests of every release, and are shown in Python later. Quoted text is the user's own, and is
left alone. A test passes every message of the package through `for_python`, and fails if a flag is left.
"""

import re

from dasktok.core.markup import python_quoted
from dasktok.options.job import BUILD_OPTIONS, OPTIONS
from dasktok.options.keywords import InspectKeywords
from dasktok.options.option import switch

_SWITCHES = {name for name, option in OPTIONS.items() if option.read is switch}
_SWITCHES |= {"against_source", "each_token", "sources", "no_data_indices", "card", "dry_run", "locked"}
_KEYWORDS = {
    *OPTIONS,
    *_SWITCHES,
    *InspectKeywords.__annotations__,
    "config",
    "column",
    "doc",
    "token",
    "limit",
    "id",
    "benchmark",
}
# Values that messages suggest for options that take any text. Nothing else tells them from the sentence's next word.
_SUGGESTED = {"cluster": ("local", "slurm"), "columns": ("chosen",), "tiktoken_pattern": ("v1", "v2")}
_PHRASES = {
    "same command": "same call",
    "that command": "that call",
    "your command": "your call",
    "same flags": "same arguments",
    "as a flag": "as a keyword",
    "on the command line": "as a keyword",
}
_ADVICE = re.compile(
    r"""(?<!\w)'[^'\n]*'(?!\w) | "[^"\n]*"  # the user's own text
    | `(?:dasktok\ |(?=merge\ --))(?P<command>[a-z]+)(?P<arguments>(?:\ [^`\n]*)?)` | `[^`\n]*`
    | (?<=\ \ )dasktok\ merge(?P<merging>\ [^\n]*)  # a command on a line of its own
    | (?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w=/]|[-.]\w)(?=\ (?P<word>'[^'\s]*'|\w(?:[\w,.%-]*[\w%])?)|)
      (?P<value>\ (?P=word))?
    | """
    + "|".join(map(re.escape, _PHRASES)),
    re.VERBOSE,
)


def for_python(message: str) -> str:
    """
    >>> for_python("Add --overwrite or --format olmo, or choose another --output-prefix.")
    'Add overwrite=True or format="olmo", or choose another `output_prefix`.'
    """
    return _ADVICE.sub(_respelt, message)


def for_recipe(message: str) -> str:
    """
    >>> for_recipe("Add --on-bad-row skip, or --overwrite.")
    'Add `on_bad_row: skip`, or --overwrite.'
    """

    def respelt(found: re.Match[str]) -> str:
        name, rest = (found["flag"] or "").replace("-", "_"), found["value"] or ""
        if name not in OPTIONS or name in (*BUILD_OPTIONS, "overwrite"):
            return found[0]
        value = _literal(name, found["word"]) if rest and name not in _SWITCHES else None
        return f"`{name}: {value.strip(chr(34))}`" if value else f"`{name}`{rest}"

    return _ADVICE.sub(respelt, message)


def comments_for_python(trainer_lines: str) -> str:
    """Rewrite only the comments. The other lines belong to the trainer, which has flags of its own."""
    return re.sub(r"(?m)^# .*", lambda comment: for_python(comment[0]), trainer_lines)


def _respelt(found: re.Match[str]) -> str:
    if found["command"]:
        return _as_call(found["command"], found["arguments"])
    if found["merging"]:
        return _as_call("merge", found["merging"])
    name, rest = (found["flag"] or "").replace("-", "_"), found["value"] or ""
    if name in _KEYWORDS and found.string.startswith(":", found.end("flag")):  # a label, and no advice
        return f"`{name}`"
    if name in _SWITCHES:
        return f"{name}=True{rest}"
    if name.removeprefix("no_") in _SWITCHES:
        return f"{name.removeprefix('no_')}=False{rest}"
    if name not in _KEYWORDS:
        return _PHRASES.get(found[0], found[0])
    if rest and found.string.startswith("?", found.end()):  # as in "Did you mean --columns Text?"
        return f"{name}={python_quoted(found['word'])}"
    value = _literal(name, found["word"]) if rest else None
    return f"{name}={value}" if value else f"`{name}`{rest}"


def _as_call(command: str, arguments: str) -> str:
    """`merge A --pack --max-length N` becomes `dasktok.merge(A, pack=True, max_length=N)`."""
    positional, *flags = arguments.split(" --")
    parts = positional.split()
    for flag, _, word in (each.partition(" ") for each in flags):
        name = flag.replace("-", "_")
        bare = "True" if name in _SWITCHES or name == "pack" else "..."
        parts.append(f"{name}={(_literal(name, word) or word) if word else bare}")
    return f"`dasktok.{command}({', '.join(parts)})`" if parts else f"`dasktok.{command}`"


def _literal(name: str, word: str) -> str | None:
    """The word after a flag as a Python value. None if the word is the rest of the sentence, and not a value."""
    if word.startswith("'"):
        return word
    if re.fullmatch(r"\d[\d,_]*(\.\d+)?(e-?\d+)?", word):
        return word.replace(",", "_")
    is_choice = name in OPTIONS and _takes(name, word) and not _takes(name, "any-word")
    return f'"{word}"' if is_choice or word in _SUGGESTED.get(name, ()) else None


def _takes(name: str, word: str) -> bool:
    try:
        OPTIONS[name].read(word)
    except (ValueError, OverflowError):
        return False
    return True

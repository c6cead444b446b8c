"""A recipe's YAML, as text with line numbers. Nothing is constructed, so `no` and `1e9` stay as they were typed."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from dasktok.errors import UsageError

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + kind for kind in ("str", "int", "float", "bool", "null", "timestamp", "value", "seq", "map")}
MOST_BYTES = 10_000_000
MOST_MERGED = 20  # levels of `<<`


@dataclass(frozen=True)
class Entry:
    """A value in the document. `line` is that of its key."""

    file: str
    line: int
    name: str
    node: yaml.Node

    def __post_init__(self) -> None:
        if self.node.tag not in _PLAIN_TAGS:
            raise self.mistake(f"The tag {self.node.tag} is not allowed, as a recipe is only data.")

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    def mistake(self, problem: object) -> UsageError:
        return UsageError(f"{self.place}: {problem}")

    @property
    def is_null(self) -> bool:
        return self.node.tag == _TAG + "null"

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.mistake(f"`{self.name}` takes one value here. If that is text with [ or {{ or :, quote it.")
        return str(self.node.value)

    def as_json(self) -> str:
        """The text, in which quotes mark a string, as in a value for a chat template."""
        return json.dumps(self.text()) if getattr(self.node, "style", None) else self.text()

    def items(self) -> list["Entry"]:
        """The items of a list. One value stands for a list of one."""
        nodes = self.node.value if isinstance(self.node, yaml.SequenceNode) else [self.node]
        return [Entry(self.file, node.start_mark.line + 1, self.name, node) for node in nodes]

    def value(self) -> str | list[str]:
        return [item.text() for item in self.items()] if isinstance(self.node, yaml.SequenceNode) else self.text()

    def mapping(self) -> dict[str, "Entry"]:
        """The entries by their keys, with those that `<<` brings in. An empty value is an empty mapping."""
        return self._mapping({}, ())

    def _mapping(self, known: dict[int, dict[str, "Entry"]], above: Collection[int]) -> dict[str, "Entry"]:
        if self.is_null or id(self.node) in known:
            return known.get(id(self.node), {})
        if not self.is_mapping:
            raise self.mistake(f"`{self.name}` must hold `key: value` lines.")
        if len(above) > MOST_MERGED:
            raise self.mistake("`<<` goes round in a circle, or too deep.")
        own, merged = dict[str, Entry](), dict[str, Entry]()
        for key, value in self.node.value:
            line = key.start_mark.line + 1
            if key.tag == _TAG + "merge":
                for item in Entry(self.file, line, "<<", value).items():
                    merged = item._mapping(known, [*above, id(self.node)]) | merged
                continue
            entry = Entry(self.file, line, Entry(self.file, line, self.name, key).text(), value)
            if first := own.get(entry.name):
                raise entry.mistake(f"`{entry.name}` is given twice, here and on line {first.line}. Keep one.")
            own[entry.name] = entry
        return known.setdefault(id(self.node), merged | own)


def read_document(path: Path) -> Entry:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise UsageError(f"{path} has more than {MOST_BYTES // 10**6} MB, which is too much for a recipe.")
        node = yaml.compose(data, yaml.SafeLoader)
    except OSError as error:
        raise UsageError(f"Cannot read the recipe {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces, and quote a value that has `: ` in it or begins with * [ { or a quotation mark."
        raise UsageError(f"{path}, line {line}: This is not valid YAML: {error.problem}. {advice}") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path} is not a recipe: it is not UTF-8 text, or it is nested too deeply.") from None
    if node is None:
        raise UsageError(f"{path} is empty. A recipe has `output`, and `sources` or `mixes`.")
    return Entry(str(path), 1, "a recipe", node)

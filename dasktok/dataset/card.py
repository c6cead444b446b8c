"""A dataset's data card, in Markdown, for a reader who was not there. It quotes no document, and holds no secret."""

import glob
import html
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dasktok.core.markup import Shown, shell_quoted
from dasktok.core.units import counted, readable_size
from dasktok.dataset.dataset import Dataset
from dasktok.dataset.findings import account_figures
from dasktok.dataset.info import lengths_of
from dasktok.dataset.locate import Location
from dasktok.dataset.sources import own_options, table_of
from dasktok.errors import one_line
from dasktok.formats.manifest import CARD_ENDING, Input, Manifest
from dasktok.options import OPTIONS, as_flags
from dasktok.stores import store_for
from dasktok.tokenizers import Recipe

MOST_ROWS = 100  # of a table of files. The manifest has them all
_PLAIN = re.compile(r"([\w./:@=,+*'\"()\[\]%~ -]|[<>]=? )+")


@dataclass(frozen=True)
class Card(Shown):
    """The fields are the keys of `--json`."""

    card: str

    def __str__(self) -> str:
        return self.card


def quoted(text: object) -> str:
    """Any text as Markdown that shows just that text, also in a table."""
    shown = one_line(text)
    if _PLAIN.fullmatch(shown):
        return f"`{shown}`"
    return html.escape(re.sub(r"[\\`*_\[\]|~#!$@]|:(?=/)|(?<=www)\.", r"\\\g<0>", shown), quote=False)


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]], total: int = 0) -> list[str]:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heading, ["---"] * len(heading), *rows)]
    return [*lines, "", *([f"The manifest lists {total - MOST_ROWS:,} more.", ""] if total > MOST_ROWS else [])]


def card_of(location: Location) -> Card:
    writer = _Writer(location, location.needs_manifest("origin"))
    sections = {
        "Sources": writer.sources(),
        "Input files": writer.inputs(),
        "Tokenizer": writer.tokenizer(),
        "What each step dropped": writer.account(),
        "Benchmarks removed": writer.benchmarks(),
        "Lengths": writer.lengths(),
        "Warnings": [line for text in writer.manifest.warnings for line in (quoted(writer.portable(text)), "")],
        "Checksums": writer.checksums(),
        "How to make it again": writer.command(),
    }
    lines = [line for heading, own in sections.items() if own for line in (f"## {heading}", "", *own)]
    return Card("\n".join([*writer.title(), *lines]).rstrip())


def write_card(prefix: str, manifest: Manifest) -> None:
    """Write `P.card.md`. Replacing a dataset that a build made removes its card."""
    store_for(prefix).write(prefix + CARD_ENDING, [f"{card_of(Location.of(prefix, manifest))}\n".encode()])


@dataclass(frozen=True)
class _Writer:
    location: Location
    manifest: Manifest

    def portable(self, text: object) -> str:
        """Paths within a recipe's folder are shown from there, so that a card names no machine."""
        built = self.manifest.built
        folder = os.path.dirname(built.recipe.address) + "/" if built else ""
        return re.sub(rf"(?<!\S)({re.escape(folder)}|{re.escape(glob.escape(folder))})", "", str(text))

    def _shown(self, options: Mapping[str, Any]) -> dict[str, Any]:
        def shown(value: Any) -> Any:
            return list(map(self.portable, value)) if isinstance(value, list | tuple) else self.portable(value)

        known = {name: value for name, value in options.items() if name in OPTIONS}
        return {
            name: shown(value) if OPTIONS[name].is_address or name == "transform" else value
            for name, value in known.items()
        }

    def _flags(self, options: Mapping[str, Any], *left_out: str) -> str:
        return " ".join(as_flags(name, value) for name, value in self._shown(options).items() if name not in left_out)

    def _listed(self, options: Mapping[str, Any]) -> str:
        values = {
            name: " ".join(map(str, own)) if isinstance(own, list | tuple) else own
            for name, own in self._shown(options).items()
        }
        return ", ".join(quoted(name if value is True else f"{name}: {value}") for name, value in values.items())

    def title(self) -> list[str]:
        manifest = self.manifest
        rows = []
        for column, split in self.location.parts():
            own = [each for each in manifest.outputs if (each.column, each.split) == (column, split)]
            counts = (
                sum(getattr(each, what) or 0 for each in own)
                for what in ("documents", "tokens", "target_tokens", "packs")
            )
            rows.append([quoted(column), split or "all", *(f"{count:,}" if count else "" for count in counts)])
        used = [at for at in range(6) if any(row[at] for row in rows)]
        heading = ["column", "side", "documents", "tokens", "targets", "packs"]
        return [
            f"# Data card: {quoted(self.location.prefix.rpartition('/')[2])}",
            "",
            f"{counted(manifest.documents, 'document')} and {counted(manifest.tokens, 'token')}, as "
            f"{manifest.dtype} ids in the {manifest.format} format. "
            f"Made by dasktok {quoted(manifest.dasktok_version)}.",
            "",
            *_table([heading[at] for at in used], ([row[at] for at in used] for row in rows)),
        ]

    def sources(self) -> list[str]:
        merged, dataset = self.manifest.merged, self.manifest.dataset
        if not merged:
            facts = ", ".join(
                f"{key} {quoted(self.portable(value))}" for key, value in (dataset or {}).items() if value
            )
            return [f"The Hugging Face dataset with {facts}.", ""] if dataset else []
        heading, own = table_of(merged)
        rows = (
            [quoted(self.portable(each.dataset)), *figures, quoted(each.link.checksum[:16]) if each.link else ""]
            for each, figures in zip(merged, own, strict=True)
        )
        is_training_side = "asked" in heading and self.location.parts()[1:]
        options = [
            f"- {quoted(self.portable(each.dataset))}: {self._listed(each.options)}" for each in merged if each.options
        ]
        return [
            *(["The figures are those of the training side.", ""] if is_training_side else []),
            *_table(["dataset", *heading, "checksum"], rows),
            *(["Each source's own options:", "", *options, ""] if options else []),
        ]

    def inputs(self) -> list[str]:
        inputs = self.manifest.inputs
        rows = (
            [
                quoted(self.portable(file.source)),
                readable_size(file.size),
                _version(file),
                f"{file.rows:,}",
                f"{sum(file.tokens):,}",
            ]
            for file in inputs[:MOST_ROWS]
        )
        is_mix = any(each.tokens_asked for each in self.manifest.merged)
        return _table(
            ["file", "size", "version", "rows", "tokens drawn" if is_mix else "tokens read"], rows, len(inputs)
        )

    def tokenizer(self) -> list[str]:
        recipe = Recipe.from_stored(self.manifest.recipe)
        if not recipe.fingerprint:
            return [f"{quoted(recipe.tokenizer)}. Another tool made the ids, so nothing more is recorded.", ""]
        rules = (
            f"A document is: {recipe.rules()}." if self.manifest.one_recipe else "Its sources differ in their rules."
        )
        named = f"{quoted(self.portable(recipe.tokenizer))}, with {recipe.vocab_size:,} ids"
        return [f"{named} and the SHA-256 {quoted(recipe.fingerprint)}.", "", rules, ""]

    def account(self) -> list[str]:
        account, listed = self.manifest.ledger.account(), self.manifest.listed
        rows = [
            [html.escape(one_line(label)) if re.fullmatch(r"[a-z ,-]+", label) else quoted(label), figure]
            for (label, _), figure in zip(account, account_figures(account), strict=True)
        ]
        notes = self.manifest.notes
        more = [
            *([f"{counted(notes['truncated'], 'document')} truncated."] if notes.get("truncated") else []),
            *(
                [f"{counted(listed.ids, 'id')} listed for removal, of which {listed.unmatched:,} matched no row."]
                if listed
                else []
            ),
        ]
        return [*_table(["step", "documents"], rows), *(line for sentence in more for line in (sentence, ""))]

    def benchmarks(self) -> list[str]:
        rows = [
            [
                quoted(self.portable(each.benchmark)),
                *map("{:,}".format, (each.items, each.items_too_short, each.items_found, each.documents, each.tokens)),
            ]
            for each in self.manifest.benchmarks
        ]
        heading = ["benchmark", "items", "too short to look for", "found", "documents dropped", "tokens dropped"]
        return _table(heading, rows) if rows else ["None was looked for.", ""]

    def lengths(self) -> list[str]:
        rows = {part: lengths_of(Dataset(self.location.part(*part))) for part in self.location.parts()}
        names = list(next(iter(rows.values())).percentiles)
        cells = (
            [quoted(" ".join(filter(None, part))), *map("{:,}".format, own.percentiles.values())]
            for part, own in rows.items()
        )
        sampled = " They are taken from a sample." if any(own.sampled for own in rows.values()) else ""
        return [f"Percentiles of a document's tokens.{sampled}", "", *_table(["part", *names], cells)]

    def checksums(self) -> list[str]:
        files = self.manifest.token_files
        rows = ([quoted(file.name), f"{file.size:,}", quoted(file.crc32)] for file in files[:MOST_ROWS])
        return [*_table(["file", "bytes", "CRC-32"], rows, len(files)), "`dasktok verify` checks them.", ""]

    def command(self) -> list[str]:
        manifest, options = self.manifest, own_options(self.manifest)
        prefix = f"--output-prefix {shell_quoted(self.portable(self.location.prefix))}"
        if manifest.merged:
            datasets = " ".join(shell_quoted(self.portable(name)) for name in options.get("input", ()))
            command = f"dasktok merge {datasets} {self._flags(options, 'input')} {prefix}"
        else:
            commit = manifest.dataset and manifest.dataset.get("commit")
            command = f"dasktok {self._flags(options | ({'revision': commit} if commit else {}))} {prefix}"
        if any(file.source.startswith("<") for file in manifest.inputs) and not manifest.merged:
            return [
                "Its input was a Python object, which is not recorded. The other options were:",
                "",
                *_code(command),
            ]
        if not manifest.built:
            return list(_code(command))
        words = "dasktok", "build", os.path.basename(manifest.built.recipe.address), manifest.built.name, "--locked"
        by_recipe = _code(" ".join(map(shell_quoted, words)))
        return [
            "In the recipe's folder, with its lock file:",
            "",
            *by_recipe,
            "For this dataset, that runs:",
            "",
            *_code(command),
        ]


def _version(file: Input) -> str:
    if file.crc32:
        return f"CRC-32 {quoted(file.crc32)}"
    if file.source.startswith("/") and file.version.isdecimal():
        return f"changed {datetime.fromtimestamp(int(file.version) / 1e9, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return quoted(file.version) if file.version else "not known"


def _code(line: str) -> Iterator[str]:
    """A block of code that nothing in the line can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", line))])
    yield from (f"{fence}sh", one_line(line), fence, "")

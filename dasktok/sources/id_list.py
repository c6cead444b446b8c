"""Reads the file of `--drop-ids` on the driver."""

import re

from dasktok.errors import DasktokError, InputError
from dasktok.sources.batches import ReadOptions
from dasktok.sources.files import InputFile, Source, Span, format_named
from dasktok.sources.preview import read_preview
from dasktok.stores import absolute, redacted, store_for

MOST_IDS, MOST_CHARACTERS = 1_000_000, 100_000_000  # since every worker holds them
_JSON = re.compile(r'\s*(\[\s*$|\[.*,.*\]\s*$|[\[{]\s*["{])')
_ONE_A_LINE = "Give --drop-ids a text file with one id on each line."


def read_ids(name: str) -> list[str]:
    """Return the file's lines, without blank and repeated ones."""
    entry = store_for(absolute(name)).stat(absolute(name))
    if not entry or entry.is_folder:
        raise InputError(f"--drop-ids {redacted(name)} {'is a folder' if entry else 'does not exist'}. {_ONE_A_LINE}")
    file, ids, characters = InputFile.of(entry), dict[str, None](), 0
    if (kind := format_named(name)) not in (None, "text", "csv"):
        raise InputError(f"{file.name} is named as a {kind} file. {_ONE_A_LINE}")
    reading = ReadOptions(("text",), input_format="text", text_unit="line")
    try:
        for batch in read_preview(Source((file,)), Span.whole(file), reading):
            for line, text in zip(batch.lines.tolist(), map(str, batch.cells[0]), strict=True):
                if fault := _fault(text, is_first=not ids, is_table=kind == "csv"):
                    raise InputError(f"{file.name}, line {line + 1}: {fault}. {_ONE_A_LINE}")
                if text.strip():
                    ids[text], characters = None, characters + len(text)
            if len(ids) > MOST_IDS or characters > MOST_CHARACTERS:
                raise InputError(
                    f"{file.name} has more than {MOST_IDS:,} ids or {MOST_CHARACTERS // 10**6} MB, which is the "
                    "limit. Split it, and take each part out with its own `dasktok merge`."
                )
    except DasktokError as error:
        problem = re.sub(r" \(if the file is in another encoding.*?\)", " (save it as UTF-8)", str(error))
        raise type(error)(f"For --drop-ids: {problem}") from None
    return list(ids)


def _fault(line: str, is_first: bool, is_table: bool) -> str | None:
    if "\0" in line:
        return "it is not text"
    if is_first and _JSON.match(line):
        return "it looks like JSON"
    return "it has several cells, or a quoted one" if is_table and re.search('^"|[,\t]', line) else None

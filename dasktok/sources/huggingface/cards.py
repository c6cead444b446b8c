"""The reader options that a dataset's card can set. Each is followed or refused, never passed over."""

import dataclasses
from typing import Any

from dasktok.errors import InputError
from dasktok.options import InputOptions
from dasktok.options.option import text_encoding

READABLE_BUILDERS = ("json", "parquet", "arrow", "csv", "text")

_ADVICE = "Load it with `datasets`, call save_to_disk, and give --input that folder."
_NOT_FOR_THE_READER = {"name", "version", "data_dir", "data_files", "description"}
# These change speed, or the types of cells. A cell's text is kept as it is written.
_HARMLESS = {
    *("chunksize", "batch_size", "block_size", "use_threads", "memory_map", "engine", "verbose"),
    *("features", "keep_default_na", "na_filter"),
}
# A file's header shows which of these separators it has.
_SEPARATORS = (",", ";", "\t", "|")
_FOLLOWED = {"sep": _SEPARATORS, "delimiter": _SEPARATORS, "header": (0,), "sample_by": ("document",)}
_TEXT_UNITS = {"line": "line", "document": "file"}


def reader_options(builder: Any, name: str, asked: InputOptions) -> tuple[tuple[str, str], ...]:
    """The fields of a `Reading` that the dataset decides. A flag that the user gave comes first."""
    if builder.name not in READABLE_BUILDERS:
        raise InputError(f"The dataset {name} is made of {builder.name} files, which dasktok does not read. {_ADVICE}")
    config, options = builder.config, {}
    unit_is_given = asked.text_unit != InputOptions.text_unit
    settled = _NOT_FOR_THE_READER | _HARMLESS | {"encoding"} | ({"sample_by"} if unit_is_given else set())
    plain = type(config)()
    for option in (field.name for field in dataclasses.fields(config) if field.name not in settled):
        value = getattr(config, option)
        if value != getattr(plain, option) and value not in _FOLLOWED.get(option, ()):
            raise InputError(
                f"The card of {name} sets the reader option {option!r} to {value!r}, "
                f"which dasktok does not apply. {_ADVICE}"
            )
    if builder.name in ("csv", "text") and not asked.input_format:
        options["input_format"] = builder.name
    if builder.name == "text" and not unit_is_given:
        options["text_unit"] = _TEXT_UNITS[config.sample_by]
    if (encoding := getattr(config, "encoding", None)) not in (None, "utf-8") and not asked.encoding:
        try:
            options["encoding"] = text_encoding(encoding)
        except ValueError:
            raise InputError(f"The card of {name} names an unknown encoding, {encoding!r}. Give --encoding.") from None
    return tuple(options.items())

"""`P.tokenizer/`: the tokenizer that made a dataset's ids, as a folder that `AutoTokenizer.from_pretrained` loads.

This module decides whether a hub name gives that tokenizer, and what the folder's `tokenizer_config.json` says.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

from dasktok.errors import DatasetError
from dasktok.formats.manifest import Manifest
from dasktok.stores import crc32, store_for
from dasktok.tokenizers.library import ChatSettings, Recipe
from dasktok.tokenizers.loading import LoadedTokenizer

FOLDER_ENDING = ".tokenizer"
CONFIG_ENDING = FOLDER_ENDING + "/tokenizer_config.json"
# With any of these options, the tokenizer is no longer the one that its name loads.
CHANGING_OPTIONS = ("tokenizer_special_tokens", "eod_token", "chat_template")


def pretrained_name(recipe: Recipe, options: Mapping[str, Any]) -> str | None:
    """The hub name or folder that the job was given. The dataset may have been made elsewhere, so the name counts."""
    name = recipe.tokenizer
    is_file = os.path.isfile(name) or name.endswith((".json", ".model", ".tiktoken"))
    is_named = options.get("tokenizer") == name and options.get("tokenizer_type") in (None, "HuggingFaceTokenizer")
    return name if is_named and not is_file else None


def is_on_hub(recipe: Recipe, options: Mapping[str, Any]) -> bool:
    """Whether a hub name loads this very tokenizer, as far as the job's options tell."""
    name = pretrained_name(recipe, options)
    is_changed = any(map(options.get, CHANGING_OPTIONS))
    return bool(name and not is_changed and not name.startswith(("/", ".", "~")) and not os.path.isdir(name))


def has_folder(manifest: Manifest) -> bool:
    return any(file.name.endswith(CONFIG_ENDING) for file in manifest.files)


def config_of(tokenizer: LoadedTokenizer, used: ChatSettings | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The special tokens and the templates, which a spec does not hold. It is empty if a hub name gives them all."""
    used = used or ChatSettings()
    if not tokenizer.follows_file and used == (tokenizer.chat or used) and is_on_hub(tokenizer.recipe, options):
        return {}
    tokens, templates = (
        used.special_tokens | ({"sanitize_control_tokens": True} if used.sanitizes else {}),
        used.templates,
    )
    listed = [{"name": name, "template": text} for name, text in sorted(templates.items())]
    template = {"chat_template": templates["default"] if list(templates) == ["default"] else listed}
    return {"tokenizer_class": "PreTrainedTokenizerFast", **tokens, **(template if templates else {})}


def stored_config(prefix: str, manifest: Manifest) -> dict[str, Any]:
    """What a finished dataset's folder says. It is empty if the dataset has no such folder."""
    for file in manifest.files:
        if file.name.endswith(CONFIG_ENDING):
            data = store_for(prefix).read(prefix + CONFIG_ENDING)
            if f"{crc32(data):08x}" != file.crc32:
                raise DatasetError(f"{prefix}{CONFIG_ENDING} does not match its checksum. Restore it from a copy.")
            return dict(json.loads(data))
    return {}

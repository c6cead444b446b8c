"""Tokenizers as `transformers` builds them, and a hash of the files that one is built from."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import msgspec
import xxhash

from dasktok.errors import TokenizerError
from dasktok.tokenizers.library import Recipe

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".h5", ".msgpack", ".onnx", ".gguf", ".ot", ".tflite")
_USUAL_FILES = {"tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.jinja"}
_HUB_SECONDS = 5
MOST_BYTES = 500_000_000  # a folder with more than this holds other things too


@dataclass(frozen=True)
class PretrainedSpec:
    """Where each worker loads a tokenizer from, if it cannot be saved as a `tokenizer.json`."""

    pretrained: str
    own_code: bool
    vocabulary_hash: str

    @classmethod
    def of(cls, tokenizer: Any, name: str) -> Self:
        vocabulary = msgspec.json.encode(sorted(tokenizer.get_vocab().items()))
        place = os.path.abspath(name) if os.path.isdir(name) else name
        return cls(place, has_own_code(tokenizer), hashlib.sha256(vocabulary).hexdigest())

    @classmethod
    def parse(cls, spec: bytes) -> Self | None:
        """Parse a spec. Returns None if it is an ordinary `tokenizer.json`."""
        return msgspec.json.decode(spec, type=cls) if spec.startswith(b'{"pretrained":') else None

    def load(self) -> Any:
        tokenizer = load_pretrained(self.pretrained, trust_remote_code=self.own_code)
        if self.of(tokenizer, self.pretrained).vocabulary_hash != self.vocabulary_hash:
            raise TokenizerError(
                f"The vocabulary of {self.pretrained} here is not the one that the job began with. "
                "Give --tokenizer a folder that every machine sees, and leave it unchanged."
            )
        return tokenizer


def ids_function(tokenizer: Any, recipe: Recipe) -> Callable[[str], list[int]]:
    """Return a function that encodes a text with the `transformers` tokenizer itself, special tokens included."""
    options = {"add_special_tokens": recipe.add_special_tokens, "verbose": False}
    if recipe.special_tokens_as_text:
        options["split_special_tokens"] = True
    return lambda text: tokenizer(text, **options)["input_ids"]


def import_transformers() -> ModuleType:
    """Import `transformers` without its notice that PyTorch is missing, since tokenizers do not need it."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

    def is_news(record: logging.LogRecord) -> bool:
        return "PyTorch" not in record.getMessage()

    logger = logging.getLogger("transformers")
    logger.addFilter(is_news)
    try:
        import transformers
    finally:
        logger.removeFilter(is_news)
    return transformers


def load_pretrained(name: str, trust_remote_code: bool) -> Any:
    if name.startswith(("/", ".", "~")) and not os.path.isdir(name):
        raise TokenizerError(f"--tokenizer {name}: there is no such file or folder.")
    transformers = import_transformers()
    try:
        with _no_download_bars():
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=trust_remote_code)
    except Exception as error:  # of any kind: hub, file, JSON, or a library that the tokenizer needs
        if "trust_remote_code" in str(error):
            raise TokenizerError(
                f"The tokenizer {name} brings its own code. If you trust it, allow it to run with --trust-remote-code."
            ) from error
        cause = str(error).strip().partition("\n")[0].rstrip(".:")
        if "not a valid model identifier" in cause:
            cause = "there is no such folder, and the hub shows no such model. Check its spelling"
        raise TokenizerError(
            f"Cannot load the tokenizer {name}: {cause}. "
            "Give --tokenizer a hub name (set HF_TOKEN for a gated one), a tokenizer's folder or its tokenizer.json. "
            "For a machine with no network, run `dasktok stage` first."
        ) from error
    # From a model's config.json alone, transformers builds a tokenizer with no words in it.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise TokenizerError(f"{name} holds no vocabulary. Give --tokenizer a place that has the tokenizer's files.")
    if getattr(getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None), "dropout", None):
        tokenizer.backend_tokenizer.model.dropout = None
    return tokenizer


def has_own_code(tokenizer: Any) -> bool:
    return not type(tokenizer).__module__.startswith("transformers.")


def backend_spec(tokenizer: Any) -> bytes | None:
    """Return the `tokenizer.json` that this tokenizer runs on, or None if it has none."""
    try:
        return tokenizer.backend_tokenizer.to_str().encode()
    except Exception:  # no backend, or one with a part written in Python
        return None


def saved_tokenizer_json(name: str) -> str | None:
    """The path of the `tokenizer.json` that came with a tokenizer already loaded."""
    from huggingface_hub import try_to_load_from_cache

    file = "tokenizer.json"
    path = os.path.join(name, file) if os.path.isdir(name) else try_to_load_from_cache(name, file)
    return path if isinstance(path, str) and os.path.isfile(path) else None


def downloaded_files(name: str) -> tuple[Path, list[Path]]:
    """The hub cache's folder for a tokenizer already loaded, and the files in it, less any model's weights."""
    from huggingface_hub import try_to_load_from_cache

    for file in ("tokenizer_config.json", "tokenizer.json", "config.json"):
        if isinstance(found := try_to_load_from_cache(name, file), str):
            folder = Path(found).parent
            return folder, files_in(folder)
    raise TokenizerError(f"The files of {name} are not in the hub's cache. Give --tokenizer a folder that holds them.")


def files_in(folder: Path) -> list[Path]:
    own = sorted(path for path in folder.iterdir() if path.is_file() and path.suffix not in _WEIGHTS)
    return own + sorted(folder.glob("additional_chat_templates/*"))


def is_up_to_date(name: str, snapshot: Path) -> bool:
    """Whether loading it would download nothing. A download that was cut off can have left a file out."""
    from huggingface_hub import is_offline_mode, model_info

    if is_offline_mode():
        return True
    newest = model_info(name, timeout=_HUB_SECONDS)
    wanted = {each.rfilename for each in newest.siblings} & _USUAL_FILES
    return newest.sha == snapshot.name and all((snapshot / file).exists() for file in wanted)


@contextmanager
def _no_download_bars() -> Iterator[None]:
    from huggingface_hub import utils

    if utils.are_progress_bars_disabled() or "HF_HUB_DISABLE_PROGRESS_BARS" in os.environ:
        yield
        return
    utils.disable_progress_bars()
    try:
        yield
    finally:
        utils.enable_progress_bars()


def contents(places: list[str], ask_hub: bool) -> dict[str, str] | None:
    """Hash each file of these tokenizer files, folders or hub names. Returns None if they cannot all be found.

    A hub name stands for what was last downloaded of it. With `ask_hub`, the hub must have nothing newer.
    """
    try:
        paths = [path for place in places for path in _files(place, ask_hub)]
        if sum(path.stat().st_size for path in paths) > MOST_BYTES:
            return None
        return {str(path.absolute()): xxhash.xxh3_128_hexdigest(path.read_bytes()) for path in paths}
    except Exception:  # of a disk or of the hub. Loading the tokenizer says what is wrong
        return None


def _files(place: str, ask_hub: bool) -> list[Path]:
    if os.path.isfile(place):
        return [Path(place)]
    if not (folder := Path(place)).is_dir():
        folder, _ = downloaded_files(place)
        if ask_hub and not is_up_to_date(place, folder):
            raise FileNotFoundError(place)
    return files_in(folder)

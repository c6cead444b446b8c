"""The tokenizers of a build. Each is loaded once, however many sources use it."""

import contextlib
import os
import threading
from collections.abc import Callable

from dasktok.core.stored import fingerprint
from dasktok.engines import TokenizerWithEngine
from dasktok.engines.choice import compiled
from dasktok.errors import TokenizerError
from dasktok.options import Job
from dasktok.recipe.lock import LockedTokenizer
from dasktok.stages.tokenize.prepare import Loading, completed, job_tokenizer
from dasktok.tokenizers.pretrained import downloaded_files

TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py"]


class Tokenizers:
    def __init__(self, first: tuple[Job, Loading] | None) -> None:
        """`first` is a job whose tokenizer another process has begun to load."""
        self._begun: dict[object, Callable] = {_key(first[0]): first[1]} if first else {}
        self._loaded: dict[object, TokenizerWithEngine] = {}
        self._lock = threading.Lock()
        self.is_worth_compiling = False  # for all of the sources together

    def of(self, job: Job, locked: LockedTokenizer | None) -> TokenizerWithEngine:
        with self._lock:
            if (key := _key(job)) not in self._loaded:
                tokenizer = self._begun.pop(key, lambda: None)() or job_tokenizer(completed(job))
                if locked and locked.commit and not _is_as_locked(tokenizer, locked):
                    tokenizer = job_tokenizer(completed(job), _snapshot(tokenizer.recipe.tokenizer, locked))
                self._loaded[key] = compiled(tokenizer) if self.is_worth_compiling else tokenizer
            return self._loaded[key]


def _key(job: Job) -> object:
    return job.text, job.output.format, job.chat.enabled


def _settings(tokenizer: TokenizerWithEngine) -> str:
    chat = tokenizer.chat
    return fingerprint(tokenizer.recipe.separators, chat and (chat.templates, chat.special_tokens))


def _is_as_locked(tokenizer: TokenizerWithEngine, locked: LockedTokenizer) -> bool:
    return locked.sha256 == tokenizer.recipe.fingerprint and (
        not locked.commit or locked.settings == _settings(tokenizer)
    )


def _snapshot(name: str, locked: LockedTokenizer) -> str:
    from huggingface_hub import snapshot_download

    try:
        return str(snapshot_download(name, revision=locked.commit, allow_patterns=TOKENIZER_FILES))
    except Exception as error:  # the library raises many types
        raise TokenizerError(
            f"{name} has changed on the hub, and its locked commit {locked.commit} cannot be fetched "
            f"({type(error).__name__}). Build without --locked to take the new one."
        ) from None


def lock_of(tokenizer: TokenizerWithEngine, job: Job, earlier: LockedTokenizer | None) -> LockedTokenizer:
    """A commit that leaves the tokenizer as it was does not change the lock."""
    recipe = tokenizer.recipe
    if earlier and _is_as_locked(tokenizer, earlier):
        return earlier
    if job.text.tokenizer and not os.path.isabs(job.text.tokenizer):
        with contextlib.suppress(TokenizerError):  # it was loaded from a staged copy
            return LockedTokenizer(
                recipe.fingerprint, downloaded_files(job.text.tokenizer)[0].name, _settings(tokenizer)
            )
    return LockedTokenizer(recipe.fingerprint)

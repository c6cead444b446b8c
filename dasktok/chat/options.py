"""From a job's options and its tokenizer to a Chat, with the mistakes in them found before any work."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dasktok.chat.documents import Chat
from dasktok.chat.rows import row_renderer
from dasktok.errors import TokenizerError, UsageError
from dasktok.options import ChatOptions
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.loading import LoadedTokenizer

OWN_VARIABLES = ("messages", "add_generation_prompt")


def chat_of(options: ChatOptions, tokenizer: LoadedTokenizer, now: str, as_text: bool) -> Chat:
    name, settings = tokenizer.recipe.tokenizer, tokenizer.chat
    if not settings or settings.around is None:
        raise TokenizerError(
            f"--chat needs a tokenizer that runs as a tokenizer.json, to place its masks, and {name} does not. "
            "Give --tokenizer the model's hub name or folder."
        )
    if tokenizer.recipe.special_tokens_as_text:
        raise TokenizerError(
            f"{name} is set to read every special token as text, which would spoil the chat template's own. Take "
            "split_special_tokens out of its configuration, and give --special-tokens-as-text."
        )
    for token in options.stop_tokens:
        if token not in (*settings.added_tokens, *settings.control_tokens) and not _is_one(token, tokenizer):
            raise UsageError(
                f"--stop-token {token!r} is not one token of {name}. Check its spelling, or add it with "
                "--tokenizer-special-tokens."
            )
    templates = _read_templates(options.template) if options.template else settings.templates
    chat = Chat(
        templates=tuple(sorted(templates.items())),
        variables=json.dumps(settings.special_tokens | dict(map(_variable, options.variables))),
        train_on=options.train_on,
        around=settings.around,
        now=now,
        stop_tokens=options.stop_tokens,
        special_tokens=settings.control_tokens,
        added_tokens=settings.added_tokens,
        as_text=as_text or settings.sanitizes,
        name=f"the chat template {options.template or f'of {name}'}",
    )
    # A stored dataset that was told a time of day has no date in its description.
    return replace(chat, date=now) if "strftime_now" in row_renderer(chat).names and "T" not in now else chat


def warnings_of(chat: Chat, options: ChatOptions) -> Iterator[str]:
    names = row_renderer(chat).names
    for name in sorted({"bos_token", "eos_token"} & names - json.loads(chat.variables).keys()):
        yield (
            f"The chat template prints {name}, which the tokenizer does not name, so nothing is printed there. "
            f"Give it with --chat-option {name}=TOKEN."
        )
    for name in sorted({_variable(each)[0] for each in options.variables} - names - {"eos_token"}):
        yield f"--chat-option {name} has no effect: the chat template has no such variable."
    if options.date and not chat.date:
        yield "--chat-date has no effect: the chat template does not read the clock."


def _is_one(token: str, tokenizer: LoadedTokenizer) -> bool:
    return len(Backend(tokenizer.spec).encode([token])[0]) == 1


def _read_templates(path: str) -> dict[str, str]:
    """Read the templates from a Jinja file, or from JSON with the key `chat_template`."""
    try:
        source = Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise UsageError(f"Cannot read --chat-template {path[:200]}: {cause}. Give it a Jinja file.") from None
    try:
        parsed = json.loads(source)
    except (ValueError, RecursionError):
        return {"default": source}
    match parsed:
        case {"chat_template": str(template)} | str(template):
            return {"default": template}
        case {"chat_template": [{"name": str(), "template": str()}, *_] as listed}:
            return {str(each.get("name")): str(each.get("template")) for each in listed if isinstance(each, dict)}
    raise UsageError(f"--chat-template {path[:200]} is JSON with no `chat_template` in it. Give it a Jinja file.")


def _variable(assignment: str) -> tuple[str, Any]:
    name, _, value = assignment.partition("=")
    if name in OWN_VARIABLES:
        raise UsageError(f"--chat-option cannot set {name}, which dasktok gives for each row.")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value

"""Failures that a user can act on. Each message says what is wrong, where, and what to do next."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with each control character replaced by its escape, so that a terminal or a page cannot obey it."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: object) -> str:
    """As `printable`, with line breaks escaped too: for a name, an id or a message, which must not forge a line."""
    return printable(str(text)).replace("\n", "\\n")


def continued(text: str) -> str:
    """As `printable`, for a text that keeps its lines. Each after the first is marked, so none passes for a new one."""
    return printable(text).replace("\n", "\n  | ")


def explain_interrupt(interrupt: KeyboardInterrupt, note: str) -> None:
    """Add a note to an interrupt. IPython and Jupyter show the note in place of the traceback."""
    interrupt.add_note(note)
    interrupt._render_traceback_ = lambda: [f"Interrupted. {note}"]  # type: ignore[attr-defined]


class DasktokError(Exception):
    """The base of every expected failure: shown as one message, with no traceback."""

    def _render_traceback_(self) -> list[str]:
        """What IPython and Jupyter show in place of the traceback, which `%debug` still has."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {continued(str(self))}"]


class UsageError(DasktokError, ValueError):
    """An option is missing, misspelt, out of range or in conflict with another."""


class CallError(UsageError, TypeError):
    """A public function was called with arguments that it does not take."""


class InputError(DasktokError):
    """The input cannot be found or read as asked."""


class TokenizerError(DasktokError):
    """The tokenizer cannot be loaded, or cannot do what was asked."""


class StoreError(DasktokError):
    """A disk or bucket refused a read or a write."""


class ClusterError(DasktokError):
    """The cluster cannot start, or has lost the workers that the run needs."""


class Cancelled(DasktokError):
    """The run was told to stop."""


class DatasetError(DasktokError):
    """A tokenized dataset is missing, damaged or in the way."""


class BrokenLaw(DasktokError):
    """Two counts that must agree do not, so dasktok itself has lost or misplaced something."""

    def __init__(self, law: str, finding: str) -> None:
        super().__init__(law, finding)

    def __str__(self) -> str:
        law, finding = self.args
        return (
            f'The check "{law}" failed. {finding} The fault lies in dasktok, not in your input, and nothing was '
            "published. Please report this message with your command."
        )

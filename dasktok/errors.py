"""Failures that a user can act on. Each message says what is wrong, where, and what to do next."""

from dasktok.markup import continued


class DasktokError(Exception):
    """The base of every expected failure: shown as one message, with no traceback."""

    def _render_traceback_(self) -> list[str]:
        """What IPython and Jupyter show in place of the traceback, which `%debug` still has."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {continued(str(self))}"]


class UsageError(DasktokError, ValueError):
    """An option is missing, misspelt, out of range or in conflict with another."""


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

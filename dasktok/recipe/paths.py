"""A recipe's paths, which start at its folder, and the names that files get in its lock file."""

import glob
import os
from dataclasses import dataclass
from typing import Any

from dasktok.stores import absolute, redacted, unpinned

_PATHS = ("vocab_file", "merge_file", "chat_template", "drop_ids", "stage_dir", "log_dir")
_PATHS_OR_HUB_NAMES = ("input", "tokenizer", "decontaminate")


@dataclass(frozen=True)
class Folder:
    path: str  # absolute

    def address(self, given: str) -> str:
        is_relative = "://" not in given and not given.startswith(("/", "~"))
        return absolute(os.path.join(self.path, given) if is_relative else given)

    def resolved(self, option: str, value: Any) -> Any:
        """An option's value, as it would be given from any other folder."""
        if isinstance(value, tuple):
            return tuple(self.resolved(option, item) for item in value)
        if option == "transform":
            return self.address(value)
        if option in _PATHS_OR_HUB_NAMES:
            return self._path_or_name(option, value)
        return self.address(value) if option in _PATHS else value

    def _path_or_name(self, option: str, given: str) -> str:
        address, name = self.address(given), given.split(":")[0] if option == "decontaminate" else given
        if glob.has_magic(given) and "://" not in given and not os.path.lexists(address):
            return Folder(glob.escape(self.path)).address(given)
        # A name that the working folder has must not be left as it is, or it would be read from there.
        is_path = os.path.lexists(self.address(name)) or os.path.lexists(name)
        owner, _, rest = name.partition("/")
        is_like_a_path = "/" in rest or (rest and os.path.isdir(self.address(owner))) or name.startswith((".", "~"))
        return address if is_path or is_like_a_path else given

    def portable(self, address: str, given: tuple[str, ...]) -> str:
        """A name for a file that was found through the `given` paths. It is relative, unless they were not."""
        name = unpinned(redacted(address))
        roots = (absolute(each).split("*")[0].split("?")[0].split("[")[0] for each in given if each[0] in "/~")
        return name if not name.startswith("/") or name.startswith(tuple(roots)) else os.path.relpath(name, self.path)

"""Keeps Dask's own progress bars moving.

They leave out tasks that the scheduler has forgotten, and a run lets go of each task as soon as it is done. Left alone,
a bar would stay empty while its total shrank.
"""

import collections
import re
from typing import Any

from distributed import SchedulerPlugin

_OURS = re.compile(r"(count|tokenize|copy|shuffle|index|merge)-[0-9a-f]+")


class CountForgotten(SchedulerPlugin):
    """Has such tasks counted as released, in the totals that the bars read, until their stage is over."""

    name = "dasktok-bars"

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._added: collections.Counter[str] = collections.Counter()

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "forgotten" and isinstance(key, tuple) and _OURS.fullmatch(name := key[0]):
            group = self._scheduler.task_groups.get(name)
            goes_on = group is not None and any(n for state, n in group.states.items() if state != "forgotten")
            self._add(name, 1 if goes_on else -self._added[name])

    def _add(self, group: str, count: int) -> None:
        self._scheduler.task_prefixes[group.partition("-")[0]].states["released"] += count
        self._added[group] += count

    def withdraw(self) -> None:
        for group, count in list(self._added.items()):
            self._add(group, -count)
        self._scheduler.remove_plugin(self.name)


def keep_counting(scheduler: Any, wanted: bool) -> None:
    plugin = scheduler.plugins.get(CountForgotten.name)
    if wanted and not plugin:
        scheduler.add_plugin(CountForgotten(scheduler))
    elif plugin and not wanted:
        plugin.withdraw()

"""State that executors keep in their attributes, which the framework's checkpoint leaves out.

Each answer and each resume builds the executors anew, so that state would be lost without a word.
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_framework import AgentSession, Executor

from fanfold.logs import log
from fanfold.orchestration.python_workflows.pickles import Pickles

_ABSENT = object()
_INHERITED = vars(Executor("any", defer_discovery=True)).keys()
"""The framework's own attributes, such as a lock that it makes on first use."""


class Attributes:
    """Follows one executor from the moment it is built."""

    def __init__(self, executor: Executor, pickles: Pickles) -> None:
        self._executor = executor
        self._pickles = pickles
        self._first = dict(vars(executor))
        self._bodies = {name: self._body(value) for name, value in self._first.items()}
        # What a constructor sets may be a command or a URL, which the store must not replace.
        # The same goes for the attributes of its class, among which are its methods.
        initial = {
            name: getattr(type(executor), name, None) for name in dir(executor)
        } | self._first
        self._settings = {name for name, value in initial.items() if not _is_blank(value)}
        self._warned = False

    def changed(self) -> dict[str, Any]:
        """All that have changed, or none: a flag that a client is open is wrong without it."""
        changed = {
            name: value
            for name, value in vars(self._executor).items()
            if self._differs(name, value)
        }
        lost = [name for name in changed if name in self._settings or not self._body(changed[name])]
        if lost and not self._warned:
            self._warned = True
            log.warning("attributes_not_saved", executor=self._executor.id, because_of=lost)
        return {} if lost else changed

    def restore(self, saved: Mapping[str, Any]) -> None:
        vars(self._executor).update(
            {name: saved[name] for name in saved.keys() - self._settings - _INHERITED}
        )

    def _differs(self, name: str, value: Any) -> bool:
        if name in _INHERITED:
            return False
        if body := self._bodies.get(name):
            with suppress(Exception):
                return self._pickles.dumps(value) != body
            return True
        return value is not self._first.get(name, _ABSENT)

    def _body(self, value: Any) -> bytes | None:
        """None for what is not data, such as a client or a lock."""
        with suppress(Exception):
            self._pickles.loads(body := self._pickles.dumps(value))
            return body
        return None


def are_unsaved(executor: Executor) -> bool:
    """The framework's own executors, and those with `on_checkpoint_save`, look after themselves."""
    kind = type(executor)
    is_framework = kind.__module__.startswith("agent_framework")
    return not is_framework and kind.on_checkpoint_save is Executor.on_checkpoint_save


def _is_blank(value: Any) -> bool:
    """Whether it is what state begins as: nothing, a number, a new session or an empty value."""
    if isinstance(value, str | bytes | list | tuple | dict | set | deque):
        return not value
    return value is None or isinstance(value, int | float | AgentSession)

"""Whose policy a run is under. Runs store these two names, and no agent's slug can be either."""

from typing import Literal

PROGRAM = "(program)"
"""The owner of the maps and reduces that a Python program calls. No request can name it."""
PYTHON_WORKFLOW = "(python)"
"""The owner of an agent-framework workflow's runs."""

OwnerKind = Literal["agent", "program", "python_workflow"]
_KINDS: dict[str, OwnerKind] = {PROGRAM: "program", PYTHON_WORKFLOW: "python_workflow"}


def kind_of(owner: str) -> OwnerKind:
    return _KINDS.get(owner, "agent")

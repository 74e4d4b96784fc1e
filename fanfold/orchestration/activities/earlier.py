"""A task of an earlier run, in this one. Its nodes end as they did there, with no call.

The run was given a copy of them at its start, so nothing that befalls the earlier run reaches it.
"""

from functools import partial
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.records import Fault, Node, State
from fanfold.orchestration.stores.protocols import lost
from fanfold.policy.plan import EarlierTask


class Copy(Struct, frozen=True, array_like=True):
    """How a task or one of its items ended. It is a stored format."""

    source: Any
    state: State
    result: Raw = Raw(b"null")
    code: str = ""


_copies = Decoder(list[Copy]).decode


def document(task: str) -> str:
    return f"earlier/{task}"


async def copies(context: RunContext, task: EarlierTask) -> list[Copy]:
    found: list[Copy] = await context.shared(document(task.id), partial(_read, context, task))
    return found


async def _read(context: RunContext, task: EarlierTask) -> list[Copy]:
    if (body := await context.store.documents.get(context.run.id, document(task.id))) is None:
        raise lost(context.run.id, f"its copy of {task.id}")
    return _copies(body)


def ended_as(current: Attempt, copy: Copy, task: EarlierTask) -> Node:
    node = current.node
    if copy.state == "failed":
        message = f"it failed in the run {task.run}; resume that one, and then start this anew"
        fault = Fault(copy.code, str(node.id), message)
        return node.but(state="failed", fault=fault, item=current.name_item())
    result = bytes(copy.result) if copy.state == "completed" else b""
    return node.but(state=copy.state, result=result, size=len(result))

"""One attempt at a node: looked up, run, recorded. All work that has a result passes through."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

from msgspec.structs import replace

from fanfold import limits
from fanfold.codes import CODES, Code
from fanfold.errors import Failure, Invalid, StoreError
from fanfold.logs import log
from fanfold.orchestration.activities.context import Epoch
from fanfold.orchestration.records import SETTLED, Fault, Node
from fanfold.orchestration.scheduler.commands import Outcome
from fanfold.usage import Usage
from fanfold.values import admit


class Attempt:
    """What the work is given, and may add to, while it runs."""

    def __init__(self, epoch: Epoch, node: Node, earlier: Node | None) -> None:
        self.epoch = epoch
        self.node = node
        self.earlier = earlier
        """The same node with the same inputs, if it has been started before."""
        self.item: Callable[[], str | None] = lambda: None
        """Names the node's item, should it fail."""

    def start(self, **shown: Any) -> None:
        self.epoch.store.note_node(self.epoch.run.id, self.node)
        log.info("node_started", **shown)

    def completed(self, value: Any) -> Node:
        try:
            result = admit(value, "workflow_result", limits.RESULT_BYTES)
        except Invalid as refusal:
            problem = refusal.problems[0]
            raise Failure(CODES[problem.code], f"the result {problem.message}") from None
        return self.node.but(state="completed", result=result, size=len(result))

    def skipped(self) -> Node:
        return self.node.but(state="skipped")


Work = Callable[[Attempt], Awaitable[Node]]


def fresh(
    epoch: Epoch, stored: Node | None, task: str, index: int | None, digest: str, attempt: int = 1
) -> Node:
    """A node as it starts. Tokens that earlier attempts used stay on its account."""
    return Node(
        task=task,
        index=index,
        digest=digest,
        epoch=epoch.run.epoch,
        state="running",
        attempt=attempt,
        started=time.time(),
        usage=copy(stored.usage) if stored else Usage(),
    )


async def attempt(
    epoch: Epoch, stored: Node | None, node: Node, work: Work, *, blame: str | None = None
) -> Outcome:
    """Do `work` unless `stored` already answers for it. A failure names `blame`, or the node."""
    earlier = stored if stored and stored.digest == node.digest else None
    if earlier and earlier.state == "failed" and earlier.epoch < epoch.run.resumed:
        earlier = None
    if earlier and earlier.state in SETTLED:
        if earlier.state != "failed" or earlier.attempt >= node.attempt:
            return await _replay(epoch, earlier)
    elif earlier:
        node = node.but(attempt=max(node.attempt, earlier.attempt))

    current, before = Attempt(epoch, node, earlier), node.usage.total_tokens
    try:
        node = await work(current)
    except asyncio.CancelledError:
        log.info("node_interrupted")
        epoch.store.note_node(epoch.run.id, node.but(state="pending"))
        raise
    except StoreError:
        raise
    except Exception as error:
        failure = _as_failure(error)
        last = stored.fault if stored else None
        since = last.since if last and last.code == failure.code else epoch.run.epoch
        fault = Fault.of(failure, blame or node.id, since)
        state = "pending" if fault.severity == "suspend" else "failed"
        node = current.node.but(state=state, fault=fault, item=current.item())
    return await record(epoch, node, node.usage.total_tokens - before)


async def record(epoch: Epoch, node: Node, tokens: int = 0) -> Outcome:
    if node.state in SETTLED:
        node = node.but(ended=time.time())
    seconds = round(time.time() - node.started, 3)
    if fault := node.fault:
        event = "node_failed" if node.state == "failed" else "node_suspended"
        log.error(event, code=fault.code, message=fault.message, seconds=seconds)
    else:
        became = {"running": "opened", "pending": "split"}.get(node.state, node.state)
        log.info(f"node_{became}", seconds=seconds, tokens=tokens)
    await epoch.store.put_node(epoch.run.id, node)
    return _outcome(node, tokens)


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    log.error("node_crashed", exc_info=error)
    return Failure(Code.TASK_RAISED, "the task failed; its log has the cause")


async def _replay(epoch: Epoch, node: Node) -> Outcome:
    run = epoch.run
    if run.state_of(node) == "pending":
        # A resume put this result in doubt, and its inputs turn out to be the same.
        await epoch.store.put_node(run.id, node.but(epoch=run.epoch))
    # Within an epoch, this is a second delivery, and the first one's report was lost.
    tokens = node.usage.total_tokens if node.epoch == run.epoch else 0
    return replace(_outcome(node, tokens), known=True)


def _outcome(node: Node, tokens: int) -> Outcome:
    if node.fault:
        return Outcome("failed", node.fault, node.attempt, tokens)
    match node.state:
        case "waiting":
            return Outcome("waiting", tokens=tokens, seconds=max(0, (node.due or 0) - time.time()))
        case "running":
            return Outcome("opened", width=node.width or 0)
        case "pending":
            return Outcome("split", tokens=tokens)
        case state:
            return Outcome(state, tokens=tokens)

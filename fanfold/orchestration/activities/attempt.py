"""One attempt at a node: look it up, call its specialist or tool, and store how that ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fanfold import limits, metrics
from fanfold.codes import CODES, Code
from fanfold.errors import Failure, Invalid, StoreError
from fanfold.logs import log
from fanfold.orchestration import validity
from fanfold.orchestration.activities import keys, superseded
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.activities.reply_claims import AttemptReplies
from fanfold.orchestration.activities.supervision import Supervision
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import SETTLED, Node
from fanfold.orchestration.scheduler.outcomes import (
    Completed,
    Deferred,
    Failed,
    Outcome,
    Skipped,
    Split,
    Waiting,
)
from fanfold.policy.durations import seconds
from fanfold.policy.plan import AgentTask, ToolTask
from fanfold.specialists.authoring import WorkflowTaskContext, task_context, task_differ
from fanfold.specialists.catalog import Agent
from fanfold.specialists.turn import StillThrottled
from fanfold.values import admit, as_text, decode, encode
from fanfold.waits import holding


class NotYet(Exception):
    """The node cannot start, and is to be looked at again later. It keeps no slot meanwhile."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Attempt:
    """What a node's work is given. The work returns the node as it is to be stored."""

    def __init__(
        self, context: RunContext, node: Node, earlier: Node | None, *, failed_before: bool
    ) -> None:
        self.context = context
        self.node = node
        self.earlier = earlier
        """The same node with the same inputs, if it has been started before."""
        self.failed_before = failed_before
        self.name_item: Callable[[], str | None] = lambda: None
        """It is called if the node fails, so that what is missing can be named."""
        self.outcome: Outcome | None = None
        """What to report, if the work leaves the node running."""
        self.supervision = Supervision(context, (earlier or node).but(epoch=node.epoch))

    def start(self, **shown: Any) -> None:
        self.supervision.node = self.node
        self.context.store.nodes.note(self.context.run.id, self.node)
        log.info("node_started", **shown)

    def replies(self, agent: Agent, call: int = 0) -> AttemptReplies | None:
        run = self.context.run
        is_off = run.reuse == "off" or not (agent.reuse and self.context.runner.catalog.reuse)
        # A node that asks several times must not lose its earlier answers to a crash.
        task = self.context.tasks[self.node.id.task]
        asks_again = isinstance(task, AgentTask) and (task.votes > 1 or task.review)
        if is_off and not (asks_again or run.series or run.allowance.economy or run.batches):
            return None
        interrupted = bool(self.earlier and self.earlier.state != "failed")
        return AttemptReplies(
            self.context.replies, self.node, interrupted=interrupted, private=is_off, call=call
        )

    async def take_key(self, place: str = "") -> None:
        """Give the node the key of its series, unless it has inherited one."""
        if not self.node.first_digest:
            self.node = self.node.but(key=await keys.of_call(self.context, self.node, place))

    async def call(self, task: ToolTask, args: Any) -> Node:
        if kept := await self.inherited(text := as_text(args)):
            return kept
        tool = self.context.granted_tool(task.tool)
        if not tool.grant.read_only:
            self.supervision.check_may_act(repr(tool.name))
            await self.take_key()
        if not isinstance(args, dict):
            raise Failure(Code.ARGUMENTS_INVALID, f"{task.args} is not an object")
        self.start(tool=task.tool, args=text)
        timeout = timeout_of(tool.grant.timeout or task.execution.timeout)
        # The tool gets a copy, because other nodes share these values and it may change them.
        args = decode(encode(args))
        async with holding(self.context.tool_slots, "engine"), self.supervision.running_app_code():
            with self.told_to_tools():
                result = await self.context.runner.call(tool, args, timeout=timeout)
        return self.completed(result)

    async def inherited(self, text: str, terms: str = "") -> Node | None:
        """Note what the call is given. If a superseded call was given the same, it may be done."""
        node = self.node.but(
            input_hash=validity.input_hash(text), terms_hash=terms and validity.input_hash(terms)
        )
        self.node = validity.inherit(node, await superseded.find(self.context, node))
        return self.node if self.node.state == "completed" else None

    @contextmanager
    def told_to_tools(self) -> Iterator[None]:
        """Within it, `current_workflow_task_context()` is this attempt's."""
        run, task = self.context.run, self.node.id.task
        told = WorkflowTaskContext(
            workflow_id=run.id,
            task_id=task,
            node_instance_id=str(self.node.id),
            max_attempts=len(self.context.vertices[task].delays) + 1,
            idempotency_key=validity.idempotency_key(run, self.node),
        )
        token, differ = task_context.set(told), task_differ.set(self.context.differ)
        try:
            yield
        finally:
            task_context.reset(token)
            task_differ.reset(differ)

    def completed(self, value: Any) -> Node:
        try:
            result = admit(value, "workflow_result", limits.RESULT_BYTES)
        except Invalid as refusal:
            problem = refusal.problems[0]
            raise Failure(CODES[problem.code], f"the result {problem.message}") from None
        return self.node.but(state="completed", result=result, size=len(result))

    def skipped(self) -> Node:
        return self.node.but(state="skipped")


def timeout_of(duration: str | None) -> float | None:
    return seconds(duration) if duration else None


async def attempt(
    context: RunContext,
    stored: Node | None,
    node: Node,
    work: Callable[[Attempt], Awaitable[Node]],
    *,
    blame: NodeId | None = None,
) -> Outcome:
    """Do `work` unless `stored` still counts. A failure names `blame`, or else the node."""
    run, found = context.run, validity.look_up(context.run, stored, node)
    if isinstance(found, validity.Kept):
        if found.confirm:
            await context.store.nodes.put(run.id, found.node)
        return outcome_of(found.node)

    # A map's items are kept when the map is expanded.
    is_item = node.index is not None and not node.id.level
    if stored and stored.digest != node.digest and not is_item:
        await superseded.archive(context, stored)
    current = Attempt(context, *found, failed_before=validity.failed_before(run, stored))
    before = node.usage.total_tokens
    try:
        node = await work(current)
    except asyncio.CancelledError:
        log.info("node_interrupted")
        context.store.nodes.note(run.id, current.node.but(state="pending"))
        raise
    except StillThrottled:
        log.info("node_deferred")
        context.store.nodes.note(run.id, current.node.but(state="pending"))
        return Deferred()
    except NotYet as later:
        return Waiting(later.seconds)
    except StoreError:
        raise
    except Exception as error:
        named = current.node.but(item=current.name_item())
        node = validity.failed(run, stored, named, _as_failure(error), str(blame or node.id))
    await record(context, node, node.usage.total_tokens - before)
    if node.fault or node.state in SETTLED:
        state = node.state if node.state in SETTLED else "suspended"
        metrics.attempt_ended(state, node.fault.code if node.fault else None)
    return current.outcome or outcome_of(node)


async def record(context: RunContext, node: Node, tokens: int = 0) -> None:
    if node.state in SETTLED:
        node = node.but(ended=time.time())
    elapsed = round(time.time() - node.started, 3)
    if fault := node.fault:
        event = "node_failed" if node.state == "failed" else "node_suspended"
        vertex = context.vertices[node.id.task]
        more: dict[str, Any] = {"raised": fault.raised} if fault.raised else {}
        if validity.will_retry(node, vertex):
            more["retry_in"] = vertex.delays[node.attempt - 1]
        log.error(event, code=fault.code, message=fault.message, seconds=elapsed, **more)
    else:
        became = {"running": "opened", "pending": "split"}.get(node.state, node.state)
        log.info(f"node_{became}", seconds=elapsed, tokens=tokens)
    await context.store.nodes.put(context.run.id, node)


def outcome_of(node: Node) -> Outcome:
    if node.fault:
        return Failed(node.fault, node.attempt)
    match node.state:
        case "completed":
            return Completed()
        case "skipped":
            return Skipped()
        case "waiting":
            return Waiting(max(0, (node.due or 0) - time.time()))
    # Work leaves its node unfinished without a fault only if its chunk was too long.
    return Split()


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    log.error("node_crashed", exc_info=error)
    return Failure(Code.TASK_RAISED, "the task failed; its log has the cause").due_to(error)

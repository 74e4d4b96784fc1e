"""Nodes that wait, for a time or for a person. Each looks at the store, and never sleeps."""

import time
from datetime import UTC, datetime

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.records import Node, Request
from fanfold.policy.durations import seconds
from fanfold.policy.plan import ApprovalTask, Schema, WaitTask
from fanfold.values import as_text, digest

YES_OR_NO: Schema = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "comment": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}


def waiting(attempt: Attempt) -> Node | None:
    """The node as an earlier look left it. Its deadline survives restarts."""
    earlier = attempt.earlier
    if earlier and earlier.state == "waiting":
        return attempt.node.but(
            state="waiting", started=earlier.started, due=earlier.due, requests=earlier.requests
        )
    return None


def wait(attempt: Attempt, task: WaitTask) -> Node:
    due = task.until.timestamp() if task.until else time.time() + seconds(task.duration or "")
    node = attempt.node = waiting(attempt) or attempt.node.but(state="waiting", due=due)
    if time.time() < (due := node.due or due):
        return node
    return attempt.completed({"waited_until": datetime.fromtimestamp(due, UTC).isoformat()})


def unanswered() -> Failure:
    return Failure(Code.APPROVAL_TIMEOUT, "nobody answered in time; resume to ask again")


async def approve(attempt: Attempt, task: ApprovalTask, max_wait: str) -> Node:
    if not (node := waiting(attempt)):
        return await _ask(attempt, task, max_wait)
    epoch, [request] = attempt.epoch, node.requests
    attempt.node = attempt.node.but(started=node.started)
    latest = await epoch.store.run(epoch.run.id) or epoch.run
    if not (given := latest.answers.get(request.request_id)):
        if time.time() >= (node.due or 0):
            raise unanswered()
        return node
    answer = await epoch.document(given.document)
    if isinstance(answer, dict) and answer.get("approved") is False:
        log.info("approval_refused", answer=as_text(answer))
        raise Failure(Code.APPROVAL_REFUSED, "the approval was refused")
    return attempt.completed(answer)


async def _ask(attempt: Attempt, task: ApprovalTask, max_wait: str) -> Node:
    epoch, node = attempt.epoch, attempt.node
    prompt = as_text(await epoch.fill(task.id, "prompt", task.prompt))
    attempt.start(task=prompt)
    # A question asked again after a resume is a new question: the old answer does not serve.
    request_id = digest(epoch.run.id, node.id, node.digest, str(node.epoch), "approval")[:16]
    request = Request(request_id, node.id, prompt, task.response_schema or YES_OR_NO)
    due = time.time() + seconds(task.timeout or max_wait)
    return node.but(state="waiting", due=due, requests=(request,))

"""Nodes that wait, for a time or for a person. Each looks at the store, and never sleeps."""

import time
from datetime import UTC, datetime

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration import validity
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.records import Node, Question
from fanfold.policy.approvals import Approval, refuses
from fanfold.policy.durations import seconds
from fanfold.policy.plan import ApprovalTask, WaitTask
from fanfold.values import as_text, digest


def waiting(attempt: Attempt) -> Node | None:
    """The node as an earlier look left it. Its deadline survives restarts."""
    earlier = attempt.earlier
    if earlier and earlier.state == "waiting":
        return attempt.node.but(
            state="waiting", started=earlier.started, due=earlier.due, questions=earlier.questions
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


async def approve(attempt: Attempt, task: ApprovalTask) -> Node:
    context = attempt.context
    approval, max_wait = Approval.of(task, context.dependants), context.policy.budget.max_wait
    due = time.time() + seconds(task.timeout or max_wait)
    if not (node := waiting(attempt)):
        prompt = as_text(await context.fill(task.id, "prompt", task.prompt))
        attempt.start(task=prompt)
        node = attempt.node.but(state="waiting", due=due)
        return _asking(node, validity.question_id(context.run, node), prompt, approval)
    [question] = node.questions
    attempt.node = attempt.node.but(started=node.started)
    if not (stored := (await context.latest()).answers.get(question.request_id)):
        if time.time() >= (node.due or 0):
            # The question is kept, so that an answer that comes later can be told why it failed.
            attempt.node = attempt.node.but(due=node.due, questions=node.questions)
            raise unanswered()
        return _asking(node, question.request_id, question.prompt, approval)
    answer = await context.document(stored.document)
    if refuses(answer):
        log.info("approval_refused", answer=as_text(answer))
        raise Failure(Code.APPROVAL_REFUSED, "the approval was refused")
    # Format version 2 stored answers that say neither yes nor no. Only the person knows which.
    if approval.problems(answer):
        request_id = digest(question.request_id)[:16]
        return _asking(node.but(due=due), request_id, question.prompt, approval)
    return attempt.completed(approval.result(answer))


def _asking(node: Node, request_id: str, prompt: str, approval: Approval) -> Node:
    """The schema is made anew at each look, so that the form fits what `respond` will take."""
    question = Question(
        request_id, str(node.id), prompt, approval.response_schema, approval.to_refuse
    )
    return node.but(questions=(question,))

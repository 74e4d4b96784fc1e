"""Nodes that wait, for a time or for a person. Each looks at the store, and never sleeps."""

import time
from datetime import UTC, datetime

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration import validity
from fanfold.orchestration.activities.attempt import Attempt
from fanfold.orchestration.records import Node, Question
from fanfold.policy.approvals import HOW_TO_REFUSE, YES_OR_NO, chooses_no, refuses
from fanfold.policy.durations import seconds
from fanfold.policy.plan import ApprovalTask, WaitTask
from fanfold.policy.references import paths_into
from fanfold.values import as_text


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
    max_wait = context.policy.budget.max_wait
    if not (node := waiting(attempt)):
        return await _ask(attempt, task, time.time() + seconds(task.timeout or max_wait))
    [question] = node.questions
    attempt.node = attempt.node.but(started=node.started)
    if not (given := (await context.latest()).answers.get(question.request_id)):
        if time.time() >= (node.due or 0):
            raise unanswered()
        return node
    answer = await context.document(given.document)
    read = paths_into(task.id, context.tasks.values())
    if refuses(answer) or chooses_no(answer, question.response_schema, read):
        log.info("approval_refused", answer=as_text(answer))
        raise Failure(Code.APPROVAL_REFUSED, "the approval was refused")
    return attempt.completed(answer)


async def _ask(attempt: Attempt, task: ApprovalTask, due: float) -> Node:
    context, node = attempt.context, attempt.node
    prompt = as_text(await context.fill(task.id, "prompt", task.prompt))
    attempt.start(task=prompt)
    request_id = validity.question_id(context.run, node)
    own = task.response_schema
    question = Question(request_id, node.id, prompt, own or YES_OR_NO, HOW_TO_REFUSE if own else "")
    return node.but(state="waiting", due=due, questions=(question,))

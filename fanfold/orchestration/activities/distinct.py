"""Under `distinct`, the first item to claim a task asks it, and the others take what comes of that.

The claim is in the store, so it holds across workers, crashes and resumes.
"""

import time
from typing import NamedTuple

from fanfold.codes import CODES, ToolCode
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.orchestration import validity
from fanfold.orchestration.activities.attempt import Attempt, NotYet
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import ASKED_THE_SAME, Node
from fanfold.values import digest

SHORTEST_WAIT, LONGEST_WAIT = 0.1, 15


class _Claim(NamedTuple):
    key: str
    id: str = "distinct"


async def first_with(attempt: Attempt, text: str) -> int:
    """The index of the item that is to ask this task."""
    node, run_id, claims = attempt.node, attempt.context.run.id, attempt.context.store.replies
    claim = _Claim(digest(node.task, node.digest, text)[:32])
    while not (holder := (await claims.claims(run_id, claim.key)).get(claim.id)):
        if await claims.claim(run_id, str(node.index), claim):
            return node.index or 0
    return int(holder)


async def shared_answer(attempt: Attempt, text: str) -> Node | None:
    """None if this item is the one to ask. Raises the other's Failure, or NotYet."""
    context, node = attempt.context, attempt.node
    if (index := await first_with(attempt, text)) == node.index:
        return None
    first = validity.made_from(await context.node(node.task, index), node.digest)
    state = validity.state_of(context.run, first) if first else "pending"
    if first and state == "completed":
        log.info("answer_shared", asked_by=str(first.id))
        node.usage.add(first.usage.as_saving())
        # After a resume it may be the one to ask, and then these hashes find its answer.
        node = node.but(input_hash=first.input_hash, terms_hash=first.terms_hash)
        return node.but(state="completed", result=first.result, size=first.size)
    if first and first.fault and state == "failed":
        fault = first.fault
        if not validity.will_retry(first, context.vertices[node.task]):
            code = CODES.get(fault.code) or ToolCode(fault.code)
            failure = Failure(code, f"{first.id}{ASKED_THE_SAME}{fault.message}", "terminal")
            failure.raised = fault.raised or ""
            raise failure
    if node.id not in context.waiting_for_answers:
        context.waiting_for_answers.add(node.id)
        log.info("answer_awaited", asked_by=str(NodeId(node.task, index)))
    waited = time.time() - first.started if first else 0
    raise NotYet(min(max(waited / 4, SHORTEST_WAIT), LONGEST_WAIT))
